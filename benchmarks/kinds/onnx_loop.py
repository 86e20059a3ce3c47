"""An ONNX `Loop` that slices by its counter, so that no two turns read the same place."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import drupe
from drupe.bench import sides
from drupe.bench.cases import Array, Case, Contender, Dims, Suite, Tensors

_MODEL = """
<ir_version: 10, opset_import: ["": 17]>
recurrence (float[T,C] x, float[C,C] weights, float[1,C] first) => (float[1,C] last, float[T,1,C] y)
<int64[1] zero = {0}, int64[1] one = {1}, bool yes = {1}> {
    rows = Shape<end = 1>(x)
    turns = Squeeze(rows)
    last, y = Loop(turns, yes, first) <body = turn (int64 n, bool more, float[1,C] state)
            => (bool still, float[1,C] next, float[1,C] seen) {
        start = Unsqueeze(n, zero)
        end = Add(start, one)
        row = Slice(x, start, end, zero)
        mixed = MatMul(state, weights)
        sum = Add(mixed, row)
        next = Tanh(sum)
        seen = Identity(next)
        still = Identity(more)
    }>
}"""


@dataclass(frozen=True)
class LoopCase(Case):
    turns: int
    channels: int

    witness = "onnxruntime"

    def tensors(self) -> tuple[dict[str, Dims], dict[str, Dims]]:
        turns, c = self.turns, self.channels
        inputs: dict[str, Dims] = {"x": (turns, c), "weights": (c, c), "first": (1, c)}
        return inputs, {"last": (1, c), "y": (turns, 1, c)}

    def terms(self, weights_dims: Dims) -> int:
        return self.channels

    def own(self, inputs: Tensors) -> Iterator[Contender]:
        run = partial(drupe.load(_serialised()).run, inputs)
        yield Contender("drupe.load", run, run)

    def onnxruntime(self, inputs: Tensors) -> Iterator[Contender]:
        ort = sides.load("onnxruntime")
        for label, settings in ort.MEMORY_SETTINGS.items():
            run = partial(ort.session(_serialised(), **settings).run, None, inputs)
            yield Contender(label, run, partial(self._named, run))

    def _named(self, run: Callable[[], list[Array]]) -> Tensors:
        return dict(zip(self.tensors()[1], run(), strict=True))


def _serialised() -> bytes:
    import onnx

    return bytes(onnx.parser.parse_model(_MODEL).SerializeToString())


SUITES = [
    Suite(
        "onnx-loop",
        "an ONNX Loop of 5,000 turns that slices by its counter",
        lambda: [LoopCase("loop", "5000x64", 5000, 64)],
        {"onnxruntime": (None, 1.0)},
        seconds=1.0,
    )
]

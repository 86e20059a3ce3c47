"""The GRU, and both cells with narrow weights or in int16. The f32 LSTM is in `layers`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...descriptor import NUMPY_DTYPES
from ...shapes import GRUShape, LSTMShape, parse_shape
from ..cases import Case, Contender, Dims, Suite, Tensors
from ..sides import own as ours
from .layers import LayerCase, Task, networks
from .layers.reference import Exact, RecurrentLayer, logistic, recurrent


@dataclass(frozen=True)
class RecurrentCase(Case):
    """The peer always has f32 weights, with the values that `weights_dtype` leaves of them."""

    shape: LSTMShape
    weights_dtype: str = "f32"
    training: bool = False
    precision: str = "f32"

    @property
    def _as_lstm(self) -> LayerCase:
        return LayerCase(self.name, self.shape, Task.LSTM_TRAINING if self.training else Task.LSTM)

    @property
    def flops(self) -> int:
        return self._as_lstm.flops

    @property
    def reference_steps(self) -> int:
        return self._as_lstm.reference_steps

    def tensors(self) -> tuple[dict[str, Dims], dict[str, Dims]]:
        inputs, outputs = (
            {name: dims for name, dims in part.items() if self._has(name)}
            for part in self._as_lstm.tensors()
        )
        return inputs, outputs

    def _has(self, tensor: str) -> bool:
        return not (isinstance(self.shape, GRUShape) and tensor.endswith("_c"))

    def terms(self, weights_dims: Dims) -> int:
        return weights_dims[2]

    def inputs(self) -> Tensors:
        narrow = NUMPY_DTYPES[self.weights_dtype]
        return {
            name: array.astype(narrow).astype(np.float32) if "weights" in name else array
            for name, array in super().inputs().items()
        }

    def expected(self, inputs: Tensors) -> Tensors:
        if not isinstance(self.shape, GRUShape):
            return self._as_lstm.expected(inputs)
        given = {name: array.astype(np.float64) for name, array in inputs.items()}
        return recurrent(self.shape, given, _GRULayer)

    def own(self, inputs: Tensors) -> Iterable[Contender]:
        passes = ours.recurrent_passes(
            self.shape, self.training, self.precision, self.weights_dtype
        )
        yield ours.bound(self, inputs, passes)


class _GRULayer(RecurrentLayer):
    """m is the state's term of the output gate: before the reset gate, or before the weights."""

    def forward(self, x: Exact) -> Exact:
        bias, h = self.given["bias"], [self.given["src_iter"]]
        wu, wr, wo = np.split(self.given["weights_iter"], 3, axis=1)
        self.x, self.gates, self.linear = x, [], len(bias) == 4
        for from_input in x @ self.given["weights_layer"] + bias[:3].ravel():
            u, r, o = np.split(from_input, 3, axis=1)
            u, r = logistic(u + h[-1] @ wu), logistic(r + h[-1] @ wr)
            m = h[-1] @ wo + bias[3] if self.linear else r * h[-1]
            o = np.tanh(o + (r * m if self.linear else m @ wo))
            h.append(u * h[-1] + (1 - u) * o)
            self.gates.append((u, r, o, m))
        self.h = np.stack(h)
        self.results["dst_iter"][:] = h[-1]
        return self.h[1:]

    def backward(self, dy: Exact) -> Exact:
        results, dh, steps = self.results, self.given["diff_dst_iter"], []
        wu, wr, wo = np.split(self.given["weights_iter"], 3, axis=1)
        for t in reversed(range(len(dy))):
            (u, r, o, m), h, dh = self.gates[t], self.h[t], dh + dy[t]
            du, do = dh * (h - o) * u * (1 - u), dh * (1 - u) * (1 - o**2)
            dm = do * r if self.linear else do @ wo.T
            dr = dm * m * (1 - r)
            dh = dh * u + du @ wu.T + dr @ wr.T + (dm @ wo.T if self.linear else dm * r)
            last = h.T @ dm if self.linear else m.T @ do
            results["diff_weights_iter"] += np.hstack([h.T @ du, h.T @ dr, last])
            results["diff_bias"] += np.sum([du, dr, do, dm][: 3 + self.linear], axis=1)
            steps.append(np.hstack([du, dr, do]))
        gates = np.stack(steps[::-1])
        results["diff_src_iter"][:] = dh
        results["diff_weights_layer"][:] = np.tensordot(self.x, gates, ((0, 1), (0, 1)))
        dx: Exact = gates @ self.given["weights_layer"].T
        return dx


def parse(word: str) -> list[Case] | None:
    """Reads a GRU's shape, or that of either cell followed by ",f16", ",bf16" or ",int16"."""
    typed = re.fullmatch(r"((?:gru|lstm)[ ,].*)[ ,](f16|bf16|int16)", text := word.strip().lower())
    if not (typed or text.startswith("gru,")):
        return None
    spelling, dtype = typed.groups() if typed else (text, "f32")
    shape = parse_shape(spelling)
    assert isinstance(shape, LSTMShape)
    name = str(shape) + f",{dtype}" * (dtype != "f32")
    if dtype == "int16":
        return [RecurrentCase(name, shape, precision=dtype)]
    return [RecurrentCase(name, shape, dtype)]


def grus(sizes: Mapping[str, Dims], training: bool = False, precision: str = "f32") -> list[Case]:
    """A GRU of each size, in both forms."""
    return [
        RecurrentCase(
            name + ".reset-first" * first,
            replace(GRUShape(*size), reset_first=first),
            training=training,
            precision=precision,
        )
        for first in (0, 1)
        for name, size in sizes.items()
    ]


STREAMING = networks.STREAMING | {"stream.512-1024": (20, 1, 512, 1024)}
_BATCHED = networks.BATCHED | {"batch.128-128": (40, 32, 128, 128)}

SUITES = [
    Suite(
        "gru-streaming", "GRU inference, batch 1", lambda: grus(STREAMING), {"onednn": (1.5, 1.0)}
    ),
    Suite(
        "gru-batched",
        "GRU inference, batch 4 to 32",
        lambda: grus(_BATCHED),
        {"onednn": (1.0, 0.9)},
    ),
    Suite(
        "gru-training",
        "GRU forward and backward, all those shapes",
        lambda: grus(STREAMING | _BATCHED, training=True),
        {"onednn": (1.2, 1.0)},
        seconds=0.4,
    ),
    Suite(
        "lstm-f16",
        "LSTM inference with f16 weights beside the peer in f32, batch 1",
        lambda: [RecurrentCase(name, LSTMShape(*size), "f16") for name, size in STREAMING.items()],
        {"onednn": (2.3, 1.5)},
    ),
]

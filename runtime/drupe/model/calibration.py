"""Finds each layer's range and error on typical inputs, and chooses those that stay in f32."""

import bisect
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ..errors import InvalidArgument
from ..graph.ir import Array, Graph, Node, Value
from ..graph.narrow.layers import layers_of, narrow_layer, with_narrow_layers
from ..graph.narrow.operators import conversion
from ..graph.operators.narrow import Code
from ..program.dtypes import U8
from .calibration_file import Calibration, LayerError, LayerErrors
from .engine import Engine
from .options import Options

Sample: TypeAlias = Sequence[Any]  # one call's inputs

RUINED = 0.2  # a layer with a greater error stays in f32
BUDGET = 0.1  # then so do the next worst, until the outputs' error is within this
_TRIALS = 16  # the most samples on which errors are measured


def calibrated(
    graph: Graph, samples: Sequence[Sample], slower: Callable[[Node], str | None], digest: str
) -> Calibration:
    """`slower` tells why a layer would gain nothing, if so."""
    layers = list(layers_of(graph))
    reasons = {node.output: slower(node) for node in layers}
    codes = _codes(graph, [value for value, reason in reasons.items() if not reason], samples)
    trials = samples[:: -(-len(samples) // _TRIALS)]
    errors = _layer_errors(graph, codes, trials)
    ranked = sorted((value for value in errors if errors[value] <= RUINED), key=errors.__getitem__)
    expected, found = _outputs(graph, trials), dict[int, float]()

    def keeping(count: int) -> Graph:
        return with_narrow_layers(graph, {v: codes[v] for v in ranked[: len(ranked) - count]})

    def fits(count: int) -> bool:
        found[count] = _output_error(_outputs(keeping(count), trials), expected)
        return found[count] <= BUDGET

    is_random = not _output_error(_outputs(graph, trials[:1]), expected[:1]) < 1e-6
    kept = 0 if is_random or fits(0) else bisect.bisect(range(len(ranked)), False, 1, key=fits)
    narrow = set(ranked[: len(ranked) - kept])

    def row(node: Node) -> LayerError:
        error = errors.get(node.output)
        if node.output in narrow:
            return LayerError(node.name, node.op, "int8", error, "")
        reason = reasons[node.output] or "calibration never reached it"
        return LayerError(
            node.name, node.op, "f32", error, reason if error is None else "its error"
        )

    report = LayerErrors(tuple(map(row, layers)), None if is_random else found.get(kept, 0.0))
    chosen = (codes[node.output] if node.output in narrow else None for node in layers)
    return Calibration(digest, report, tuple(chosen))


def codes_in(graph: Graph, calibration: Calibration) -> dict[Node, Code]:
    """The layers that it makes narrow. Those that share a name are told apart by their order."""
    known: dict[str, deque[Code | None]] = defaultdict(deque)
    for layer, code in zip(calibration.errors.layers, calibration.codes, strict=True):
        known[layer.name].append(code)
    codes = {}
    for node in layers_of(graph):
        if not known[node.name]:
            raise InvalidArgument(f"the calibration lacks the layer {node}: calibrate again")
        if code := known[node.name].popleft():
            codes[node] = code
    for node in layers_of(graph):
        if known[node.name]:  # so their order does not tell which is which
            raise InvalidArgument(
                f"the calibration has more layers named {node.name!r} than the model has as it "
                "is loaded now: calibrate again"
            )
    return codes


def _outputs(graph: Graph, samples: Iterable[Sample]) -> list[list[Any]]:
    engine = Engine(graph, Options())
    return [engine.run(list(sample)) for sample in samples]


def _watch(
    graph: Graph,
    layers: Iterable[Value],
    samples: Iterable[Sample],
    watcher: Callable[[Value, Node], list[Node]],
) -> None:
    """Runs a copy in which each of those layers is followed by the nodes that `watcher` makes."""
    copies: dict[Value, Value] = {}
    graph = graph.copy(copies)
    originals: dict[Value | None, Value] = {copies[value]: value for value in layers}
    for each in graph.walk():
        nodes, each.nodes = each.nodes, []
        for node in nodes:
            layer = originals.get(node.outputs[0]) if node.outputs else None
            each.nodes += [node, *(watcher(layer, node) if layer else ())]
    engine = Engine(graph, Options())
    for sample in samples:
        engine.run(list(sample))


def _probe(see: Callable[..., None], *values: Value | None) -> Node:
    def fallback(*given: Array) -> list[Array]:
        see(*given)
        return []

    return Node("probe", list(values), [], fallback=fallback, pure=False)


def _codes(graph: Graph, layers: list[Value], samples: Sequence[Sample]) -> dict[Value, Code]:
    """A code covers all that its layer has read, and zero, which padding needs."""
    ranges: dict[Value, tuple[float, float]] = {}

    def watcher(layer: Value, node: Node) -> list[Node]:
        def see(x: Array) -> None:
            low, high = ranges.get(layer, (0.0, 0.0))
            ranges[layer] = float(x.min(initial=low)), float(x.max(initial=high))
            if not np.isfinite(ranges[layer]).all():
                raise InvalidArgument(f"on the calibration data, {node} reads what is not finite")

        return [_probe(see, node.inputs[0])]

    _watch(graph, layers, samples, watcher)
    codes = {}
    for layer, (low, high) in ranges.items():
        scale = float(np.float32(max((high - low) / 255, 1e-12)))
        codes[layer] = Code(U8, scale, min(round(-low / scale), 255))
    return codes


def _layer_errors(
    graph: Graph, codes: Mapping[Value, Code], samples: Sequence[Sample]
) -> dict[Value, float]:
    """Each layer has a narrow twin beside it, which reads the same input."""
    sums: dict[Value, Any] = {}  # of each channel's squared errors and squared outputs

    def watcher(layer: Value, node: Node) -> list[Node]:
        def see(exact: Array, narrow: Array) -> None:
            both = np.stack([narrow - exact, exact])
            if node.op != "MatMul":
                both = np.moveaxis(both, 2, -1)
            both = both.reshape(2, -1, both.shape[-1])
            sums[layer] = sums.get(layer, 0) + np.einsum("bnc,bnc->bc", both, both, dtype=float)

        narrow = conversion("Narrow", codes[layer], node.inputs[:1], Value("narrow"))
        twin = replace(node, outputs=[Value("twin")])
        narrow_layer(twin, narrow.output, codes[layer])
        return [narrow, twin, _probe(see, node.output, twin.output)]

    _watch(graph, codes, samples, watcher)
    # Channels count alike, since a later layer may weigh a faint one as much as any.
    return {
        layer: float(np.sqrt(np.mean(noise / (power + 1e-3 * power.mean() + 1e-30))))
        for layer, (noise, power) in sums.items()
    }


def _output_error(got: list[list[Any]], expected: list[list[Any]]) -> float:
    """Integers, such as labels, count by the share that differ."""
    worst = 0.0
    for ours, theirs in zip(zip(*got, strict=True), zip(*expected, strict=True), strict=True):
        if not isinstance(theirs[0], np.ndarray):
            continue
        if any(a.shape != b.shape for a, b in zip(ours, theirs, strict=True)):
            return np.inf
        a, b = (np.concatenate([each.ravel() for each in side]) for side in (ours, theirs))
        if b.dtype.kind != "f":
            error = np.sum(a != b) / max(b.size, 1)
        else:
            a, b = (each[np.isfinite(b)].astype(float) for each in (a, b))
            error = np.linalg.norm(a - b) / (np.linalg.norm(b) + 1e-30)
        worst = max(worst, np.inf if np.isnan(error) else float(error))
    return worst

"""Recognises layer norms and RMS norms that are spelled out, with their scale and bias."""

from typing import Any

import numpy as np

from ..ir import Graph, Node, Value
from .prune import prune


def recognise_norms(graph: Graph) -> None:
    if not any(node.op in ("Normalize", "ReduceMean") for node in graph.nodes):
        return
    writers, readers = graph.writers(), graph.readers()
    matcher, is_changed = _Matcher(writers), False
    for node in graph.nodes:
        if node.exact:
            continue
        found = matcher.normalized(node) if node.op in ("Div", "Mul") else None
        if not found and node.op in ("Add", "Mul"):
            found = _with_affine(node, writers, readers)
        if found:
            node.op, is_changed = "Normalize", True
            node.inputs, node.attributes = found
    if is_changed:
        prune(graph)


class _Matcher:
    def __init__(self, writers: dict[Value, Node]) -> None:
        self._writers = writers

    def _of(self, value: Value | None, op: str) -> list[Any]:
        """The inputs of its writer, if that is this operator."""
        node = self._writers.get(value) if value else None
        return node.inputs if node and node.op == op else []

    def normalized(self, node: Node) -> Any:
        if node.op == "Div":
            ways = [(node.inputs[0], self._of(node.inputs[1], "Sqrt"))]
        else:
            ways = [(a, self._inverse_root(b)) for a, b in (node.inputs, node.inputs[::-1])]
        for centred, under_root in ways:
            added = self._of(under_root[0], "Add") if under_root else []
            for variance, small in (added, added[::-1]) if added else ():
                squares, axes = self._mean(variance)
                if (epsilon := _number(small)) is None or epsilon < 0:
                    continue
                if axes and self._squared(squares) is centred:
                    x, mean = self._of(centred, "Sub") or (None, None)
                    rms = self._mean(mean) != (x, axes)
                    return [centred if rms else x], {"axes": axes, "epsilon": epsilon, "rms": rms}
        return None

    def _inverse_root(self, value: Value | None) -> list[Any]:
        divided = self._of(value, "Div")
        is_inverse = divided and _number(divided[0]) == 1
        root = divided[1:] if is_inverse else self._of(value, "Reciprocal")
        return self._of(root[0], "Sqrt") if root else self._of(value, "Rsqrt")

    def _mean(self, value: Value | None) -> tuple[Value | None, tuple[int, ...]]:
        x, axes, *_ = *self._of(value, "ReduceMean"), None, None
        if not (value and axes) or axes.data is None:
            return None, ()
        keeps = self._writers[value].attributes.get("keepdims", 1)
        return (x, tuple(axes.data.ravel().tolist())) if keeps else (None, ())

    def _squared(self, value: Value | None) -> Any:
        if (power := self._of(value, "Pow")) and _number(power[1]) == 2:
            return power[0]
        factors = self._of(value, "Mul")
        return factors[0] if factors and factors[0] is factors[1] else None


def _number(value: Value) -> float | None:
    """Of a scalar that cannot add an axis to a tensor."""
    data = value.data
    return float(data.item()) if data is not None and data.size == 1 and data.ndim <= 1 else None


def _with_affine(node: Node, writers: dict[Value, Node], readers: Any) -> Any:
    for value, other in (node.inputs, node.inputs[::-1]):
        norm = writers.get(value) if value else None
        if not (norm and norm.op == "Normalize" and len(readers[value]) == 1 and other):
            continue
        if other.data is None or other.data.dtype != np.float32 or norm.input(2):
            continue
        if node.op == "Add":
            return [norm.inputs[0], norm.input(1), other], norm.attributes
        if not norm.input(1):
            return [norm.inputs[0], other], norm.attributes
    return None

"""Padding, which may also cut."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program import steps
from ...program.builder import Builder
from ...program.constants import Known
from ...program.dims import at_least, greatest, least
from ...program.dtypes import I64
from ...program.tensors import Span, Tensor, lacks_elements
from .. import indexing
from ..ir import Array, Node
from .logic import EXACT
from .record import Trait, constant_array, operator
from .shapes import zero_like


def padded(x: Array, before: Any, after: Any, mode: str, value: Array | None) -> Array:
    """A negative amount cuts, and does so first."""
    sides = list(zip(before, x.shape, after, strict=True))
    if any(sum(side) < 0 for side in sides):
        raise ValueError("the pads cut more than there is")
    kept = x[tuple(slice(max(-a, 0), max(n + min(b, 0), 0)) for a, n, b in sides)]
    if mode != "constant":
        for axis, (a, _, b) in enumerate(sides):
            places = np.pad(np.arange(kept.shape[axis]), (max(a, 0), max(b, 0)), mode)  # type: ignore[call-overload]
            kept = kept.take(places, axis)
        return kept
    filling = zero_like(x) if value is None or not value.size else value.reshape(())
    y = np.full([sum(side) for side in sides], filling, filling.dtype)
    starts = np.maximum(before, 0)
    y[tuple(slice(a, a + n) for a, n in zip(starts, kept.shape, strict=True))] = kept
    return y


def numpy_pad(
    x: Array, pads: Array, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Any:
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ValueError(f"{mode} is not a mode")
    return padded(x, *indexing.padded(x.ndim, pads, axes), mode, value)


def _padded_size(node: Node, given: Sequence[Array]) -> float:
    return math.prod(size + 2 * int(given[1].max()) for size in given[0].shape)


def _pad_traits(node: Node) -> Trait:
    """A constant value can be narrowed once."""
    value = node.input(2)
    return Trait.RUNS_NARROW if value is None or value.data is not None else Trait.NONE


@operator(
    "Pad",
    numpy_pad,
    traits=Trait.MOVES | Trait.PLAIN,
    more_traits=_pad_traits,
    deciding=(1, 3),
    result_size=_padded_size,
)
def pad(b: Builder, node: Node, x: Any, pads: Known, value: Any = None, axes: Any = None) -> Tensor:
    before, after = indexing.padded(len(x.shape), pads, axes)
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    if any(size < 0 for size in shape):
        raise ValueError(f"the pads leave a shape of {shape}")
    src, given = b.tensor(x), constant_array(value, "value")
    if all(at_least(0, amount) for amount in before + after):
        return src.slice([Span(-cut, size) for cut, size in zip(before, shape, strict=True)])
    filling = float(given.item()) if given is not None and given.size else 0.0
    if src.dtype == I64 and abs(filling) >= EXACT**2:
        raise Unsupported("its value is too large for the library")
    mode = node.attributes.get("mode", "constant")
    sides = zip(before, x.shape, after, strict=True)
    kept = tuple(greatest(least(a, 0) + size + least(z, 0), 0) for a, size, z in sides)
    if lacks_elements(kept, shape):
        if mode != "constant" and 0 not in shape:
            raise ValueError(f"the mode {mode!r} has no elements to repeat")
        return b.filled(filling, shape, src.dtype)
    y = Tensor.dense(shape, src.dtype, src.order)
    b.emit(steps.Pad(src, y, mode, before, after, filling))
    return y

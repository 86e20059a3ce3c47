"""Operators that find elements by their values."""

import math
from typing import Any

import numpy as np

from ...program.builder import Builder
from ...program.constants import Known
from ...program.dtypes import I64, Array
from ...program.steps import NonZero
from ...program.tensors import Operand, Span, Tensor
from ..ir import Node
from .record import Trait, computes, operator


def numpy_trim(x: Array, count: Array, *, axis: int) -> Any:
    return x[(*[slice(None)] * axis, slice(count.item()))]


@operator("Trim", numpy_trim, traits=Trait.MOVES | Trait.DROPS | Trait.PLAIN, deciding=(1,))
def trim(b: Builder, node: Node, x: Operand, counted: Known) -> Tensor:
    """Drupe's own: the part of a padded result that is in use. See passes/counts.py."""
    (count,), axis = counted.numbers, node.attributes["axis"]
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"there is no room for {count} results")
    return b.tensor(x).along(axis, Span(0, count))


def numpy_non_zero(x: Array) -> Any:
    found = np.argwhere(np.atleast_1d(x).astype(bool))
    return found.T, np.int64(len(found))


@operator("NonZero", numpy_non_zero, traits=Trait.DECIDES, counted=1)
def non_zero(b: Builder, node: Node, x: Operand) -> list[Tensor]:
    """Exporters ask several times of one mask. One step gives them all the same count."""
    src = b.tensor(x).with_rank(1)
    for step in b.steps:
        if type(step) is NonZero and step.src is src:
            break
    else:
        rows = Tensor.dense((math.prod(src.shape), len(src.shape)), I64)
        b.emit(step := NonZero(src, rows, Tensor.dense((1,), I64)))
    return [step.dst.transpose((1, 0)), step.dst_count]


@computes("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Any:
    """This only folds constants: passes/counts.py spells out the others."""
    return np.compress(condition[: x.size if axis is None else x.shape[axis]], x, axis)

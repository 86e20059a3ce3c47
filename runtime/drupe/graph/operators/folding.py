"""Ways to work out an operator on numbers that vary with the sizes, for a record's `on_sizes`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...program.constants import Constant, Known, known_numbers
from ...program.dims import INT64, operate
from ...program.dtypes import BOOL, F32, I64, DType
from .. import indexing
from ..ir import Array, Node
from .record import RECORDS, Folding

MOST_NUMBERS = 64
_F64 = np.dtype(np.float64)


def _places(operand: Known, start: int = 0) -> Array:
    return np.arange(start, start + math.prod(operand.shape)).reshape(operand.shape)


def moved(node: Node, *given: Known | None) -> list[Known] | None:
    """Runs the NumPy form on the numbers' places."""
    numbers: list[Any] = []
    arrays: list[Array | None] = []
    record = RECORDS[node.op]
    for index, each in enumerate(given):
        if index and (record.deciding or record.picking):
            if each is not None and not isinstance(each, Constant):
                return None
            arrays.append(None if each is None else each.array)
        elif each is not None:
            arrays.append(_places(each, len(numbers)))
            numbers += each.numbers
    assert given[0] is not None and record.numpy
    results = record.numpy(*arrays, **node.attributes)
    return [
        known_numbers([numbers[place] for place in places.flat], places.shape, given[0].dtype)
        for places in (results if type(results) is tuple else [results])
    ]


def finished(numbers: list[Any], shape: tuple[int, ...], dtype: DType) -> Known | None:
    """Rounds reals to the dtype. Integers that would wrap are left to the library."""
    if dtype == F32:
        numbers = [operate("real_single", each) for each in numbers]
    elif dtype.kind in "iu" and dtype != I64:
        limits = np.iinfo(dtype)
        if not all(limits.min <= each <= min(limits.max, INT64[1]) for each in numbers):
            return None
    return known_numbers(numbers, shape, dtype)


def each_element(
    integer: Callable[..., Any] | None = None,
    real: Callable[..., Any] | None = None,
    dtype: DType | None = None,
) -> Folding:
    """From a function of one element of each input. The result has the last input's dtype."""

    def fold(node: Node, *given: Known) -> Known | None:
        if None in given:
            return None
        source = given[-1].dtype
        function = integer if source.kind in "biu" else real if source in (F32, _F64) else None
        if function is None:
            return None
        places = np.broadcast_arrays(*map(_places, given))
        columns = [[x.numbers[n] for n in at.flat] for x, at in zip(given, places, strict=True)]
        return finished([*map(function, *columns)], places[0].shape, dtype or source)

    return fold


def cast(node: Node, x: Known) -> Known | None:
    to, numbers = np.dtype(node.attributes["to"]), list(x.numbers)
    if to.kind not in "biu" and to not in (F32, _F64):
        return None
    if x.dtype.kind == "f" and to.kind != "f":
        if to == BOOL:
            return None
        numbers = [operate("to_integer", each) for each in numbers]
    elif x.dtype.kind != "f" and to.kind == "f":
        numbers = [operate("to_real", each) for each in numbers]
    elif to == BOOL:
        numbers = [each != 0 for each in numbers]
    return finished(numbers, x.shape, to)


def reduced(function: Callable[[list[Any]], Any]) -> Folding:
    """For integers along one axis."""

    def fold(node: Node, x: Known, axes: Known | None = None) -> Known | None:
        if x.dtype.kind != "i" or len(x.shape) != 1:
            return None
        if indexing.reduced_axes(node.attributes, 1, axes) != (0,):
            return None
        shape = (1,) if node.attributes.get("keepdims", 1) else ()
        return finished([function(list(x.numbers))], shape, x.dtype)

    return fold


def truncated_quotient(a: Any, b: Any) -> Any:
    if b < 0:
        a, b = -a, -b
    return -(-a // b) if a < 0 else a // b


def real_negative(a: Any) -> Any:
    return operate("real_mul", a, -1.0)


def real_ceiling(a: Any) -> Any:
    return real_negative(operate("real_floor", real_negative(a)))


def real_difference(a: Any, b: Any) -> Any:
    return operate("real_add", a, real_negative(b))


def real_less(a: Any, b: Any) -> bool:
    return bool(operate("real_less", a, b))

"""Checks the options that callers pass, before they are narrowed to C's types."""

import numbers
import operator
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from .errors import InvalidArgument

PerAxis = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]]


def integer(value: Any, name: str, bits: int = 64) -> int:
    if type(value) is not int:
        try:
            if isinstance(value, bool):
                raise TypeError
            value = operator.index(value)
        except TypeError:
            raise InvalidArgument(f"{name} must be an integer, not {value!r}") from None
    if value.bit_length() >= bits:
        raise InvalidArgument(f"{name} is far out of range: it does not fit {bits} bits")
    return int(value)


def real(value: object, name: str) -> float:
    if type(value) is not float and not isinstance(value, numbers.Real):
        raise InvalidArgument(f"{name} must be a number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise InvalidArgument(f"{name} is too large for a float") from None


def flag(value: Any, name: str) -> bool:
    if type(value) is bool:
        return value
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise InvalidArgument(f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)


def is_sequence(value: Any) -> bool:
    if type(value) in (tuple, list, int):  # asking an abstract class takes ten times as long
        return type(value) is not int
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def first_items(values: Any, limit: int, name: str, what: str) -> list[Any]:
    """Up to one item over the limit, for C to refuse: the iterable may be endless."""
    if isinstance(values, str) or not np.iterable(values):
        raise InvalidArgument(f"{name} must be a list of {what}, not {values!r}")
    return list(islice(values, limit + 1))


def _entries(value: Any, axes: int, name: str) -> Sequence[Any]:
    if not is_sequence(value):
        return (value,) * axes
    if len(value) != axes:
        raise InvalidArgument(
            f"{name} has {len(value)} entries, but needs one for each of {axes} spatial axes"
        )
    return tuple(value)


def per_axis(value: Any, axes: int, name: str) -> tuple[int, ...]:
    """An int, or one for each axis."""
    if type(value) is int:
        return (integer(value, name),) * axes
    return tuple([integer(entry, name) for entry in _entries(value, axes, name)])


def padding_pairs(value: Any, axes: int) -> tuple[tuple[int, int], ...]:
    """An int, or for each axis an int or a (before, after) pair."""
    if type(value) is int:
        return ((integer(value, "padding"),) * 2,) * axes
    pairs = []
    for entry in _entries(value, axes, "padding"):
        pair = entry if is_sequence(entry) else (entry, entry)
        if len(pair) != 2:
            raise InvalidArgument(f"padding of an axis is an int or (before, after), not {entry!r}")
        pairs.append((integer(pair[0], "padding"), integer(pair[1], "padding")))
    return tuple(pairs)

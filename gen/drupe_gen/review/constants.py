"""Reads a listing's constants, which it writes as bits, as the numbers that they stand for."""

import re
import struct
from collections.abc import Iterator

from ..checker.failures import number
from .listing import Routine
from .statement import Statement

_OF_DOUBLES = re.compile(r"v?(?!cvtps)\w+pd|v\w*sd(?<!maxsd)(?<!minsd)")
_SIGN, _INFINITY, _LEAST_NORMAL = 1 << 31, 0x7F800000, 0x00800000
_MOST_SHOWN = 8


def values_of(routine: Routine) -> dict[int, list[str]]:
    """The numbers of each data statement, by its place. One that fills a vector is given once."""
    of_doubles = {
        name for _, s in routine.code if _OF_DOUBLES.fullmatch(s.head) for name in s.labels
    }
    found, label = {}, ""
    for place, statement in enumerate(routine.statements):
        label = statement.names[0] if statement.kind == "label" else label
        if words := _words(statement):
            values = [*_doubles(words)] if label in of_doubles else [*map(_single, words)]
            found[place] = values[:1] if len(set(values)) == 1 else values
    return found


def listed(values: list[str]) -> str:
    return ", ".join(values[:_MOST_SHOWN]) + (", ..." if len(values) > _MOST_SHOWN else "")


def _words(statement: Statement) -> list[int]:
    operands = "".join(statement.shape[1:]).split(",")
    if statement.kind != "data" or not all(map(str.isdigit, operands)):
        return []
    numbers = [*map(int, operands)]
    if statement.head == ".fill" and numbers[1:2] == [4] and len(numbers) == 3:
        return [numbers[2] % 2**32] * min(numbers[0], 2)
    return [n % 2**32 for n in numbers] if statement.head in (".long", ".int") else []


def _single(word: int) -> str:
    """An f32, unless it would be a denormal or a NaN: those are integers, or masks."""
    if 0 < word % _SIGN < _LEAST_NORMAL or word % _SIGN > _INFINITY:
        return str(word - 2 * (word & _SIGN))
    return number(struct.unpack("<f", word.to_bytes(4, "little"))[0])


def _doubles(words: list[int]) -> Iterator[str]:
    words = words + [0] * (len(words) % 2)
    pairs = struct.iter_unpack("<d", struct.pack(f"<{len(words)}I", *words))
    return (repr(value) for (value,) in pairs)

"""A program as plain data: the records that `templates/model/format.h` describes."""

import struct
from array import array
from dataclasses import field
from functools import cache
from typing import NamedTuple, TypeAlias

from .._fields import Fields
from .._library import lib
from .constants import Held

FIRST_REGISTER: int = lib.DRUPE_FIRST_REGISTER
LEAST_NUMBER: int = lib.DRUPE_LEAST_NUMBER


class Single(NamedTuple):
    """An f32, by its bits: as floats, 0 and -0 would be taken for the same field."""

    bits: int

    @classmethod
    def of(cls, number: float) -> "Single":
        return cls(array("i", array("f", [number]).tobytes())[0])

    def __float__(self) -> float:
        return float(struct.unpack("f", struct.pack("i", self.bits))[0])


# A str is a constant of the C headers, without its DRUPE_, and maybe with "+N" after it.
Field: TypeAlias = int | str | Single


class Record(NamedTuple):
    kind: str
    fields: tuple[Field, ...]
    labels: tuple[tuple[str, int], ...] = ()  # of a primitive: each parameter, and its first field


class Program(Fields):
    """Each list is one group of records."""

    code: list[Record] = field(default_factory=list)
    key: list[Record] = field(default_factory=list)
    layouts: list[Record] = field(default_factory=list)
    buffers: list[Record] = field(default_factory=list)
    primitives: list[Record] = field(default_factory=list)
    steps: list[Record] = field(default_factory=list)
    exit: list[Record] = field(default_factory=list)
    constants: list[Held] = field(default_factory=list)

    def words(self) -> "array[int]":
        words = array("i")
        groups = self.code, self.key, self.layouts, self.buffers, self.primitives, self.steps
        for group in (*groups, self.exit):
            for kind, fields, _ in group:
                words.extend((len(fields) + 2, _constant(f"RECORD_{kind}")))
                words.extend([each if type(each) is int else _word(each) for each in fields])
        return words


def _word(given: Field) -> int:
    return given.bits if isinstance(given, Single) else _constant(str(given))


@cache
def _constant(text: str) -> int:
    name, _, more = text.partition("+")
    return int(getattr(lib, f"DRUPE_{name}")) + int(more or 0)

"""Emits the transforms of `families/winograd_training.py`."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import peachpy.x86_64 as x86
from peachpy.x86_64 import (
    ADD,
    CMP,
    IMUL,
    JB,
    LEA,
    MOV,
    VADDPS,
    VANDPS,
    VBROADCASTSS,
    VCMPPS,
    VFMADD231PS,
    VMOVUPS,
    VMULPS,
    VPMAXUD,
    XOR,
)

from ...winograd import Matrix, transform_for
from ..asm.assembler import Assembler
from ..asm.lockstep import MAGNITUDE
from ..asm.syntax import Mem, Reg, at
from ..asm.vector import zero
from ..math.winograd import Arithmetic, Largest, spaced
from .winograd import Lines, load_pointers

_NOT_AT_MOST = 6  # a predicate of VCMPPS, which a NaN meets
_TRANSFORM = transform_for(4)
_ROUNDING = 2.0**-22


def emit_filter(asm: Assembler) -> None:
    """Makes a row of points at a time, straight from the taps, so each point is stored once."""
    taps, points = _Square(asm, "taps", "tap", 3), _Square(asm, "points", "point", _TRANSFORM.span)
    arithmetic = Arithmetic(asm, _TRANSFORM, spares=2, values=9)
    largest, row = Largest(arithmetic), asm.vectors(3)
    arithmetic.keep(chain(*_TRANSFORM.weights))
    columns = [arithmetic.values[x::3] for x in range(3)]

    with _each_vector(asm) as offset:
        for y, sources in enumerate(taps.rows(offset)):
            for x, source in enumerate(sources):
                VMOVUPS(columns[x][y], source)
        largest.update()
        for factors, targets in zip(_TRANSFORM.weights, points.rows(offset), strict=True):
            sums = [
                arithmetic.sum(result, list(zip(factors, column, strict=True)))
                for result, column in zip(row, columns, strict=True)
            ]
            arithmetic.evaluate(_TRANSFORM.weights, sums, targets)
    largest.store(offset)


def emit_diff_output(asm: Assembler) -> None:
    tile = _TRANSFORM.tile
    matrix, lines = _transposed(_TRANSFORM.output), Lines(asm, _TRANSFORM.span)
    table, pixels = asm.load("pixels"), [asm.general() for _ in range(tile)]
    arithmetic = Arithmetic(asm, _TRANSFORM, spares=2, values=tile)
    largest = Largest(arithmetic)
    arithmetic.keep(chain(*matrix))

    asm.note("down each column, from the pixels to the points")
    with lines.each("column", tile, "points", down=True):
        load_pointers(pixels, table)
        ADD(table, 8 * tile)
        with lines.each_vector():
            arithmetic.load([at(pixel, lines.offset) for pixel in pixels])
            arithmetic.evaluate(matrix, arithmetic.values, lines.points())
            largest.update()
    largest.store(table)
    asm.note("along each row, in place")
    with lines.each("row", _TRANSFORM.span, "points", down=False), lines.each_vector():
        arithmetic.load(lines.points()[:tile])
        arithmetic.evaluate(matrix, arithmetic.values, lines.points())


def emit_diff_filter(asm: Assembler) -> None:
    span, vector = _TRANSFORM.span, asm.isa.vector_bytes
    matrix, gains = _transposed(_TRANSFORM.weights), [max(map(abs, g)) for g in _TRANSFORM.weights]
    taps, points = _Square(asm, "taps", "tap", 3), _Square(asm, "points", "point", span)
    by_vector, by_lane, by_tap = map(asm.load, ("by_vector", "by_lane", "by_tap"))
    work = asm.general()
    asm.point_at_scratch(work, "rows", span * 3 * vector)
    halfway = [[at(work, offset=(3 * y + x) * vector) for x in range(3)] for y in range(span)]
    reach, size, limit, term, kept, magnitude, adds = asm.vectors(7)
    VBROADCASTSS(magnitude, asm.table([MAGNITUDE]))
    VBROADCASTSS(adds, asm.arg("adds"))
    arithmetic = Arithmetic(asm, _TRANSFORM, spares=0)
    arithmetic.keep(chain(*matrix))

    def raise_to(value: Reg, memory: Mem) -> None:
        VPMAXUD(term, value, memory)
        VMOVUPS(memory, term)

    with _each_vector(asm) as offset:
        asm.note("along each row, to the stack")
        zero(asm, reach)
        for gain, sources, targets in zip(gains, points.rows(offset), halfway, strict=True):
            zero(asm, size)
            for across, source in zip(gains, sources, strict=True):
                VANDPS(term, magnitude, source)
                VFMADD231PS(size, term, arithmetic.factor(across))
            VFMADD231PS(reach, size, arithmetic.factor(gain))
            for target, result in zip(targets, arithmetic.to_pixels(sources, matrix), strict=True):
                VMOVUPS(target, result)

        asm.note("down each column, to the taps")
        VMULPS(limit, reach, asm.constant(_ROUNDING))
        zero(asm, size)
        for x, targets in enumerate(taps.columns(offset)):
            for y, result in enumerate(arithmetic.to_pixels([row[x] for row in halfway], matrix)):
                VANDPS(term, result, magnitude)
                VPMAXUD(size, size, term)
                if asm.isa.has_masks:
                    VCMPPS(x86.k1, term, limit, _NOT_AT_MOST)
                    VMOVUPS(kept(x86.k1.z), result)
                else:
                    VCMPPS(kept, term, limit, _NOT_AT_MOST)
                    VANDPS(kept, kept, result)
                raise_to(term, at(by_tap, offset=(3 * y + x) * vector))
                VANDPS(term, adds, targets[y])
                VADDPS(kept, kept, term)
                VMOVUPS(targets[y], kept)
        for index, value in enumerate((reach, size)):
            raise_to(value, at(by_vector, offset, index * vector, scale=2))
            raise_to(value, at(by_lane, offset=index * vector))


def _transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


@contextmanager
def _each_vector(asm: Assembler) -> Iterator[Reg]:
    offset = asm.general()
    XOR(offset, offset)
    vector = asm.loop("vector", hot=True)
    yield offset
    ADD(offset, asm.isa.vector_bytes)
    CMP(offset, asm.arg("length"))
    JB(vector)


class _Square:
    """Addresses a square of evenly spaced taps or points. A line is valid until the next."""

    def __init__(self, asm: Assembler, name: str, each: str, side: int) -> None:
        self.asm, self.name, self.side = asm, name, side
        self.across, self.down = asm.load(f"{each}_stride"), asm.general()
        self.bases = [asm.general() for _ in range(0, side, 3)]
        IMUL(self.down, self.across, side)

    def rows(self, offset: Reg) -> Iterator[list[Mem]]:
        return self._lines(offset, self.across, self.down)

    def columns(self, offset: Reg) -> Iterator[list[Mem]]:
        return self._lines(offset, self.down, self.across)

    def _lines(self, offset: Reg, along: Reg, to_next: Reg) -> Iterator[list[Mem]]:
        first, *fourth = bases = self.bases
        MOV(first, self.asm.arg(self.name))
        ADD(first, offset)
        for base in fourth:
            LEA(base, at(first, along, scale=2))
            ADD(base, along)
        for line in range(self.side):
            for base in bases if line else ():
                ADD(base, to_next)
            yield spaced(bases, along, self.side)

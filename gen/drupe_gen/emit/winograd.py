"""Emits Winograd's transforms. Their contracts are in `families/winograd.py`.

A transform is two passes of one-dimensional ones, along the rows and down the columns. The channels
are the inner loop, so the pass that touches the image walks each of its rows from left to right.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from peachpy.x86_64 import (
    ADD,
    CMP,
    DEC,
    IMUL,
    JB,
    JNZ,
    LEA,
    MOV,
    SUB,
    VADDPS,
    VBROADCASTSS,
    VFMADD231PS,
    VMAXPS,
    VMINPS,
    VMOVAPS,
    VMOVUPS,
    VMULPS,
    VSUBPS,
    XOR,
)

from ..winograd import Transform, transform_for
from .assembler import Assembler
from .syntax import Mem, Reg, at

Terms = Sequence[tuple[float, Reg]]


def emit_input(asm: Assembler, tile: int) -> None:
    transform = transform_for(tile)
    span, lines = transform.span, _Lines(asm, transform.span)
    table, pixels = asm.load("pixels"), [asm.general() for _ in range(span)]

    asm.note("down each column, from the pixels to the points")
    with lines.each("column", span, "points", down=True):
        _load_pointers(pixels, table)
        ADD(table, 8 * span)
        with lines.each_vector():
            _to_points(asm, transform, [at(p, lines.offset) for p in pixels], lines.points())
    asm.note("along each row, in place")
    with lines.each("row", span, "points", down=False), lines.each_vector():
        _to_points(asm, transform, lines.points(), lines.points())


def emit_output(asm: Assembler, tile: int) -> None:
    transform = transform_for(tile)
    lines, pointer = _Lines(asm, transform.span), asm.general()
    pixels, addends = ([asm.general() for _ in range(tile)] for _ in range(2))

    asm.note("along each row, from the points to the work area")
    distance, work = pixels[:2]
    MOV(distance, asm.arg("work"))
    SUB(distance, asm.arg("points"))
    with lines.each("row", transform.span, "points", down=False), lines.each_vector():
        LEA(work, at(lines.first, distance))
        LEA(pointer, at(lines.fourth, distance))
        targets = lines.points(work, pointer)
        for target, result in zip(
            targets, _to_pixels(asm, transform, lines.points()), strict=False
        ):
            VMOVUPS(target, result)

    asm.note("down each column, to the pixels")
    scale, lower, upper, bias = asm.vectors(4)
    for register, name in ((scale, "addend_scale"), (lower, "lower"), (upper, "upper")):
        VBROADCASTSS(register, asm.arg(name))
    done = asm.slot()
    MOV(done, 0)
    with lines.each("column", tile, "work", down=True):
        for registers, name in ((pixels, "pixels"), (addends, "addends")):
            MOV(pointer, asm.arg(name))
            ADD(pointer, done)
            _load_pointers(registers, pointer)
        ADD(done, 8 * tile)
        MOV(pointer, asm.arg("bias"))
        with lines.each_vector():
            VMOVUPS(bias, at(pointer, lines.offset))
            for row, result in enumerate(_to_pixels(asm, transform, lines.points())):
                VADDPS(result, result, bias)
                VFMADD231PS(result, scale, at(addends[row], lines.offset))
                VMAXPS(result, lower, result)  # a NaN in the last operand is kept
                VMINPS(result, upper, result)
                VMOVUPS(at(pixels[row], lines.offset), result)


class _Lines:
    """Loops over the rows or the columns of a square of points, and over their channels."""

    def __init__(self, asm: Assembler, span: int) -> None:
        self.asm, self.span = asm, span
        self.first, self.fourth, self.stride, self.offset = (asm.general() for _ in range(4))
        self.start, self.step, self.left = asm.slot(), asm.slot(), asm.slot()

    @contextmanager
    def each(self, name: str, count: int, square: str, *, down: bool) -> Iterator[None]:
        asm, spare = self.asm, self.first
        IMUL(self.stride, asm.arg("point_stride"), self.span if down else 1)
        IMUL(spare, asm.arg("point_stride"), 1 if down else self.span)
        MOV(self.step, spare)
        MOV(self.first, asm.arg(square))
        MOV(self.left, count)
        line = asm.loop(name)
        MOV(self.start, self.first)
        yield
        MOV(self.first, self.start)
        ADD(self.first, self.step)
        DEC(self.left)
        JNZ(line)

    @contextmanager
    def each_vector(self) -> Iterator[None]:
        asm = self.asm
        LEA(self.fourth, at(self.stride, self.stride, scale=2))
        ADD(self.fourth, self.first)
        XOR(self.offset, self.offset)
        vector = asm.loop("vector", hot=True)
        yield
        for register in (self.first, self.fourth, self.offset):
            ADD(register, asm.isa.vector_bytes)
        CMP(self.offset, asm.arg("length"))
        JB(vector)

    def points(self, *bases: Reg) -> list[Mem]:
        """The line's points. An address scales by 1 or 2 but not by 3, hence two bases."""
        return [
            address
            for base in bases or (self.first, self.fourth)
            for address in (at(base), at(base, self.stride), at(base, self.stride, scale=2))
        ][: self.span]


def _load_pointers(registers: Sequence[Reg], table: Reg) -> None:
    for index, register in enumerate(registers):
        MOV(register, at(table, offset=8 * index))


def _to_points(
    asm: Assembler, transform: Transform, sources: Sequence[Mem], targets: Sequence[Mem]
) -> None:
    """The rows of opposite points differ only in the sign of their odd terms."""
    matrix = transform.input
    with asm.temporaries(transform.span + 3) as (even, odd, result, *values):
        for value, source in zip(values, sources, strict=True):
            VMOVUPS(value, source)
        for row in (0, -1):
            VMOVUPS(
                targets[row], _combine(asm, result, list(zip(matrix[row], values, strict=True)))
            )
        for index, point in enumerate(transform.pairs):
            row = 1 + 2 * index
            terms = list(zip(matrix[row], values, strict=True))
            shared = [(factor / point, value) for factor, value in terms[1::2]]
            halves = _combine(asm, even, terms[::2]), _combine(asm, odd, shared)
            for target, factor in zip(targets[row:], (point, -point), strict=False):
                VMOVUPS(target, _combine(asm, result, [(1, halves[0]), (factor, halves[1])]))


def _to_pixels(asm: Assembler, transform: Transform, sources: Sequence[Mem]) -> Iterator[Reg]:
    """Yields each pixel. Even ones take the sums of opposite points, and odd ones the differences."""
    with asm.temporaries(transform.span + 1) as (result, *values):
        for index in (0, -1):
            VMOVUPS(values[index], sources[index])
        for plus in range(1, transform.span - 1, 2):
            VMOVUPS(result, sources[plus])
            VMOVUPS(values[plus + 1], sources[plus + 1])
            VADDPS(values[plus], result, values[plus + 1])
            VSUBPS(values[plus + 1], result, values[plus + 1])
        for row, factors in enumerate(transform.output):
            terms = [(factors[0], values[0]), (factors[-1], values[-1])]
            terms += zip(factors[1:-1:2], values[1 + row % 2 : -1 : 2], strict=True)
            yield _combine(asm, result, terms)


def _combine(asm: Assembler, result: Reg, terms: Terms) -> Reg:
    """A sum of multiples: in `result`, unless it is simply one of the terms."""
    (factor, total), *rest = sorted((t for t in terms if t[0]), key=lambda term: term[0] != 1)
    if factor != 1:
        VMULPS(result, total, asm.constant(factor))
        total = result
    for factor, value in rest:
        if abs(factor) == 1:
            (VADDPS if factor > 0 else VSUBPS)(result, total, value)
        else:
            if total is not result:
                VMOVAPS(result, total)
            VFMADD231PS(result, value, asm.constant(factor))
        total = result
    return total

"""Emits Winograd's transforms. Their contracts are in `families/winograd.py`.

A transform is two passes of one-dimensional ones, along the rows and down the columns. The channels
are the inner loop, so the pass that touches the image walks each of its rows from left to right.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count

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
    VFNMADD231PS,
    VMAXPS,
    VMINPS,
    VMOVAPS,
    VMOVUPS,
    VMULPS,
    VSUBPS,
    XOR,
)

from ...winograd import Transform, transform_for
from ..asm.assembler import Assembler
from ..asm.syntax import Mem, Operand, Reg, at


def emit_input(asm: Assembler, tile: int) -> None:
    transform = transform_for(tile)
    span, lines = transform.span, _Lines(asm, transform.span)
    table, pixels = asm.load("pixels"), [asm.general() for _ in range(span)]
    arithmetic = _Arithmetic(asm, transform, spares=2)
    arithmetic.keep([*transform.pairs, *transform.input[0], *(p * p for p in transform.pairs)])

    asm.note("down each column, from the pixels to the points")
    with lines.each("column", span, "points", down=True):
        _load_pointers(pixels, table)
        ADD(table, 8 * span)
        with lines.each_vector():
            arithmetic.to_points([at(p, lines.offset) for p in pixels], lines.points())
    asm.note("along each row, in place")
    with lines.each("row", span, "points", down=False), lines.each_vector():
        arithmetic.to_points(lines.points(), lines.points())


def emit_output(asm: Assembler, tile: int) -> None:
    transform = transform_for(tile)
    lines, pointer = _Lines(asm, transform.span), asm.general()
    pixels, addends = ([asm.general() for _ in range(tile)] for _ in range(2))
    scale, lower, upper, bias = asm.vectors(4)
    arithmetic = _Arithmetic(asm, transform, spares=0)
    arithmetic.keep(chain(*transform.output))

    asm.note("along each row, from the points to the work area")
    distance, work = pixels[:2]
    MOV(distance, asm.arg("work"))
    SUB(distance, asm.arg("points"))
    with lines.each("row", transform.span, "points", down=False), lines.each_vector():
        targets = lines.moved(distance, [work, pointer])
        for target, result in zip(targets, arithmetic.to_pixels(lines.points()), strict=False):
            VMOVUPS(target, result)

    asm.note("down each column, to the pixels")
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
            for row, result in enumerate(arithmetic.to_pixels(lines.points())):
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
    def each(self, name: str, lines: int, square: str, *, down: bool) -> Iterator[None]:
        asm, spare = self.asm, self.first
        IMUL(self.stride, asm.arg("point_stride"), self.span if down else 1)
        IMUL(spare, asm.arg("point_stride"), 1 if down else self.span)
        MOV(self.step, spare)
        MOV(self.first, asm.arg(square))
        MOV(self.left, lines)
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

    def moved(self, distance: Reg, spare: Sequence[Reg]) -> list[Mem]:
        """What lies `distance` beyond each of the line's points. Overwrites two registers."""
        for base, register in zip((self.first, self.fourth), spare, strict=True):
            LEA(register, at(base, distance))
        return self.points(*spare)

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


class _Arithmetic:
    """The one-dimensional transforms. Their factors stay in registers, as far as those last."""

    def __init__(self, asm: Assembler, transform: Transform, spares: int) -> None:
        self.asm, self.transform = asm, transform
        self.values = asm.vectors(transform.span)
        self.result, *self.spares = asm.vectors(1 + spares)
        self.factors: dict[float, Reg] = {}

    def keep(self, factors: Iterable[float]) -> None:
        for factor in sorted(set(map(abs, factors)) - {0, 1})[: self.asm.vectors_left]:
            self.factors[factor] = self.asm.vector()
            VBROADCASTSS(self.factors[factor], self.asm.table([factor]))

    def to_points(self, sources: Sequence[Mem], targets: Sequence[Mem]) -> None:
        """The rows of opposite points differ only in the sign of their odd terms."""
        rows = [list(zip(row, self.values, strict=True)) for row in self.transform.input]
        for value, source in zip(self.values, sources, strict=True):
            VMOVUPS(value, source)
        for row in (0, -1):
            VMOVUPS(targets[row], self._sum(self.result, rows[row]))
        for row, point in zip(count(1, 2), self.transform.pairs):
            even = self._sum(self.spares[0], rows[row][::2])
            odd = self._sum(self.spares[1], [(f / point, value) for f, value in rows[row][1::2]])
            VMOVUPS(targets[row], self._sum(self.result, [(1, even), (point, odd)]))
            VMOVUPS(targets[row + 1], self._sum(self.spares[0], [(1, even), (-point, odd)]))

    def to_pixels(self, sources: Sequence[Mem]) -> Iterator[Reg]:
        """Even pixels take the sums of opposite points, and odd ones the differences."""
        values, result = self.values, self.result
        for index in (0, -1):
            VMOVUPS(values[index], sources[index])
        for plus in range(1, len(values) - 1, 2):
            VMOVUPS(result, sources[plus])
            VMOVUPS(values[plus + 1], sources[plus + 1])
            VADDPS(values[plus], result, values[plus + 1])
            VSUBPS(values[plus + 1], result, values[plus + 1])
        for row, factors in enumerate(self.transform.output):
            terms = [(factors[0], values[0]), (factors[-1], values[-1])]
            terms += zip(factors[1:-1:2], values[1 + row % 2 : -1 : 2], strict=True)
            yield self._sum(result, terms)

    def _sum(self, result: Reg, terms: Sequence[tuple[float, Reg]]) -> Reg:
        """A sum of multiples: in `result`, unless it is simply one of the terms."""
        (factor, total), *rest = sorted((t for t in terms if t[0]), key=lambda t: t[0] != 1)
        if factor != 1:
            VMULPS(result, total, self._factor(factor))
            total = result
        for factor, value in rest:
            if abs(factor) == 1:
                (VADDPS if factor > 0 else VSUBPS)(result, total, value)
            else:
                if total is not result:
                    VMOVAPS(result, total)
                (VFMADD231PS if factor > 0 else VFNMADD231PS)(
                    result, value, self._factor(abs(factor))
                )
            total = result
        return total

    def _factor(self, factor: float) -> Operand:
        return self.factors[factor] if factor in self.factors else self.asm.constant(factor)

"""Emits Winograd's transforms. Their contracts are in `families/winograd.py`.

A transform is two passes of one-dimensional ones, along the rows and down the columns. The channels
are the inner loop, so the pass that touches the image walks each of its rows from left to right.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import peachpy.x86_64 as x86
from peachpy.x86_64 import (
    ADD,
    CMP,
    DEC,
    IMUL,
    JB,
    JNZ,
    LEA,
    MOV,
    PREFETCHT1,
    SUB,
    VADDPS,
    VANDPS,
    VBROADCASTSS,
    VCMPPS,
    VFMADD231PS,
    VMAXPS,
    VMINPS,
    VMOVUPS,
    VMULPS,
    XOR,
)

from ...winograd import transform_for
from ..asm.assembler import Assembler
from ..asm.lockstep import MAGNITUDE
from ..asm.syntax import Mem, Reg, at
from ..math.winograd import Arithmetic, Largest, spaced

_NOT_LESS = 5  # a predicate of VCMPPS, which a NaN meets


def emit_input(asm: Assembler, tile: int) -> None:
    transform = transform_for(tile)
    span, lines = transform.span, Lines(asm, transform.span)
    table, pixels = asm.load("pixels"), [asm.general() for _ in range(span)]
    arithmetic = Arithmetic(asm, transform, spares=2)
    largest = Largest(arithmetic)
    arithmetic.keep([*transform.pairs, *transform.input[0], *(p * p for p in transform.pairs)])

    asm.note("down each column, from the pixels to the points")
    with lines.each("column", span, "points", down=True):
        load_pointers(pixels, table)
        ADD(table, 8 * span)
        with lines.each_vector():
            arithmetic.load([at(p, lines.offset) for p in pixels])
            arithmetic.to_points(lines.points())
            largest.update()
    largest.store(table)
    asm.note("along each row, in place")
    with lines.each("row", span, "points", down=False), lines.each_vector():
        arithmetic.load(lines.points())
        arithmetic.to_points(lines.points())


def emit_output(asm: Assembler, tile: int) -> None:
    transform = transform_for(tile)
    lines, pointer = Lines(asm, transform.span), asm.general()
    pixels, addends = ([asm.general() for _ in range(tile)] for _ in range(2))
    scale, lower, upper, bias = asm.vectors(4)
    arithmetic = Arithmetic(asm, transform, spares=0)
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
            load_pointers(registers, pointer)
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


def emit_tap(asm: Assembler, terms: int) -> None:
    points, factors = [asm.general() for _ in range(terms)], asm.vectors(terms)
    load_pointers(points, asm.load("points"))
    table, tap, length = asm.load("factors"), asm.load("tap"), asm.load("length")
    for index, factor in enumerate(factors):
        VBROADCASTSS(factor, at(table, offset=4 * index))
    total, noise, term, magnitude = asm.vectors(4)
    VBROADCASTSS(magnitude, asm.table([MAGNITUDE]))
    offset, ahead = asm.general(), asm.load("ahead")
    XOR(offset, offset)
    vector = asm.loop("vector", hot=True)
    for point in points:
        PREFETCHT1(at(point, ahead))
    VMULPS(total, factors[0], at(points[0], offset))
    if terms > 1:
        VANDPS(noise, total, magnitude)
        for point, factor in zip(points[1:], factors[1:], strict=True):
            VMULPS(term, factor, at(point, offset))
            VADDPS(total, total, term)
            VANDPS(term, term, magnitude)
            VADDPS(noise, noise, term)
        VMULPS(noise, noise, asm.constant(2.0**-21))
        VANDPS(term, total, magnitude)
        if asm.isa.has_masks:
            VCMPPS(x86.k1, term, noise, _NOT_LESS)
            VMOVUPS(total(x86.k1.z), total)
        else:
            VCMPPS(term, term, noise, _NOT_LESS)
            VANDPS(total, total, term)
    VMOVUPS(at(tap, offset), total)
    for register in (offset, ahead):
        ADD(register, asm.isa.vector_bytes)
    CMP(offset, length)
    JB(vector)


class Lines:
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
        """The addresses `distance` past each of the line's points. Overwrites `spare`."""
        for base, register in zip((self.first, self.fourth), spare, strict=True):
            LEA(register, at(base, distance))
        return self.points(*spare)

    def points(self, *bases: Reg) -> list[Mem]:
        return spaced(bases or (self.first, self.fourth), self.stride, self.span)


def load_pointers(registers: Sequence[Reg], table: Reg) -> None:
    for index, register in enumerate(registers):
        MOV(register, at(table, offset=8 * index))

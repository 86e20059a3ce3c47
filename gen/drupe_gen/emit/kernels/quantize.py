"""Emits the kernels of dynamic quantisation. Their contracts are in `families/quantize.py`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import peachpy.x86_64 as x86
from peachpy.x86_64 import ADD, JG, SUB, VBROADCASTSS, VMOVUPS, VPMAXSD, VPMAXUD

from ..asm.assembler import Assembler
from ..asm.lockstep import Lockstep, Regs
from ..asm.syntax import Reg, at
from ..asm.vector import across_lanes, packed_bytes_order

WIDTH = 4  # vectors of f32 in a turn, which make one of bytes


@contextmanager
def _each_turn(asm: Assembler) -> Iterator[Regs]:
    """Loops over the source, and gives the registers that hold a turn's vectors."""
    source, left, size = asm.load("from"), asm.load("count"), asm.isa.vector_bytes
    with asm.temporaries(WIDTH) as values:
        turn = asm.loop("turn", hot=True)
        for index, value in enumerate(values):
            VMOVUPS(value, at(source, offset=index * size))
        yield values
    ADD(source, WIDTH * size)
    SUB(left, WIDTH * asm.isa.lanes)
    JG(turn)


def _combine(greater: Any, kept: Reg, other: Reg) -> None:
    greater(kept, kept, other)


def emit_extremes(asm: Assembler) -> None:
    """As unsigned integers, the bits of the least number are the greatest."""
    op, extremes = Lockstep(asm, WIDTH), asm.load("extremes")
    ends = [(VPMAXUD, asm.vectors(WIDTH), 0), (VPMAXSD, asm.vectors(WIDTH), 4)]
    for _, found, offset in ends:
        for register in found:
            VBROADCASTSS(register, at(extremes, offset=offset))
    with _each_turn(asm) as values:
        for greater, found, _ in ends:
            op(greater, found, found, values)
    for greater, found, offset in ends:
        total = across_lanes(asm, found, partial(_combine, greater))
        x86.VMOVSS(at(extremes, offset=offset), total)


def emit_quantize(asm: Assembler) -> None:
    op, target = Lockstep(asm, WIDTH), asm.load("to")
    scale, zero_point, top, places = asm.vectors(4)
    VBROADCASTSS(scale, asm.arg("scale"))
    VBROADCASTSS(zero_point, asm.arg("zero_point"))
    op.load([top], 255.0)
    VMOVUPS(places, packed_bytes_order(asm))
    with _each_turn(asm) as y:
        op(x86.VDIVPS, y, y, scale)
        op.round(y, y)
        op(x86.VADDPS, y, y, zero_point)
        op(x86.VMINPS, y, top, y)  # keeps a NaN, which then becomes the least i32
        op(x86.VCVTPS2DQ, y, y)
        x86.VPACKSSDW(y[0], y[0], y[1])
        x86.VPACKSSDW(y[2], y[2], y[3])
        x86.VPACKUSWB(y[0], y[0], y[2])
        x86.VPERMD(y[0], places, y[0])
        VMOVUPS(at(target), y[0])
        ADD(target, asm.isa.vector_bytes)

"""Emits pooling's backward pass. Its contract is in `families/pool_gradient.py`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from peachpy.x86_64 import (
    ADD,
    MOV,
    VADDPS,
    VANDPS,
    VBROADCASTSS,
    VCMPPS,
    VDIVPS,
    VMAXPS,
    VMINPS,
    VMOVAPS,
    VXORPS,
    k7,
)

from ..asm.assembler import Assembler
from ..asm.lockstep import Is, Regs
from ..asm.loops import counted
from ..asm.syntax import Reg, at
from .columns import Block, Columns


def _take_where_equal(asm: Assembler, x: Reg, greatest: Reg, gradient: Reg) -> None:
    """Moves the gradient into x in the lanes where x is the greatest. The other lanes become 0."""
    if asm.isa.has_masks:
        VCMPPS(k7, x, greatest, int(Is.EQUAL))
        VMOVAPS(x(k7.z), gradient)
    else:
        VCMPPS(x, x, greatest, int(Is.EQUAL))
        VANDPS(x, x, gradient)
    VXORPS(gradient, gradient, x)


def emit_pool_gradient(asm: Assembler, kind: str) -> None:
    columns = Columns(asm, (4, 1) if asm.isa.has_masks else (2, 1))
    source, target, gradient = asm.load("from"), asm.load("to"), asm.load("gradient")
    rows_left, taps_left, offset, tap = (asm.general() for _ in range(4))
    divisor = asm.vector()
    VBROADCASTSS(divisor, asm.arg("divisor"))

    @contextmanager
    def each_tap() -> Iterator[None]:
        MOV(offset, asm.arg("offsets"))
        with counted(asm, "tap", taps_left, asm.arg("taps"), (offset, 8)):
            yield

    def load_tap(block: Block, registers: Regs, window: Reg) -> None:
        MOV(tap, window)
        ADD(tap, at(offset))
        block.load(registers, block.at(tap))

    def load_source(block: Block, x: Regs) -> None:
        load_tap(block, x, source)
        block.op(VMINPS, x, x, math.inf)  # which is returned for a NaN

    def add_to_tap(block: Block, terms: Regs) -> None:
        with block.op.temporaries(1) as (total,):
            load_tap(block, total, target)
            block.op(VADDPS, total, total, terms)
            block.store(block.at(tap), total)

    def of_average(block: Block) -> None:
        with block.op.temporaries(1) as (share,):
            block.load(share, block.at(gradient))
            block.op(VDIVPS, share, share, divisor)
            with each_tap():
                add_to_tap(block, share)

    def of_max(block: Block) -> None:
        op = block.op
        with op.temporaries(3) as (left, greatest, x):
            op.load(greatest, -math.inf)
            with each_tap():
                load_source(block, x)
                op(VMAXPS, greatest, greatest, x)
            block.load(left, block.at(gradient))
            with each_tap():
                load_source(block, x)
                for registers in zip(x, greatest, left, strict=True):
                    _take_where_equal(asm, *registers)
                add_to_tap(block, x)

    moves = (source, asm.arg("row")), (target, asm.arg("row")), (gradient, asm.arg("gradient_row"))
    with counted(asm, "window", rows_left, asm.arg("rows"), *moves):
        columns.each(of_max if kind == "max" else of_average)

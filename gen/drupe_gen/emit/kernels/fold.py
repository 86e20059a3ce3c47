"""Emits the folds of windows and of rows. Their contracts are in `families/operators.py`."""

import math

from peachpy.x86_64 import (
    CMP,
    JE,
    JZ,
    LEA,
    MOV,
    TEST,
    VADDPS,
    VANDNPS,
    VANDPS,
    VBROADCASTSS,
    VCMPPS,
    VFMADD231PS,
    VMAXPS,
    VMINPS,
    VMOVAPS,
    VMOVSS,
    VMOVUPS,
    VMULPS,
    VMULSS,
    VORPS,
    VSUBPS,
    k7,
)

from ..asm.assembler import Assembler
from ..asm.lockstep import MAGNITUDE, Is, Lockstep
from ..asm.syntax import Operand, Reg, at, is_memory
from ..math import maths
from .columns import Block, Columns, across_lanes, counted

_IDENTITIES = {"max": -math.inf, "greatest": -math.inf, "min": math.inf, "product": 1.0}


class _Fold:
    """How a kind takes in one more element, and how it combines two results."""

    def __init__(self, asm: Assembler, kind: str) -> None:
        self.asm, self.kind = asm, kind
        self.identity, self._x, self._flags = asm.vectors(3)
        VBROADCASTSS(self.identity, asm.table([_IDENTITIES.get(kind, 0.0)]))

    def take(self, total: Reg, x: Operand) -> None:
        if is_memory(x) and self.kind not in ("sum", "product"):
            VMOVUPS(self._x, x)
            x = self._x
        if self.kind == "squares":
            VFMADD231PS(total, x, x)
        elif self.kind == "magnitudes":
            VANDPS(x, x, self.asm.constant(MAGNITUDE))
            VADDPS(total, total, x)
        else:
            self.combine(total, x)

    def combine(self, total: Reg, x: Operand) -> None:
        if self.kind not in ("max", "min", "greatest"):
            (VMULPS if self.kind == "product" else VADDPS)(total, total, x)
            return
        # These return their last operand if either is a NaN.
        extreme = VMINPS if self.kind == "min" else VMAXPS
        if self.kind == "greatest":
            extreme(total, x, total)
        elif total.size == 64:
            VCMPPS(k7, total, total, int(Is.EQUAL))
            extreme(total(k7), total, x)
        else:
            flags = self._flags.as_ymm if total.size == 32 else self._flags.as_xmm
            VCMPPS(flags, x, x, int(Is.NOT_ORDERED))
            extreme(total, x, total)
            VORPS(total, total, flags)


def emit_fold(asm: Assembler, kind: str) -> None:
    fold, scale = _Fold(asm, kind), asm.vector()
    columns = Columns(asm, (8, 4, 2, 1) if kind in ("sum", "max") else (4, 1))
    source, target, tap_step = asm.load("from"), asm.load("to"), asm.load("tap_step")
    rows_left, tap_row, tap_rows_left, tap, taps_left = (asm.general() for _ in range(5))
    VBROADCASTSS(scale, asm.arg("scale"))

    def fold_block(block: Block) -> None:
        with block.op.temporaries(1) as (totals,):
            block.op(VMOVAPS, totals, fold.identity)
            TEST(asm.arg("resume"), 1)
            with asm.skipped(JZ, "afresh"):
                block.load(totals, block.at(target))
            CMP(asm.arg("tap_rows"), 0)
            with asm.skipped(JE, "no_taps"):
                LEA(tap_row, at(source, block.column, scale=4))
                next_row = tap_row, asm.arg("tap_row_step")
                with counted(asm, "tap_row", tap_rows_left, asm.arg("tap_rows"), next_row):
                    MOV(tap, tap_row)
                    with (
                        counted(asm, "tap", taps_left, asm.arg("taps"), (tap, tap_step)),
                        block.read(block.at(tap, in_row=False)) as values,
                    ):
                        block.op(fold.take, totals, values)
            block.op(VMULPS, totals, totals, scale)
            block.store(block.at(target), totals)

    moves = (source, asm.arg("from_row")), (target, asm.arg("to_row"))
    with counted(asm, "row", rows_left, asm.arg("rows"), *moves):
        columns.each(fold_block)


def emit_row_fold(asm: Assembler, kind: str) -> None:
    fold, columns, totals = _Fold(asm, kind), Columns(asm, (4, 2, 1)), asm.vectors(4)
    source, results = asm.load("from"), asm.load("results")
    filler = columns.live_lanes()
    VANDNPS(filler, filler, fold.identity)

    def fold_block(block: Block) -> None:
        with block.read(block.at(source)) as values:
            if block.mask and kind in _IDENTITIES:
                block.op(VORPS, values, values, filler)
            # Narrower blocks go to different totals, so that they need not wait for each other.
            first = {2: 0, 1: 3 if block.mask else 2}.get(block.width, 0)
            block.op(fold.take, totals[first:], values)

    moves = (source, asm.arg("from_row")), (results, 4)
    with counted(asm, "row", asm.general(), asm.arg("rows"), *moves):
        Lockstep(asm, 4)(VMOVAPS, totals, fold.identity)
        columns.each(fold_block)
        total = across_lanes(asm, totals, fold.combine)
        VMULSS(total, total, asm.arg("scale"))
        VMOVSS(at(results), total)


def emit_row_exp(asm: Assembler, kind: str) -> None:
    total, shift = asm.vectors(2)
    columns = Columns(asm, (4, 2, 1))
    live = columns.live_lanes()
    source, target = asm.load("from"), asm.load("to")
    shifts, results = asm.load("shifts"), asm.load("results")

    def add(to: Reg, x: Reg) -> None:
        VADDPS(to, to, x)

    def sum_block(block: Block) -> None:
        op = block.op
        with op.temporaries(1) as (x,):
            block.load(x, block.at(source))
            op(VSUBPS, x, x, shift)
            maths.exp_of_negative(op, x)
            if kind == "keep":
                block.store(block.at(target), x)
            if block.mask:
                op(VANDPS, x, x, live)
            for first, second in ((0, 1), (2, 3), (0, 2)):
                if second < block.width:
                    add(x[first], x[second])
            add(total, x[0])

    moves = (source, asm.arg("from_row")), (target, asm.arg("to_row")), (shifts, 4), (results, 4)
    with counted(asm, "row", asm.general(), asm.arg("rows"), *moves):
        VBROADCASTSS(shift, at(shifts))
        VBROADCASTSS(total, asm.table([0.0]))
        columns.each(sum_block)
        VMOVSS(at(results), across_lanes(asm, [total], add))

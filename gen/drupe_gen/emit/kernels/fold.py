"""Emits the folds of windows and of rows. Their contracts are in `families/operators.py`."""

import math
from collections.abc import Callable
from typing import Any

from peachpy.x86_64 import (
    CMP,
    JE,
    JMP,
    JNZ,
    JZ,
    LEA,
    MOV,
    TEST,
    VADDPS,
    VANDNPS,
    VANDPS,
    VBROADCASTSS,
    VCMPPS,
    VDIVPS,
    VFMADD231PS,
    VMAXPS,
    VMINPS,
    VMOVSS,
    VMOVUPS,
    VMULPS,
    VMULSS,
    VORPS,
    VSUBPS,
    VTESTPS,
    k7,
)

from ..asm.assembler import Assembler
from ..asm.lockstep import MAGNITUDE, Is, Lockstep, Regs
from ..asm.loops import count_down, counted
from ..asm.syntax import Operand, Reg, at, is_memory
from ..asm.vector import across_lanes, zero
from ..math import maths
from .columns import Block, Columns

_MANTISSA = 0x7FFFFF
_IDENTITIES = {"max": -math.inf, "greatest": -math.inf, "min": math.inf, "product": 1.0}


class _Fold:
    """How a kind takes in one more element, and how it combines two results.

    With AVX2 it takes three instructions to keep a NaN in a max. So a first attempt uses a plain
    max, and also sums the elements in `checks`. Only if that sum is a NaN does the exact form run.
    """

    def __init__(self, asm: Assembler, kind: str) -> None:
        self.asm, self.kind, self._x = asm, kind, asm.vector()
        self.identity = _IDENTITIES.get(kind, 0.0)
        self._checks: Regs = []

    def attempt(self, checks: int, work: Callable[[], None]) -> None:
        """Emits `work`, which starts its totals and takes elements."""
        asm = self.asm
        if self.kind != "max" or asm.isa.has_masks or not checks:
            work()
            return
        with asm.temporaries(checks) as self._checks:
            for check in self._checks:
                zero(asm, check)
            work()
            first, *others = self._checks
            for other in others[:-1]:
                VADDPS(first, first, other)
            VCMPPS(first, first, self._checks[-1], int(Is.NOT_ORDERED))
            VTESTPS(first, first)
        self._checks = []
        with asm.skipped(JZ, "no_nan"):
            work()

    def take(self, total: Reg, x: Operand) -> None:
        if is_memory(x) and self.kind not in ("sum", "product"):
            VMOVUPS(self._x, x)
            x = self._x
        if self.kind == "squares":
            VFMADD231PS(total, x, x)
        elif self.kind == "magnitudes":
            VANDPS(x, x, self.asm.constant(MAGNITUDE))
            VADDPS(total, total, x)
        elif self._checks:
            VMAXPS(total, x, total)
            self._checks.append(check := self._checks.pop(0))
            VADDPS(check, check, x)
        else:
            self.combine(total, x)

    def combine(self, total: Reg, x: Operand) -> None:
        """May overwrite x."""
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
            extreme(total, x, total)
            VCMPPS(x, x, x, int(Is.NOT_ORDERED))
            VORPS(total, total, x)


def _division(asm: Assembler) -> Callable[[Lockstep, Regs], None]:
    """Divides by the argument. Only a power of two has an exact reciprocal to multiply by."""
    divisor = asm.vector()
    VBROADCASTSS(divisor, asm.arg("divisor"))
    TEST(asm.arg("divisor"), _MANTISSA)
    with asm.skipped(JNZ, "no_reciprocal"), asm.temporaries(1) as (one,):
        Lockstep(asm, 1).load([one], 1.0)
        VDIVPS(divisor, one, divisor)

    def divide(op: Lockstep, totals: Regs) -> None:
        divided = asm.label("divided")
        TEST(asm.arg("divisor"), _MANTISSA)
        with asm.skipped(JZ, "by_reciprocal"):
            op(VDIVPS, totals, totals, divisor)
            JMP(divided)
        op(VMULPS, totals, totals, divisor)
        asm.place(divided)

    return divide


def emit_fold(asm: Assembler, kind: str) -> None:
    fold = _Fold(asm, kind)
    columns = Columns(asm, (8, 4, 3, 2, 1) if kind in ("sum", "max") else (4, 1))
    source, target, tap_step = asm.load("from"), asm.load("to"), asm.load("tap_step")
    rows_left, tap_row, tap_rows_left, tap, taps_left = (asm.general() for _ in range(5))
    if kind == "sum":
        divide = _division(asm)

    def fold_window(block: Block, totals: Regs) -> None:
        block.op.load(totals, fold.identity)
        done = asm.label("folded")
        TEST(asm.arg("resume"), 1)
        with asm.skipped(JZ, "afresh"):
            block.load(totals, block.at(target))
        CMP(asm.arg("tap_rows"), 0)
        JE(done)
        LEA(tap_row, at(source, block.column, scale=4))
        next_row = tap_row, asm.arg("tap_row_step")
        with counted(asm, "tap_row", tap_rows_left, asm.arg("tap_rows"), next_row):
            MOV(tap, tap_row)
            with (
                counted(asm, "tap", taps_left, asm.arg("taps"), (tap, tap_step)),
                block.read(block.at(tap, in_row=False)) as values,
            ):
                block.op(fold.take, totals, values)
        asm.place(done)

    def fold_block(block: Block) -> None:
        with block.op.temporaries(1) as (totals,):
            checks = block.width // 2 if block.width > 3 else 2 * (block.width > 1)
            fold.attempt(checks, lambda: fold_window(block, totals))
            if kind == "sum":
                divide(block.op, totals)
            block.store(block.at(target), totals)

    moves = (source, asm.arg("from_row")), (target, asm.arg("to_row"))
    finished = asm.label("finished")

    def next_row(block: Any) -> None:
        count_down(block, rows_left, *moves)
        JMP(finished)

    with counted(asm, "row", rows_left, asm.arg("rows"), *moves):
        columns.each(fold_block, next_row if kind in ("sum", "max") else None)
    asm.place(finished)


def emit_row_fold(asm: Assembler, kind: str) -> None:
    fold, columns, totals = _Fold(asm, kind), Columns(asm, (4, 2, 1)), asm.vectors(4)
    source, results = asm.load("from"), asm.load("results")
    filler = columns.live_lanes()
    VANDNPS(filler, filler, asm.constant(fold.identity))

    def fold_block(block: Block) -> None:
        with block.read(block.at(source)) as values:
            if block.mask and kind in _IDENTITIES:
                block.op(VORPS, values, values, filler)
            # Narrower blocks go to different totals, so that they need not wait for each other.
            first = {2: 0, 1: 3 if block.mask else 2}.get(block.width, 0)
            block.op(fold.take, totals[first:], values)

    def fold_row() -> None:
        Lockstep(asm, 4).load(totals, fold.identity)
        columns.each(fold_block)

    moves = (source, asm.arg("from_row")), (results, 4)
    with counted(asm, "row", asm.general(), asm.arg("rows"), *moves):
        fold.attempt(4, fold_row)
        total = across_lanes(asm, totals, fold.combine)
        if kind == "sum":
            VMULSS(total, total, asm.arg("scale"))
        VMOVSS(at(results), total)


def emit_row_exp(asm: Assembler, kind: str) -> None:
    totals, shift = asm.vectors(1), asm.vector()
    columns = Columns(asm, (4, 2, 1))
    live = columns.live_lanes()
    source, target = asm.load("from"), asm.load("to")
    shifts, results = asm.load("shifts"), asm.load("results")
    ahead = asm.load("ahead")
    factors = asm.load("factors") if kind == "weigh" else None

    def add(to: Reg, x: Reg) -> None:
        VADDPS(to, to, x)

    def sum_block(block: Block) -> None:
        op = block.op
        with op.temporaries(1) as (x,):
            block.load(x, block.at(source))
            block.fetch(ahead)
            op(VSUBPS, x, x, shift)
            maths.exp_of_negative(op, x)
            if block.mask:
                op(VANDPS, x, x, live)
            op(add, totals * 4, x)
            if kind == "weigh":
                with block.read(block.at(factors)) as operands:
                    op(VMULPS, x, x, operands)
            if kind != "sum":
                block.store(block.at(target), x)

    moves = [(pointer, asm.arg("from_row")) for pointer in (source, ahead)]
    moves += [(target, asm.arg("to_row")), (shifts, 4), (results, 4)]
    with counted(asm, "row", asm.general(), asm.arg("rows"), *moves):
        VBROADCASTSS(shift, at(shifts))
        zero(asm, totals[0])
        columns.each(sum_block)
        VMOVSS(at(results), across_lanes(asm, totals, add))

"""Emits the kernel that rounds rows to 16 bits. Its contract is in `families/fixed.py`."""

import math
from collections.abc import Callable
from typing import Any

import peachpy.x86_64 as x86
from peachpy.x86_64 import (
    ADD,
    AND,
    CMOVG,
    CMP,
    IMUL,
    JB,
    JE,
    JNE,
    JZ,
    LEA,
    MOV,
    SUB,
    TEST,
    VADDPS,
    VBROADCASTSS,
    VCVTPS2DQ,
    VDIVPS,
    VFNMADD231PS,
    VMAXPS,
    VMOVUPS,
    VMULPS,
    VPERMILPS,
    VSHUFPS,
    VSQRTPS,
    XOR,
)

from ...families.fixed import LARGEST, LEAST_SCALE, LONGEST, LOSS_PER_TERM, SQUARE_RANGE
from ..asm.assembler import Assembler
from ..asm.lockstep import Is, Lockstep, Regs
from ..asm.syntax import Reg, at
from ..asm.vector import LaneMask, zero
from ..math.maths import test_any

ROWS = 4  # rounded together, to share the reduction, the square root and the division


class _Rounder:
    """Rounds four rows at a time. If fewer are left, the last row is repeated.

    A register of scales, or of peaks, has the four rows' side by side in each group of four lanes.
    """

    def __init__(self, asm: Assembler) -> None:
        self.asm = asm
        self.each, self.once = Lockstep(asm, ROWS), Lockstep(asm, 1)
        self.sources = [asm.general() for _ in range(ROWS)]
        self.targets = [asm.general() for _ in range(ROWS)]
        self.piece, self.read, self.end, self.written = (asm.general() for _ in range(4))
        self.whole, self.first_row = asm.general(), asm.general()  # `whole`: a piece's, in bytes
        self.pieces_end, self.tail = asm.slot(), asm.slot()
        self.x, self.weight = asm.vectors(ROWS), asm.vector()
        self._prepare()

    def _prepare(self) -> None:
        asm, count = self.asm, self.read
        MOV(count, asm.arg("length"))
        AND(count, asm.isa.lanes - 1)
        MOV(self.tail, count)
        MOV(self.whole, asm.arg("length"))
        SUB(self.whole, count)
        x86.SHL(self.whole, 2)
        self.mask = LaneMask(asm, self.tail, [self.read, self.end], self.weight)
        IMUL(count, asm.arg("piece_count"), 8)
        ADD(count, asm.arg("pieces"))
        MOV(self.pieces_end, count)

        asm.note("the weight of a sum of squares is 1 / longest^2")
        terms, root, longest = self.x[:3]
        MOV(count, asm.arg("length"))
        IMUL(count, asm.arg("piece_count"))
        x86.VMOVD(terms.as_xmm, count.as_dword)
        x86.VCVTDQ2PS(terms.as_xmm, terms.as_xmm)
        VBROADCASTSS(terms, terms.as_xmm)
        VSQRTPS(root, terms)
        self.once.load([longest], LONGEST)
        self.once(VFNMADD231PS, longest, root, 0.5)
        self.once(VFNMADD231PS, longest, terms, LOSS_PER_TERM)
        VMULPS(longest, longest, longest)
        self._invert(self.weight, longest)

    def emit(self) -> None:
        asm = self.asm
        XOR(self.first_row.as_dword, self.first_row.as_dword)
        loop = asm.loop("rows")
        self._point_at_rows()
        scale = self._find_scales()
        for r, target in enumerate(self.targets):
            x86.VEXTRACTPS(at(target, offset=-4), scale.as_xmm, r)
        self._round(scale)
        ADD(self.first_row, ROWS)
        CMP(self.first_row, asm.arg("rows"))
        JB(loop)

    def _point_at_rows(self) -> None:
        asm, last, offsets = self.asm, self.end, self.read
        MOV(last, asm.arg("rows"))
        SUB(last, 1)
        MOV(offsets, asm.arg("from_rows"))
        for r, (source, target) in enumerate(zip(self.sources, self.targets, strict=True)):
            LEA(target, at(self.first_row, offset=r))
            if r:
                CMP(target, last)
                CMOVG(target, last)
            MOV(source, at(offsets, target, scale=8))
            ADD(source, asm.arg("from"))
            IMUL(target, asm.arg("to_row"))
            ADD(target, asm.arg("to"))

    def _sweep(self, name: str, use: Callable[[], None], writes: bool = False) -> None:
        """Loads each vector of the four rows into `x`, and calls `use`."""
        asm = self.asm
        places = [at(source, self.read) for source in self.sources]
        MOV(self.piece, asm.arg("pieces"))
        piece = asm.loop(f"{name}_piece")
        MOV(self.read, at(self.piece))
        LEA(self.end, at(self.read, self.whole))
        TEST(self.whole, self.whole)
        with asm.skipped(JZ, f"{name}_short"):
            loop = asm.loop(name, hot=True)
            self.each(VMOVUPS, self.x, places)
            use()
            if writes:
                ADD(self.written, 2 * asm.isa.lanes)
            ADD(self.read, asm.isa.vector_bytes)
            CMP(self.read, self.end)
            JNE(loop)
        CMP(self.tail, 0)
        with asm.skipped(JE, f"{name}_no_tail"):
            self.mask.hold_in(self.x[-1])
            for x, place in zip(self.x, places, strict=True):
                self.mask.load(x, place)
            use()
            if writes:
                MOV(self.end, self.tail)
                LEA(self.written, at(self.written, self.end, scale=2))
        ADD(self.piece, 8)
        CMP(self.piece, self.pieces_end)
        JNE(piece)

    def _find_scales(self) -> Reg:
        asm, op = self.asm, self.once
        scale, factor = asm.vectors(2)
        with asm.temporaries(ROWS) as peaks:
            self._measure(scale, peaks)
            op.load([factor], 1.0)
            op.replace([factor], SQUARE_RANGE, where=(peaks[0], Is.LESS, 1 / SQUARE_RANGE))
            op.replace([factor], 1 / SQUARE_RANGE, where=(peaks[0], Is.GREATER, SQUARE_RANGE))
            test_any(op, [factor], Is.NOT_EQUAL, 1.0)
            with asm.skipped(JZ, "in_range"):
                asm.note("some squares are out of range: measure again, times a power of two")
                self._measure(scale, peaks, factor)
                VDIVPS(scale, scale, factor)
        op.clamp([scale], low=LEAST_SCALE)
        op.replace([scale], math.nan, where=(scale, Is.NOT_LESS, math.inf))
        return scale

    def _measure(self, scale: Reg, peaks: Regs, factor: Reg | None = None) -> None:
        """Finds the scales of the rows times `factor`. `peaks[0]` gets their largest squares."""
        asm, each, x = self.asm, self.each, self.x
        with asm.temporaries(ROWS) as totals:

            def add_squares() -> None:
                if factor is not None:
                    for r, row in enumerate(x):
                        VPERMILPS(scale, factor, 0x55 * r)
                        VMULPS(row, row, scale)
                each(VMULPS, x, x, x)
                each(VADDPS, totals, totals, x)
                each(VMAXPS, peaks, peaks, x)

            for register in totals + peaks:
                zero(asm, register)
            self._sweep("measure", add_squares)
            self._fold(VADDPS, totals)
            self._fold(VMAXPS, peaks)
            VMULPS(totals[0], totals[0], self.weight)
            self.once(VMULPS, scale, peaks[0], 1 / LARGEST**2)
            VMAXPS(scale, scale, totals[0])  # a NaN in the last operand is kept
            VSQRTPS(scale, scale)

    def _fold(self, combine: Callable[..., Any], rows: Regs) -> None:
        """Reduces each row's lanes, neighbours first. `rows[0]` gets the four results."""
        first, spare = rows[0], self.x[0]
        for left, right in ((rows[0], rows[1]), (rows[2], rows[3]), (rows[0], rows[2])):
            VSHUFPS(spare, left, right, 0xDD)
            VSHUFPS(left, left, right, 0x88)
            combine(left, left, spare)
        if self.asm.isa.has_masks:
            for order in (0xB1, 0x4E):
                x86.VSHUFF32X4(spare, first, first, order)
                combine(first, first, spare)
        else:
            x86.VPERM2F128(spare, first, first, 1)
            combine(first, first, spare)

    def _round(self, scale: Reg) -> None:
        with self.asm.temporaries(ROWS) as inverses:
            self._invert(inverses[-1], scale)
            for r, inverse in enumerate(inverses):
                VPERMILPS(inverse, inverses[-1], 0x55 * r)

            def round_vectors() -> None:
                self.each(VMULPS, self.x, self.x, inverses)
                self.each(VCVTPS2DQ, self.x, self.x)
                self._store_words()

            XOR(self.written.as_dword, self.written.as_dword)
            self._sweep("round", round_vectors, writes=True)

    def _store_words(self) -> None:
        places = [at(target, self.written) for target in self.targets]
        if self.asm.isa.has_masks:
            self.each(x86.VPMOVSDW, places, self.x)
            return
        for r in range(0, ROWS, 2):
            both = self.x[r]
            x86.VPACKSSDW(both, both, self.x[r + 1])  # takes four of each in turn
            x86.VPERMQ(both, both, 0xD8)
            VMOVUPS(places[r], both.as_xmm)
            x86.VEXTRACTI128(places[r + 1], both, 1)

    def _invert(self, result: Reg, x: Reg) -> None:
        self.once.load([result], 1.0)
        VDIVPS(result, result, x)


def emit_fixed_round(asm: Assembler) -> None:
    _Rounder(asm).emit()

"""Emits the kernels that pick or blend pixels. Their contract is in `families/operators.py`."""

from peachpy.x86_64 import (
    ADD,
    CMOVG,
    CMP,
    IMUL,
    INC,
    JB,
    JL,
    KXNORW,
    LEA,
    MOV,
    MOVSXD,
    VBROADCASTSS,
    VFMADD231PS,
    VGATHERDPS,
    VMOVD,
    VMOVUPS,
    VMULPS,
    VPBROADCASTD,
    VPCMPEQD,
    VPERMPS,
    VPSUBD,
    VSUBPS,
    XOR,
    k7,
)

from ..asm.assembler import Assembler
from ..asm.loops import counted
from ..asm.syntax import Instruction, Reg, at
from ..asm.vector import zero
from .columns import Block, Columns


def emit_resample(asm: Assembler, mode: str, taps: int) -> None:
    source, target, pixel = asm.load("from"), asm.load("to"), asm.general()
    row = _Row(asm, source, target, pixel, taps)
    columns = Columns(asm, (4, 3, 2, 1)) if mode == "pixels" else None
    moves = (source, asm.arg("from_row")), (target, asm.arg("to_row"))
    with counted(asm, "row", asm.general(), asm.arg("rows"), *moves):
        XOR(pixel.as_dword, pixel.as_dword)
        if columns:
            row.by_pixels(columns)
        else:
            row.by_vectors(mode)


class _Row:
    def __init__(self, asm: Assembler, source: Reg, target: Reg, pixel: Reg, taps: int) -> None:
        self.asm, self.source, self.target, self.pixel, self.taps = asm, source, target, pixel, taps
        self.tables = [asm.load(name) for name in ("first", "second")[:taps]]
        self.weights, self.one = asm.vectors(taps), asm.vector()
        if taps > 1:
            VBROADCASTSS(self.one, asm.table([1.0]))
        if taps == 4:
            self.row_weights = upper, lower = asm.vectors(2)
            VBROADCASTSS(lower, asm.arg("below_share"))
            VSUBPS(upper, self.one, lower)

    def by_pixels(self, columns: Columns) -> None:
        """A pixel at a time, with its columns in the lanes."""
        asm = self.asm
        to, taps = asm.general(), [asm.general() for _ in range(self.taps)]

        def move(block: Block) -> None:
            with block.op.temporaries(1) as (x,):
                if self.taps == 1:
                    block.load(x, block.at(taps[0]))
                for tap, weight in zip(taps, self.weights, strict=True) if self.taps > 1 else ():
                    with block.read(block.at(tap)) as values:
                        block.op(VMULPS if tap is taps[0] else VFMADD231PS, x, weight, values)
                block.store(block.at(to), x)

        MOV(to, self.target)
        start = asm.loop("pixel")
        self._load_weights(VBROADCASTSS, spare=taps[0])
        for tap, table in zip(taps, self.tables, strict=False):
            MOVSXD(tap, at(table, self.pixel, scale=4, size=4))
            IMUL(tap, asm.arg("from_pixel"))
            ADD(tap, self.source)
        for lower, upper in zip(taps[2:], taps, strict=False):
            MOV(lower, upper)
            ADD(lower, asm.arg("below"))
        columns.each(move)
        ADD(to, asm.arg("to_pixel"))
        INC(self.pixel)
        CMP(self.pixel, asm.arg("pixels"))
        JB(start)

    def by_vectors(self, mode: str) -> None:
        """With pixels in the lanes. A ragged end overlaps the vector before it."""
        asm, lanes = self.asm, self.asm.isa.lanes
        last, base = asm.general(), asm.general()
        values, (indices, spare) = asm.vectors(len(self.tables)), asm.vectors(2)
        MOV(last, asm.arg("pixels"))
        LEA(last, at(last, offset=-lanes))
        start = asm.loop("vector", hot=True)
        CMP(self.pixel, last)
        CMOVG(self.pixel, last)
        for value, table in zip(values, self.tables, strict=True):
            VMOVUPS(indices, at(table, self.pixel, scale=4))
            if mode == "window":
                MOVSXD(base, at(table, self.pixel, scale=4, size=4))
                CMP(base, asm.arg("last_window"))
                CMOVG(base, asm.arg("last_window"))
                VMOVD(spare.as_xmm, base.as_dword)
                VPBROADCASTD(spare, spare.as_xmm)
                VPSUBD(indices, indices, spare)
                VPERMPS(value, indices, at(self.source, base, scale=4))
                continue
            zero(asm, value)  # or the gather would wait for the one before
            if asm.isa.has_masks:
                KXNORW(k7, k7, k7)
                VGATHERDPS(value(k7), at(self.source, indices, scale=4))
            else:
                VPCMPEQD(spare, spare, spare)
                VGATHERDPS(value, at(self.source, indices, scale=4), spare)
        if self.taps > 1:
            self._load_weights(VMOVUPS, spare=base)
            VMULPS(values[0], values[0], self.weights[0])
            VFMADD231PS(values[0], self.weights[1], values[1])
        VMOVUPS(at(self.target, self.pixel, scale=4), values[0])
        ADD(self.pixel, lanes)
        CMP(self.pixel, asm.arg("pixels"))
        JL(start)

    def _load_weights(self, load: Instruction, spare: Reg) -> None:
        if self.taps == 1:
            return
        left, right = self.weights[:2]
        MOV(spare, self.asm.arg("shares"))
        load(right, at(spare, self.pixel, scale=4))
        VSUBPS(left, self.one, right)
        if self.taps == 4:
            for tap in (2, 3, 0, 1):
                VMULPS(self.weights[tap], self.weights[tap % 2], self.row_weights[tap // 2])

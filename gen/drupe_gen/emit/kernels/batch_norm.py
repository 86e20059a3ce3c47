"""Emits the kernels of batch normalisation. Their contract is in `families/batch_norm.py`."""

from collections.abc import Callable
from typing import Any

from peachpy.x86_64 import (
    ADD,
    JMP,
    JZ,
    LEA,
    MOV,
    PREFETCHT0,
    TEST,
    VADDPS,
    VADDSS,
    VANDPS,
    VBROADCASTSS,
    VCMPPS,
    VFMADD213PS,
    VFMADD231PS,
    VMAXPS,
    VMINPS,
    VMOVAPS,
    VMOVNTPS,
    VMOVSS,
    VSUBPS,
    k7,
)

from ..asm.assembler import Assembler
from ..asm.lockstep import Is, Regs
from ..asm.loops import counted
from ..asm.syntax import Mem, Reg, at
from ..asm.vector import across_lanes, zero
from .columns import Block, Columns

_NUMBERS = {"measure": 1, "normalize": 3, "correlate": 3, "propagate": 5}  # rows that a pass reads
_TOTALS = ("sums", "products")


class _Pass:
    """What a pass does to one vector, however the matrix is walked."""

    def __init__(self, asm: Assembler, work: str, columns: Columns) -> None:
        self.asm, self.work, self.columns = asm, work, columns
        self.is_backward = work in ("correlate", "propagate")
        self.totals = _TOTALS if work in ("measure", "correlate") else ()
        self.tensors = ["from", *["gradient"] * self.is_backward, *["to"] * (not self.totals)]
        self.pointers = {name: asm.general() for name in self.tensors}
        self.ahead, self.rows_left, self.table = asm.load("ahead"), asm.general(), asm.general()
        if work != "measure":
            self.low, self.high = asm.vectors(2)
            VBROADCASTSS(self.low, asm.arg("low"))
            VBROADCASTSS(self.high, asm.arg("high"))
        self.live: Reg = None  # set where lanes past a row's end would add to a total

    def each_number(self, load: Callable[[int, Reg], Any]) -> None:
        MOV(self.table, self.asm.arg("numbers"))
        for number in range(_NUMBERS[self.work]):
            if number:
                ADD(self.table, self.asm.arg("numbers_row"))
            load(number, self.table)

    def each_row(self) -> Any:
        for name, pointer in self.pointers.items():
            MOV(pointer, self.asm.arg(name))
        moves = [(pointer, self.asm.arg("row")) for pointer in self.pointers.values()]
        return counted(self.asm, "row", self.rows_left, self.asm.arg("rows"), *moves)

    def on_block(
        self, block: Block, numbers: list[Regs], totals: list[Regs], streams: bool = False
    ) -> None:
        """`numbers` and `totals` have a register for each of the block's vectors."""
        for name, pointer in self.pointers.items():
            if streams and name == "to":
                continue
            LEA(self.table, at(pointer, self.ahead))
            for line in block.at(self.table)[:: 16 // self.asm.isa.lanes]:
                PREFETCHT0(line)
        for v in range(block.width):
            places = {name: block.at(pointer)[v] for name, pointer in self.pointers.items()}
            mine = ([each[v] for each in registers] for registers in (numbers, totals))
            self._on_vector(block, places, streams, *mine)

    def _on_vector(
        self, block: Block, places: dict[str, Mem], streams: bool, numbers: Regs, totals: Regs
    ) -> None:
        with self.asm.temporaries(1 + 2 * self.is_backward) as (d, *others):
            block.load_one(d, places["from"])
            VSUBPS(d, d, numbers[0])
            if block.mask and self.live:
                VANDPS(d, d, self.live)
            g = d
            if self.is_backward:
                g, y = others
                VMOVAPS(y, d)
                VFMADD213PS(y, *numbers[1:3])
                self._load_unclipped(block, g, places["gradient"], y)
            if totals:
                VADDPS(totals[0], totals[0], g)
                VFMADD231PS(totals[1], g, d)
                return
            if self.is_backward:
                VFMADD213PS(d, *numbers[3:5])
                VFMADD231PS(d, g, numbers[1])
            else:
                VFMADD213PS(d, *numbers[1:3])
                VMAXPS(d, self.low, d)  # these return their last operand if either is a NaN
                VMINPS(d, self.high, d)
            if streams:
                VMOVNTPS(places["to"], d)
            else:
                block.store([places["to"]], [d])

    def _load_unclipped(self, block: Block, g: Reg, gradient: Mem, y: Reg) -> None:
        """Loads the gradient, with zeros where y was clipped. Overwrites y."""
        if self.asm.isa.has_masks:
            VCMPPS(k7, y, self.low, int(Is.NOT_AT_MOST))
            VCMPPS(k7(k7), self.high, y, int(Is.NOT_AT_MOST))
            block.load_one(g, gradient)
            VMOVAPS(g(k7.z), g)
            return
        VCMPPS(g, y, self.low, int(Is.NOT_AT_MOST))
        VCMPPS(y, self.high, y, int(Is.NOT_AT_MOST))
        VANDPS(y, y, g)
        block.load_one(g, gradient)
        VANDPS(g, g, y)


def _down_columns(p: _Pass) -> None:
    asm = p.asm

    def on_channels(block: Block) -> None:
        with (
            block.op.temporaries(_NUMBERS[p.work]) as numbers,
            block.op.temporaries(len(p.totals)) as totals,
        ):
            p.each_number(lambda number, table: block.load(numbers[number], block.at(table)))
            for register in (register for total in totals for register in total):
                zero(asm, register)
            done = asm.label("rows_done")
            if not totals and not block.mask and block.width * asm.isa.lanes >= 16:
                TEST(asm.arg("streams"), 1)
                with asm.skipped(JZ, "cached"):
                    with p.each_row():
                        p.on_block(block, numbers, totals, streams=True)
                    JMP(done)
            with p.each_row():
                p.on_block(block, numbers, totals)
            asm.place(done)
            for name, total in zip(p.totals, totals, strict=True):
                MOV(p.table, asm.arg(name))
                block.load(numbers[0], block.at(p.table))
                block.op(VADDPS, total, total, numbers[0])
                block.store(block.at(p.table), total)

    p.columns.each(on_channels)


def _along_rows(p: _Pass) -> None:
    asm, width = p.asm, p.columns.widths[0]
    numbers, totals = asm.vectors(_NUMBERS[p.work]), [asm.vectors(width) for _ in p.totals]
    p.each_number(lambda number, table: VBROADCASTSS(numbers[number], at(table)))
    for register in (register for total in totals for register in total):
        zero(asm, register)
    if totals:
        p.live = p.columns.live_lanes()
    with p.each_row():
        p.columns.each(lambda block: p.on_block(block, [[n] * width for n in numbers], totals))
    for name, parts in zip(p.totals, totals, strict=True):
        total = across_lanes(asm, parts, lambda a, b: VADDPS(a, a, b))
        MOV(p.table, asm.arg(name))
        VADDSS(total, total, at(p.table))
        VMOVSS(at(p.table), total)


def emit_batch_norm(asm: Assembler, work: str, channels: str) -> None:
    is_short_of_registers = asm.isa.registers == 16 and work in ("correlate", "propagate")
    columns = Columns(asm, (2, 1) if is_short_of_registers else (4, 1))
    (_down_columns if channels == "last" else _along_rows)(_Pass(asm, work, columns))

"""The walk along a row's columns that the operators' kernels share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from peachpy.x86_64 import (
    ADD,
    AND,
    CMP,
    JA,
    JBE,
    JE,
    JNE,
    JZ,
    LEA,
    MOV,
    PREFETCHT1,
    TEST,
    VEXTRACTF128,
    VMOVHLPS,
    VMOVLPS,
    VMOVSS,
    VMOVUPS,
    XOR,
)

from ..asm.assembler import Assembler
from ..asm.lockstep import Lockstep, Regs
from ..asm.syntax import Mem, Operand, Reg, at
from ..asm.vector import LaneMask


def store_tail(
    op: Lockstep, mask: LaneMask, column: Reg, memories: list[Mem], registers: Regs
) -> None:
    """Stores the lanes that end a row of the argument `columns`, and overwrites the registers.

    `column` is the memories' index. On AMD, AVX2's masked store takes as long as twenty plain ones,
    so this stores four, two and one lanes as needed.
    """
    asm = op.asm
    if asm.isa.has_masks:
        op(mask.store, memories, registers)
        return
    low = [register.as_xmm for register in registers]
    for lanes, store in ((4, VMOVUPS), (2, VMOVLPS), (1, VMOVSS)):
        TEST(asm.arg("columns"), lanes)
        with asm.skipped(JZ, f"no_{lanes}_lanes"):
            op(store, memories, low)
            if lanes == 4:
                op(VEXTRACTF128, low, registers, 1)
            elif lanes == 2:
                op(VMOVHLPS, low, low, low)
            if lanes > 1:
                ADD(column, lanes)
    AND(column, -asm.isa.lanes)


@dataclass(frozen=True)
class Block:
    """Neighbouring vectors of a row: whole ones, or the part of one that ends it."""

    op: Lockstep
    column: Reg
    mask: LaneMask | None

    @property
    def width(self) -> int:
        return self.op.chains

    def at(self, base: Reg, *, in_row: bool = True) -> list[Mem]:
        """Addresses the block in the row at `base` or, without `in_row`, at `base` itself."""
        size, index = self.op.asm.isa.vector_bytes, self.column if in_row else None
        return [at(base, index, vector * size, scale=4) for vector in range(self.width)]

    @property
    def load_one(self) -> Callable[[Reg, Mem], Any]:
        """Lanes past the row's end become zero."""
        return self.mask.load if self.mask else VMOVUPS

    def load(self, registers: Regs, memories: list[Mem]) -> None:
        self.op(self.load_one, registers, memories)

    def store(self, memories: list[Mem], registers: Regs) -> None:
        """`memories` are in a row. This may overwrite the registers."""
        if self.mask:
            store_tail(
                Lockstep(self.op.asm, len(registers)), self.mask, self.column, memories, registers
            )
            return
        for memory, register in zip(memories, registers, strict=True):
            VMOVUPS(memory, register)

    def fetch(self, base: Reg) -> None:
        """Prefetches the block's cache lines in the row at `base`, which need not exist."""
        for memory in self.at(base)[:: 16 // self.op.asm.isa.lanes]:
            PREFETCHT1(memory)

    @contextmanager
    def read(self, memories: list[Mem]) -> Iterator[list[Operand]]:
        """The vectors as an instruction's last operand: in memory, unless they need the mask."""
        if self.mask is None:
            yield memories
            return
        with self.op.temporaries(1) as (registers,):
            self.load(registers, memories)
            yield registers


class Columns:
    """Covers the argument `columns` with the widest blocks that fit, and then a masked one."""

    def __init__(self, asm: Assembler, widths: Sequence[int]) -> None:
        self.asm, self.widths = asm, widths
        self.column, self.next, self.count = asm.general(), asm.general(), asm.load("columns")
        MOV(self.next, self.count)
        AND(self.next, asm.isa.lanes - 1)
        register = asm.vector()
        self.mask = LaneMask(asm, self.next, [self.column, self.next], register)
        self.mask.hold_in(register)

    def live_lanes(self) -> Reg:
        """A new register, with all bits set in the lanes of the masked block."""
        register = self.asm.vector()
        self.mask.load(register, self.asm.table([-1] * self.asm.isa.lanes))
        return register

    def each(
        self, body: Callable[[Block], None], again: Callable[[Any], None] | None = None
    ) -> None:
        """Emits `body` for each width of block.

        Where one narrow block is the whole row, `again` is given that block's label, so that it
        can loop over the rows from there.
        """
        asm, lanes = self.asm, self.asm.isa.lanes
        done = asm.label("columns_done")
        XOR(self.column.as_dword, self.column.as_dword)
        for wider, width in zip([None, *self.widths], self.widths, strict=False):
            LEA(self.next, at(self.column, offset=width * lanes))
            CMP(self.next, self.count)
            with asm.skipped(JA, f"under_{width}"):
                repeats = wider is None or wider > 2 * width
                block = asm.loop(f"vectors_{width}", hot=wider is None)
                body(Block(Lockstep(asm, width), self.column, None))
                if again and wider:
                    CMP(self.count, width * lanes)
                    with asm.skipped(JNE, "more_columns"):
                        again(block)
                MOV(self.column, self.next)
                if repeats:
                    ADD(self.next, width * lanes)
                    CMP(self.next, self.count)
                    JBE(block)
                if width > 1:
                    CMP(self.column, self.count)
                    JE(done)
        TEST(self.count, lanes - 1)
        JZ(done)
        body(Block(Lockstep(asm, 1), self.column, self.mask))
        asm.place(done)

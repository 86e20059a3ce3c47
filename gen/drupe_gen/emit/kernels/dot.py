"""Emits the GEMM whose vectors run along the reduction. Its contract is in `families/gemm.py`."""

from copy import copy

from peachpy.x86_64 import (
    ADD,
    AND,
    CMP,
    JAE,
    JB,
    JE,
    JZ,
    MOV,
    PREFETCHT1,
    SUB,
    TEST,
    VADDPS,
    VEXTRACTF128,
    VEXTRACTPS,
    VFMADD231PS,
    VHADDPS,
    VMOVLPS,
    VMOVSS,
    VMOVUPS,
)

from ..asm.assembler import Assembler
from ..asm.syntax import Mem, Reg, at
from ..asm.vector import LaneMask, zero
from ..gemm.epilogue import Epilogue
from ..gemm.tile import Tile


def emit_dot(asm: Assembler, rows: int, columns: int) -> None:
    tile = Tile(asm, rows, columns)
    ahead = asm.load("ahead")
    MOV(tile.steps, asm.arg("k"))
    AND(tile.steps, asm.isa.lanes - 1)
    last_terms = LaneMask(asm, tile.steps, [tile.a, tile.b], tile.element)
    with tile.each():
        for total in tile.all_sums:
            zero(asm, total)
        CMP(asm.arg("batch_count"), 0)
        with asm.skipped(JE, "reduced"):
            tile.point_at_a()
            MOV(tile.a, asm.arg("a"))
            MOV(tile.b, asm.arg("b"))
            MOV(tile.steps, asm.arg("k"))
            SUB(tile.steps, asm.isa.lanes)
            with asm.skipped(JB, "no_vector"):
                loop = asm.loop("vector", hot=True)
                _step(tile, None)
                for line in (0, 64):
                    PREFETCHT1(at(ahead, offset=line))
                ADD(ahead, asm.arg("ahead_step"))
                for pointer in (tile.a, tile.b):
                    ADD(pointer, asm.isa.vector_bytes)
                SUB(tile.steps, asm.isa.lanes)
                JAE(loop)
            ADD(tile.steps, asm.isa.lanes)
            with asm.skipped(JZ, "no_rest"):
                _step(tile, last_terms)
        _finish(tile)


def _step(tile: Tile, mask: LaneMask | None) -> None:
    def load(register: Reg, memory: Mem) -> None:
        (mask.load_once if mask else VMOVUPS)(register, memory)

    for v, b in enumerate(tile.b_row):
        load(b, tile.vector_at(tile.b, v))
    for pointer, row in zip(tile.rows, tile.sums, strict=True):
        load(tile.element, at(pointer, tile.a))
        for total, b in zip(row, tile.b_row, strict=True):
            VFMADD231PS(total, b, tile.element)


def _finish(tile: Tile) -> None:
    """Gathers each row's sums into the first lanes of one vector, and ends as a tile of those."""
    asm, spare = tile.asm, tile.element
    asm.note("add the lanes up")
    for first, *others in tile.sums:
        VHADDPS(first, first, others[0] if others else first)
        for third in others[1:]:
            VHADDPS(third, third, third)
        VHADDPS(first, first, others[1] if others[1:] else first)
        VEXTRACTF128(spare.as_xmm, first, 1)
        VADDPS(first.as_xmm, first.as_xmm, spare.as_xmm)
    gathered = copy(tile)
    gathered.sums, gathered.b_row = [row[:1] for row in tile.sums], tile.b_row[:1]
    ends = _FewLanes(gathered)
    MOV(tile.b, asm.arg("bias"))
    TEST(tile.b, tile.b)
    with asm.skipped(JZ, "no_bias"):
        ends.load_bias([spare], tile.b)
        for total in gathered.all_sums:
            VADDPS(total, total, spare)
    ends.columns = len(tile.b_row)
    ends.finish()


class _FewLanes(Epilogue):
    columns: int

    def store(self) -> None:
        for pointer, (total,) in zip(self.tile.rows, self.tile.sums, strict=True):
            (VMOVSS if self.columns == 1 else VMOVLPS)(at(pointer), total.as_xmm)
            if self.columns == 3:
                VEXTRACTPS(at(pointer, offset=8, size=4), total.as_xmm, 2)

"""Emits the GEMM that rounds its sums to bf16. Its contract is in `families/rounding_gemm.py`."""

from peachpy.x86_64 import MOV, VADDPS, VMOVUPS

from ..asm.assembler import Assembler
from ..asm.extensions import VCVTNE2PS2BF16, VCVTNEPS2BF16
from ..asm.syntax import at
from ..asm.vector import zero
from ..gemm.epilogue import clip
from ..gemm.reduction import WholeReduction
from ..gemm.tile import Tile
from .narrow_gemm import Bf16Dot


def _add_bias(tile: Tile) -> None:
    MOV(tile.b, tile.asm.arg("bias"))
    tile.load_row(tile.b_row, lambda v: at(tile.b, offset=v * tile.asm.isa.vector_bytes))
    for row in tile.sums:
        for total, bias in zip(row, tile.b_row, strict=True):
            VADDPS(total, total, bias)


def _store_rounded(tile: Tile) -> None:
    """Two vectors make one of bf16."""
    tile.point_at_c()
    for pointer, row in zip(tile.rows, tile.sums, strict=True):
        for v in range(0, len(row), 2):
            place = at(pointer, offset=v * tile.asm.isa.vector_bytes // 2)
            if row[v] is row[-1]:
                VCVTNEPS2BF16(row[v].as_ymm, row[v])
                VMOVUPS(place, row[v].as_ymm)
            else:
                VCVTNE2PS2BF16(row[v], row[v + 1], row[v])
                VMOVUPS(place, row[v])


def emit_rounding_gemm(asm: Assembler, rows: int, vectors: int) -> None:
    tile = Tile(asm, rows, vectors)
    reduction = WholeReduction(Bf16Dot(tile), unroll=4, dense=True)
    with tile.each(reduction.prepare):
        for total in tile.all_sums:
            zero(asm, total)
        reduction.reduce()
        _add_bias(tile)
        clip(asm, tile.all_sums, tile.element)
        _store_rounded(tile)

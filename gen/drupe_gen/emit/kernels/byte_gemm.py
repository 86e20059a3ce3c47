"""Emits the GEMM that finishes its sums to bytes. Its contract is in `families/byte_gemm.py`."""

from collections.abc import Iterator
from contextlib import contextmanager

import peachpy.x86_64 as x86
from peachpy.x86_64 import (
    JZ,
    MOV,
    TEST,
    VADDPS,
    VBROADCASTSS,
    VCVTDQ2PS,
    VCVTPS2DQ,
    VFMADD213PS,
    VFNMADD231PS,
    VMINPS,
    VMOVUPS,
    VMULPS,
    VPACKSSDW,
    VPACKUSWB,
    VPADDSW,
    VPERMD,
    VXORPS,
)

from ...families.narrow import FINISH_FLAGS
from ..asm.assembler import Assembler
from ..asm.syntax import Reg, at
from ..asm.vector import narrowed, packed_bytes_order
from ..gemm.reduction import WholeReduction
from ..gemm.tile import Tile
from .narrow_gemm import ByteDot, start_sums


@contextmanager
def _if_flag(asm: Assembler, flag: str) -> Iterator[None]:
    TEST(asm.arg("finish_flags"), FINISH_FLAGS.value(flag))
    with asm.skipped(JZ, f"not_{flag}"):
        yield


def _load_columns(tile: Tile, name: str) -> list[tuple[Reg, Reg]]:
    """Loads an argument that has a number for each column, and pairs each sum with its vector."""
    MOV(tile.b, tile.asm.arg(name))
    tile.load_row(tile.b_row, lambda v: at(tile.b, offset=v * tile.asm.isa.vector_bytes))
    return [pair for row in tile.sums for pair in zip(row, tile.b_row, strict=True)]


def _round(tile: Tile) -> None:
    """Scales, shifts and rounds the sums to integers, bit for bit as the `finish` kernels do."""
    asm = tile.asm
    for y, scale in _load_columns(tile, "scale"):
        VCVTDQ2PS(y, y)
        VMULPS(y, y, scale)
    VBROADCASTSS(tile.element, asm.arg("upper"))
    for y, shift in _load_columns(tile, "shift"):
        VADDPS(y, y, shift)
        VMINPS(y, tile.element, y)
    with _if_flag(asm, "divide"), asm.temporaries(2) as (divisor, inverse):
        VBROADCASTSS(divisor, asm.arg("divisor"))
        VBROADCASTSS(inverse, asm.arg("inverse"))
        for y in tile.all_sums:
            VMULPS(tile.element, y, inverse)
            VFNMADD231PS(y, tile.element, divisor)
            VFMADD213PS(y, inverse, tile.element)
    for y in tile.all_sums:
        VCVTPS2DQ(y, y)


def _store_bytes(tile: Tile) -> None:
    """Packs each four vectors to one of bytes, which holds one row or several, and stores it."""
    asm, sums, vectors = tile.asm, tile.all_sums, len(tile.b_row)
    with asm.temporaries(2) as (zero_point, places):
        x86.VPBROADCASTW(zero_point, asm.arg("zero_point", size=2))
        VMOVUPS(places, packed_bytes_order(asm))
        for first in range(0, len(sums), 4):
            for low, high in (sums[first : first + 2], sums[first + 2 : first + 4]):
                VPACKSSDW(low, low, high)
                VPADDSW(low, low, zero_point)
            VPACKUSWB(sums[first], sums[first], sums[first + 2])
            VPERMD(sums[first], places, sums[first])
    with _if_flag(asm, "signed"):
        VBROADCASTSS(tile.element, asm.table([0x80808080]))
        for packed in sums[::4]:
            VXORPS(packed, packed, tile.element)
    tile.point_at_c()
    for r, pointer in enumerate(tile.rows):
        packed, part = sums[r * vectors // 4 * 4], r % (4 // vectors)
        if part:
            (x86.VEXTRACTF32X4 if vectors == 1 else x86.VEXTRACTF64X4)(at(pointer), packed, part)
        else:
            VMOVUPS(at(pointer), narrowed(packed, 4 * vectors))


def emit_byte_gemm(asm: Assembler, rows: int, vectors: int) -> None:
    tile = Tile(asm, rows, vectors)
    dot = ByteDot(tile)
    reduction = WholeReduction(dot, unroll=4, dense=True)
    with tile.each(reduction.prepare):
        start_sums(dot)
        reduction.reduce()
        _round(tile)
        _store_bytes(tile)

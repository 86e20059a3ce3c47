"""Emits the GEMMs of 8 and 16 bits. Their contract is in `families/narrow.py`."""

from collections.abc import Callable
from functools import partial

from peachpy.x86_64 import (
    JZ,
    LEA,
    MOV,
    SUB,
    TEST,
    VADDPS,
    VANDPS,
    VBROADCASTI32X4,
    VMOVUPS,
    VPADDD,
    VPBROADCASTQ,
    VPERMD,
    VPMOVSXBW,
)

from ...families.gemm import MAX_VECTORS
from ...families.narrow import PRODUCTS
from ..asm.assembler import Assembler
from ..asm.elements import load_as_floats
from ..asm.extensions import VDPBF16PS, VPDPBUSD
from ..asm.syntax import Mem, Operand, Reg, at
from ..asm.vector import zero
from ..gemm.dots import Dot, WordDot
from ..gemm.reduction import WholeReduction
from ..gemm.tile import Tile


class ByteDot(Dot):
    """Four u8 by four i8, with VNNI."""

    embeds_a = False  # only the signed operand may be in memory

    def accumulate(self, total: Reg, b: Reg, a: Operand) -> None:
        VPDPBUSD(total, a, b)


class LanewiseByteDot(Dot):
    """A u8 by an i8 in each lane, with VNNI and no widening.

    A vector's bytes are broadcast, so that each lane has four of them, and a mask on B keeps one.
    That leaves the columns in another order, which is put right before the store.
    """

    embeds_a = False

    def __init__(self, tile: Tile) -> None:
        super().__init__(tile)
        asm = tile.asm
        quads, lanes = asm.isa.lanes // 4, range(asm.isa.lanes)
        self.columns = [4 * (lane % quads) + lane // quads for lane in lanes]
        self.spread = VBROADCASTI32X4 if asm.isa.has_masks else VPBROADCASTQ
        self.mask = asm.vector()
        VMOVUPS(self.mask, asm.table([0xFF << 8 * (column % 4) for column in self.columns]))

    def load_b(self, address: Callable[[int], Mem], masked: bool = False) -> None:
        for v, register in enumerate(self.tile.b_row):
            self.spread(register, address(v))
            VANDPS(register, register, self.mask)

    def multiply(self, index: Reg | None, offset: int, masked: bool = False) -> None:
        tile = self.tile
        for pointer, row in zip(tile.rows, tile.sums, strict=True):
            for v, (total, b) in enumerate(zip(row, tile.b_row, strict=True)):
                self.spread(tile.element, at(pointer, index, offset + v * len(self.columns)))
                VPDPBUSD(total, tile.element, b)

    def permute(self, registers: list[Reg], into_lanes: bool) -> None:
        order = self.columns if into_lanes else [*map(self.columns.index, sorted(self.columns))]
        VMOVUPS(self.tile.element, self.tile.asm.table(order))
        for register in registers:
            VPERMD(register, self.tile.element, register)


class WideningWordDot(WordDot):
    """Two i16 by two i8."""

    def load_b(self, address: Callable[[int], Mem], masked: bool = False) -> None:
        for v, register in enumerate(self.tile.b_row):
            VPMOVSXBW(register, address(v))


class Bf16Dot(Dot):
    """Two bf16 by two bf16."""

    def accumulate(self, total: Reg, b: Reg, a: Operand) -> None:
        VDPBF16PS(total, b, a)


class WideningDot(Dot):
    """An f32 by an f16 or a bf16."""

    def __init__(self, tile: Tile, dtype: str) -> None:
        super().__init__(tile)
        self.dtype = dtype

    def load_b(self, address: Callable[[int], Mem], masked: bool = False) -> None:
        for v, register in enumerate(self.tile.b_row):
            load_as_floats(register, address(v), self.dtype)


_DOTS: dict[str, Callable[[Tile], Dot]] = {
    "u8_gemm": ByteDot,
    "u8_lanewise": LanewiseByteDot,
    "i16_gemm": WordDot,
    "i16_i8_gemm": WideningWordDot,
    "bf16_gemm": Bf16Dot,
    "f32_bf16_gemm": partial(WideningDot, dtype="bf16"),
    "f32_f16_gemm": partial(WideningDot, dtype="f16"),
}


def start_sums(dot: Dot) -> None:
    tile = dot.tile
    asm, bias = tile.asm, tile.b
    for total in tile.sums[0]:
        zero(asm, total)
    MOV(bias, asm.arg("bias"))
    TEST(bias, bias)
    with asm.skipped(JZ, "no_bias"):
        tile.load_row(tile.sums[0], lambda v: at(bias, offset=v * asm.isa.vector_bytes))
        if isinstance(dot, LanewiseByteDot):
            dot.permute(tile.sums[0], into_lanes=True)
    tile.repeat_first_row()


def _store_sums(tile: Tile, is_integer: bool) -> None:
    asm, distance = tile.asm, tile.a
    tile.point_at_c()
    MOV(distance, asm.arg("addend"))
    TEST(distance, distance)
    with asm.skipped(JZ, "no_addend"):
        SUB(distance, asm.arg("c"))
        for pointer, row in zip(tile.rows, tile.sums, strict=True):
            LEA(tile.b, at(pointer, distance))
            for v, total in enumerate(row):
                (VPADDD if is_integer else VADDPS)(total, total, tile.vector_at(tile.b, v))
    for pointer, row in zip(tile.rows, tile.sums, strict=True):
        for v, total in enumerate(row):
            VMOVUPS(tile.vector_at(pointer, v), total)


def emit_narrow_gemm(asm: Assembler, rows: int, vectors: int, product: str) -> None:
    """The sums are stored as they are, to L1, where the `finish` kernels take them."""
    kind = PRODUCTS[product]
    # Rows are dealt into even tiles, so all but the two tallest are rare, and are kept small.
    is_rare = kind.fits(asm.isa, rows + 2, vectors)
    # With few rows, bytes wait for their weights, which only an unrolled loop fetches ahead.
    if product == "u8_gemm" and vectors == MAX_VECTORS and rows > 2:
        is_rare = False
    unroll = 4 if kind.is_dense and not is_rare else 1
    tile = Tile(asm, rows, vectors)
    dot = _DOTS[product](tile)
    reduction = WholeReduction(dot, unroll, kind.is_dense)
    with tile.each(reduction.prepare):
        start_sums(dot)
        reduction.reduce()
        if isinstance(dot, LanewiseByteDot):
            dot.permute(tile.all_sums, into_lanes=False)
        _store_sums(tile, kind.is_integer)

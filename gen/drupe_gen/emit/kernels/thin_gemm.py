"""Emits the GEMM for few columns. Its contract is in `families/thin_gemm.py`.

A column's even and odd steps have neighbouring lanes, so two elements of A are broadcast at once.
Eight columns then fill a vector, and sixteen fill two.
"""

from peachpy.x86_64 import (
    ADD,
    JAE,
    JB,
    JZ,
    KMOVW,
    MOV,
    PREFETCHT1,
    SUB,
    TEST,
    VADDPS,
    VBROADCASTSD,
    VFMADD231PS,
    VMOVAPS,
    VMOVUPS,
    VPERMPS,
    VSHUFPS,
    VUNPCKHPS,
    VUNPCKLPS,
    k2,
)

from ..asm.assembler import Assembler
from ..asm.syntax import Reg, at, spread
from ..asm.vector import zero
from ..gemm.dots import Dot
from ..gemm.epilogue import Epilogue
from ..gemm.reduction import WholeReduction
from ..gemm.tile import Tile

_EVEN_LANES = k2


class _TwoSteps(Dot):
    """What both widths share. `sums` has `vectors` for each row, the first being the tile's."""

    a_bytes = 8
    vectors: int

    def __init__(self, tile: Tile) -> None:
        super().__init__(tile)
        asm = tile.asm
        self.sums = [row + asm.vectors(self.vectors - 1) for row in tile.sums]
        self.b, self.starts = asm.vectors(self.vectors), asm.vectors(self.vectors)
        MOV(tile.a.as_dword, 0x5555)
        KMOVW(_EVEN_LANES, tile.a.as_dword)

    @property
    def b_bytes(self) -> int:
        return self.vectors * self.tile.asm.isa.vector_bytes

    def spread_evenly(self, to: list[Reg], columns: Reg) -> None:
        """Puts each column in its even lane, and zeros in the odd ones."""
        raise NotImplementedError

    def load_two_steps(self, offset: int) -> None:
        raise NotImplementedError

    def load_one_step(self) -> Reg:
        raise NotImplementedError

    def add_lanes(self) -> None:
        """Leaves the tile's sums, in the order of their columns."""
        raise NotImplementedError

    def load_bias(self) -> None:
        tile = self.tile
        zero(tile.asm, tile.element)
        MOV(tile.b, tile.asm.arg("bias"))
        TEST(tile.b, tile.b)
        with tile.asm.skipped(JZ, "no_bias"):
            tile.mask.load(tile.element, at(tile.b))
        self.spread_evenly(self.starts, tile.element)

    def start_sums(self) -> None:
        for row in self.sums:
            for total, start in zip(row, self.starts, strict=True):
                VMOVAPS(total, start)

    def add_steps(self, count: int) -> None:
        """An even count of them."""
        tile = self.tile
        for i in range(count // 2):
            self.load_two_steps(i * self.b_bytes)
            for pointer, row in zip(tile.rows, self.sums, strict=True):
                VBROADCASTSD(tile.element, at(pointer, tile.a, i * self.a_bytes))
                for total, b in zip(row, self.b, strict=True):
                    VFMADD231PS(total, b, tile.element)
        ADD(tile.a, count // 2 * self.a_bytes)
        ADD(tile.b, count // 2 * self.b_bytes)

    def add_last_step(self) -> None:
        """The odd lanes are masked, as an infinity times their zeros would be a NaN."""
        tile = self.tile
        self.spread_evenly(self.b, self.load_one_step())
        for pointer, row in zip(tile.rows, self.sums, strict=True):
            a = spread(at(pointer, tile.a), tile.asm.isa.lanes)
            for total, b in zip(row, self.b, strict=True):
                VFMADD231PS(total(_EVEN_LANES), b, a)


class _EightColumns(_TwoSteps):
    vectors = 1

    def __init__(self, tile: Tile) -> None:
        super().__init__(tile)
        self.interleaved, self.evens, self.odds = tile.asm.vectors(3)
        VMOVUPS(self.interleaved, tile.asm.table([i // 2 + i % 2 * 8 for i in range(16)]))
        VMOVUPS(self.evens, tile.asm.table([2 * i % 16 for i in range(16)]))
        VMOVUPS(self.odds, tile.asm.table([2 * i % 16 + 1 for i in range(16)]))

    def spread_evenly(self, to: list[Reg], columns: Reg) -> None:
        VPERMPS(to[0](_EVEN_LANES.z), self.interleaved, columns)

    def load_two_steps(self, offset: int) -> None:
        VPERMPS(self.b[0], self.interleaved, at(self.tile.b, offset=offset))

    def load_one_step(self) -> Reg:
        VMOVUPS(self.tile.element.as_ymm, at(self.tile.b))
        return self.tile.element

    def add_lanes(self) -> None:
        for (total,) in self.sums:
            VPERMPS(self.tile.element, self.odds, total)
            VPERMPS(total, self.evens, total)
            VADDPS(total, total, self.tile.element)


class _SixteenColumns(_TwoSteps):
    """Of every four columns, the first vector has two and the second the others."""

    vectors = 2

    def spread_evenly(self, to: list[Reg], columns: Reg) -> None:
        VUNPCKLPS(to[0](_EVEN_LANES.z), columns, columns)
        VUNPCKHPS(to[1](_EVEN_LANES.z), columns, columns)

    def load_two_steps(self, offset: int) -> None:
        even, odd = self.tile.element, self.b[1]
        VMOVUPS(even, at(self.tile.b, offset=offset))
        VMOVUPS(odd, at(self.tile.b, offset=offset + self.b_bytes // 2))
        VUNPCKLPS(self.b[0], even, odd)
        VUNPCKHPS(self.b[1], even, odd)

    def load_one_step(self) -> Reg:
        VMOVUPS(self.tile.element, at(self.tile.b))
        return self.tile.element

    def add_lanes(self) -> None:
        for first, second in self.sums:
            VSHUFPS(self.tile.element, first, second, 0xDD)
            VSHUFPS(first, first, second, 0x88)
            VADDPS(first, first, self.tile.element)


class _Reduction(WholeReduction):
    """Four steps in each turn, and then two and one as the low bits of their count say."""

    dot: _TwoSteps

    def _reduce_pair(self) -> None:
        asm, steps = self.asm, self.tile.steps
        SUB(steps, 4)
        with asm.skipped(JB, "few_steps"):
            loop = asm.loop("dense", hot=True)
            for line in range(2):
                PREFETCHT1(at(self.ahead, offset=64 * line))
            ADD(self.ahead, self.variable)
            self.dot.add_steps(4)
            SUB(steps, 4)
            JAE(loop)
        TEST(steps, 2)
        with asm.skipped(JZ, "no_two_steps"):
            self.dot.add_steps(2)
        TEST(steps, 1)
        with asm.skipped(JZ, "no_last_step"):
            self.dot.add_last_step()


def emit_thin_gemm(asm: Assembler, rows: int, wide: bool) -> None:
    tile = Tile(asm, rows, 1)
    dot = _SixteenColumns(tile) if wide else _EightColumns(tile)
    reduction = _Reduction(dot, unroll=4, dense=True)
    ends = Epilogue(tile)
    ends.streams = False

    def prepare() -> None:
        reduction.prepare()
        dot.load_bias()

    with tile.each(prepare):
        dot.start_sums()
        reduction.reduce()
        dot.add_lanes()
        ends.finish()

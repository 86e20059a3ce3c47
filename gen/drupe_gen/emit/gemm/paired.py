"""Parts of the paired product: a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1."""

from functools import partial

from peachpy.x86_64 import (
    ADD,
    CMP,
    DEC,
    JAE,
    JB,
    JNE,
    JNZ,
    JZ,
    LEA,
    MOV,
    PREFETCHT1,
    SUB,
    TEST,
    VADDPS,
    VBROADCASTSS,
    VFMADD213PS,
    VFMADD231PS,
    VMULPS,
)

from ..asm.syntax import Reg, at
from ..asm.vector import zero
from .dots import Dot
from .epilogue import Epilogue
from .tile import Tile

PAIR = 2  # terms
HEADER = 2  # a start and a scale


class PairedDot(Dot):
    """A step of one pair and `plain` more terms, whose elements of A are a vector apart."""

    def __init__(self, tile: Tile, plain: int) -> None:
        super().__init__(tile)
        asm, vectors = tile.asm, len(tile.b_row)
        self.terms = PAIR + plain
        self.factors = asm.vectors(PAIR)
        # With 32 registers a step's terms are made together, which keeps adders and multipliers in
        # step. All tiles must add in the same order, as the thread count decides which of them run.
        held = self.terms if asm.isa.registers > 16 else PAIR
        self.b = [tile.b_row] + [asm.vectors(vectors) for _ in range(held - 1)]
        self.a = [tile.element, *asm.vectors(held - 1)]

    def step(self, index: int) -> None:
        tile, width = self.tile, self.b_bytes

        def b_term(term: int) -> partial[Reg]:
            return partial(tile.vector_at, tile.b, offset=(index * self.terms + term) * width)

        for term, row in enumerate(self.b):
            tile.load_row(row, b_term(term))
        for pointer, sums in zip(tile.rows, tile.sums, strict=True):
            for term, a in enumerate(self.a):
                VBROADCASTSS(a, at(pointer, tile.a, term * width + 4 * index))
            for v, total in enumerate(sums):
                self._add_terms(total, [row[v] for row in self.b])
        for term in range(len(self.b), self.terms):
            self.load_b(b_term(term))
            self.multiply(tile.a, term * width + 4 * index)

    def _add_terms(self, total: Reg, b: list[Reg]) -> None:
        left, right = self.factors
        VADDPS(left, self.a[0], b[1])
        VADDPS(right, self.a[1], b[0])
        for a_plain, b_plain in zip(self.a[PAIR:], b[PAIR:], strict=True):
            VFMADD231PS(total, a_plain, b_plain)
        VFMADD231PS(total, left, right)


class PairedReduction:
    """Whole blocks, two steps at a time, and then the plain terms that are left."""

    def __init__(self, dot: PairedDot) -> None:
        self.dot, self.tile, self.asm = dot, dot.tile, dot.tile.asm
        self.ahead = self.asm.load("ahead")
        self.ahead_step = self.asm.load("ahead_step")
        self.block_end = self.asm.general()

    def reduce(self) -> None:
        """Must follow PairedEpilogue.start, which points the tile at its operands."""
        asm, tile, dot = self.asm, self.tile, self.dot
        block = dot.terms * asm.isa.lanes
        MOV(tile.steps, asm.arg("k"))
        SUB(tile.steps, block)
        with asm.skipped(JB, "no_block"):
            blocks = asm.loop("block")
            LEA(self.block_end, at(tile.b, offset=block * dot.b_bytes))
            steps = asm.loop("paired", hot=True)
            for index in range(2):
                dot.step(index)
                PREFETCHT1(at(self.ahead, offset=64 * index))
            ADD(self.ahead, self.ahead_step)
            ADD(tile.a, 2 * dot.a_bytes)
            ADD(tile.b, 2 * dot.terms * dot.b_bytes)
            CMP(tile.b, self.block_end)
            JNE(steps)
            ADD(tile.a, (dot.terms - 1) * dot.b_bytes)
            SUB(tile.steps, block)
            JAE(blocks)
        ADD(tile.steps, block)
        with asm.skipped(JZ, "reduced"):
            plain = asm.loop("plain")
            dot.load_b(partial(tile.vector_at, tile.b))
            dot.multiply(tile.a, 0)
            ADD(tile.a, dot.a_bytes)
            ADD(tile.b, dot.b_bytes)
            DEC(tile.steps)
            JNZ(plain)


class PairedEpilogue(Epilogue):
    """Starts from the operands' corrections, and ends by undoing their scales."""

    def __init__(self, dot: PairedDot) -> None:
        super().__init__(dot.tile, fetches=True)
        self.bias = dot.b[1]

    def start_sums(self) -> None:
        asm, tile = self.asm, self.tile
        asm.note("start from the corrections")
        tile.point_at_a()
        self._load_header(0)
        for pointer, row in zip(tile.rows, tile.sums, strict=True):
            VBROADCASTSS(tile.element, at(pointer, tile.a, -4 * HEADER))
            for total, start in zip(row, tile.b_row, strict=True):
                VADDPS(total, tile.element, start)
        ADD(tile.b, HEADER * asm.isa.vector_bytes)

    def finish(self) -> None:
        asm, tile = self.asm, self.tile
        asm.note("scale, and add the bias")
        self._load_header(1)
        for register in self.bias:
            zero(asm, register)
        MOV(tile.b, asm.arg("bias"))
        TEST(tile.b, tile.b)
        with asm.skipped(JZ, "no_bias"):
            self.load_bias(self.bias, tile.b)
        for pointer, row in zip(tile.rows, tile.sums, strict=True):
            VBROADCASTSS(tile.element, at(pointer, tile.a, -4))
            for total, scale, bias in zip(row, tile.b_row, self.bias, strict=True):
                VMULPS(total, total, tile.element)
                VFMADD213PS(total, scale, bias)
        super().finish()

    def _load_header(self, index: int) -> None:
        asm, tile = self.asm, self.tile
        MOV(tile.a, asm.arg("a"))
        MOV(tile.b, asm.arg("b"))
        offset = index * asm.isa.vector_bytes
        tile.load_row(tile.b_row, partial(tile.vector_at, tile.b, offset=offset))

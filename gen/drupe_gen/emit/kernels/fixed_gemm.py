"""Emits the fixed-point GEMM. Its contract is in `families/fixed.py`."""

from functools import partial

from peachpy.x86_64 import JMP, JZ, MOV, TEST, VBROADCASTSS, VCVTDQ2PS, VFMADD213PS, VMULPS

from ..asm.assembler import Assembler
from ..asm.syntax import at
from ..asm.vector import zero
from ..gemm.dots import VnniWordDot, WordDot
from ..gemm.epilogue import Epilogue
from ..gemm.reduction import WholeReduction
from ..gemm.tile import Tile


class ScalingEpilogue(Epilogue):
    """Integer sums start from zero, and become f32 by their column's and their row's scale."""

    streams = False

    def start_sums(self) -> None:
        for total in self.tile.all_sums:
            zero(self.asm, total)

    def finish(self) -> None:
        # The product of the two scales could underflow where the result does not.
        self._scale_columns()
        self._scale_rows_and_add_bias()
        super().finish()

    def _scale_columns(self) -> None:
        asm, tile = self.asm, self.tile
        asm.note("convert, and multiply by the columns' scales")
        MOV(tile.b, asm.arg("b"))
        tile.load_row(tile.b_row, partial(tile.vector_at, tile.b, offset=-asm.isa.vector_bytes))
        for row in tile.sums:
            for total, scale in zip(row, tile.b_row, strict=True):
                VCVTDQ2PS(total, total)
                VMULPS(total, total, scale)

    def _scale_rows_and_add_bias(self) -> None:
        asm, tile = self.asm, self.tile
        asm.note("multiply by the rows' scales, and add the bias")
        loaded = asm.label("bias_loaded")
        MOV(tile.b, asm.arg("bias"))
        TEST(tile.b, tile.b)
        with asm.skipped(JZ, "no_bias"):
            self.load_bias(tile.b_row, tile.b)
            JMP(loaded)
        for bias in tile.b_row:
            zero(asm, bias)
        asm.place(loaded)
        MOV(tile.a, asm.arg("a"))
        for offset, row in zip(tile.rows, tile.sums, strict=True):
            VBROADCASTSS(tile.element, at(offset, tile.a, -4))
            for total, bias in zip(row, tile.b_row, strict=True):
                VFMADD213PS(total, tile.element, bias)


def emit_fixed_gemm(asm: Assembler, rows: int, vectors: int, vnni: bool, unroll: int) -> None:
    tile = Tile(asm, rows, vectors)
    reduction = WholeReduction((VnniWordDot if vnni else WordDot)(tile), unroll, dense=True)
    ends = ScalingEpilogue(tile, fetches=unroll > 1)
    with tile.each(reduction.prepare):
        ends.start()
        reduction.reduce()
        ends.finish()

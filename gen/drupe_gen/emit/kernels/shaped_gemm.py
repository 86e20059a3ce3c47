"""Emits a tile of the batch-reduce GEMM with k and strides built in, or with any epilogue."""

from functools import partial

from peachpy.x86_64 import ADD, DEC, IMUL, JMP, JNZ, LEA, MOV

from ...specs import Gemm
from ..asm.assembler import Assembler
from ..asm.syntax import at
from ..gemm.dots import Dot, IntegerDot
from ..gemm.epilogue import Epilogue, IntegerEpilogue
from ..gemm.reduction import BatchReduction
from ..gemm.tile import Tile, if_flag
from ..shaped.activation import activate, runs
from .gemm import check_tile, usual_unroll

_MOST_UNROLLED = 700  # instructions, which the cache of decoded ones holds with room to spare


class _StridedTile(Tile):
    """A tile that computes its rows' offsets from lda and ldc, where those are built in."""

    def __init__(self, asm: Assembler, spec: Gemm) -> None:
        super().__init__(asm, spec.rows, spec.columns // asm.isa.lanes)
        self._pitches = {"a_rows": spec.lda, "c_rows": spec.ldc}

    def _read_rows(self, offsets: str) -> None:
        if (pitch := self._pitches[offsets]) is None:
            return super()._read_rows(offsets)
        IMUL(self.rows[0], self.first_row, 4 * pitch)
        for r, pointer in enumerate(self.rows[1:], 1):
            LEA(pointer, at(self.rows[0], offset=4 * pitch * r))


class _FixedReduction(BatchReduction):
    """k steps for each pair. A stride that is built in becomes a displacement."""

    def __init__(self, dot: Dot, spec: Gemm, k: int) -> None:
        super().__init__(dot, unroll=1)
        self.k = k
        self.a_step = 4 if spec.lda or spec.ldb else 0
        self.b_step = 4 * (spec.ldb or 0)
        self.a_k, self.b_k = self.a_step or self.a_k, self.b_step or self.b_k
        length = (spec.rows + 1) * (len(self.tile.b_row) + 1)
        self.together = min(spec.unroll or (k if k * length <= _MOST_UNROLLED else 4), k)

    def _reduce_pair(self) -> None:
        asm, left = self.asm, self.tile.steps
        done = asm.label("pair_done")
        with if_flag(asm, "mask_b"):
            MOV(left, self.k)
            self._single_steps(masked=True)
            JMP(done)
        rounds, rest = divmod(self.k, self.together)
        if rounds > 1:
            MOV(left, rounds)
            loop = asm.loop("steps", hot=True)
            self._steps(self.together)
            for pointer, step in ((self.tile.a, self.a_step), (self.tile.b, self.b_step)):
                if step:
                    ADD(pointer, self.together * step)
            DEC(left)
            JNZ(loop)
        self._steps(rest if rounds > 1 else self.k)
        asm.place(done)

    def _steps(self, count: int) -> None:
        tile = self.tile
        for step in range(count):
            self.dot.load_b(partial(tile.vector_at, tile.b, offset=step * self.b_step))
            if not self.b_step:
                ADD(tile.b, self.b_k)
            self.dot.multiply(tile.a, step * self.a_step)
            if not self.a_step:
                ADD(tile.a, self.a_k)


def emit_shaped_gemm(asm: Assembler, spec: Gemm) -> None:
    vectors = spec.columns // asm.isa.lanes
    check_tile(asm, spec.rows, vectors, spec.dtype)
    tile = _StridedTile(asm, spec)
    dot = Dot(tile) if spec.dtype == "f32" else IntegerDot(tile)
    if spec.k:
        reduction: BatchReduction = _FixedReduction(dot, spec, spec.k)
    else:
        reduction = BatchReduction(dot, spec.unroll or usual_unroll(asm, spec.rows))
    parts = [step for step in spec.steps if isinstance(step, str)]
    ends = (Epilogue if spec.dtype == "f32" else IntegerEpilogue)(tile, parts)
    with tile.each(reduction.prepare):
        ends.start()
        reduction.reduce()
        tile.point_at_c()
        for run in runs(spec.steps):
            if run == "sum":
                ends.add_addend()
            elif run == "clip":
                ends.activate()
            elif isinstance(run, list):
                with asm.scope(freeing=[*tile.b_row, tile.element]):
                    activate(asm, tile.all_sums, run, [tile.a, tile.b])
        ends.store()

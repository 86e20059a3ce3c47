"""The batch reduction: a dot product for each step of each pair of offsets."""

from functools import partial

from peachpy.x86_64 import (
    ADD,
    CMP,
    DEC,
    JAE,
    JB,
    JBE,
    JE,
    JMP,
    JNE,
    JNZ,
    JZ,
    MOV,
    PREFETCHT1,
    SHL,
    SUB,
    TEST,
)

from ...families.gemm import FLAGS
from ..asm.syntax import Operand, at, is_memory
from .dots import Dot
from .tile import if_flag


class BatchReduction:
    """The constructor and `prepare` emit a call's set-up, and `reduce` emits one tile's loops."""

    def __init__(self, dot: Dot, unroll: int) -> None:
        self.dot, self.unroll = dot, unroll
        self.tile = tile = dot.tile
        self.asm = asm = tile.asm
        if unroll > 1:
            self._choose_loop()
        # A tall tile leaves no register for these, and keeps them in memory.
        self.b_k = asm.load("b_k") if asm.generals_left else asm.arg("b_k")
        self.pair = asm.general() if asm.generals_left else asm.slot()
        self.a_k = asm.load("a_k") if asm.generals_left else asm.arg("a_k")

    def prepare(self) -> None:
        asm, tile = self.asm, self.tile
        MOV(tile.steps, asm.arg("batch_count"))
        SHL(tile.steps, 4)
        ADD(tile.steps, asm.arg("batch"))
        MOV(tile.batch_end, tile.steps)

    def reduce(self) -> None:
        asm, tile = self.asm, self.tile
        tile.point_at_a()
        pair = tile.steps if is_memory(self.pair) else self.pair
        MOV(pair, asm.arg("batch"))
        CMP(pair, tile.batch_end)
        with asm.skipped(JE, "reduced"):
            loop = asm.loop("pair")
            for pointer, name, offset in ((tile.a, "a", 0), (tile.b, "b", 8)):
                MOV(pointer, at(pair, offset=offset))
                ADD(pointer, asm.arg(name))
            ADD(pair, 16)
            if pair is tile.steps:
                MOV(self.pair, pair)
            MOV(tile.steps, asm.arg("k"))
            self._reduce_pair()
            if pair is tile.steps:
                MOV(pair, self.pair)
            CMP(pair, tile.batch_end)
            JNE(loop)

    def _choose_loop(self) -> None:
        """Chooses an unrolled loop for the call: `dense`, with built-in strides, or `spread`.

        A loop is taken if at least its `least_` steps remain, and -1 rules it out.
        """
        asm = self.asm
        self.ahead = asm.load("ahead")
        self.variable = asm.load("a_k")  # for the spread loop; the dense one gets ahead_step
        self.least_dense, self.least_spread = asm.slot(), asm.slot()
        MOV(self.least_dense, -1)
        MOV(self.least_spread, -1)
        chosen = asm.label("chosen")
        TEST(asm.arg("flags"), FLAGS.value("mask_b"))
        JNZ(chosen)
        MOV(self.least_spread, self.unroll)
        CMP(asm.arg("b_k"), self.dot.b_bytes)
        JNE(chosen)
        CMP(self.variable, self.dot.a_bytes)
        JNE(chosen)
        MOV(self.least_dense, self.unroll)
        MOV(self.variable, asm.arg("ahead_step"))
        asm.place(chosen)

    def _reduce_pair(self) -> None:
        asm = self.asm
        rest, done = asm.label("rest"), asm.label("pair_done")
        if self.unroll > 1:
            for dense, least in ((True, self.least_dense), (False, self.least_spread)):
                CMP(self.tile.steps, least)
                with asm.skipped(JB, "not_dense" if dense else "not_spread"):
                    self._unrolled_steps(dense)
                    JZ(done)
                    if dense:
                        JMP(rest)
            asm.place(rest)
        with if_flag(asm, "mask_b"):
            self._single_steps(masked=True)
            JMP(done)
        self._single_steps(masked=False)
        asm.place(done)

    def _unrolled_steps(self, dense: bool) -> None:
        """Leaves the steps that remain in `steps`, and the zero flag set if there are none."""
        asm, tile, dot = self.asm, self.tile, self.dot
        # Intel's cores split an FMA whose memory operand has an index into two operations.
        moving = tile.rows if dense and dot.embeds_a else []
        for pointer in moving:
            ADD(pointer, tile.a)
        SUB(tile.steps, self.unroll)
        count, b_k = tile.steps, self.b_k
        if not dense and is_memory(b_k):  # the count is used less often, so it takes the memory
            count, b_k = asm.slot(), tile.steps
            MOV(count, tile.steps)
            MOV(b_k, self.b_k)
        loop = asm.loop("dense" if dense else "spread", hot=True)
        if asm.isa.has_masks and len(tile.b_row) > 1 and self.unroll == 4:
            self._fetch_more()
        for step in range(self.unroll):
            if dense:
                dot.load_b(partial(tile.vector_at, tile.b, offset=step * dot.b_bytes))
                dot.multiply(None if moving else tile.a, step * dot.a_bytes)
            else:
                self._strided_step(self.variable, b_k)
            if step % 2 == 0:
                PREFETCHT1(at(self.ahead, offset=32 * (step % 4)))
            if step % 4 == 3 or step == self.unroll - 1:
                ADD(self.ahead, self.variable if dense else asm.arg("ahead_step"))
        if dense:
            for pointer in (*moving, tile.a):
                ADD(pointer, self.unroll * dot.a_bytes)
            ADD(tile.b, self.unroll * dot.b_bytes)
        SUB(count, self.unroll)
        JAE(loop)
        if is_memory(count):
            MOV(tile.steps, count)
        for pointer in moving:
            SUB(pointer, tile.a)
        ADD(tile.steps, self.unroll)

    def _fetch_more(self) -> None:
        """Prefetches up to six more lines a turn, since a wide tile reads B faster than two."""
        asm = self.asm
        with if_flag(asm, "fetch_more"):
            for line in range(2, 4):
                PREFETCHT1(at(self.ahead, offset=64 * line))
            CMP(asm.arg("ahead_step"), 4 * 64)
            with asm.skipped(JBE, "four_lines"):
                for line in range(4, 8):
                    PREFETCHT1(at(self.ahead, offset=64 * line))

    def _single_steps(self, masked: bool) -> None:
        loop = self.asm.loop("masked_step" if masked else "step", hot=not masked)
        self._strided_step(self.a_k, self.b_k, masked)
        DEC(self.tile.steps)
        JNZ(loop)

    def _strided_step(self, a_k: Operand, b_k: Operand, masked: bool = False) -> None:
        tile = self.tile
        self.dot.load_b(partial(tile.vector_at, tile.b), masked)
        ADD(tile.b, b_k)
        self.dot.multiply(tile.a, 0, masked)
        ADD(tile.a, a_k)


class WholeReduction(BatchReduction):
    """Over whole vectors, and dense operands where it is unrolled: so it needs fewer loops."""

    def __init__(self, dot: Dot, unroll: int, dense: bool) -> None:
        super().__init__(dot, unroll)
        if dense:
            self.a_k, self.b_k = dot.a_bytes, dot.b_bytes

    def _choose_loop(self) -> None:
        self.ahead, self.variable = self.asm.load("ahead"), self.asm.load("ahead_step")

    def _reduce_pair(self) -> None:
        asm, steps = self.asm, self.tile.steps
        done = asm.label("pair_done")
        if self.unroll > 1:
            CMP(steps, self.unroll)
            with asm.skipped(JB, "few_steps"):
                self._unrolled_steps(dense=True)
                JZ(done)
        loop = asm.loop("step", hot=self.unroll == 1)
        self._strided_step(self.a_k, self.b_k)
        DEC(steps)
        JNZ(loop)
        asm.place(done)

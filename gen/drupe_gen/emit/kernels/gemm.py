"""Emits the batch-reduce GEMM. Its contract is in `families/gemm.py`."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from peachpy.x86_64 import (
    ADD,
    CMP,
    DEC,
    IMUL,
    JAE,
    JB,
    JE,
    JMP,
    JNE,
    JNZ,
    JZ,
    LEA,
    MOV,
    PREFETCHT0,
    PREFETCHT1,
    SHL,
    SUB,
    TEST,
    VBROADCASTSS,
    VEXTRACTF128,
    VFMADD231PS,
    VMAXPS,
    VMINPS,
    VMOVAPS,
    VMOVHLPS,
    VMOVLPS,
    VMOVNTPS,
    VMOVSS,
    VMOVUPS,
    VPADDD,
    VPMULLD,
)

from ...errors import GenError
from ...families.gemm import FLAGS, MAX_ROWS, MAX_VECTORS, registers_needed
from ..asm.assembler import Assembler
from ..asm.syntax import Mem, Operand, Reg, at, is_memory, spread
from ..asm.vector import LaneMask, zero

EPILOGUE = ("bias", "sum", "clip")


def emit_gemm(
    asm: Assembler,
    rows: int,
    vectors: int,
    dtype: str = "f32",
    lanewise: bool = False,
    unroll: int | None = None,
    epilogue: Collection[str] = EPILOGUE,
) -> None:
    """A tile of `rows` by `vectors`. Parts left out of `epilogue` ignore their arguments."""
    needed = registers_needed(rows, vectors, dtype)
    if needed > asm.isa.registers:
        raise GenError(
            f"a {rows}x{vectors * asm.isa.lanes} tile needs {needed} vector registers, "
            f"and {asm.isa.name} has {asm.isa.registers}"
        )
    if not (1 <= rows <= MAX_ROWS and 1 <= vectors <= MAX_VECTORS):
        raise GenError(f"a tile has 1 to {MAX_ROWS} rows and 1 to {MAX_VECTORS} vectors")
    if unroll is None:  # short tiles are rare, and are kept small
        unroll = 4 if dtype == "f32" and not lanewise and rows >= 3 + asm.isa.has_masks else 1

    tile = _Tile(asm, rows, vectors, dtype, lanewise, unroll)
    with tile.each_tile():
        if "sum" in epilogue and unroll > 1:
            tile.fetch_addend()
        tile.start_sums(with_bias="bias" in epilogue)
        tile.reduce()
        tile.point_at_c()
        if "sum" in epilogue:
            tile.add_addend()
        if "clip" in epilogue and dtype == "f32":
            clip(asm, [total for row in tile.sums for total in row], tile.element)
        tile.store()


@contextmanager
def if_flag(asm: Assembler, flag: str) -> Iterator[None]:
    TEST(asm.arg("flags"), FLAGS.value(flag))
    with asm.skipped(JZ, f"no_{flag}"):
        yield


def clip(asm: Assembler, sums: list[Reg], spare: Reg) -> None:
    for bound, limit in (("lower", VMAXPS), ("upper", VMINPS)):
        with if_flag(asm, bound):
            VBROADCASTSS(spare, asm.arg(bound))
            for total in sums:
                limit(total, spare, total)  # a NaN in the last operand is kept


class _Tile:
    """The registers of one kernel, and the phases that use them."""

    def __init__(
        self, asm: Assembler, rows: int, vectors: int, dtype: str, lanewise: bool, unroll: int
    ) -> None:
        self.asm = asm
        self.integer = dtype == "i32"
        self.lanewise = lanewise
        self.unroll = unroll
        self.sums = [asm.vectors(vectors) for _ in range(rows)]
        self.b_row = asm.vectors(vectors)
        self.element = asm.vector()
        self.product = asm.vector() if self.integer else None

        self.rows = [asm.general() for _ in range(rows)]  # of A while reducing, then of C
        self.a = asm.general()  # A's base, and how far along its rows the reduction is
        self.b = asm.general()
        self.steps = asm.general()
        self.stride = asm.general() if vectors > 1 else None  # between vectors: of B, then of C
        self.stride3 = asm.general() if vectors > 3 else None
        if unroll > 1:
            self._choose_loop()
        # A tall tile leaves no register for these, and keeps them in memory.
        self.b_k = asm.load("b_k") if asm.generals_left else asm.arg("b_k")
        self.pair = asm.general() if asm.generals_left else asm.slot()
        self.a_k = asm.load("a_k") if asm.generals_left else asm.arg("a_k")
        self.first_row, self.last_pair, self.tiles_left = asm.slot(), asm.slot(), asm.slot()
        self.mask = LaneMask(asm, asm.arg("last_lanes"), [self.a, self.b], self.element)

    # Phases

    @contextmanager
    def each_tile(self) -> Iterator[None]:
        asm, spare = self.asm, self.steps
        MOV(spare, asm.arg("batch_count"))
        SHL(spare, 4)
        ADD(spare, asm.arg("batch"))
        MOV(self.last_pair, spare)
        MOV(spare, asm.arg("tiles"))
        MOV(self.tiles_left, spare)
        MOV(self.first_row, 0)
        tile = asm.loop("tile")
        yield
        ADD(self.first_row, len(self.rows))
        DEC(self.tiles_left)
        JNZ(tile)

    def fetch_addend(self) -> None:
        """Its rows are too short and too far apart for the CPU to foresee."""
        asm, offsets, left, row = self.asm, self.a, self.steps, self.b
        CMP(asm.arg("addend"), 0)
        with asm.skipped(JE, "not_fetched"):
            self._load_stride("c_vector")
            IMUL(offsets, self.first_row, 8)
            ADD(offsets, asm.arg("c_rows"))
            MOV(left, len(self.rows))
            loop = asm.loop("fetch")
            MOV(row, at(offsets, left, -8, scale=8))
            ADD(row, asm.arg("addend"))
            for v in range(len(self.b_row)):
                PREFETCHT0(self._vector(row, v))
            DEC(left)
            JNZ(loop)

    def start_sums(self, with_bias: bool) -> None:
        asm, bias = self.asm, self.b
        asm.note("start from the bias, or from zero")
        started = asm.label("started")
        if with_bias:
            MOV(bias, asm.arg("bias"))
            TEST(bias, bias)
            with asm.skipped(JZ, "no_bias"):
                with if_flag(asm, "row_bias"):
                    MOV(self.a, self.first_row)
                    for r, row in enumerate(self.sums):
                        for total in row:
                            VBROADCASTSS(total, at(bias, self.a, 4 * r, scale=4))
                    JMP(started)
                self._load_row(self.sums[0], lambda v: at(bias, offset=self._bytes(v)), masked=True)
                for row in self.sums[1:]:
                    for total, first in zip(row, self.sums[0], strict=True):
                        VMOVAPS(total, first)
                JMP(started)
        for row in self.sums:
            for total in row:
                zero(asm, total)
        asm.place(started)

    def reduce(self) -> None:
        asm = self.asm
        self._read_rows("a_rows")
        self._load_stride("b_vector")
        pair = self.steps if is_memory(self.pair) else self.pair
        MOV(pair, asm.arg("batch"))
        CMP(pair, self.last_pair)
        with asm.skipped(JE, "reduced"):
            loop = asm.loop("pair")
            for pointer, name, offset in ((self.a, "a", 0), (self.b, "b", 8)):
                MOV(pointer, at(pair, offset=offset))
                ADD(pointer, asm.arg(name))
            ADD(pair, 16)
            if pair is self.steps:
                MOV(self.pair, pair)
            MOV(self.steps, asm.arg("k"))
            self._reduce_pair()
            if pair is self.steps:
                MOV(pair, self.pair)
            CMP(pair, self.last_pair)
            JNE(loop)

    def point_at_c(self) -> None:
        self._read_rows("c_rows")
        for pointer in self.rows:
            ADD(pointer, self.asm.arg("c"))
        self._load_stride("c_vector")

    def add_addend(self) -> None:
        asm, distance, scale, addend = self.asm, self.a, self.element, self.b_row[0]
        MOV(distance, asm.arg("addend"))
        TEST(distance, distance)
        with asm.skipped(JZ, "no_addend"):
            asm.note("add the addend")
            SUB(distance, asm.arg("c"))
            if not self.integer:
                VBROADCASTSS(scale, asm.arg("addend_scale"))
            for pointer, row in zip(self.rows, self.sums, strict=True):
                LEA(self.b, at(pointer, distance))
                for v, total in enumerate(row):
                    source = self._vector(self.b, v)
                    if total is row[-1]:
                        self.mask.fetch(addend)
                        self.mask.load(addend, source)
                        source = addend
                    if self.integer:
                        VPADDD(total, total, source)
                    else:
                        VFMADD231PS(total, scale, source)

    def store(self) -> None:
        asm = self.asm
        asm.note("store")
        stored = asm.label("stored")
        with if_flag(asm, "stream"):
            self._store_rows(VMOVNTPS, VMOVNTPS)
            JMP(stored)
        if asm.isa.has_masks:
            self._store_rows(VMOVUPS, self.mask.store)
        else:
            CMP(asm.arg("last_lanes"), asm.isa.lanes)
            with asm.skipped(JNE, "partial"):
                self._store_rows(VMOVUPS, VMOVUPS)
                JMP(stored)
            self._store_rows(VMOVUPS, lambda *_: None)
            self._store_last_in_pieces()
        asm.place(stored)

    def _store_last_in_pieces(self) -> None:
        """Four lanes, two and one. AVX2's masked store is several times slower on AMD's cores."""
        asm, offset = self.asm, self.a
        IMUL(offset, asm.arg("c_vector"), len(self.b_row) - 1)
        for lanes, store in ((4, VMOVUPS), (2, VMOVLPS), (1, VMOVSS)):
            TEST(asm.arg("last_lanes"), lanes)
            with asm.skipped(JZ, f"no_{lanes}_lanes"):
                for pointer, (*_, total) in zip(self.rows, self.sums, strict=True):
                    store(at(pointer, offset), total.as_xmm)
                    if lanes == 4:
                        VEXTRACTF128(total.as_xmm, total, 1)
                    elif lanes == 2:
                        VMOVHLPS(total.as_xmm, total.as_xmm, total.as_xmm)
                if lanes > 1:
                    ADD(offset, 4 * lanes)

    # The reduction

    def _choose_loop(self) -> None:
        """Of the two unrolled loops, the dense one has contiguous operands' strides built in."""
        asm = self.asm
        self.ahead = asm.load("ahead")
        self.variable = asm.load("a_k")  # in the spread loop; ahead_step in the dense one
        self.least_dense, self.least_spread = asm.slot(), asm.slot()  # steps, to take that loop
        MOV(self.least_dense, -1)
        MOV(self.least_spread, -1)
        chosen = asm.label("chosen")
        TEST(asm.arg("flags"), FLAGS.value("mask_b"))
        JNZ(chosen)
        MOV(self.least_spread, self.unroll)
        CMP(asm.arg("b_k"), asm.isa.vector_bytes)
        JNE(chosen)
        CMP(self.variable, 4)
        JNE(chosen)
        MOV(self.least_dense, self.unroll)
        MOV(self.variable, asm.arg("ahead_step"))
        asm.place(chosen)

    def _reduce_pair(self) -> None:
        asm = self.asm
        rest, done = asm.label("rest"), asm.label("pair_done")
        if self.unroll > 1:
            for dense, least in ((True, self.least_dense), (False, self.least_spread)):
                CMP(self.steps, least)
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
        asm = self.asm
        # Intel's cores split an FMA whose memory operand has an index into two operations.
        moving = self.rows if dense and self._fma_broadcasts else []
        for pointer in moving:
            ADD(pointer, self.a)
        SUB(self.steps, self.unroll)
        count, b_k = self.steps, self.b_k
        if not dense and is_memory(b_k):  # the count is used less often, so it takes the memory
            count, b_k = asm.slot(), self.steps
            MOV(count, self.steps)
            MOV(b_k, self.b_k)
        loop = asm.loop("dense" if dense else "spread", hot=True)
        for step in range(self.unroll):
            if dense:
                self._load_row(self.b_row, partial(self._vector, self.b, offset=self._bytes(step)))
                self._multiply(None if moving else self.a, 4 * step)
            else:
                self._strided_step(self.variable, b_k)
            if step % 2 == 0:
                PREFETCHT1(at(self.ahead, offset=32 * (step % 4)))
            if step % 4 == 3 or step == self.unroll - 1:
                ADD(self.ahead, self.variable if dense else asm.arg("ahead_step"))
        if dense:
            for pointer in (*moving, self.a):
                ADD(pointer, 4 * self.unroll)
            ADD(self.b, self._bytes(self.unroll))
        SUB(count, self.unroll)
        JAE(loop)
        if is_memory(count):
            MOV(self.steps, count)
        for pointer in moving:
            SUB(pointer, self.a)
        ADD(self.steps, self.unroll)

    def _single_steps(self, masked: bool) -> None:
        loop = self.asm.loop("masked_step" if masked else "step", hot=not masked)
        self._strided_step(self.a_k, self.b_k, masked)
        DEC(self.steps)
        JNZ(loop)

    def _strided_step(self, a_k: Operand, b_k: Operand, masked: bool = False) -> None:
        self._load_row(self.b_row, partial(self._vector, self.b), masked)
        ADD(self.b, b_k)
        self._multiply(self.a, 0, masked)
        ADD(self.a, a_k)

    def _multiply(self, index: Reg, offset: int, masked: bool = False) -> None:
        """Adds the product of a column of A and the row of B."""
        for pointer, row in zip(self.rows, self.sums, strict=True):
            a = None if self.lanewise else self._broadcast(at(pointer, index, offset))
            for v, (total, b) in enumerate(zip(row, self.b_row, strict=True)):
                if self.lanewise:
                    a = self._lanes(at(pointer, index, self._bytes(v)), masked and total is row[-1])
                if self.integer:
                    VPMULLD(self.product, b, a)
                    VPADDD(total, total, self.product)
                else:
                    VFMADD231PS(total, b, a)

    @property
    def _fma_broadcasts(self) -> bool:
        """Whether A is a memory operand of the FMAs, which pays if each element is used once."""
        return self.asm.isa.has_masks and len(self.b_row) == 1

    def _broadcast(self, memory: Mem) -> Operand:
        if self._fma_broadcasts:
            return spread(memory, self.asm.isa.lanes)
        VBROADCASTSS(self.element, memory)
        return self.element

    def _lanes(self, memory: Mem, masked: bool) -> Operand:
        if not masked:
            return memory
        self.mask.fetch(self.element)
        self.mask.load(self.element, memory)
        return self.element

    # Addressing

    def _read_rows(self, offsets: str) -> None:
        MOV(self.a, self.first_row)
        MOV(self.b, self.asm.arg(offsets))
        for r, pointer in enumerate(self.rows):
            MOV(pointer, at(self.b, self.a, 8 * r, scale=8))

    def _load_stride(self, name: str) -> None:
        if self.stride is not None:
            MOV(self.stride, self.asm.arg(name))
        if self.stride3 is not None:
            LEA(self.stride3, at(self.stride, self.stride, scale=2))

    def _vector(self, pointer: Reg, v: int, offset: int = 0) -> Mem:
        index, scale = ((None, 1), (self.stride, 1), (self.stride, 2), (self.stride3, 1))[v]
        return at(pointer, index, offset, scale=scale)

    def _bytes(self, vectors: int) -> int:
        return vectors * self.asm.isa.vector_bytes

    def _load_row(
        self, row: list[Reg], address: Callable[[int], Mem], masked: bool = False
    ) -> None:
        for v, register in enumerate(row):
            if masked and register is row[-1]:
                self.mask.fetch(register)
                self.mask.load(register, address(v))
            else:
                VMOVUPS(register, address(v))

    def _store_rows(self, store: Callable[..., Any], store_last: Callable[..., Any]) -> None:
        for pointer, row in zip(self.rows, self.sums, strict=True):
            for v, total in enumerate(row):
                (store_last if total is row[-1] else store)(self._vector(pointer, v), total)

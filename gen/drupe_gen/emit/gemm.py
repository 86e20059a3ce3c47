"""Emits the batch-reduce GEMM. Its contract is in `families/gemm.py`."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from peachpy.x86_64 import (
    ADD,
    AND,
    OR,
    XOR,
    PREFETCHT0,
    CMP,
    DEC,
    JAE,
    JB,
    JE,
    JMP,
    JNE,
    JNZ,
    JZ,
    LEA,
    MOV,
    PREFETCHT1,
    SHL,
    SUB,
    TEST,
    VBROADCASTSS,
    VFMADD231PS,
    VMAXPS,
    VMINPS,
    VMOVAPS,
    VMOVNTPS,
    VMOVUPS,
    VPADDD,
    VPMULLD,
)

from ..errors import GenError
from ..families.gemm import FLAGS, MAX_ROWS, MAX_VECTORS, registers_needed
from .assembler import Assembler
from .syntax import Mem, Operand, Reg, at, spread
from .vector import LaneMask, zero

import os
EMB=int(os.environ.get("EMB",0))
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
    if unroll is None:
        unroll = 1 if dtype != "f32" or lanewise else 8 if vectors <= 1 + asm.isa.has_masks else 4

    tile = _Tile(asm, rows, vectors, dtype, lanewise)
    if unroll > 1:
        tile.choose_loop(unroll)
    with tile.each_tile():
        tile.start_sums(with_bias="bias" in epilogue)
        tile.reduce(unroll)
        tile.point_at_c()
        if "sum" in epilogue:
            tile.add_addend()
        if "clip" in epilogue and dtype == "f32":
            tile.clip()
        tile.store()


class _Tile:
    """The registers of one kernel, and the phases that use them."""

    def __init__(self, asm: Assembler, rows: int, vectors: int, dtype: str, lanewise: bool) -> None:
        self.asm = asm
        self.integer = dtype == "i32"
        self.lanewise = lanewise
        self.sums = [asm.vectors(vectors) for _ in range(rows)]
        self.b_row = asm.vectors(vectors)
        self.element = asm.vector()
        self.embedded = {1: rows, 2: min(rows, EMB)}.get(vectors, 0) if asm.isa.has_masks else 0
        self.product = asm.vector() if self.integer else None

        self.rows = [asm.general() for _ in range(rows)]  # of A while reducing, then of C
        self.a = asm.general()  # how far along the rows the reduction is
        self.b = asm.general()
        self.steps = asm.general()
        self.stride = asm.general() if vectors > 1 else None  # between vectors: of B, then of C
        self.stride3 = asm.general() if vectors > 3 else None
        self.ahead = asm.load("ahead")
        self.pair = asm.general()
        # A tall tile leaves no register for these, and reads them from the arguments.
        self.a_k, self.b_k = (
            asm.load(name) if asm.generals_left else asm.arg(name) for name in ("a_k", "b_k")
        )
        self.first_row, self.last_pair, self.tiles_left = asm.slot(), asm.slot(), asm.slot()
        self.least_dense = asm.slot()  # the fewest steps for which the unrolled loop is taken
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

    def start_sums(self, with_bias: bool) -> None:
        asm, bias = self.asm, self.b
        asm.note("start from the bias, or from zero")
        started = asm.label("started")
        if with_bias:
            MOV(bias, asm.arg("bias"))
            TEST(bias, bias)
            with asm.skipped(JZ, "no_bias"):
                with self._if_flag("row_bias"):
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

    def reduce(self, unroll: int) -> None:
        asm = self.asm
        self._read_rows("a_rows")
        self._load_stride("b_vector")
        MOV(self.pair, asm.arg("batch"))
        CMP(self.pair, self.last_pair)
        with asm.skipped(JE, "reduced"):
            pair, masked, done = asm.loop("pair"), asm.label("masked"), asm.label("pair_done")
            MOV(self.a, at(self.pair))
            ADD(self.a, asm.arg("a"))
            MOV(self.b, at(self.pair, offset=8))
            ADD(self.b, asm.arg("b"))
            MOV(self.steps, asm.arg("k"))
            if unroll > 1:
                CMP(self.steps, self.least_dense)
                with asm.skipped(JB, "not_dense"):
                    self._dense_steps(unroll)
                    JZ(done)
            TEST(asm.arg("flags"), FLAGS.value("mask_b"))
            JNZ(masked)
            self._single_steps(asm.loop("step", hot=True), masked=False)
            JMP(done)
            asm.place(masked)
            self._single_steps(masked, masked=True)
            asm.place(done)
            ADD(self.pair, 16)
            CMP(self.pair, self.last_pair)
            JNE(pair)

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

    def clip(self) -> None:
        for bound, limit in (("lower", VMAXPS), ("upper", VMINPS)):
            with self._if_flag(bound):
                VBROADCASTSS(self.element, self.asm.arg(bound))
                for row in self.sums:
                    for total in row:
                        limit(total, self.element, total)  # a NaN in the last operand is kept

    def store(self) -> None:
        asm = self.asm
        asm.note("store")
        stored = asm.label("stored")
        with self._if_flag("stream"):
            self._store_rows(VMOVNTPS, VMOVNTPS)
            JMP(stored)
        if not asm.isa.has_masks:  # AVX2's masked store is slow on AMD's cores
            CMP(asm.arg("last_lanes"), asm.isa.lanes)
            with asm.skipped(JNE, "partial"):
                self._store_rows(VMOVUPS, VMOVUPS)
                JMP(stored)
        self.mask.fetch(self.element)
        self._store_rows(VMOVUPS, self.mask.store)
        asm.place(stored)

    # The reduction

    def choose_loop(self, unroll: int) -> None:
        """The unrolled loop has its strides built in, so it takes only contiguous operands."""
        asm = self.asm
        MOV(self.least_dense, -1)
        MOV(self.a, asm.arg("a_k"))
        XOR(self.a, 4)
        MOV(self.b, asm.arg("b_k"))
        XOR(self.b, asm.isa.vector_bytes)
        OR(self.a, self.b)
        MOV(self.b.as_dword, asm.arg("flags"))
        AND(self.b, FLAGS.value("mask_b"))
        OR(self.a, self.b)
        with asm.skipped(JNZ, "strided"):
            MOV(self.least_dense, unroll)

    def _dense_steps(self, unroll: int) -> None:
        """Leaves the steps that remain in `steps`, and the zero flag set if there are none."""
        asm = self.asm
        # Intel's cores split an FMA whose memory operand has an index into two operations.
        moving = self.rows[: self.embedded]
        for pointer in moving:
            ADD(pointer, self.a)
        SUB(self.steps, unroll)
        loop = asm.loop("steps", hot=True)
        for step in range(unroll):
            self._load_row(self.b_row, partial(self._vector, self.b, offset=self._bytes(step)))
            self._multiply(4 * step, moving=len(moving))
            if step % 2 == 0:
                PREFETCHT1(at(self.ahead, offset=32 * (step % 4)))
            if step % 4 == 3 or step == unroll - 1:
                ADD(self.ahead, asm.arg("ahead_step"))
        for pointer in (*moving, self.a):
            ADD(pointer, 4 * unroll)
        ADD(self.b, self._bytes(unroll))
        SUB(self.steps, unroll)
        JAE(loop)
        for pointer in moving:
            SUB(pointer, self.a)
        ADD(self.steps, unroll)

    def _single_steps(self, loop: Any, masked: bool) -> None:
        self._load_row(self.b_row, partial(self._vector, self.b), masked)
        ADD(self.b, self.b_k)
        self._multiply(0, masked=masked)
        ADD(self.a, self.a_k)
        DEC(self.steps)
        JNZ(loop)

    def _multiply(self, offset: int, moving: int = 0, masked: bool = False) -> None:
        """Adds the product of a column of A and the row of B."""
        for r, (pointer, row) in enumerate(zip(self.rows, self.sums, strict=True)):
            index = None if r < moving else self.a
            a = at(pointer, index, offset)
            if r < moving or (self.asm.isa.has_masks and len(row) == 1):
                a = spread(a, self.asm.isa.lanes)
            elif not self.lanewise:
                VBROADCASTSS(self.element, a)
                a = self.element
            for v, (total, b) in enumerate(zip(row, self.b_row, strict=True)):
                if self.lanewise:
                    a = self._lanes(at(pointer, index, self._bytes(v)), masked and total is row[-1])
                if self.integer:
                    VPMULLD(self.product, b, a)
                    VPADDD(total, total, self.product)
                else:
                    VFMADD231PS(total, b, a)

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

    def _load_row(self, row: list[Reg], address: Callable[[int], Mem], masked: bool = False) -> None:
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

    @contextmanager
    def _if_flag(self, flag: str) -> Iterator[None]:
        TEST(self.asm.arg("flags"), FLAGS.value(flag))
        with self.asm.skipped(JZ, f"no_{flag}"):
            yield







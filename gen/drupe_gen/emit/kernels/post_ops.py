"""Emits the eltwise and binary kernels. Their contracts are in `families/post_ops.py`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from peachpy.x86_64 import (
    ADD,
    AND,
    CMOVLE,
    CMP,
    JAE,
    JB,
    JG,
    JMP,
    JNZ,
    JZ,
    LEA,
    MOV,
    SUB,
    TEST,
    VBROADCASTSS,
    VDIVPS,
    VFMADD231PS,
    VMAXPS,
    VMINPS,
    VMOVUPS,
    VMULPS,
    VSUBPS,
    XOR,
)

from ..asm.assembler import Assembler
from ..asm.lockstep import Is, Lockstep, Regs
from ..asm.syntax import Mem, Reg, at
from ..asm.vector import LaneMask
from ..math.activations import FUNCTIONS, Parameters

_ARITHMETIC = {"mul": VMULPS, "div": VDIVPS, "sub": VSUBPS}
_EXTREMES = {"max": VMAXPS, "min": VMINPS}
_COMPARISONS = {
    "ge": Is.AT_LEAST,
    "gt": Is.GREATER,
    "le": Is.AT_MOST,
    "lt": Is.LESS,
    "eq": Is.EQUAL,
    "ne": Is.NOT_EQUAL,
}


def emit_eltwise(asm: Assembler, kind: str) -> None:
    function, rows = FUNCTIONS[kind]
    parameters = Parameters(*asm.vectors(2))
    VBROADCASTSS(parameters.alpha, asm.arg("alpha"))
    VBROADCASTSS(parameters.beta, asm.arg("beta"))
    with _Sweep(asm, rows, with_operand=False).each_vector() as (x, _):
        asm.note(kind)
        function(Lockstep(asm, rows), x, parameters)


def emit_binary(asm: Assembler, kind: str) -> None:
    rows = 4 if kind in ("add", "mul") else 2  # the rare kinds are kept short
    op, scale = Lockstep(asm, rows), asm.vector()
    if kind == "add":
        VBROADCASTSS(scale, asm.arg("scale"))
    with _Sweep(asm, rows, with_operand=True).each_vector() as (x, y):
        asm.note(kind)
        if kind == "add":
            op(VFMADD231PS, x, scale, y)
        elif kind in _ARITHMETIC:
            op(_ARITHMETIC[kind], x, x, y)
        elif kind in _EXTREMES:
            op(_EXTREMES[kind], x, y, x)  # keeps a NaN of x alone
            op.replace(x, y, where=(y, Is.NOT_ORDERED, y))
        else:
            op.indicate(x, where=(x, _COMPARISONS[kind], y))


class _Rows:
    """A few rows of a matrix: where they are, and a vector of each."""

    def __init__(self, asm: Assembler, count: int, base: str, stride: str) -> None:
        self.pointers = [asm.load(base), *(asm.general() for _ in range(count - 1))]
        self.stride = asm.load(stride)
        self.values = asm.vectors(count)


class _Sweep:
    """Visits a matrix several rows at a time, so that a tile one vector wide keeps the core busy.

    Where the rows run out, the last is taken again. All loads precede all stores, so that does no
    harm, and the arithmetic is emitted only once.
    """

    def __init__(self, asm: Assembler, rows: int, with_operand: bool) -> None:
        self.asm = asm
        self.x = _Rows(asm, rows, "data", "row_stride")
        self.y = _Rows(asm, rows, "operand", "operand_stride") if with_operand else None
        self.column, self.whole, self.rows_left = asm.general(), asm.general(), asm.general()

        MOV(self.rows_left, asm.arg("columns"))
        AND(self.rows_left, asm.isa.lanes - 1)
        with asm.temporaries(1) as (spare,):
            self.mask = LaneMask(asm, self.rows_left, [self.column, self.whole], spare)
        MOV(self.whole, asm.arg("columns"))  # the columns that fill whole vectors
        SUB(self.whole, self.rows_left)
        MOV(self.rows_left, asm.arg("rows"))

    @contextmanager
    def each_vector(self) -> Iterator[tuple[Regs, Regs]]:
        """The block changes the first list. It must keep the second, which is the operand's."""
        asm = self.asm
        tail, loaded = asm.label("tail"), asm.label("loaded")
        store_tail, rows_done = asm.label("store_tail"), asm.label("rows_done")
        with self._each_group():
            columns = asm.loop("columns", hot=True)
            CMP(self.column, self.whole)
            JAE(tail)
            self._load(VMOVUPS)
            asm.place(loaded)
            yield self.x.values, self.y.values if self.y else []
            CMP(self.column, self.whole)
            JAE(store_tail)
            self._store(VMOVUPS)
            ADD(self.column, asm.isa.lanes)
            CMP(self.column, asm.arg("columns"))
            JB(columns)
            JMP(rows_done)

            with self._masked(tail):
                self._load(self.mask.load)
            JMP(loaded)
            with self._masked(store_tail):
                self._store(self.mask.store)
            asm.place(rows_done)

    @contextmanager
    def _each_group(self) -> Iterator[None]:
        asm, count = self.asm, len(self.x.values)
        matrices = [self.x, self.y] if self.y else [self.x]
        group = asm.loop("rows")
        for r in range(1, count):
            CMP(self.rows_left, r)
            for rows in matrices:
                LEA(rows.pointers[r], at(rows.pointers[r - 1], rows.stride))
                CMOVLE(rows.pointers[r], rows.pointers[r - 1])
        if self.y:
            TEST(asm.arg("scalar"), 1)
            with asm.skipped(JZ, "not_scalar"):
                for value, pointer in zip(self.y.values, self.y.pointers, strict=True):
                    VBROADCASTSS(value, at(pointer))
        XOR(self.column.as_dword, self.column.as_dword)
        yield
        for rows in matrices:
            LEA(rows.pointers[0], at(rows.pointers[-1], rows.stride))
        SUB(self.rows_left, count)
        JG(group)

    @contextmanager
    def _masked(self, label: Any) -> Iterator[None]:
        self.asm.place(label)
        with self.asm.temporaries(1) as (mask,):
            self.mask.fetch(mask)
            yield

    def _vectors(self, rows: _Rows) -> Iterator[tuple[Reg, Mem]]:
        for value, pointer in zip(rows.values, rows.pointers, strict=True):
            yield value, at(pointer, self.column, scale=4)

    def _load(self, load: Callable[[Reg, Mem], Any]) -> None:
        for value, memory in self._vectors(self.x):
            load(value, memory)
        if self.y:
            TEST(self.asm.arg("scalar"), 1)
            with self.asm.skipped(JNZ, "scalar"):
                for value, memory in self._vectors(self.y):
                    load(value, memory)

    def _store(self, store: Callable[[Mem, Reg], Any]) -> None:
        for value, memory in self._vectors(self.x):
            store(memory, value)

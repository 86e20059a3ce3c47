"""Emits the eltwise, binary and ternary kernels. Their contracts are in `families/post_ops.py`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from peachpy.x86_64 import (
    ADD,
    AND,
    CMOVLE,
    CMP,
    DEC,
    JAE,
    JB,
    JBE,
    JE,
    JG,
    JMP,
    JNZ,
    JZ,
    MOV,
    SUB,
    TEST,
    VBROADCASTSS,
    VFMADD231PS,
    VMOVAPS,
    VMOVUPS,
    XOR,
)

from ..asm.assembler import Assembler
from ..asm.lockstep import Lockstep, Regs
from ..asm.syntax import Mem, Reg, at
from ..asm.vector import LaneMask
from ..math.activations import Parameters, emitter_for
from ..math.binary import BINARY_FUNCTIONS, TERNARY_FUNCTIONS, Function
from .columns import store_tail


class _Operand(NamedTuple):
    """The names of the struct members that describe one operand."""

    base: str
    stride: str
    scalar: str


_SECOND = _Operand("operand", "operand_stride", "scalar")
_THIRD = _Operand("third", "third_stride", "third_scalar")


def emit_eltwise(asm: Assembler, kind: str) -> None:
    function, chains = emitter_for(kind)
    if chains > 1 and asm.isa.registers > 16:
        chains = 4
    parameters = Parameters(*asm.vectors(2))
    VBROADCASTSS(parameters.alpha, asm.arg("alpha"))
    VBROADCASTSS(parameters.beta, asm.arg("beta"))
    _Sweep(asm, kind, lambda op, x: function(op, x, parameters), chains).emit()


def emit_binary(asm: Assembler, kind: str) -> None:
    if kind == "add":
        scale = asm.vector()
        VBROADCASTSS(scale, asm.arg("scale"))
        _Sweep(asm, kind, lambda op, x, y: op(VFMADD231PS, x, scale, y), 4, [_SECOND]).emit()
    else:
        _Sweep(asm, kind, *BINARY_FUNCTIONS[kind], [_SECOND]).emit()


def emit_ternary(asm: Assembler, kind: str) -> None:
    _Sweep(asm, kind, *TERNARY_FUNCTIONS[kind], [_SECOND, _THIRD]).emit()


class _Sweep:
    """Applies a function to a matrix, several vectors at a time, so that their latencies overlap.

    As far as a row has enough vectors, they are neighbours along it. The columns that are left are
    taken across several rows, so that a tile one vector wide keeps the core busy too. Where the
    rows run out, the last is taken again: all loads precede all stores, so that does no harm.
    """

    def __init__(
        self,
        asm: Assembler,
        kind: str,
        function: Function,
        chains: int,
        operands: Sequence[_Operand] = (),
    ) -> None:
        self.asm, self.kind, self.function, self.operands = asm, kind, function, operands
        self.along = chains
        self.column, self.end, self.rows_left = (asm.general() for _ in range(3))
        matrices = 2 + len(operands)
        self.across = min(chains, asm.generals_left // matrices)
        # For the result, the source and each operand: where each of a group's rows is.
        self.pointers = [[asm.general() for _ in range(self.across)] for _ in range(matrices)]
        self.values = [asm.vectors(chains) for _ in range(1 + len(operands))]

        source, source_stride = asm.slot(), asm.slot()
        MOV(self.column, asm.arg("source"))
        MOV(self.end, asm.arg("source_stride"))
        TEST(self.column, self.column)
        with asm.skipped(JNZ, "has_source"):
            MOV(self.column, asm.arg("data"))
            MOV(self.end, asm.arg("row_stride"))
        MOV(source, self.column)
        MOV(source_stride, self.end)
        self.bases = [asm.arg("data"), source, *(asm.arg(o.base) for o in operands)]
        self.strides = [asm.arg("row_stride"), source_stride]
        self.strides += [asm.arg(o.stride) for o in operands]

    def emit(self) -> None:
        asm = self.asm
        first = asm.slot()  # of the columns that are left
        done = asm.label("done")
        XOR(self.column.as_dword, self.column.as_dword)
        if self.along > 1:
            MOV(self.end, asm.arg("columns"))
            SUB(self.end, self.along * asm.isa.lanes)
            with asm.skipped(JB, "short_rows"):
                self._along_rows()
                CMP(self.column, asm.arg("columns"))
                JE(done)
        MOV(first, self.column)
        self._across_rows(first)
        asm.place(done)

    def _along_rows(self) -> None:
        asm = self.asm
        target, *sources = (
            [self._at(rows[0], vector) for vector in range(self.along)] for rows in self.pointers
        )
        self._start()
        row = asm.loop("row")
        self._load_scalars(self.along, 1)
        XOR(self.column.as_dword, self.column.as_dword)
        step = asm.loop("along", hot=True)
        self._load(VMOVUPS, sources)
        self._compute(self.along)
        self._store(target)
        ADD(self.column, self.along * asm.isa.lanes)
        CMP(self.column, self.end)
        JBE(step)
        for rows, stride in zip(self.pointers, self.strides, strict=True):
            ADD(rows[0], stride)
        DEC(self.rows_left)
        JNZ(row)

    def _across_rows(self, first: Mem) -> None:
        asm = self.asm
        MOV(self.rows_left, asm.arg("columns"))
        AND(self.rows_left, asm.isa.lanes - 1)
        with asm.temporaries(1) as (spare,):
            mask = LaneMask(asm, self.rows_left, [self.column, self.end], spare)
        MOV(self.end, asm.arg("columns"))  # the columns that fill whole vectors
        SUB(self.end, self.rows_left)

        target, *sources = ([self._at(pointer) for pointer in rows] for rows in self.pointers)
        tail, loaded = asm.label("tail"), asm.label("loaded")
        ragged, rows_done = asm.label("store_tail"), asm.label("rows_done")
        with self._each_group():
            MOV(self.column, first)
            name = "across" if self.along == 1 else f"across_under_{self.along}"
            columns = asm.loop(name, hot=self.along == 1)
            CMP(self.column, self.end)
            JAE(tail)
            self._load(VMOVUPS, sources)
            asm.place(loaded)
            self._compute(self.across)
            CMP(self.column, self.end)
            JAE(ragged)
            self._store(target)
            ADD(self.column, asm.isa.lanes)
            CMP(self.column, asm.arg("columns"))
            JB(columns)
            JMP(rows_done)

            asm.place(tail)
            with asm.temporaries(1) as (register,):
                mask.hold_in(register)
                self._load(mask.load, sources)
            JMP(loaded)
            asm.place(ragged)
            store_tail(
                Lockstep(asm, self.across), mask, self.column, target, self.values[0][: self.across]
            )
            asm.place(rows_done)

    def _start(self) -> None:
        for rows, base in zip(self.pointers, self.bases, strict=True):
            MOV(rows[0], base)
        MOV(self.rows_left, self.asm.arg("rows"))

    @contextmanager
    def _each_group(self) -> Iterator[None]:
        def advance(to: int, start: int) -> None:
            for rows, stride in zip(self.pointers, self.strides, strict=True):
                if to != start:
                    MOV(rows[to], rows[start])
                ADD(rows[to], stride)

        self._start()
        group = self.asm.loop("rows")
        for r in range(1, self.across):
            advance(r, r - 1)
            CMP(self.rows_left, r)
            for rows in self.pointers:
                CMOVLE(rows[r], rows[r - 1])
        self._load_scalars(self.across, self.across)
        yield
        advance(0, self.across - 1)
        SUB(self.rows_left, self.across)
        JG(group)

    def _at(self, pointer: Reg, vector: int = 0) -> Mem:
        return at(pointer, self.column, vector * self.asm.isa.vector_bytes, scale=4)

    def _load_scalars(self, chains: int, rows: int) -> None:
        for operand, values, pointers in zip(
            self.operands, self.values[1:], self.pointers[2:], strict=True
        ):
            TEST(self.asm.arg(operand.scalar), 1)
            with self.asm.skipped(JZ, "not_scalar"):
                for value, pointer in zip(values[:rows], pointers, strict=False):
                    VBROADCASTSS(value, at(pointer))
                for value in values[rows:chains]:
                    VMOVAPS(value, values[0])

    def _load(self, load: Callable[[Reg, Mem], Any], sources: list[list[Mem]]) -> None:
        def load_all(values: Regs, memories: list[Mem]) -> None:
            for value, memory in zip(values, memories, strict=False):
                load(value, memory)

        load_all(self.values[0], sources[0])
        for operand, values, memories in zip(
            self.operands, self.values[1:], sources[1:], strict=True
        ):
            TEST(self.asm.arg(operand.scalar), 1)
            with self.asm.skipped(JNZ, "scalar"):
                load_all(values, memories)

    def _compute(self, chains: int) -> None:
        self.asm.note(self.kind)
        self.function(Lockstep(self.asm, chains), *(values[:chains] for values in self.values))

    def _store(self, target: list[Mem]) -> None:
        for value, memory in zip(self.values[0], target, strict=False):
            VMOVUPS(memory, value)

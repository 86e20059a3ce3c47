"""Emits the fixed-point product of one row. Its contract is in `families/rnn_products.py`."""

from collections.abc import Iterator
from contextlib import contextmanager

from peachpy.x86_64 import (
    ADD,
    CMP,
    JAE,
    JB,
    JNE,
    JZ,
    LEA,
    MOV,
    SUB,
    TEST,
    VADDPS,
    VBROADCASTSS,
    VCVTDQ2PS,
    VFMADD213PS,
    VMOVUPS,
    VMULPS,
    VPADDD,
    VPBROADCASTD,
    VPMADDWD,
    XOR,
)

from ..asm.assembler import Assembler
from ..asm.syntax import Mem, Reg, at
from ..asm.vector import zero

WIDEST = 4  # vectors. Loading them takes as long as their arithmetic, so VNNI would gain nothing


class _Row:
    def __init__(self, asm: Assembler) -> None:
        self.asm = asm
        self.b, self.pointer, self.a, self.end = asm.load("b"), *(asm.general() for _ in range(3))
        self.column, self.left = asm.general(), asm.load("vectors")  # `column`: bytes into C
        self.b_strides, self.c_strides = self._strides("b_vector"), self._strides("c_vector")
        self.sums, self.spare = asm.vectors(WIDEST), asm.vectors(WIDEST)
        self.pair, self.scale = asm.vectors(2)
        XOR(self.column.as_dword, self.column.as_dword)
        MOV(self.a, asm.arg("a"))
        MOV(self.end, asm.arg("k"))
        LEA(self.end, at(self.a, self.end, scale=4))
        VBROADCASTSS(self.scale, at(self.a, offset=-4))

    def multiply(self, width: int) -> None:
        self._sum(self.sums[:width])
        self._finish(self.sums[:width])

    def emit(self) -> None:
        asm = self.asm
        CMP(self.left, WIDEST)
        with asm.skipped(JB, "no_panel"):
            loop = asm.loop("panel")
            self.multiply(WIDEST)
            LEA(self.b, at(self.b, self.b_strides[0], scale=WIDEST))
            LEA(self.column, at(self.column, self.c_strides[0], scale=WIDEST))
            SUB(self.left, WIDEST)
            CMP(self.left, WIDEST)
            JAE(loop)
        for width in range(1, WIDEST):
            CMP(self.left, width)
            with asm.skipped(JNE, f"not_{width}_left"):
                self.multiply(width)

    def _sum(self, sums: list[Reg]) -> None:
        asm = self.asm
        for total in sums:
            zero(asm, total)
        MOV(self.a, asm.arg("a"))
        MOV(self.pointer, self.b)
        step = asm.loop(f"step_of_{len(sums)}", hot=True)
        VPBROADCASTD(self.pair, at(self.a))
        places = _across(self.pointer, self.b_strides)
        for total, product, place in zip(sums, self.spare, places, strict=False):
            VPMADDWD(product, self.pair, place)
            VPADDD(total, total, product)
        ADD(self.pointer, asm.isa.vector_bytes)
        ADD(self.a, 4)
        CMP(self.a, self.end)
        JB(step)

    def _finish(self, sums: list[Reg]) -> None:
        asm, biases = self.asm, self.spare[: len(sums)]
        scales = _across(self.b, self.b_strides, -asm.isa.vector_bytes)
        for total, bias, scale in zip(sums, biases, scales, strict=False):
            VCVTDQ2PS(total, total)
            VMULPS(total, total, scale)
            zero(asm, bias)
        places = _across(self.pointer, self.c_strides)[: len(sums)]
        with self._if_given("bias", len(sums)):
            for bias, place in zip(biases, places, strict=True):
                VMOVUPS(bias, place)
        for total, bias in zip(sums, biases, strict=True):
            VFMADD213PS(total, self.scale, bias)
        with self._if_given("addend", len(sums)):
            for total, place in zip(sums, places, strict=True):
                VADDPS(total, total, place)
        MOV(self.pointer, asm.arg("c"))
        ADD(self.pointer, self.column)
        for total, place in zip(sums, places, strict=True):
            VMOVUPS(place, total)

    @contextmanager
    def _if_given(self, name: str, width: int) -> Iterator[None]:
        """Points at the panel's part of an argument that is laid out as C."""
        MOV(self.pointer, self.asm.arg(name))
        TEST(self.pointer, self.pointer)
        with self.asm.skipped(JZ, f"no_{name}_of_{width}"):
            ADD(self.pointer, self.column)
            yield

    def _strides(self, name: str) -> tuple[Reg, Reg]:
        """Of one vector and of three."""
        one, three = self.asm.load(name), self.asm.general()
        LEA(three, at(one, one, scale=2))
        return one, three


def _across(first: Reg, strides: tuple[Reg, Reg], offset: int = 0) -> list[Mem]:
    one, three = strides
    starts = (None, 1), (one, 1), (one, 2), (three, 1)
    return [at(first, index, offset, scale=scale) for index, scale in starts]


def emit_fixed_gemv(asm: Assembler) -> None:
    _Row(asm).emit()

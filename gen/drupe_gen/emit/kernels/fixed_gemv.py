"""Emits the fixed-point product of one row. Its contract is in `families/rnn_products.py`."""

from collections.abc import Iterator
from contextlib import contextmanager

from peachpy.x86_64 import (
    ADD,
    CMP,
    JAE,
    JB,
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
from ..asm.syntax import Mem, Reg, at, one_of_four
from ..asm.vector import zero

# Vectors that one pointer addresses. A panel is two such groups. Loading them takes as long as
# their arithmetic, so VNNI would gain nothing.
GROUP = 4


class _Row:
    def __init__(self, asm: Assembler) -> None:
        self.asm = asm
        self.b, self.left = asm.load("b"), asm.load("vectors")
        self.a, self.end, self.pointer, self.second = (asm.general() for _ in range(4))
        self.column = asm.general()  # bytes into C
        self.b_strides, self.c_strides = self._strides("b_vector"), self._strides("c_vector")
        self.sums, self.spare = asm.vectors(2 * GROUP), asm.vectors(GROUP)
        self.pair, self.scale = asm.vectors(2)
        XOR(self.column.as_dword, self.column.as_dword)
        MOV(self.a, asm.arg("a"))
        MOV(self.end, asm.arg("k"))
        LEA(self.end, at(self.a, self.end, scale=4))
        VBROADCASTSS(self.scale, at(self.a, offset=-4))

    def emit(self) -> None:
        asm = self.asm
        CMP(self.left, 2 * GROUP)
        with asm.skipped(JB, "no_panel"):
            loop = asm.loop("panel")
            self._multiply(2 * GROUP)
            CMP(self.left, 2 * GROUP)
            JAE(loop)
        for width in range(GROUP, 0, -1):
            CMP(self.left, width)
            with asm.skipped(JB, f"under_{width}"):
                self._multiply(width)

    def _multiply(self, width: int) -> None:
        sums = self.sums[:width]
        self._sum(sums)
        for first in range(0, width, GROUP):
            self._finish(sums[first : first + GROUP], f"{first}_of_{width}")
            if width >= GROUP:  # a narrower one is the last
                LEA(self.b, at(self.b, self.b_strides[0], scale=GROUP))
                LEA(self.column, at(self.column, self.c_strides[0], scale=GROUP))
        SUB(self.left, width)

    def _sum(self, sums: list[Reg]) -> None:
        asm = self.asm
        for total in sums:
            zero(asm, total)
        MOV(self.a, asm.arg("a"))
        MOV(self.pointer, self.b)
        pointers = [self.pointer]
        if len(sums) > GROUP:
            LEA(self.second, at(self.b, self.b_strides[0], scale=GROUP))
            pointers.append(self.second)
        step = asm.loop(f"step_of_{len(sums)}", hot=len(sums) >= GROUP)
        VPBROADCASTD(self.pair, at(self.a))
        places = [place for pointer in pointers for place in _across(pointer, self.b_strides)]
        for total, product, place in zip(sums, self.spare * 2, places, strict=False):
            VPMADDWD(product, self.pair, place)
            VPADDD(total, total, product)
        for pointer in pointers:
            ADD(pointer, asm.isa.vector_bytes)
        ADD(self.a, 4)
        CMP(self.a, self.end)
        JB(step)

    def _finish(self, sums: list[Reg], label: str) -> None:
        asm, biases = self.asm, self.spare[: len(sums)]
        scales = _across(self.b, self.b_strides, -asm.isa.vector_bytes)
        for total, bias, scale in zip(sums, biases, scales, strict=False):
            VCVTDQ2PS(total, total)
            VMULPS(total, total, scale)
            zero(asm, bias)
        places = _across(self.pointer, self.c_strides)[: len(sums)]
        with self._if_given("bias", label):
            for bias, place in zip(biases, places, strict=True):
                VMOVUPS(bias, place)
        for total, bias in zip(sums, biases, strict=True):
            VFMADD213PS(total, self.scale, bias)
        with self._if_given("addend", label):
            for total, place in zip(sums, places, strict=True):
                VADDPS(total, total, place)
        MOV(self.pointer, asm.arg("c"))
        ADD(self.pointer, self.column)
        for total, place in zip(sums, places, strict=True):
            VMOVUPS(place, total)

    @contextmanager
    def _if_given(self, name: str, label: str) -> Iterator[None]:
        """Points at the panel's part of an argument that is laid out as C."""
        MOV(self.pointer, self.asm.arg(name))
        TEST(self.pointer, self.pointer)
        with self.asm.skipped(JZ, f"no_{name}_{label}"):
            ADD(self.pointer, self.column)
            yield

    def _strides(self, name: str) -> tuple[Reg, Reg]:
        """Of one vector and of three."""
        one, three = self.asm.load(name), self.asm.general()
        LEA(three, at(one, one, scale=2))
        return one, three


def _across(first: Reg, strides: tuple[Reg, Reg], offset: int = 0) -> list[Mem]:
    return [one_of_four(first, v, strides, offset) for v in range(GROUP)]


def emit_fixed_gemv(asm: Assembler) -> None:
    _Row(asm).emit()

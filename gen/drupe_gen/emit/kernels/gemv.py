"""Emits the product of a few rows and strips of weights. Its contract is in `families/lstm.py`."""

from collections.abc import Iterator

from peachpy.x86_64 import (
    ADD,
    DEC,
    JMP,
    JNZ,
    JZ,
    LEA,
    MOV,
    TEST,
    VADDPS,
    VBROADCASTSS,
    VFMADD231PS,
    VMOVUPS,
)

from ...families.lstm import STRIP
from ..asm.assembler import Assembler
from ..asm.syntax import Mem, Reg, at
from ..asm.vector import zero

LINE = 4 * STRIP


def emit_gemv(asm: Assembler, rows: int, strips: int) -> None:
    offsets = range(0, LINE, asm.isa.vector_bytes)  # of the vectors of one strip
    sums = [asm.vectors(strips * len(offsets)) for _ in range(rows)]
    elements, weights = asm.vectors(rows), asm.vector()
    pointer, stride, stride3 = asm.general(), asm.load("b_strip"), asm.general()

    def row_of_strips() -> Iterator[Mem]:
        for index, scale in [(None, 1), (stride, 1), (stride, 2), (stride3, 1)][:strips]:
            for offset in offsets:
                yield at(pointer, index, offset, scale=scale)

    def like_c() -> Iterator[tuple[Reg, Mem]]:
        for row in sums:
            yield from zip(row, row_of_strips(), strict=True)
            if row is not sums[-1]:
                ADD(pointer, asm.arg("c_row"))

    asm.note("start from the bias, or from zero")
    started = asm.label("started")
    MOV(pointer, asm.arg("bias"))
    TEST(pointer, pointer)
    with asm.skipped(JZ, "no_bias"):
        for row in sums:
            for v, total in enumerate(row):
                VMOVUPS(total, at(pointer, offset=v * asm.isa.vector_bytes))
        JMP(started)
    for row in sums:
        for total in row:
            zero(asm, total)
    asm.place(started)

    a, a_row, steps = asm.load("a"), asm.load("a_row"), asm.load("k")
    MOV(pointer, asm.arg("b"))
    LEA(stride3, at(stride, stride, scale=2))
    step = asm.loop("step", hot=True)
    for element, index in zip(elements, (None, a_row), strict=False):
        VBROADCASTSS(element, at(a, index))
    for v, source in enumerate(row_of_strips()):
        VMOVUPS(weights, source)
        for element, row in zip(elements, sums, strict=True):
            VFMADD231PS(row[v], weights, element)
    ADD(a, 4)
    ADD(pointer, LINE)
    DEC(steps)
    JNZ(step)

    MOV(stride, asm.arg("c_strip"))
    LEA(stride3, at(stride, stride, scale=2))
    MOV(pointer, asm.arg("addend"))
    TEST(pointer, pointer)
    with asm.skipped(JZ, "no_addend"):
        for total, addend in like_c():
            VADDPS(total, total, addend)
    MOV(pointer, asm.arg("c"))
    for total, place in like_c():
        VMOVUPS(place, total)

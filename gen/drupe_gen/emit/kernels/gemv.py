"""Emits the product of a few rows and some weights: see `families/rnn_products.py`."""

from collections.abc import Callable, Iterator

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
    VBROADCASTI128,
    VBROADCASTSS,
    VFMADD231PS,
    VMOVUPS,
    VPSHUFB,
)

from ...dtypes import BF16, F32, Dtype
from ...families.rnn_products import BLOCK
from ..asm.assembler import Assembler
from ..asm.elements import load_as_floats
from ..asm.syntax import Mem, Reg, at, one_of_four
from ..asm.vector import zero


def across_blocks(
    asm: Assembler, pointer: Reg, strides: tuple[Reg, Reg], blocks: range, dtype: Dtype
) -> list[Mem]:
    """The vectors of one row of some of four blocks. `strides` are one and three blocks."""
    return [
        one_of_four(pointer, block, strides, column * dtype.size)
        for block in blocks
        for column in range(0, BLOCK, asm.isa.lanes)
    ]


def weights_loader(asm: Assembler, dtype: Dtype) -> Callable[[Reg, Mem], None]:
    """Returns what loads a vector of weights as f32. It may take a register."""
    if dtype is not BF16 or asm.isa.has_masks:
        return lambda register, memory: load_as_floats(register, memory, dtype.name)

    # One shuffle does the work of an extension and a shift, which would crowd the FMAs' pipes.
    order = asm.vector()
    VMOVUPS(order, asm.table([(2 * j + 1) << 24 | 2 * j << 16 | 0x8080 for j in range(8)]))

    def load(register: Reg, memory: Mem) -> None:
        VBROADCASTI128(register, memory)
        VPSHUFB(register, register, order)

    return load


def emit_gemv(asm: Assembler, rows: int, blocks: int, weights: Dtype) -> None:
    sums = [asm.vectors(blocks * BLOCK // asm.isa.lanes) for _ in range(rows)]
    elements, loaded = asm.vectors(rows), asm.vector()
    load = weights_loader(asm, weights)
    pointer, stride, stride3 = asm.general(), asm.load("b_block"), asm.general()

    def row_of(dtype: Dtype) -> list[Mem]:
        return across_blocks(asm, pointer, (stride, stride3), range(blocks), dtype)

    def like_c() -> Iterator[tuple[Reg, Mem]]:
        for row in sums:
            yield from zip(row, row_of(F32), strict=True)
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
    for v, source in enumerate(row_of(weights)):
        load(loaded, source)
        for element, row in zip(elements, sums, strict=True):
            VFMADD231PS(row[v], loaded, element)
    ADD(a, 4)
    ADD(pointer, BLOCK * weights.size)
    DEC(steps)
    JNZ(step)

    MOV(stride, asm.arg("c_block"))
    LEA(stride3, at(stride, stride, scale=2))
    MOV(pointer, asm.arg("addend"))
    TEST(pointer, pointer)
    with asm.skipped(JZ, "no_addend"):
        for total, addend in like_c():
            VADDPS(total, total, addend)
    MOV(pointer, asm.arg("c"))
    for total, place in like_c():
        VMOVUPS(place, total)

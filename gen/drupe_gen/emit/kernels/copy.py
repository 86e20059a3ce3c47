"""Emits the copies of rows. Their contract is in `families/copy.py`."""

from collections.abc import Iterator
from contextlib import contextmanager

from peachpy.x86_64 import (
    ADD,
    CMP,
    DEC,
    JB,
    JMP,
    JNZ,
    JZ,
    MOV,
    SHL,
    SUB,
    TEST,
    VBROADCASTSS,
    VMOVNTPS,
    VMOVSD,
    VMOVSS,
    VMOVUPS,
    XOR,
)

from ..asm.assembler import Assembler
from ..asm.syntax import Reg, at
from ..asm.vector import narrowed


@contextmanager
def each_matrix(asm: Assembler, source: Reg, target: Reg, spare: Reg) -> Iterator[None]:
    left = asm.slot()
    MOV(spare, asm.arg("matrices"))
    MOV(left, spare)
    matrix = asm.loop("matrix")
    yield
    ADD(source, asm.arg("from_matrix"))
    ADD(target, asm.arg("to_matrix"))
    DEC(left)
    JNZ(matrix)


def emit_rows(asm: Assembler, width: int, mode: str) -> None:
    """Rows that are just `width` long have a loop of their own, with one move in it."""
    source, target = asm.load("from"), asm.load("to")
    from_row, to_row, rows, offset = (asm.general() for _ in range(4))
    value = narrowed(asm.vector(), width)
    load = {1: VMOVSS, 2: VMOVSD}.get(width, VMOVUPS)
    store = VMOVNTPS if mode == "stream" else load
    if width > 1:
        last = asm.load("length")  # becomes the offset of a row's last move
        SUB(last, width)
        SHL(last, 2)

    def move(index: Reg = None) -> None:
        if mode != "fill":
            load(value, at(from_row, index))
        store(at(to_row, index), value)

    @contextmanager
    def each_row(name: str) -> Iterator[None]:
        row = asm.loop(name, hot=True)
        if mode == "fill":
            VBROADCASTSS(value, at(from_row))
        yield
        ADD(from_row, asm.arg("from_row"))
        ADD(to_row, asm.arg("to_row"))
        DEC(rows)
        JNZ(row)

    with each_matrix(asm, source, target, rows):
        done = asm.label("rows_done")
        MOV(from_row, source)
        MOV(to_row, target)
        MOV(rows, asm.arg("rows"))
        if width > 1:
            TEST(last, last)
            with asm.skipped(JZ, "short_rows"):
                with each_row("long_row"):
                    XOR(offset, offset)
                    step = asm.loop("step")
                    move(offset)
                    ADD(offset, 4 * width)
                    CMP(offset, last)
                    JB(step)
                    move(last)
                JMP(done)
        with each_row("short_row"):
            move()
        asm.place(done)

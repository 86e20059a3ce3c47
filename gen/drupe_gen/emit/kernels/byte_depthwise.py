"""Emits the depthwise of bytes. Its contract is in `families/byte_depthwise.py`.

The three inputs above each other are interleaved, so that one instruction multiplies a column of
the kernel. A row's columns are visited once each, and add to the outputs that are under way.
"""

from collections.abc import Iterator

from peachpy.x86_64 import (
    ADD,
    CMP,
    DEC,
    JG,
    JMP,
    JNZ,
    JZ,
    LEA,
    MOV,
    VMOVAPS,
    VMOVUPS,
    VPERMD,
    VPUNPCKHBW,
    VPUNPCKHWD,
    VPUNPCKLBW,
    VPUNPCKLWD,
)

from ...families.byte_depthwise import TAPS
from ..asm.assembler import Assembler
from ..asm.extensions import VPDPBUSD
from ..asm.syntax import Mem, Operand, Reg, at, is_memory
from ..asm.vector import held


class _Row:
    def __init__(self, asm: Assembler, vectors: int) -> None:
        self.asm, self.vectors = asm, vectors
        self.a, self.left = asm.general(), asm.general()
        self.c, self.outputs = asm.load("c"), asm.load("outputs")
        self.a_row = asm.load("a_row")
        self.start = self._operands("start", vectors)
        self.weights = self._operands("b", vectors * TAPS)
        # Unpacking works within 16 bytes. This order makes it give neighbouring channels.
        quads, self.order = asm.isa.lanes // 4, asm.vector()
        VMOVUPS(self.order, asm.table([v * quads + q for q in range(quads) for v in range(4)]))

    def _vector_at(self, pointer: Reg, v: int) -> Mem:
        return at(pointer, offset=v * self.asm.isa.vector_bytes)

    def _operands(self, name: str, count: int) -> list[Operand]:
        pointer = self.asm.load(name)
        return held(self.asm, [self._vector_at(pointer, v) for v in range(count)])

    def next_column(self) -> Iterator[tuple[int, Reg]]:
        """Loads the next column, and yields its vectors. A lane has a channel's three inputs."""
        with self.asm.temporaries(6) as (top, middle, bottom, upper, lower, column):
            VPERMD(top, self.order, at(self.a))
            VPERMD(middle, self.order, at(self.a, self.a_row))
            VPERMD(bottom, self.order, at(self.a, self.a_row, scale=2))
            ADD(self.a, self.asm.arg("a_pixel"))
            for v in range(self.vectors):
                if v % 2 == 0:
                    unpack_bytes = VPUNPCKHBW if v else VPUNPCKLBW
                    unpack_bytes(upper, top, middle)
                    unpack_bytes(lower, bottom, bottom)
                (VPUNPCKHWD if v % 2 else VPUNPCKLWD)(column, upper, lower)
                yield v, column

    def add(self, total: Reg, column: Reg, v: int, tap: int) -> None:
        VPDPBUSD(total, column, self.weights[v * TAPS + tap])

    def begin(self, total: Reg, column: Reg, v: int) -> None:
        (VMOVUPS if is_memory(self.start[v]) else VMOVAPS)(total, self.start[v])
        self.add(total, column, v, 0)

    def end(self, total: Reg, column: Reg, v: int) -> None:
        self.add(total, column, v, TAPS - 1)
        VMOVUPS(self._vector_at(self.c, v), total)

    def advance(self) -> None:
        """Advances C, except in a row's first columns, which store no whole output yet."""
        CMP(self.left, self.outputs)
        with self.asm.skipped(JG, "no_output"):
            ADD(self.c, self.asm.arg("c_pixel"))
        DEC(self.left)

    def every_column(self) -> None:
        newer, older = self.asm.vectors(self.vectors), self.asm.vectors(self.vectors)
        LEA(self.left, at(self.outputs, offset=2))
        loop = self.asm.loop("column", hot=True)
        for v, column in self.next_column():
            self.end(older[v], column, v)
            VMOVAPS(older[v], newer[v])
            self.add(older[v], column, v, 1)
            self.begin(newer[v], column, v)
        self.advance()
        JNZ(loop)

    def every_second_column(self) -> None:
        sums = self.asm.vectors(self.vectors)
        LEA(self.left, at(self.outputs, offset=1))
        loop = self.asm.loop("columns", hot=True)
        for v, column in self.next_column():
            self.end(sums[v], column, v)
            self.begin(sums[v], column, v)
        self.advance()
        with self.asm.skipped(JZ, "row_done"):
            for v, column in self.next_column():
                self.add(sums[v], column, v, 1)
            JMP(loop)


def emit_byte_depthwise(asm: Assembler, stride: int, vectors: int) -> None:
    row = _Row(asm, vectors)
    offsets, rows_left = asm.load("a_rows"), asm.load("rows")
    loop = asm.loop("row")
    MOV(row.a, at(offsets))
    ADD(row.a, asm.arg("a"))
    if stride == 1:
        row.every_column()
    else:
        row.every_second_column()
    LEA(offsets, at(offsets, row.outputs, scale=8))
    DEC(rows_left)
    JNZ(loop)

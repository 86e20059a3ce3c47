"""Emits Winograd's integer transforms. Their contract is in `families/winograd16.py`."""

from collections.abc import Callable

from peachpy.x86_64 import (
    ADD,
    DEC,
    JNZ,
    LEA,
    MOV,
    VMOVUPS,
    VPADDD,
    VPADDW,
    VPMOVSXBW,
    VPSRAD,
    VPSUBD,
    VPSUBW,
)

from ..asm.assembler import Assembler
from ..asm.syntax import Mem, Reg, at, one_of_four

# The inputs that each point combines, and how.
_INPUT = ((0, VPSUBW, 2), (1, VPADDW, 2), (2, VPSUBW, 1), (1, VPSUBW, 3))


class _Transform:
    def __init__(self, asm: Assembler) -> None:
        self.asm = asm
        self.lines = [asm.general() for _ in range(4)]  # rows of `plain`, or its four outputs
        self.column, self.column3 = asm.load("column"), asm.general()
        LEA(self.column3, at(self.column, self.column, scale=2))
        self.point, self.stride = asm.general(), asm.load("point")

    def plain(self, i: int, j: int) -> Mem:
        return one_of_four(self.lines[i], j, (self.column, self.column3))

    def store_point(self, value: Reg) -> None:
        VMOVUPS(at(self.point), value)
        ADD(self.point, self.stride)

    def input(self) -> None:
        *row, result = self.asm.vectors(5)
        for first, combine, second in _INPUT:
            for j, value in enumerate(row):
                VMOVUPS(value, self.plain(first, j))
                combine(value, value, self.plain(second, j))
            for left, along, right in _INPUT:
                along(result, row[left], row[right])
                self.store_point(result)

    def weights(self) -> None:
        taps = [self.asm.vectors(3) for _ in range(3)]
        *row, result = self.asm.vectors(4)

        def spread(point: int, to: Reg, g: list[Reg]) -> None:
            if point in (0, 3):
                VPADDW(to, g[min(point, 2)], g[min(point, 2)])
            else:
                VPADDW(to, g[0], g[2])
                (VPADDW if point == 1 else VPSUBW)(to, to, g[1])

        for i, line in enumerate(taps):
            for j, tap in enumerate(line):
                VPMOVSXBW(tap, self.plain(i, j))
        for down in range(4):
            for j, value in enumerate(row):
                spread(down, value, [line[j] for line in taps])
            for across in range(4):
                spread(across, result, row)
                self.store_point(result)

    def output(self) -> None:
        def gather(m: list[Reg]) -> list[Reg]:
            VPADDD(m[0], m[0], m[1])
            VPADDD(m[0], m[0], m[2])
            VPSUBD(m[1], m[1], m[2])
            VPSUBD(m[1], m[1], m[3])
            return m[:2]

        spare, halves = self.asm.vectors(2), []
        for _ in range(4):
            row = [*self.asm.vectors(2), *spare]
            for value in row:
                VMOVUPS(value, at(self.point))
                ADD(self.point, self.stride)
            halves.append(gather(row))
        for j in range(2):
            for i, value in enumerate(gather([half[j] for half in halves])):
                VPSRAD(value, value, 2)
                VMOVUPS(at(self.lines[2 * i + j]), value)


def emit_transform(asm: Assembler, operand: str) -> None:
    transform, vector = _Transform(asm), asm.isa.vector_bytes
    body: Callable[[], None] = getattr(transform, operand)
    lines = transform.lines[: 3 if operand == "weights" else 4]
    offsets, items, item_points = map(asm.load, ("offsets", "items", "points"))
    first_point, vectors = asm.general(), asm.general()

    each_item = asm.loop("item")
    for i, line in enumerate(lines):
        if i == 0 or operand == "output":
            MOV(line, at(offsets))
            ADD(line, asm.arg("plain"))
            ADD(offsets, 8)
        else:
            MOV(line, lines[i - 1])
            ADD(line, asm.arg("row"))
    MOV(first_point, item_points)
    MOV(vectors, asm.arg("vectors"))
    each_vector = asm.loop("vector", hot=True)
    MOV(transform.point, first_point)
    body()
    for line in lines:
        ADD(line, vector // 2 if operand == "weights" else vector)
    ADD(first_point, vector)
    DEC(vectors)
    JNZ(each_vector)
    ADD(item_points, asm.arg("item"))
    DEC(items)
    JNZ(each_item)

"""Emits one sequence's recurrent product. Its contract is in `families/lstm.py`."""

from peachpy.x86_64 import (
    ADD,
    CMP,
    JB,
    JE,
    JNE,
    LEA,
    MOV,
    SHL,
    VADDPS,
    VBROADCASTSS,
    VFMADD231PS,
    VMOVUPS,
)

from ..asm.assembler import Assembler
from ..asm.syntax import Mem, Reg, at
from ..asm.vector import zero
from .gemv import LINE

GATES = 4


def emit_recurrence(asm: Assembler, ahead: bool) -> None:
    panel = _Panel(asm, ahead)
    for first in range(0, GATES, panel.gates):
        panel.add_to_gates(first)


class _Panel:
    """The sums of as many gates as the registers hold."""

    def __init__(self, asm: Assembler, ahead: bool) -> None:
        self.asm = asm
        self.offsets = range(0, LINE, asm.isa.vector_bytes)  # of the vectors of one strip
        steps = 1 + ahead
        fits = steps * (GATES * len(self.offsets) + 1) < asm.isa.registers
        self.gates = GATES if fits else GATES // 2
        self.sums = [asm.vectors(self.gates * len(self.offsets)) for _ in range(steps)]
        self.elements, self.weights = asm.vectors(steps), asm.vector()
        self.inputs = [asm.load(name) for name in ("h", "h_next")[:steps]]
        self.row, self.end, self.pointer, self.stride, self.stride3 = (
            asm.general() for _ in range(5)
        )

    def add_to_gates(self, first: int) -> None:
        asm, now = self.asm, self.sums[0]
        self._load_stride("b_strip")
        CMP(asm.arg("early_known"), 0)
        with asm.skipped(JNE, "early_known"):
            for total in now:
                zero(asm, total)
            self._add_rows("early", first, [now])
            for total, early in zip(now, self._early(first), strict=True):
                VMOVUPS(early, total)

        for row in self.sums:
            for total in row:
                zero(asm, total)
        self._add_rows("late", first, self.sums)
        for v, early in enumerate(self._early(first)):
            VADDPS(now[v], now[v], early)
            for following in self.sums[1:]:
                VMOVUPS(early, following[v])
        self._add_rows("own", first, [now])

        MOV(self.pointer, asm.arg("gates"))
        self._load_stride("gate")
        for total, place in zip(now, self._across_gates(first), strict=True):
            VADDPS(total, total, place)
            VMOVUPS(place, total)

    def _add_rows(self, part: str, first: int, sums: list[list[Reg]]) -> None:
        asm = self.asm
        MOV(self.end, asm.arg(f"{part}_count"))
        CMP(self.end, 0)
        with asm.skipped(JE, f"no_{part}"):
            MOV(self.row, asm.arg(f"{part}_first"))
            ADD(self.end, self.row)
            MOV(self.pointer, self.row)
            SHL(self.pointer, LINE.bit_length() - 1)
            ADD(self.pointer, asm.arg("b"))
            loop = asm.loop(part, hot=True)
            for step in range(len(sums)):
                VBROADCASTSS(self.elements[step], at(self.inputs[step], self.row, scale=4))
            for v, source in enumerate(self._across_gates(first)):
                VMOVUPS(self.weights, source)
                for element, row in zip(self.elements, sums, strict=False):
                    VFMADD231PS(row[v], self.weights, element)
            ADD(self.pointer, LINE)
            ADD(self.row, 1)
            CMP(self.row, self.end)
            JB(loop)

    def _load_stride(self, name: str) -> None:
        MOV(self.stride, self.asm.arg(name))
        LEA(self.stride3, at(self.stride, self.stride, scale=2))

    def _across_gates(self, first: int) -> list[Mem]:
        indices = [(None, 1), (self.stride, 1), (self.stride, 2), (self.stride3, 1)]
        return [
            at(self.pointer, index, offset, scale=scale)
            for index, scale in indices[first : first + self.gates]
            for offset in self.offsets
        ]

    def _early(self, first: int) -> list[Mem]:
        MOV(self.pointer, self.asm.arg("early"))
        gates = range(first, first + self.gates)
        return [at(self.pointer, offset=g * LINE + o) for g in gates for o in self.offsets]

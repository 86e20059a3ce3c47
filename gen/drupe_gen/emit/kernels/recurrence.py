"""Emits one sequence's recurrent product. Its contract is in `families/rnn_products.py`."""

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

from ...dtypes import F32, Dtype
from ...families.rnn_products import BLOCK
from ..asm.assembler import Assembler
from ..asm.syntax import Mem, Reg, at
from ..asm.vector import zero
from .gemv import across_blocks, weights_loader


def emit_recurrence(asm: Assembler, gates: int, ahead: bool, weights: Dtype) -> None:
    panel = _Panel(asm, gates, ahead, weights)
    for first in range(0, gates, panel.gates):
        panel.add_to_gates(first)


class _Panel:
    """The sums of as many gates as the registers hold."""

    def __init__(self, asm: Assembler, gates: int, ahead: bool, weights: Dtype) -> None:
        self.asm, self.weights = asm, weights
        steps, vectors = 1 + ahead, BLOCK // asm.isa.lanes
        fits = steps * (gates * vectors + 1) < asm.isa.registers
        self.gates = gates if fits else gates // 2
        self.sums = [asm.vectors(self.gates * vectors) for _ in range(steps)]
        self.elements, self.loaded = asm.vectors(steps), asm.vector()
        self.load = weights_loader(asm, weights)
        self.inputs = [asm.load(name) for name in ("h", "h_next")[:steps]]
        self.row, self.end, self.pointer, self.stride, self.stride3 = (
            asm.general() for _ in range(5)
        )

    def add_to_gates(self, first: int) -> None:
        asm, now = self.asm, self.sums[0]
        self._load_stride("b_block")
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
        places = list(zip(now, self._across_gates(first, F32), strict=True))
        CMP(asm.arg("add"), 0)
        with asm.skipped(JE, "replace"):
            for total, place in places:
                VADDPS(total, total, place)
        for total, place in places:
            VMOVUPS(place, total)

    def _add_rows(self, part: str, first: int, sums: list[list[Reg]]) -> None:
        asm, row_bytes = self.asm, BLOCK * self.weights.size
        MOV(self.end, asm.arg(f"{part}_count"))
        CMP(self.end, 0)
        with asm.skipped(JE, f"no_{part}"):
            MOV(self.row, asm.arg(f"{part}_first"))
            ADD(self.end, self.row)
            MOV(self.pointer, self.row)
            SHL(self.pointer, row_bytes.bit_length() - 1)
            ADD(self.pointer, asm.arg("b"))
            loop = asm.loop(part, hot=True)
            for step in range(len(sums)):
                VBROADCASTSS(self.elements[step], at(self.inputs[step], self.row, scale=4))
            for v, source in enumerate(self._across_gates(first, self.weights)):
                self.load(self.loaded, source)
                for element, row in zip(self.elements, sums, strict=False):
                    VFMADD231PS(row[v], self.loaded, element)
            ADD(self.pointer, row_bytes)
            ADD(self.row, 1)
            CMP(self.row, self.end)
            JB(loop)

    def _load_stride(self, name: str) -> None:
        MOV(self.stride, self.asm.arg(name))
        LEA(self.stride3, at(self.stride, self.stride, scale=2))

    def _across_gates(self, first: int, dtype: Dtype) -> list[Mem]:
        gates = range(first, first + self.gates)
        return across_blocks(self.asm, self.pointer, (self.stride, self.stride3), gates, dtype)

    def _early(self, first: int) -> list[Mem]:
        MOV(self.pointer, self.asm.arg("early"))
        columns = range(first * BLOCK, (first + self.gates) * BLOCK, self.asm.isa.lanes)
        return [at(self.pointer, offset=column * F32.size) for column in columns]

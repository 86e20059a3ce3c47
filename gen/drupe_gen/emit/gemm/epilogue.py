"""Epilogues: what the sums start from, and what happens to them after the reduction."""

from collections.abc import Callable, Collection
from typing import Any

from peachpy.x86_64 import (
    ADD,
    CMP,
    DEC,
    IMUL,
    JE,
    JMP,
    JNE,
    JNZ,
    JZ,
    LEA,
    MOV,
    PREFETCHT0,
    SUB,
    TEST,
    VBROADCASTSS,
    VEXTRACTF128,
    VFMADD231PS,
    VMAXPS,
    VMINPS,
    VMOVHLPS,
    VMOVLPS,
    VMOVNTPS,
    VMOVSS,
    VMOVUPS,
    VPADDD,
)

from ..asm.assembler import Assembler
from ..asm.syntax import Operand, Reg, at
from ..asm.vector import zero
from .tile import Tile, if_flag

PARTS = ("bias", "sum", "clip")


def clip(asm: Assembler, sums: list[Reg], spare: Reg) -> None:
    for bound, limit in (("lower", VMAXPS), ("upper", VMINPS)):
        with if_flag(asm, bound):
            VBROADCASTSS(spare, asm.arg(bound))
            for total in sums:
                limit(total, spare, total)  # a NaN in the last operand is kept


class Epilogue:
    """f32: a bias, an addend and a clip. Those left out of `parts` ignore their arguments."""

    streams = True  # whether it obeys GEMM_STREAM

    def __init__(self, tile: Tile, parts: Collection[str] = PARTS, fetches: bool = False) -> None:
        self.asm = tile.asm
        self.tile = tile
        self.parts = parts
        self.fetches = fetches  # whether a tile starts by prefetching its addend

    def start(self) -> None:
        if self.fetches and "sum" in self.parts:
            self.fetch_addend()
        self.start_sums()

    def finish(self) -> None:
        self.tile.point_at_c()
        if "sum" in self.parts:
            self.add_addend()
        self.activate()
        self.store()

    # Before the reduction

    def fetch_addend(self) -> None:
        """Prefetches the tile's addend, whose rows are too far apart for the CPU to predict."""
        asm, tile = self.asm, self.tile
        offsets, left, row = tile.a, tile.steps, tile.b
        CMP(asm.arg("addend"), 0)
        with asm.skipped(JE, "not_fetched"):
            tile.load_stride("c_vector")
            IMUL(offsets, tile.first_row, 8)
            ADD(offsets, asm.arg("c_rows"))
            MOV(left, len(tile.rows))
            loop = asm.loop("fetch")
            MOV(row, at(offsets, left, -8, scale=8))
            ADD(row, asm.arg("addend"))
            for v in range(len(tile.b_row)):
                PREFETCHT0(tile.vector_at(row, v))
            DEC(left)
            JNZ(loop)

    def start_sums(self) -> None:
        asm, tile, bias = self.asm, self.tile, self.tile.b
        asm.note("start from the bias, or from zero")
        started = asm.label("started")
        for total in tile.sums[0]:
            zero(asm, total)
        if "bias" in self.parts:
            MOV(bias, asm.arg("bias"))
            TEST(bias, bias)
            with asm.skipped(JZ, "no_bias"):
                with if_flag(asm, "row_bias"):
                    MOV(tile.a, tile.first_row)
                    for r, row in enumerate(tile.sums):
                        for total in row:
                            VBROADCASTSS(total, at(bias, tile.a, 4 * r, scale=4))
                    JMP(started)
                self.load_bias(tile.sums[0], bias)
        tile.repeat_first_row()
        asm.place(started)

    def load_bias(self, row: list[Reg], bias: Reg) -> None:
        width = self.asm.isa.vector_bytes
        self.tile.load_row(row, lambda v: at(bias, offset=v * width), masked=True)

    # After the reduction

    def add_addend(self) -> None:
        asm, tile = self.asm, self.tile
        distance, addend = tile.a, tile.b_row[0]
        MOV(distance, asm.arg("addend"))
        TEST(distance, distance)
        with asm.skipped(JZ, "no_addend"):
            asm.note("add the addend")
            SUB(distance, asm.arg("c"))
            add = self.adder()
            for pointer, row in zip(tile.rows, tile.sums, strict=True):
                LEA(tile.b, at(pointer, distance))
                for v, total in enumerate(row):
                    source = tile.vector_at(tile.b, v)
                    if total is row[-1]:
                        tile.mask.load_once(addend, source)
                        source = addend
                    add(total, source)

    def adder(self) -> Callable[[Reg, Operand], Any]:
        """Prepares to add the addend, and returns what adds one vector of it."""
        scale = self.tile.element
        VBROADCASTSS(scale, self.asm.arg("addend_scale"))
        return lambda total, addend: VFMADD231PS(total, scale, addend)

    def activate(self) -> None:
        if "clip" in self.parts:
            clip(self.asm, self.tile.all_sums, self.tile.element)

    def store(self) -> None:
        asm = self.asm
        asm.note("store")
        stored = asm.label("stored")
        if self.streams:
            with if_flag(asm, "stream"):
                self._store_rows(VMOVNTPS, VMOVNTPS)
                JMP(stored)
        if asm.isa.has_masks:
            self._store_rows(VMOVUPS, self.tile.mask.store)
        else:
            CMP(asm.arg("last_lanes"), asm.isa.lanes)
            with asm.skipped(JNE, "partial"):
                self._store_rows(VMOVUPS, VMOVUPS)
                JMP(stored)
            self._store_rows(VMOVUPS, lambda *_: None)
            self._store_last_in_parts()
        asm.place(stored)

    def _store_rows(self, store: Callable[..., Any], store_last: Callable[..., Any]) -> None:
        tile = self.tile
        for pointer, row in zip(tile.rows, tile.sums, strict=True):
            for v, total in enumerate(row):
                (store_last if total is row[-1] else store)(tile.vector_at(pointer, v), total)

    def _store_last_in_parts(self) -> None:
        """Four lanes, two and one. AVX2's masked store is several times slower on AMD's cores."""
        asm, tile, offset = self.asm, self.tile, self.tile.a
        IMUL(offset, asm.arg("c_vector"), len(tile.b_row) - 1)
        for lanes, store in ((4, VMOVUPS), (2, VMOVLPS), (1, VMOVSS)):
            TEST(asm.arg("last_lanes"), lanes)
            with asm.skipped(JZ, f"no_{lanes}_lanes"):
                for pointer, (*_, total) in zip(tile.rows, tile.sums, strict=True):
                    store(at(pointer, offset), total.as_xmm)
                    if lanes == 4:
                        VEXTRACTF128(total.as_xmm, total, 1)
                    elif lanes == 2:
                        VMOVHLPS(total.as_xmm, total.as_xmm, total.as_xmm)
                if lanes > 1:
                    ADD(offset, 4 * lanes)


class IntegerEpilogue(Epilogue):
    """i32: the addend is not scaled, and nothing is clipped."""

    def adder(self) -> Callable[[Reg, Operand], Any]:
        return lambda total, addend: VPADDD(total, total, addend)

    def activate(self) -> None:
        pass

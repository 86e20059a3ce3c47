"""Emits the transpositions. Their contract is in `families/copy.py`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import peachpy.x86_64 as x86
from peachpy.x86_64 import (
    ADD,
    AND,
    CMOVA,
    CMOVZ,
    CMP,
    IMUL,
    JB,
    JBE,
    JE,
    KMOVW,
    LEA,
    MOV,
    PREFETCHT1,
    SHR,
    SUB,
    VBLENDPS,
    VEXTRACTF32X4,
    VEXTRACTF128,
    VINSERTF32X4,
    VINSERTF128,
    VMOVNTPS,
    VMOVUPS,
    VPERMPS,
    VSHUFPS,
    XOR,
)

from ...families.copy import QUAD
from ..asm.assembler import Assembler
from ..asm.syntax import Mem, Operand, Reg, at, one_of_four
from ..asm.vector import narrowed
from .copy import each_matrix


def emit_transpose(asm: Assembler, height: int, width: int, mode: str) -> None:
    """Walks a matrix in strips of `height` rows, and each strip in blocks of `width` columns."""
    strip = _Quads(asm, height, mode) if width == QUAD else _Thin(asm, height, mode, width)
    with strip.each_strip():
        strip.move()


class _Strip:
    """The pointers of a transposition, and its outer loops."""

    def __init__(self, asm: Assembler, height: int, mode: str) -> None:
        self.asm, self.height = asm, height
        self.lanes = min(height, asm.isa.lanes)
        self.to_rows, self.stream = mode == "to_rows", mode == "stream"
        self.source, self.target = asm.load("from"), asm.load("to")
        self.row_stride = asm.load("to_row" if self.to_rows else "from_row")
        self.offsets = asm.load("columns")
        # Where the strip starts on the side of the rows, and on that of the columns.
        self.rows, self.columns = asm.general(), asm.general()
        self.spare = asm.general()

    @contextmanager
    def each_strip(self) -> Iterator[None]:
        asm, row = self.asm, self.asm.general()
        rows, columns = (self.target, self.source) if self.to_rows else (self.source, self.target)
        last = self._last_start("rows", self.height)
        with (
            each_matrix(asm, self.source, self.target, self.spare),
            self._steps("strip", row, last, asm.arg("rows")),
        ):
            LEA(self.columns, at(columns, row, scale=4))
            MOV(self.rows, row)
            IMUL(self.rows, self.row_stride)
            ADD(self.rows, rows)
            yield
            ADD(row, self.height)

    def _last_start(self, count: str, step: int) -> Mem:
        last = self.asm.slot()
        MOV(self.spare, self.asm.arg(count))
        SUB(self.spare, step)
        MOV(last, self.spare)
        return last

    @contextmanager
    def _steps(self, name: str, index: Reg, last: Mem, count: Mem) -> Iterator[None]:
        """Repeats a body that advances `index`. A step that would pass `count` is moved back."""
        XOR(index, index)
        loop = self.asm.loop(name)
        CMP(index, last)
        CMOVA(index, last)
        yield
        CMP(index, count)
        JB(loop)

    def _vectors(self, count: int) -> list[Reg]:
        return [narrowed(vector, self.lanes) for vector in self.asm.vectors(count)]


class _Quads(_Strip):
    """Blocks of four columns. A row of one is 128 bits of a vector, so the loads, or the stores,
    do all that crosses those lanes, and two cheap shuffles for each vector do the rest."""

    def __init__(self, asm: Assembler, height: int, mode: str) -> None:
        super().__init__(asm, height, mode)
        # AVX2 needs two parts to store whole cache lines.
        self.parts = [self._vectors(QUAD) for _ in range(height // self.lanes)]
        self.pairs = self._vectors(QUAD)
        self.row_stride3, self.column = asm.general(), asm.general()
        LEA(self.row_stride3, at(self.row_stride, self.row_stride, scale=2))
        self.last = self._last_start("length", QUAD)
        # Up to this column a block is neither moved back nor preceded by prefetches.
        self.plain = asm.general()
        XOR(self.plain, self.plain)
        CMP(asm.arg("rows_ahead"), 0)
        CMOVZ(self.plain, self.last)

    def move(self) -> None:
        asm = self.asm
        with self._steps("next_block", self.column, self.last, asm.arg("length")):
            if self.height >= asm.isa.lanes:  # the lower kernels serve small matrices
                self._prefetch()
            block = asm.loop("block")
            if self.to_rows:
                self._move_columns(lambda memory, vector: VMOVUPS(vector, memory))
                self._shuffle()
                self._move_rows(_store_quad)
            else:
                self._move_rows(_load_quad)
                self._shuffle()
                self._move_columns(VMOVNTPS if self.stream else VMOVUPS)
            ADD(self.column, QUAD)
            CMP(self.column, self.plain)
            JBE(block)

    def _move_rows(self, move: Callable[[Mem, Reg, int], None]) -> None:
        LEA(self.spare, at(self.rows, self.column, scale=4))
        for first in range(0, self.height, QUAD):
            if first:
                LEA(self.spare, at(self.spare, self.row_stride, scale=4))
            for r, vector in enumerate(self.parts[first // self.lanes]):
                move(self._row(r), vector, first % self.lanes // QUAD)

    def _move_columns(self, move: Callable[[Mem, Reg], None]) -> None:
        for j in range(QUAD):
            MOV(self.spare, self._offset(j))
            for p, part in enumerate(self.parts):
                move(at(self.columns, self.spare, 4 * self.lanes * p), part[j])

    def _shuffle(self) -> None:
        """Transposes four by four in every 128 bits."""
        ab_low, ab_high, cd_low, cd_high = self.pairs
        for a, b, c, d in self.parts:
            for low, high, pair in ((ab_low, ab_high, (a, b)), (cd_low, cd_high, (c, d))):
                VSHUFPS(low, *pair, 0x44)
                VSHUFPS(high, *pair, 0xEE)
            for even, odd, pair in ((a, b, (ab_low, cd_low)), (c, d, (ab_high, cd_high))):
                VSHUFPS(even, *pair, 0x88)
                VSHUFPS(odd, *pair, 0xDD)

    def _prefetch(self) -> None:
        """Four blocks use up a cache line of every row, so each fetches a quarter of the rows."""
        asm, spare, ahead = self.asm, self.spare, self.asm.arg("rows_ahead")
        CMP(ahead, 0)
        with asm.skipped(JE, "fetched"):
            MOV(spare, self.column)
            AND(spare, 12)
            if self.height == 8:
                SHR(spare, 1)
            ADD(spare, ahead)
            IMUL(spare, self.row_stride)
            ADD(spare, self.rows)
            LEA(spare, at(spare, self.column, scale=4))
            for r in range(self.height // QUAD):
                PREFETCHT1(self._row(r))
            if not self.stream:
                columns = asm.load("rows_ahead")
                LEA(columns, at(self.columns, columns, scale=4))
                for j in range(QUAD):
                    MOV(spare, self._offset(j))
                    PREFETCHT1(at(columns, spare))

    def _row(self, r: int) -> Mem:
        return one_of_four(self.spare, r, (self.row_stride, self.row_stride3))

    def _offset(self, j: int) -> Mem:
        return at(self.offsets, self.column, 8 * j, scale=8)


def _load_quad(memory: Mem, vector: Reg, quad: int) -> None:
    if quad == 0:
        VMOVUPS(vector.as_xmm, memory)
    elif quad == 1:
        VINSERTF128(vector.as_ymm, vector.as_ymm, memory, quad)
    else:
        VINSERTF32X4(vector, vector, memory, quad)


def _store_quad(memory: Mem, vector: Reg, quad: int) -> None:
    if quad == 0:
        VMOVUPS(memory, vector.as_xmm)
    elif quad == 1:
        VEXTRACTF128(memory, vector.as_ymm, quad)
    else:
        VEXTRACTF32X4(memory, vector, quad)


class _Thin(_Strip):
    """Two or three columns. The rows lie end to end, so a strip is as many whole vectors on
    either side, and each result is a permutation of those loaded."""

    def __init__(self, asm: Assembler, height: int, mode: str, width: int) -> None:
        super().__init__(asm, height, mode)
        self.loaded, self.indices = self._vectors(width), self._vectors(width)
        self.result, self.permuted = self._vectors(2)
        period, step = (width, height) if self.to_rows else (height, width)
        origins = [n % period * step + n // period for n in range(height * width)]
        self.masks = [getattr(x86, f"k{n}") for n in range(1, 8)]
        # For each result, the lanes that each loaded vector but the first gives.
        self.choices = []
        for v, indices in enumerate(self.indices):
            wanted = origins[v * height : (v + 1) * height]
            VMOVUPS(indices, asm.table([origin % height for origin in wanted]))
            self.choices.append(
                [self._mask([n // height == u for n in wanted]) for u in range(1, width)]
            )

    def move(self) -> None:
        source, target = (self._column, self._rows) if self.to_rows else (self._rows, self._column)
        for v, vector in enumerate(self.loaded):
            VMOVUPS(vector, source(v))
        for v, indices in enumerate(self.indices):
            VPERMPS(self.result, indices, self.loaded[0])
            for vector, lanes in zip(self.loaded[1:], self.choices[v], strict=True):
                if self.asm.isa.has_masks:
                    VPERMPS(self.result(lanes), indices, vector)
                else:
                    VPERMPS(self.permuted, indices, vector)
                    VBLENDPS(self.result, self.result, self.permuted, lanes)
            VMOVUPS(target(v), self.result)

    def _mask(self, chosen: list[bool]) -> Operand:
        bits = sum(flag << lane for lane, flag in enumerate(chosen))
        if not self.asm.isa.has_masks:
            return bits
        mask = self.masks.pop(0)
        MOV(self.spare.as_dword, bits)
        KMOVW(mask, self.spare.as_dword)
        return mask

    def _rows(self, v: int) -> Mem:
        return at(self.rows, offset=4 * self.height * v)

    def _column(self, j: int) -> Mem:
        MOV(self.spare, at(self.offsets, offset=8 * j))
        return at(self.columns, self.spare)

"""Emits the copies of rows and the transpositions. Their contracts are in `families/copy.py`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import peachpy.x86_64 as x86
from peachpy.x86_64 import (
    ADD,
    AND,
    CMOVA,
    CMP,
    DEC,
    IMUL,
    JB,
    JE,
    JMP,
    JNZ,
    JZ,
    KMOVW,
    LEA,
    MOV,
    PREFETCHT0,
    PREFETCHT1,
    SHL,
    SHR,
    SUB,
    VBLENDPS,
    VBROADCASTSS,
    VEXTRACTF32X4,
    VEXTRACTF128,
    VINSERTF32X4,
    VINSERTF128,
    VMOVSD,
    VMOVSS,
    VMOVUPS,
    VPERMPS,
    VSHUFPS,
    XOR,
)

from ..families.copy import QUAD
from .assembler import Assembler
from .syntax import Mem, Operand, Reg, at


def _narrowed(register: Reg, lanes: int) -> Reg:
    return register.as_zmm if lanes == 16 else register.as_ymm if lanes == 8 else register.as_xmm


@contextmanager
def _each_matrix(asm: Assembler, source: Reg, target: Reg, spare: Reg) -> Iterator[None]:
    left = asm.slot()
    MOV(spare, asm.arg("matrices"))
    MOV(left, spare)
    matrix = asm.loop("matrix")
    yield
    ADD(source, asm.arg("from_matrix"))
    ADD(target, asm.arg("to_matrix"))
    DEC(left)
    JNZ(matrix)


def emit_rows(asm: Assembler, width: int, fill: bool) -> None:
    """Rows that are just `width` long have a loop of their own, with one move in it."""
    source, target = asm.load("from"), asm.load("to")
    from_row, to_row, rows, offset = (asm.general() for _ in range(4))
    value = _narrowed(asm.vector(), width)
    move = {1: VMOVSS, 2: VMOVSD}.get(width, VMOVUPS)
    last = asm.load("length")  # becomes the offset of a row's last move
    SUB(last, width)
    SHL(last, 2)

    def move_at(index: Reg = None) -> None:
        if not fill:
            move(value, at(from_row, index))
        move(at(to_row, index), value)

    @contextmanager
    def each_row(name: str) -> Iterator[None]:
        row = asm.loop(name, hot=True)
        if fill:
            VBROADCASTSS(value, at(from_row))
        yield
        ADD(from_row, asm.arg("from_row"))
        ADD(to_row, asm.arg("to_row"))
        DEC(rows)
        JNZ(row)

    with _each_matrix(asm, source, target, rows):
        done = asm.label("rows_done")
        MOV(from_row, source)
        MOV(to_row, target)
        MOV(rows, asm.arg("rows"))
        CMP(last, 0)
        with asm.skipped(JNZ, "long_rows"):
            with each_row("short_row"):
                move_at()
            JMP(done)
        with each_row("long_row"):
            XOR(offset, offset)
            step = asm.loop("step")
            move_at(offset)
            ADD(offset, 4 * width)
            CMP(offset, last)
            JB(step)
            move_at(last)
        asm.place(done)


def emit_transpose(asm: Assembler, height: int, width: int, to_rows: bool) -> None:
    """Walks a matrix in strips of `height` rows, and each strip in blocks of `width` columns."""
    block = _Block(asm, height, width, to_rows)
    move = block.by_quads if width == QUAD else block.by_permutes()
    with block.each_strip():
        move()


class _Block:
    """The registers of a transposition. A column of the block is one vector."""

    def __init__(self, asm: Assembler, height: int, width: int, to_rows: bool) -> None:
        self.asm, self.height, self.width, self.to_rows = asm, height, width, to_rows
        self.source, self.target = asm.load("from"), asm.load("to")
        self.row_stride = asm.load("to_row" if to_rows else "from_row")
        self.offsets = asm.load("columns")
        # Where the strip starts on the side of the rows, and on that of the columns.
        self.rows, self.columns = asm.general(), asm.general()
        self.first_row, self.spare = asm.general(), asm.general()
        self.loaded, self.moved = self._vectors(width), self._vectors(width)

    @contextmanager
    def each_strip(self) -> Iterator[None]:
        asm, row = self.asm, self.first_row
        rows, columns = (self.target, self.source) if self.to_rows else (self.source, self.target)
        last = self._last_start("rows", self.height)
        with _each_matrix(asm, self.source, self.target, self.spare):
            with self._steps("strip", row, self.height, last, asm.arg("rows")):
                LEA(self.columns, at(columns, row, scale=4))
                MOV(self.rows, row)
                IMUL(self.rows, self.row_stride)
                ADD(self.rows, rows)
                yield

    def by_quads(self) -> None:
        """Each row is 128 bits of a vector, so loads or stores do all that crosses those lanes."""
        asm = self.asm
        column, self.row_stride3 = asm.general(), asm.general()
        LEA(self.row_stride3, at(self.row_stride, self.row_stride, scale=2))
        last = self._last_start("length", QUAD)
        with self._steps("block", column, QUAD, last, asm.arg("length")):
            self._prefetch(column)
            if self.to_rows:
                for j, vector in enumerate(self.loaded):
                    VMOVUPS(vector, self._column(j, column))
            else:
                for vector, lane, row in self._quads(column):
                    _load_lane(vector, lane, row)
            self._transpose_quads()
            if self.to_rows:
                for vector, lane, row in self._quads(column):
                    _store_lane(row, vector, lane)
            else:
                for j, vector in enumerate(self.loaded):
                    VMOVUPS(self._column(j, column), vector)

    def by_permutes(self) -> Callable[[], None]:
        """Thin rows lie end to end: `width` vectors of them are a permutation of the columns."""
        height, width = self.height, self.width
        count = height * width
        if self.to_rows:
            origins = [n % width * height + n // width for n in range(count)]
        else:
            origins = [n % height * width + n // height for n in range(count)]
        masks = (getattr(x86, f"k{n}") for n in range(1, 8))
        steps = [
            self._permute_into(result, origins[v * height : (v + 1) * height], masks)
            for v, result in enumerate(self.moved)
        ]

        def rows(v: int) -> Mem:
            return at(self.rows, offset=4 * height * v)

        def move() -> None:
            source, target = (self._column, rows) if self.to_rows else (rows, self._column)
            for v, vector in enumerate(self.loaded):
                VMOVUPS(vector, source(v))
            for v, (step, result) in enumerate(zip(steps, self.moved, strict=True)):
                step()
                VMOVUPS(target(v), result)

        return move

    def _permute_into(
        self, result: Reg, origins: list[int], masks: Iterator[Reg]
    ) -> Callable[[], None]:
        """Sets up to gather those elements of the loaded vectors, and returns what does it."""
        height = self.height
        indices, part = self._vectors(2)
        VMOVUPS(indices, self.asm.table([origin % height for origin in origins]))
        choices: list[Operand] = [
            sum(1 << lane for lane, origin in enumerate(origins) if origin // height == v)
            for v in range(1, self.width)
        ]
        if height == 16:
            for v, lanes in enumerate(choices):
                choices[v] = next(masks)
                MOV(self.spare.as_dword, lanes)
                KMOVW(choices[v], self.spare.as_dword)

        def permute() -> None:
            VPERMPS(result, indices, self.loaded[0])
            for vector, choice in zip(self.loaded[1:], choices, strict=True):
                if height == 16:
                    VPERMPS(result(choice), indices, vector)
                else:
                    VPERMPS(part, indices, vector)
                    VBLENDPS(result, result, part, choice)

        return permute

    def _transpose_quads(self) -> None:
        """Four by four in every 128 bits of the loaded vectors."""
        a, b, c, d = self.loaded
        ab_low, ab_high, cd_low, cd_high = self.moved
        for low, high, pair in ((ab_low, ab_high, (a, b)), (cd_low, cd_high, (c, d))):
            VSHUFPS(low, *pair, 0x44)
            VSHUFPS(high, *pair, 0xEE)
        for even, odd, pair in ((a, b, (ab_low, cd_low)), (c, d, (ab_high, cd_high))):
            VSHUFPS(even, *pair, 0x88)
            VSHUFPS(odd, *pair, 0xDD)

    def _prefetch(self, column: Reg) -> None:
        """Four blocks use up a cache line of every row, so each fetches a quarter of the rows."""
        asm, spare = self.asm, self.spare
        if self.height == QUAD:
            return
        ahead = ["from_ahead", "to_ahead"]
        rows_ahead, columns_ahead = map(asm.arg, reversed(ahead) if self.to_rows else ahead)
        CMP(asm.arg("to_ahead"), 0)
        with asm.skipped(JE, "fetched"):
            MOV(spare, column)
            AND(spare, 12)
            if self.height == 8:
                SHR(spare, 1)
            IMUL(spare, self.row_stride)
            ADD(spare, rows_ahead)
            ADD(spare, self.rows)
            LEA(spare, at(spare, column, scale=4))
            for r in range(self.height // QUAD):
                PREFETCHT1(self._row(r))
            base = asm.general()
            MOV(base, columns_ahead)
            ADD(base, self.columns)
            for j in range(QUAD):
                PREFETCHT1(self._column(j, column, base))

    # Addressing

    def _quads(self, column: Reg) -> Iterator[tuple[Reg, int, Mem]]:
        """For each row of the block: its vector, which 128 bits of that, and its address."""
        LEA(self.spare, at(self.rows, column, scale=4))
        for lane in range(self.height // QUAD):
            if lane:
                LEA(self.spare, at(self.spare, self.row_stride, scale=4))
            for r, vector in enumerate(self.loaded):
                yield vector, lane, self._row(r)

    def _row(self, r: int) -> Mem:
        if r == 3:
            return at(self.spare, self.row_stride3)
        return at(self.spare, self.row_stride, scale=r) if r else at(self.spare)

    def _column(self, j: int, first: Reg = None, base: Reg = None) -> Mem:
        MOV(self.spare, at(self.offsets, first, 8 * j, scale=8))
        return at(self.columns if base is None else base, self.spare)

    def _last_start(self, count: str, step: int) -> Mem:
        last = self.asm.slot()
        MOV(self.spare, self.asm.arg(count))
        SUB(self.spare, step)
        MOV(last, self.spare)
        return last

    @contextmanager
    def _steps(self, name: str, index: Reg, step: int, last: Mem, count: Mem) -> Iterator[None]:
        """Counts up to `count`. A last step that would pass it is moved back."""
        XOR(index, index)
        loop = self.asm.loop(name)
        CMP(index, last)
        CMOVA(index, last)
        yield
        ADD(index, step)
        CMP(index, count)
        JB(loop)

    def _vectors(self, count: int) -> list[Reg]:
        return [_narrowed(vector, self.height) for vector in self.asm.vectors(count)]


def _load_lane(vector: Reg, lane: int, memory: Mem) -> None:
    if lane == 0:
        VMOVUPS(vector.as_xmm, memory)
    elif lane == 1:
        VINSERTF128(vector.as_ymm, vector.as_ymm, memory, lane)
    else:
        VINSERTF32X4(vector, vector, memory, lane)


def _store_lane(memory: Mem, vector: Reg, lane: int) -> None:
    if lane == 0:
        VMOVUPS(memory, vector.as_xmm)
    elif lane == 1:
        VEXTRACTF128(memory, vector.as_ymm, lane)
    else:
        VEXTRACTF32X4(memory, vector, lane)

"""Emits a whole product whose sizes are built in. Its contract is in `toolkit/matmul.h.j2`."""

from collections.abc import Callable
from functools import partial

from peachpy.x86_64 import (
    VADDPS,
    VBROADCASTSS,
    VCVTDQ2PS,
    VCVTPS2DQ,
    VDIVPS,
    VMAXPS,
    VMINPS,
    VMULPS,
    VPADDD,
    VPBROADCASTD,
    VPMADDWD,
)

from ...specs import MatMul, dtype_named
from ..asm.assembler import Assembler, Bits
from ..asm.elements import round_to_bf16
from ..asm.lockstep import Lockstep
from ..asm.syntax import Mem, Operand, Reg, at, spread
from ..asm.vector import narrowed, zero
from ..gemm.dots import Dot, IntegerDot
from ..gemm.tile import Tile
from ..shaped import moves
from ..shaped.activation import activate, runs
from ..shaped.control import repeat
from ..shaped.staging import stage_a
from ..shaped.tiling import Band, Column, Panels, plan, streams_b
from .narrow_gemm import Bf16Dot, ByteDot, WideningDot

_MOST_UNROLLED = 1200  # instructions in all, which the cache of decoded ones holds
_LOOP_LENGTH = 64  # instructions; a loop as long hides its own count and branch


class _SingleWordDot(IntegerDot):
    """Two i16 by two i16, a vector at a time, so that a row of any width needs one product."""

    embeds_a = False  # vpmaddwd has no broadcast

    def broadcast(self, memory: Mem) -> Operand:
        VPBROADCASTD(self.tile.element, memory)
        return self.tile.element

    def accumulate(self, total: Reg, b: Reg, a: Operand) -> None:
        VPMADDWD(self.product, b, a)
        VPADDD(total, total, self.product)


_DOTS: dict[tuple[str, str], Callable[[Tile], Dot]] = {
    ("f32", "f32"): Dot,
    ("f32", "f16"): partial(WideningDot, dtype="f16"),
    ("f32", "bf16"): partial(WideningDot, dtype="bf16"),
    ("bf16", "bf16"): Bf16Dot,
    ("u8", "i8"): ByteDot,
    ("i16", "i16"): _SingleWordDot,
}


class _Operands(Tile):
    """A tile of only the vector registers that a dot product needs. Addresses are constants."""

    def __init__(self, asm: Assembler, vectors: int, width: int) -> None:
        self.asm = asm
        self.b_row = asm.vectors(vectors)
        self.element = narrowed(asm.vector(), width)


class _Product:
    def __init__(self, asm: Assembler, spec: MatMul) -> None:
        self.asm, self.spec = asm, spec
        self.panels = plan(spec, asm.isa)
        lda, ldb, self.ldc = spec.strides
        self.a, self.a_row = asm.load("a"), lda * dtype_named(spec.dtype).size
        if spec.stages_a:
            self.a, self.a_row = stage_a(asm, spec, self.a), spec.staged_row_bytes
        self.b, self.c = asm.load("b"), asm.load("c")
        self.b_step = spec.b_lane_bytes * (spec.packed_columns if spec.packs_b else ldb)
        self.c_size = dtype_named(spec.dst_dtype).size
        names = {"scale": "scale", "bias": "bias", "sum": "addend"}
        self.inputs = {part: asm.load(name) for part, name in names.items() if part in spec.steps}
        step_lengths = (
            (band.rows + 1) * (len(group.columns) + 1)
            for group in self.panels
            for band in group.bands
        )
        self.is_unrolled = spec.k_steps * sum(step_lengths) <= _MOST_UNROLLED

    def emit(self) -> None:
        moves.prepare_mask(self.asm, self.panels[-1].columns[-1])
        for group in self.panels:
            columns = len(group.columns) * self.asm.isa.lanes
            across = [(self.b, self.spec.b_lane_bytes), (self.c, self.c_size)]
            across += [(pointer, 4) for pointer in self.inputs.values()]
            with repeat(self.asm, "panel", group.count, [(p, n * columns) for p, n in across]):
                for band in group.bands:
                    self._band(group, band)

    def _band(self, group: Panels, band: Band) -> None:
        asm, columns = self.asm, group.columns
        down = [(self.a, self.a_row), (self.c, self.ldc * self.c_size)]
        down += [(self.inputs["sum"], 4 * self.ldc)] if "sum" in self.inputs else []
        with asm.scope(), repeat(asm, "tile", band.count, [(p, n * band.rows) for p, n in down]):
            asm.note(f"{band.rows} rows from {band.first_row}, columns from {columns[0].start}")
            sums = [asm.vectors(len(columns)) for _ in range(band.rows)]
            with asm.scope():
                self._reduce(sums, columns, band)
            self._finish(sums, columns, band.first_row)

    def _reduce(self, sums: list[list[Reg]], columns: tuple[Column, ...], band: Band) -> None:
        asm, spec = self.asm, self.spec
        sets = [sums, *([asm.vectors(len(columns)) for _ in sums] for _ in range(band.sets - 1))]
        is_streamed = streams_b(spec, band.rows)
        widest = max(column.width for column in columns)
        dot = _DOTS[spec.operands](_Operands(asm, 1 if is_streamed else len(columns), widest))
        for some in sets:
            for row in some:
                for total, column in zip(row, columns, strict=True):
                    if spec.a_offset and some is sums:  # B's last row cancels A's offset
                        offset = spec.k_steps * self.b_step + 4 * column.start
                        moves.load_words(asm, total, self.b, offset, _whole(column))
                    else:
                        zero(asm, total.as_xmm)

        length = (band.rows + 1) * (len(columns) + 1)
        together = band.sets * -(-_LOOP_LENGTH // (length * band.sets))
        rounds = 0 if self.is_unrolled else spec.k_steps // together
        if rounds:
            onwards = [(self.a, 4 * together), (self.b, self.b_step * together)]
            with repeat(asm, "steps", rounds, onwards, hot=True):
                for step in range(together):
                    self._step(dot, sets[step % band.sets], columns, band.first_row, step)
        for step in range(rounds * together, spec.k_steps):
            self._step(dot, sets[step % band.sets], columns, band.first_row, step)

        while len(sets) > 1:
            last = sets.pop()
            for row, other in zip(sets[(len(sets) - 1) // 2], last, strict=True):
                for total, part, column in zip(row, other, columns, strict=True):
                    total, part = narrowed(total, column.width), narrowed(part, column.width)
                    (VPADDD if spec.is_integer else VADDPS)(total, total, part)

    def _step(
        self,
        dot: Dot,
        sums: list[list[Reg]],
        columns: tuple[Column, ...],
        first_row: int,
        step: int,
    ) -> None:
        asm, spec, b_row = self.asm, self.spec, dot.tile.b_row
        places = [step * self.b_step + column.start * spec.b_lane_bytes for column in columns]
        b: list[Operand] = [at(self.b, offset=place) for place in places]
        if spec.packs_b:
            dot.load_b(b.__getitem__)
            b = b_row
        else:
            for v, column in enumerate(columns):
                if not (streams_b(spec, len(sums)) and column.is_whole):
                    register = b_row[v % len(b_row)]
                    moves.load_words(asm, register, self.b, places[v], column)
                    b[v] = narrowed(register, column.width)
        for r, row in enumerate(sums, first_row):
            source = at(self.a, offset=r * self.a_row + 4 * step)
            if streams_b(spec, len(sums)):
                VBROADCASTSS(dot.tile.element, source)
                for total, column, operand in zip(row, columns, b, strict=True):
                    a = narrowed(dot.tile.element, column.width)
                    dot.accumulate(narrowed(total, column.width), a, operand)
            elif dot.embeds_a:
                dot.accumulate(
                    narrowed(row[0], columns[0].width), b[0], spread(source, columns[0].width)
                )
            else:
                a = dot.broadcast(source)
                for total, column, operand in zip(row, columns, b, strict=True):
                    dot.accumulate(
                        narrowed(total, column.width), operand, narrowed(a, column.width)
                    )

    def _finish(self, sums: list[list[Reg]], columns: tuple[Column, ...], first_row: int) -> None:
        asm, spec = self.asm, self.spec
        placed = [
            (total, column, r * self.ldc + column.start)
            for r, row in enumerate(sums, first_row)
            for total, column in zip(row, columns, strict=True)
        ]
        totals = [total for total, _, _ in placed]
        op = Lockstep(asm, len(totals))
        if spec.is_integer and spec.dst_dtype != "i32":
            op(VCVTDQ2PS, totals, totals)
        for run in runs(spec.steps):
            if isinstance(run, list):
                with asm.scope():
                    activate(asm, totals, run, [asm.general(), asm.general()])
                continue
            asm.note(run)
            for total, column, place in placed:
                pointer, offset = self.inputs[run], 4 * (place if run == "sum" else column.start)
                operand = at(pointer, offset=offset)
                with asm.temporaries(1) as (spare,):
                    if not column.is_whole:
                        moves.load_words(asm, spare, pointer, offset, column)
                        operand = narrowed(spare, column.width)
                    total = narrowed(total, column.width)
                    (VMULPS if run == "scale" else VADDPS)(total, total, operand)
        asm.note("store")
        if spec.dst_range:
            least, greatest = (float(bound - spec.dst_zero_point) for bound in spec.dst_range)
            for instruction, constant in (
                (VDIVPS, spec.dst_scale),
                (VMAXPS, least),
                (VMINPS, greatest),
            ):
                op(instruction, totals, totals, constant)
            op(VCVTPS2DQ, totals, totals)
            op(VPADDD, totals, totals, asm.constant(Bits(spec.dst_zero_point)))
        for total, column, place in placed:
            if spec.dst_dtype == "bf16":
                round_to_bf16(asm, total)
            moves.store(asm, self.c, place * self.c_size, total, column, str(spec.dst_dtype))


def _whole(column: Column) -> Column:
    return Column(column.start, column.width, column.width)


def emit_shaped_matmul(asm: Assembler, spec: MatMul) -> None:
    _Product(asm, spec).emit()

"""Emits the paired product and its packing. Their contracts are in `families/paired.py`."""

from collections.abc import Iterator
from contextlib import contextmanager

from peachpy.x86_64 import (
    ADD,
    AND,
    CMP,
    DEC,
    IMUL,
    JAE,
    JB,
    JE,
    JNZ,
    JZ,
    LEA,
    MOV,
    PREFETCHT0,
    SHR,
    SUB,
    VADDPS,
    VANDPS,
    VBROADCASTSS,
    VFNMADD231PS,
    VMAXPS,
    VMOVSS,
    VMOVUPS,
    VMULPS,
    VPADDD,
    VPMINUD,
    VPSRLD,
    VPSUBD,
    VXORPS,
)

from ..asm.assembler import Assembler, Bits
from ..asm.lockstep import MAGNITUDE
from ..asm.syntax import Operand, Reg, at
from ..asm.vector import LaneMask, fold_lanes, zero
from ..gemm.paired import HEADER, PAIR, PairedDot, PairedEpilogue, PairedReduction
from ..gemm.tile import Tile

_ONE_EXPONENT = 1 << 23


def emit_paired(asm: Assembler, rows: int, vectors: int, plain: int) -> None:
    tile = Tile(asm, rows, vectors)
    dot = PairedDot(tile, plain)
    reduction, ends = PairedReduction(dot), PairedEpilogue(dot)
    with tile.each():
        ends.start()
        reduction.reduce()
        ends.finish()


def emit_rows(asm: Assembler, plain: int) -> None:
    pack, terms, width = _Packer(asm), PAIR + plain, asm.isa.vector_bytes
    last, whole = asm.vector(), asm.load("k")
    MOV(pack.left, whole)
    AND(pack.left, asm.isa.lanes - 1)
    mask = LaneMask(asm, pack.left, [pack.source, pack.target], last)
    SHR(whole, asm.isa.lanes.bit_length() - 1)
    ahead = _two_rows_on(asm, pack.source)
    with pack.each():
        pack.measure(whole, width)
        mask.load_once(last, at(pack.source))
        pack.add_magnitude(last, 0)
        fold_lanes(asm, VADDPS, pack.totals[0], pack.terms[0])
        fold_lanes(asm, VMAXPS, pack.greatest[0], pack.terms[1])
        pack.choose_scale()
        VMULPS(pack.negated, pack.inverse, asm.table([1.0, -1.0] * (asm.isa.lanes // 2)))

        MOV(pack.target, pack.dst)
        MOV(pack.left, whole)
        with _while_left(asm, pack.left, terms, "block"):
            pack.step([at(pack.source, offset=t * width) for t in range(terms)], 0, negate=True)
            for line in range(0, terms * width, 64):
                PREFETCHT0(at(pack.source, ahead, line))
            ADD(pack.source, terms * width)
            ADD(pack.target, terms * width)
        pack.plain_terms(width)
        VMULPS(last, last, pack.inverse)
        VMOVUPS(at(pack.target), last)
        fold_lanes(asm, VADDPS, pack.start, last)
        VMOVSS(at(pack.dst, offset=-4 * HEADER), pack.start.as_xmm)
        VMOVSS(at(pack.dst, offset=-4), pack.scale.as_xmm)


def emit_columns(asm: Assembler, plain: int) -> None:
    pack, terms, width = _Packer(asm), PAIR + plain, asm.isa.vector_bytes
    stride, apart, steps, plain_source = (
        asm.load("src_k"),
        asm.general(),
        asm.general(),
        asm.general(),
    )
    IMUL(apart, stride, asm.isa.lanes)  # between the terms of a step
    with pack.each():
        pack.measure(asm.arg("k"), stride)
        pack.choose_scale()
        VXORPS(pack.negated, pack.inverse, asm.constant(-0.0))

        LEA(pack.target, at(pack.dst, offset=HEADER * width))
        MOV(pack.left, asm.arg("k"))
        with _while_left(asm, pack.left, terms * asm.isa.lanes, "block"):
            MOV(steps, asm.isa.lanes // 2)
            loop = asm.loop("steps", hot=True)
            for odd in range(2):
                LEA(plain_source, at(pack.source, apart, scale=2))
                bases = (pack.source, plain_source)
                sources = [at(bases[t // 2], apart if t % 2 else None) for t in range(terms)]
                pack.step(sources, odd * terms * width, negate=bool(odd))
                ADD(pack.source, stride)
            ADD(pack.target, 2 * terms * width)
            DEC(steps)
            JNZ(loop)
            for _ in range(terms - 1):
                ADD(pack.source, apart)
        pack.plain_terms(stride)
        VMOVUPS(at(pack.dst), pack.start)
        VMOVUPS(at(pack.dst, offset=width), pack.scale)


def _two_rows_on(asm: Assembler, spare: Reg) -> Reg:
    """The distance to prefetch at. A row's chunk is too short for the hardware prefetcher."""
    distance = asm.general()
    MOV(distance, 0)
    CMP(asm.arg("count"), 1)
    with asm.skipped(JE, "one_row"):
        MOV(spare, asm.arg("offsets"))
        MOV(distance, at(spare, offset=8))
        SUB(distance, at(spare))
        ADD(distance, distance)
    return distance


@contextmanager
def _while_left(asm: Assembler, left: Reg, count: int, name: str) -> Iterator[None]:
    """Takes `count` from `left` as often as it can. Sets the zero flag if nothing remains."""
    SUB(left, count)
    with asm.skipped(JB, f"no_{name}"):
        loop = asm.loop(name)
        yield
        SUB(left, count)
        JAE(loop)
    ADD(left, count)


class _Packer:
    """The two passes that rows and columns share: one finds the scale, and one writes the terms."""

    def __init__(self, asm: Assembler) -> None:
        self.asm = asm
        self.first, self.source, self.target, self.left = (asm.general() for _ in range(4))
        self.dst = asm.load("dst")
        self.totals, self.greatest, self.terms = asm.vectors(4), asm.vectors(4), asm.vectors(PAIR)
        # These take over once the terms are measured.
        self.scale, self.inverse, self.negated, self.start = self.totals
        self.magnitude = asm.vector()
        VBROADCASTSS(self.magnitude, asm.table([MAGNITUDE]))

    @contextmanager
    def each(self) -> Iterator[None]:
        """Repeats the block for each row or vector, with `first` at its first term."""
        asm = self.asm
        offsets, count = asm.load("offsets"), asm.load("count")
        loop = asm.loop("each")
        MOV(self.first, at(offsets))
        ADD(self.first, asm.arg("src"))
        yield
        ADD(offsets, 8)
        ADD(self.dst, asm.arg("dst_pitch"))
        DEC(count)
        JNZ(loop)

    def add_magnitude(self, term: Operand, index: int) -> None:
        VANDPS(self.terms[0], self.magnitude, term)
        VADDPS(self.totals[index], self.totals[index], self.terms[0])
        VMAXPS(self.greatest[index], self.greatest[index], self.terms[0])

    def measure(self, count: Operand, stride: Operand) -> None:
        """Leaves the magnitudes' sum in totals[0], their greatest in greatest[0]."""
        asm = self.asm
        for register in (*self.totals, *self.greatest):
            zero(asm, register)
        MOV(self.source, self.first)
        MOV(self.left, count)
        for name, unroll in (("measure", len(self.totals)), ("measure_rest", 1)):
            with _while_left(asm, self.left, unroll, name):
                for index in range(unroll):
                    self.add_magnitude(at(self.source), index)
                    ADD(self.source, stride)
        for combine, (a, b, c, d) in ((VADDPS, self.totals), (VMAXPS, self.greatest)):
            combine(a, a, b)
            combine(c, c, d)
            combine(a, a, c)

    def choose_scale(self) -> None:
        """The mean of two floats' bits is near their geometric mean, and cannot overflow."""
        asm, scale = self.asm, self.scale
        VPADDD(scale, self.totals[0], self.greatest[0])
        VPSRLD(scale, scale, 1)
        VANDPS(scale, scale, asm.constant(Bits(255 * _ONE_EXPONENT)))
        VPMINUD(scale, scale, asm.constant(2.0**126))  # so that its inverse is normal
        VBROADCASTSS(self.inverse, asm.table([254 * _ONE_EXPONENT]))
        VPSUBD(self.inverse, self.inverse, scale)
        zero(asm, self.start)
        MOV(self.source, self.first)

    def step(self, sources: list[Operand], offset: int, negate: bool) -> None:
        """Writes a pair and its plain terms side by side."""
        for index, source in enumerate(sources):
            term = self.terms[index % PAIR]
            VMULPS(term, self.negated if negate and index == 0 else self.inverse, source)
            VMOVUPS(at(self.target, offset=offset + index * self.asm.isa.vector_bytes), term)
            if index == PAIR - 1:
                VFNMADD231PS(self.start, *self.terms)

    def plain_terms(self, stride: Operand) -> None:
        with self.asm.skipped(JZ, "packed"):
            loop = self.asm.loop("plain")
            self.step([at(self.source)], 0, negate=False)
            ADD(self.source, stride)
            ADD(self.target, self.asm.isa.vector_bytes)
            DEC(self.left)
            JNZ(loop)

"""Emits the kernels that turn sums into results. Their contract is in `families/narrow.py`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import peachpy.x86_64 as x86
from peachpy.x86_64 import (
    ADD,
    CMP,
    DEC,
    JMP,
    JNE,
    JNZ,
    JZ,
    MOV,
    TEST,
    VADDPS,
    VBROADCASTSS,
    VCVTDQ2PS,
    VCVTPS2DQ,
    VFMADD231PS,
    VFNMADD231PS,
    VMAXPS,
    VMINPS,
    VMOVUPS,
    VMULPS,
    VPACKSSDW,
    VPACKUSDW,
    VPACKUSWB,
    VPADDSW,
    VPERMD,
    VSUBPS,
    VXORPS,
    k1,
    k2,
)

from ...api import DTYPE
from ...dtypes import BF16, F32, I8, U8
from ...families.narrow import FINISH_FLAGS
from ..asm.assembler import Assembler
from ..asm.elements import load_as_floats, round_to_bf16
from ..asm.extensions import VCVTNEPS2BF16
from ..asm.lockstep import Lockstep
from ..asm.syntax import Mem, Operand, Reg, at
from ..asm.vector import held, narrowed, packed_bytes_order


def _divide(quotient: Reg, y: Reg, divisor: Reg, inverse: Reg) -> None:
    """Divides by the reciprocal and one Newton step: vdivps's bits, sooner. Overwrites `y`."""
    VMULPS(quotient, y, inverse)
    VFNMADD231PS(y, quotient, divisor)
    VFMADD231PS(quotient, y, inverse)


class _Row:
    """A row of results in registers, and the stages that it goes through."""

    def __init__(self, asm: Assembler, vectors: int) -> None:
        self.asm, self.lanes = asm, asm.isa.lanes
        self.y = asm.vectors(vectors)
        self.sums, self.to, self.addend = map(asm.load, ("sums", "to", "addend"))
        self.spare = asm.general()
        self.flags = asm.general().as_dword
        MOV(self.flags, asm.arg("flags"))
        self.lower, self.upper = self.spread("lower"), self.spread("upper")
        self.addend_zero = self.spread("addend_zero")
        self.addend_scale = self.spread("addend_scale")
        self.scale, self.bias = self._columns("scale"), self._columns("bias")
        self.mask_lanes(k1, whole_vectors=0)

    def spread(self, name: str) -> Reg:
        register = self.asm.vector()
        VBROADCASTSS(register, self.asm.arg(name))
        return register

    def _columns(self, name: str) -> list[Operand]:
        pointer = self.asm.load(name)
        return held(self.asm, [self.vector_at(pointer, v, 4) for v in range(len(self.y))])

    def vector_at(self, pointer: Reg, v: int, size: int) -> Mem:
        return at(pointer, offset=v * self.lanes * size)

    def mask_lanes(self, mask: Reg, whole_vectors: int) -> None:
        """Sets a mask's bits for `whole_vectors` vectors, and for the last vector's lanes."""
        if self.asm.isa.has_masks:
            count, bits = self.spare, self.asm.general()
            MOV(count, self.asm.arg("last_lanes"))
            if whole_vectors:
                ADD(count, whole_vectors * self.lanes)
            MOV(bits, -1)
            x86.BZHI(bits, bits, count)
            x86.KMOVQ(mask, bits)

    @contextmanager
    def if_flag(self, flag: str) -> Iterator[None]:
        TEST(self.flags, FINISH_FLAGS.value(flag))
        with self.asm.skipped(JZ, f"not_{flag}"):
            yield

    def compute(self) -> None:
        for v, y in enumerate(self.y):
            VMOVUPS(y, self.vector_at(self.sums, v, 4))
        with self.if_flag("integers"):
            for y in self.y:
                VCVTDQ2PS(y, y)
        self._scale()
        with self.if_flag("snap"):
            self._snap()
        TEST(self.addend, self.addend)
        with self.asm.skipped(JZ, "no_addend"):
            self._add_addend()
        for y in self.y:
            VMAXPS(y, self.lower, y)  # a NaN in the last operand is kept
            VMINPS(y, self.upper, y)

    def compute_plainly(self) -> None:
        for v, y in enumerate(self.y):
            VCVTDQ2PS(y, self.vector_at(self.sums, v, 4))
        self._scale()
        for y in self.y:
            VMINPS(y, self.upper, y)

    def _scale(self) -> None:
        # No FMA: its one rounding would give other bits than a CPU without it.
        for y, scale, bias in zip(self.y, self.scale, self.bias, strict=True):
            VMULPS(y, y, scale)
            VADDPS(y, y, bias)

    def _snap(self) -> None:
        asm = self.asm
        with asm.temporaries(3) as (grid, inverse, quotient):
            for limit, bound in ((VMAXPS, "grid_lower"), (VMINPS, "grid_upper")):
                VBROADCASTSS(quotient, asm.arg(bound))
                for y in self.y:
                    limit(y, quotient, y)
            VBROADCASTSS(grid, asm.arg("grid"))
            VBROADCASTSS(inverse, asm.arg("grid_inverse"))
            for y in self.y:
                _divide(quotient, y, grid, inverse)
                Lockstep(asm, 1).round([y], [quotient])
                VMULPS(y, y, grid)

    def _add_addend(self) -> None:
        asm = self.asm
        added = asm.label("added")
        for dtype in (U8, BF16, I8):
            CMP(asm.arg("addend_dtype"), DTYPE.value(dtype.name))
            with asm.skipped(JNE, f"not_{dtype.name}"):
                self._add(dtype.name, dtype.size)
                JMP(added)
        self._add(F32.name, F32.size)
        asm.place(added)
        ADD(self.addend, asm.arg("addend_row"))

    def _add(self, dtype: str, size: int) -> None:
        with self.asm.temporaries(1) as (term,):
            for v, y in enumerate(self.y):
                mask = k1 if self.asm.isa.has_masks and y is self.y[-1] else None
                load_as_floats(term, self.vector_at(self.addend, v, size), dtype, mask)
                if size == 1:
                    VSUBPS(term, term, self.addend_zero)
                VMULPS(term, term, self.addend_scale)
                VADDPS(y, y, term)

    def pairs(self) -> list[tuple[Reg, Reg]]:
        """The row's vectors, two at a time. An odd one at the end is paired with itself."""
        return [(self.y[v], self.y[min(v + 1, len(self.y) - 1)]) for v in range(0, len(self.y), 2)]


class _Words:
    def __init__(self, row: _Row) -> None:
        self.row, self.asm = row, row.asm

    def store(self) -> None:
        row = self.row
        for v, y in enumerate(row.y):
            place = row.vector_at(row.to, v, 4)
            VMOVUPS(place(k1) if self.asm.isa.has_masks and y is row.y[-1] else place, y)


class _Halves(_Words):
    """Two vectors make one of bf16."""

    def __init__(self, row: _Row) -> None:
        super().__init__(row)
        row.mask_lanes(k2, whole_vectors=(len(row.y) - 1) % 2)

    def pack(self, first: Reg, second: Reg) -> None:
        asm = self.asm
        for y in (first,) if first is second else (first, second):
            round_to_bf16(asm, y)
        VPACKUSDW(first, first, second)  # takes four of each in turn
        quads = asm.isa.lanes // 4
        order = [4 * quad + 2 * v + i for v in range(2) for quad in range(quads) for i in range(2)]
        with asm.temporaries(1) as (places,):
            VMOVUPS(places, asm.table(order))
            VPERMD(first, places, first)

    def store(self) -> None:
        row = self.row
        for index, (first, second) in enumerate(row.pairs()):
            self.pack(first, second)
            packed = narrowed(first, row.lanes // 2) if first is second else first
            place = row.vector_at(row.to, 2 * index, 2)
            if self.asm.isa.has_masks:
                x86.VMOVDQU16(place(k2) if second is row.y[-1] else place, packed)
            else:
                VMOVUPS(place, packed)


class _NativeHalves(_Words):
    def store(self) -> None:
        row = self.row
        for v, y in enumerate(row.y):
            VCVTNEPS2BF16(y.as_ymm, y)
            place = row.vector_at(row.to, v, 2)
            x86.VMOVDQU16(place(k1) if y is row.y[-1] else place, y.as_ymm)


class _Bytes(_Words):
    """Up to four vectors make one of bytes."""

    def __init__(self, row: _Row) -> None:
        super().__init__(row)
        asm, spare = self.asm, row.spare.as_dword
        row.mask_lanes(k2, whole_vectors=len(row.y) - 1)
        self.divisor, self.inverse = row.spread("divisor"), row.spread("inverse")
        self.zero_point, self.sign, self.places = asm.vectors(3)
        x86.VPBROADCASTW(self.zero_point, asm.arg("zero_point", size=2))
        MOV(spare, 0)
        with row.if_flag("signed"):
            MOV(spare, 0x80808080)
        x86.VMOVD(self.sign.as_xmm, spare)
        x86.VPBROADCASTD(self.sign, self.sign.as_xmm)
        VMOVUPS(self.places, packed_bytes_order(asm))

    def _round(self) -> None:
        row, divided = self.row, self.asm.label("divided")
        with row.if_flag("divide"), self.asm.temporaries(1) as (quotient,):
            for y in row.y:
                _divide(quotient, y, self.divisor, self.inverse)
                VCVTPS2DQ(y, quotient)
            JMP(divided)
        for y in row.y:
            VCVTPS2DQ(y, y)
        self.asm.place(divided)

    def store(self) -> None:
        row, packed = self.row, self.row.y[0]
        self._round()
        for first, second in row.pairs():
            VPACKSSDW(first, first, second)
            VPADDSW(first, first, self.zero_point)
        VPACKUSWB(packed, packed, row.pairs()[-1][0])  # these take four of each in turn
        VPERMD(packed, self.places, packed)
        VXORPS(packed, packed, self.sign)
        words = len(row.y) * row.lanes // 4
        if self.asm.isa.has_masks:
            x86.VMOVDQU8(at(row.to)(k2), narrowed(packed, words))
            return
        if words >= 4:
            VMOVUPS(at(row.to), packed if words == 8 else packed.as_xmm)
        if words == 6:
            x86.VEXTRACTI128(packed.as_xmm, packed, 1)
        if words % 4:
            x86.VMOVLPS(at(row.to, offset=4 * (words - 2)), packed.as_xmm)


_STORES = {"words": _Words, "bf16": _Halves, "bf16_natively": _NativeHalves, "bytes": _Bytes}


def emit_finish(asm: Assembler, store: str, vectors: int) -> None:
    row = _Row(asm, vectors)
    results = _STORES[store](row)
    left = asm.load("rows")

    def each_row(compute: Callable[[], None]) -> None:
        loop = asm.loop("row", hot=True)
        compute()
        results.store()
        ADD(row.sums, asm.arg("sums_row"))
        ADD(row.to, asm.arg("to_row"))
        DEC(left)
        JNZ(loop)

    done = asm.label("done")
    if store == "bytes":
        with row.if_flag("plain"):
            each_row(row.compute_plainly)
            JMP(done)
    each_row(row.compute)
    asm.place(done)

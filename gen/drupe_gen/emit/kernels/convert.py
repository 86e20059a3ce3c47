"""Emits the conversions of rows. Their contract is in `families/convert.py`."""

import peachpy.x86_64 as x86
from peachpy.x86_64 import ADD, CMP, DEC, JB, JG, JLE, JNZ, LEA, MOV, SUB, XOR, k1

from ...families.convert import SIZES
from ..asm.assembler import Assembler, Bits
from ..asm.elements import load_as_floats, round_to_bf16
from ..asm.lockstep import Is, Lockstep
from ..asm.syntax import Mem, Reg, at

UNROLL = 4
_RANGES = {"i8": (-128.0, 127.0), "u8": (0.0, 255.0)}


class _Floats:
    """Moves a vector by way of f32. A `mask` is AVX-512's."""

    def __init__(self, asm: Assembler, source: str, target: str) -> None:
        self.asm, self.source, self.target = asm, source, target
        self.width = asm.isa.lanes
        self.value = asm.vector()
        if SIZES[source] == 1:
            self.zero_point = asm.vector()
            x86.VPBROADCASTD(self.zero_point, asm.arg("zero_point"))
            x86.VCVTDQ2PS(self.zero_point, self.zero_point)

    def move(self, source: Mem, target: Mem, mask: Reg = None) -> None:
        value = self.value
        load_as_floats(value, source, self.source, mask)
        if SIZES[self.source] == 1:
            x86.VSUBPS(value, value, self.zero_point)
        if self.target == "bf16":
            round_to_bf16(self.asm, value)
        elif self.target in ("i32", *_RANGES):
            self._round_to_integer()
        self._store(target if mask is None else target(mask))

    def _round_to_integer(self) -> None:
        asm, value, op = self.asm, self.value, Lockstep(self.asm, 1)
        op.replace([value], 0.0, where=(value, Is.NOT_ORDERED, value))
        if self.target in _RANGES:
            for limit, bound in zip((x86.VMAXPS, x86.VMINPS), _RANGES[self.target], strict=True):
                op(limit, value, value, bound)
            x86.VCVTPS2DQ(value, value)
            return
        with asm.temporaries(1) as (integer,):
            x86.VCVTPS2DQ(integer, value)  # the least i32 if it is out of range either way
            op.replace(
                [integer], asm.constant(Bits(2**31 - 1)), where=(value, Is.AT_LEAST, 2.0**31)
            )
            x86.VMOVAPS(value, integer)

    def _store(self, place: Mem) -> None:
        value, size = self.value, SIZES[self.target]
        if self.target == "f16":
            x86.VCVTPS2PH(place, value, 0)
        elif size == 4:
            x86.VMOVUPS(place, value)
        elif self.asm.isa.has_masks:
            (x86.VPMOVDW if size == 2 else x86.VPMOVDB)(place, value)
        else:
            with self.asm.temporaries(1) as (upper,):
                low, high = value.as_xmm, upper.as_xmm
                x86.VEXTRACTI128(high, value, 1)
                (x86.VPACKUSDW if size == 2 else x86.VPACKSSDW)(low, low, high)
            if size == 1:
                (x86.VPACKUSWB if self.target == "u8" else x86.VPACKSSWB)(low, low, low)
            (x86.VMOVUPS if size == 2 else x86.VMOVLPS)(place, low)


class _Integers:
    """Moves a vector of bytes to the forms that the integer GEMMs take."""

    def __init__(self, asm: Assembler, source: str, target: str) -> None:
        self.asm, self.source, self.target = asm, source, target
        self.width = asm.isa.vector_bytes // SIZES[target]
        self.value, self.zero_point = asm.vectors(2)
        x86.VPBROADCASTD(self.zero_point, asm.arg("zero_point"))
        x86.VPBROADCASTW(self.zero_point, self.zero_point.as_xmm)

    def move(self, source: Mem, target: Mem, mask: Reg = None) -> None:
        value = self.value
        loaded = value if mask is None else value(mask.z)
        if self.target == "i16":
            (x86.VPMOVZXBW if self.source == "u8" else x86.VPMOVSXBW)(loaded, source)
            x86.VPSUBW(value, value, self.zero_point)
        else:
            (x86.VMOVUPS if mask is None else x86.VMOVDQU8)(loaded, source)
            x86.VXORPS(value, value, self.asm.constant(Bits(0x80808080)))
        if mask is None:
            x86.VMOVUPS(target, value)
        else:
            (x86.VMOVDQU16 if self.target == "i16" else x86.VMOVDQU8)(target(mask), value)


def emit_convert(asm: Assembler, pair: tuple[str, str]) -> None:
    """A row's last move is masked, or with AVX2 overlaps the one before."""
    mover = (_Integers if pair[1] in ("i16", "shifted") else _Floats)(asm, *pair)
    width, sizes = mover.width, [SIZES[name] for name in pair]
    source, target, rows, last = map(asm.load, ("from", "to", "rows", "length"))
    done, last_turn = asm.general(), asm.general()  # all three count elements

    def move(index: Reg, ahead: int = 0, mask: Reg = None) -> None:
        places = (
            at(pointer, index, ahead * width * size, scale=size)
            for pointer, size in zip((source, target), sizes, strict=True)
        )
        mover.move(next(places), next(places), mask)

    LEA(last_turn, at(last, offset=-UNROLL * width))
    if asm.isa.has_masks:
        MOV(done, last)
        DEC(last)
        x86.AND(last, -width)
        SUB(done, last)
        bits = asm.general()
        MOV(bits, -1)
        x86.BZHI(bits, bits, done)
        x86.KMOVQ(k1, bits)
    else:
        SUB(last, width)

    row, row_done = asm.loop("row"), asm.label("row_done")
    XOR(done, done)
    CMP(done, last_turn)
    with asm.skipped(JG, "short"):
        turn = asm.loop("turn", hot=True)
        for ahead in range(UNROLL):
            move(done, ahead)
        ADD(done, UNROLL * width)
        CMP(done, last_turn)
        JLE(turn)
        CMP(done, asm.arg("length"))
        x86.JE(row_done)
    CMP(done, last)
    with asm.skipped(x86.JAE, "last"):
        step = asm.loop("step")
        move(done)
        ADD(done, width)
        CMP(done, last)
        JB(step)
    move(last, mask=k1 if asm.isa.has_masks else None)
    asm.place(row_done)
    ADD(source, asm.arg("from_row"))
    ADD(target, asm.arg("to_row"))
    DEC(rows)
    JNZ(row)

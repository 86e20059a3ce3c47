"""Loads and stores of every dtype, with f32 in the register."""

from peachpy.x86_64 import (
    VBLENDVPS,
    VCMPPS,
    VCVTDQ2PS,
    VCVTPH2PS,
    VMOVUPS,
    VORPS,
    VPADDD,
    VPMOVSXBD,
    VPMOVZXBD,
    VPMOVZXWD,
    VPSLLD,
    VPSRLD,
    k7,
)

from .assembler import Assembler, Bits
from .lockstep import Is
from .syntax import Mem, Reg

_LOADS = {
    "f32": VMOVUPS,
    "i32": VMOVUPS,
    "bf16": VPMOVZXWD,
    "f16": VCVTPH2PS,
    "i8": VPMOVSXBD,
    "u8": VPMOVZXBD,
}
_QUIET = Bits(0x00400000)


def load_as_floats(register: Reg, memory: Mem, dtype: str, mask: Reg = None) -> None:
    """With an AVX-512 `mask`, the other lanes become zero."""
    _LOADS[dtype](register if mask is None else register(mask.z), memory)
    if dtype == "bf16":
        VPSLLD(register, register, 16)
    elif dtype in ("i32", "i8", "u8"):
        VCVTDQ2PS(register, register)


def round_to_bf16(asm: Assembler, value: Reg) -> None:
    """To nearest even, into the lower half of each lane. Takes k7, or two temporaries."""
    with asm.temporaries(1 if asm.isa.has_masks else 2) as (rounded, *spare):
        VPSLLD(rounded, value, 15)
        VPSRLD(rounded, rounded, 31)  # the last bit that is kept, which breaks a tie
        VPADDD(rounded, rounded, value)
        VPADDD(rounded, rounded, asm.constant(Bits(0x7FFF)))
        # Rounding could carry a NaN into a number, and cutting could make it an infinity.
        if asm.isa.has_masks:
            VCMPPS(k7, value, value, int(Is.NOT_ORDERED))
            VORPS(rounded(k7), value, asm.constant(_QUIET))
        else:
            VCMPPS(spare[0], value, value, int(Is.NOT_ORDERED))
            VORPS(value, value, asm.constant(_QUIET))
            VBLENDVPS(rounded, rounded, value, spare[0])
        VPSRLD(value, rounded, 16)

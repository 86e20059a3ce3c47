"""Loads and stores of a known number of elements. Memory beyond them is never touched."""

from peachpy.x86_64 import (
    KMOVW,
    MOV,
    VBROADCASTF128,
    VBROADCASTSD,
    VBROADCASTSS,
    VEXTRACTI128,
    VINSERTF128,
    VMOVD,
    VMOVQ,
    VMOVUPS,
    VPACKSSDW,
    VPACKSSWB,
    VPACKUSDW,
    VPACKUSWB,
    VPEXTRB,
    VPEXTRW,
    VPINSRB,
    VPINSRD,
    VPINSRQ,
    VPINSRW,
    VPMOVDB,
    VPMOVDW,
    VPSRLDQ,
    VPXOR,
    k1,
)

from ..asm.assembler import Assembler
from ..asm.syntax import Reg, at
from ..asm.vector import narrowed
from .tiling import Column

_INSERTS = {8: VPINSRQ, 4: VPINSRD, 2: VPINSRW, 1: VPINSRB}


def prepare_mask(asm: Assembler, column: Column) -> None:
    """Sets k1 for a kernel's last vector of columns, if that is partial."""
    if asm.isa.has_masks and not column.is_whole:
        with asm.scope():
            bits = asm.general().as_dword
            MOV(bits, (1 << column.count) - 1)
            KMOVW(k1, bits)


def load_words(asm: Assembler, register: Reg, base: Reg, offset: int, column: Column) -> None:
    """The other lanes hold anything. AVX2's masked load is slower than these pieces."""
    register, count = narrowed(register, column.width), column.count
    memory = at(base, offset=offset)
    if column.is_whole:
        VMOVUPS(register, memory)
    elif asm.isa.has_masks:
        VMOVUPS(register(k1.z), memory)
    elif count <= 4:
        low = register.as_xmm
        {1: VMOVD, 2: VMOVQ, 3: VMOVQ, 4: VMOVUPS}[count](low, memory)
        if count == 3:
            VPINSRD(low, low, at(base, offset=offset + 8, size=4), 2)
    else:
        if count == 7:
            VBROADCASTF128(register, at(base, offset=offset + 12))
            VPSRLDQ(register, register, 4)
        else:
            (VBROADCASTSS if count == 5 else VBROADCASTSD)(register, at(base, offset=offset + 16))
        VINSERTF128(register, register, memory, 0)


def load_bytes(register: Reg, base: Reg, offset: int, count: int) -> None:
    """Fewer than 16, into one of the first 16 registers. Its other bytes become zero."""
    register, done = register.as_xmm, 0
    VPXOR(register, register, register)
    for size, insert in _INSERTS.items():
        if count & size:
            insert(register, register, at(base, offset=offset + done, size=size), done // size)
            done += size


def store(asm: Assembler, base: Reg, offset: int, value: Reg, column: Column, dtype: str) -> None:
    """Each lane of `value` holds an element of that dtype, in range. It may be overwritten."""
    size = {"bf16": 2, "u8": 1, "i8": 1}.get(dtype, 4)
    memory, value = at(base, offset=offset), narrowed(value, column.width)
    if asm.isa.has_masks or (size == 4 and column.is_whole):
        move = {4: VMOVUPS, 2: VPMOVDW, 1: VPMOVDB}[size]
        move(memory if column.is_whole else memory(k1), value)
        return
    low, count = value.as_xmm, size * column.count
    if size < 4:
        with asm.temporaries(1) as (high,):
            VEXTRACTI128(high.as_xmm, value, 1)
            (VPACKUSDW if size == 2 else VPACKSSDW)(low, low, high.as_xmm)
        if size == 1:
            (VPACKUSWB if dtype == "u8" else VPACKSSWB)(low, low, low)
    for piece in (16, 8, 4, 2, 1):
        if count & piece:
            memory, offset, count = at(base, offset=offset), offset + piece, count - piece
            if piece >= 4:
                {16: VMOVUPS, 8: VMOVQ, 4: VMOVD}[piece](memory, low)
            else:
                (VPEXTRW if piece == 2 else VPEXTRB)(memory, low, 0)
            if count and piece == 16:
                VEXTRACTI128(low, value, 1)
            elif count:
                VPSRLDQ(low, low, piece)

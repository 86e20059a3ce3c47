"""Copies a narrow A to the stack, in the type that is multiplied and padded to whole steps."""

from peachpy.x86_64 import VMOVUPS, VPMOVSXBW, VPMOVZXBW, VPMOVZXWD, VPSLLD, VPXOR

from ...specs import MatMul, dtype_named
from ..asm.assembler import Assembler
from ..asm.syntax import Reg, at
from .control import repeat
from .moves import load_bytes

_PIECE = 16  # bytes of A at a time
_WIDEN = {("u8", "i16"): VPMOVZXBW, ("i8", "i16"): VPMOVSXBW, ("bf16", "f32"): VPMOVZXWD}


def stage_a(asm: Assembler, spec: MatMul, a: Reg) -> Reg:
    """Returns a pointer to the copy, whose rows are `spec.staged_row_bytes` apart."""
    staged, size = asm.general(), dtype_named(spec.dtype).size
    asm.note("stage A")
    asm.point_at_scratch(staged, "a", spec.m * spec.staged_row_bytes)
    widen = _WIDEN.get((spec.dtype, spec.operands[0]))
    moves = [(a, size * spec.strides[0]), (staged, spec.staged_row_bytes)]
    with asm.temporaries(1) as (register,), repeat(asm, "stage", spec.m, moves):
        for offset in range(0, size * spec.k, _PIECE):
            source, value = at(a, offset=offset), register.as_ymm if widen else register.as_xmm
            if (left := size * spec.k - offset) < _PIECE:
                load_bytes(register, a, offset, left)
                source = register.as_xmm
            if widen or left >= _PIECE:
                (widen or VMOVUPS)(value, source)
            if widen is VPMOVZXWD:
                VPSLLD(value, value, 16)
            elif not widen and spec.dtype == "i8":
                VPXOR(value, value, asm.table([0x80808080] * 4))
            VMOVUPS(at(staged, offset=offset * (2 if widen else 1)), value)
    return staged

"""The instructions of VNNI and AVX512-BF16, which are newer than PeachPy."""

from collections.abc import Callable

import peachpy.stream
from peachpy.x86_64 import operand as kinds
from peachpy.x86_64.instructions import Instruction

from .syntax import Operand

_Form = tuple[Callable[[Operand], bool], ...]


def _is_last_zmm(operand: Operand) -> bool:
    return bool(kinds.is_zmm(operand) or kinds.is_m512_m32bcst(operand))


def _is_last_ymm(operand: Operand) -> bool:
    return bool(kinds.is_ymm(operand) or kinds.is_m256(operand))


class _Extension(Instruction):  # type: ignore[misc]
    """Checks its operands and joins the stream, as PeachPy's own instructions do."""

    evex: _Form = (kinds.is_zmm, kinds.is_zmm, _is_last_zmm)
    vex: _Form = ()

    def __init__(self, *operands: Operand) -> None:
        super().__init__(type(self).__name__)
        self.operands = tuple(map(kinds.check_operand, operands))
        if self._fits(self.vex):
            self.prefix = "{vex} "  # or GNU as encodes it for AVX-512
        elif not self._fits(self.evex):
            raise SyntaxError(f"Invalid operand types: {self}")
        peachpy.stream.active_stream.add_instruction(self)

    def _fits(self, form: _Form) -> bool:
        return len(self.operands) == len(form) > 0 and all(
            is_kind(operand) for is_kind, operand in zip(form, self.operands, strict=True)
        )


class VPDPBUSD(_Extension):
    """Adds to each i32 of the first operand four products: u8 of the second, i8 of the third."""

    vex = (kinds.is_ymm, kinds.is_ymm, _is_last_ymm)


class VPDPWSSD(_Extension):
    """Adds to each i32 of the first operand two products of i16, and wraps."""

    vex = (kinds.is_ymm, kinds.is_ymm, kinds.is_ymm)


class VDPBF16PS(_Extension):
    """Adds to each f32 of the first operand two products of bf16, the upper pair's first."""


class VCVTNEPS2BF16(_Extension):
    """Rounds a vector of f32 to half a vector of bf16."""

    evex = (kinds.is_evex_ymm, _is_last_zmm)


class VCVTNE2PS2BF16(_Extension):
    """Rounds two vectors of f32 to one of bf16, whose lower half comes from the last operand."""

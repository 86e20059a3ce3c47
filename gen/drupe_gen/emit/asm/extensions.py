"""The instructions of VNNI and AVX512-BF16, which are newer than PeachPy."""

import peachpy.stream
from peachpy.x86_64 import operand as kinds
from peachpy.x86_64.instructions import Instruction

from .syntax import Operand

_EVEX = (kinds.is_zmm, kinds.is_zmm, lambda last: kinds.is_zmm(last) or kinds.is_m512_m32bcst(last))
_VEX = (kinds.is_ymm, kinds.is_ymm, lambda last: kinds.is_ymm(last) or kinds.is_m256(last))


class _Extension(Instruction):  # type: ignore[misc]
    """Checks its three operands and joins the stream, as PeachPy's own instructions do."""

    has_vex_form = False

    def __init__(self, *operands: Operand) -> None:
        super().__init__(type(self).__name__)
        self.operands = tuple(map(kinds.check_operand, operands))
        if self.has_vex_form and self._fits(_VEX):
            self.prefix = "{vex} "  # or GNU as encodes it for AVX-512
        elif not self._fits(_EVEX):
            raise SyntaxError(f"Invalid operand types: {self}")
        peachpy.stream.active_stream.add_instruction(self)

    def _fits(self, form: tuple[Operand, ...]) -> bool:
        return len(self.operands) == len(form) and all(
            is_kind(operand) for is_kind, operand in zip(form, self.operands, strict=True)
        )


class VPDPBUSD(_Extension):
    """Adds to each i32 of the first operand four products: u8 of the second, i8 of the third."""

    has_vex_form = True


class VDPBF16PS(_Extension):
    """Adds to each f32 of the first operand two products of bf16, the upper pair's first."""


class VCVTNE2PS2BF16(_Extension):
    """Rounds two vectors of f32 to one of bf16. The last operand fills the lower half."""

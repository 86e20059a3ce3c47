"""The two halves of a vector of floats, as doubles."""

import struct
from collections.abc import Sequence

from peachpy.x86_64 import (
    VCVTPD2PS,
    VCVTPS2PD,
    VEXTRACTF64X4,
    VEXTRACTF128,
    VFMADD213PD,
    VINSERTF64X4,
    VINSERTF128,
    VMOVAPS,
)

from ..asm.assembler import Assembler
from ..asm.lockstep import Lockstep, Regs
from ..asm.syntax import Mem, Reg


class Doubles(Lockstep):
    def __init__(self, asm: Assembler) -> None:
        super().__init__(asm, 2)
        self._wide = asm.isa.lanes == 16

    def constant(self, value: float) -> Mem:
        words = struct.unpack("<2I", struct.pack("<d", value))
        return self.asm.table(words * (self.asm.isa.lanes // 2))

    def widen(self, halves: Regs, floats: Reg) -> None:
        (VEXTRACTF64X4 if self._wide else VEXTRACTF128)(self._half(halves[1]), floats, 1)
        self(VCVTPS2PD, halves, [self._half(floats), self._half(halves[1])])

    def narrow(self, floats: Reg, halves: Regs) -> None:
        """Overwrites `halves`."""
        self(VCVTPD2PS, [self._half(register) for register in halves], halves)
        (VINSERTF64X4 if self._wide else VINSERTF128)(floats, halves[0], self._half(halves[1]), 1)

    def polynomial(self, result: Regs, x: Regs, coefficients: Sequence[float]) -> None:
        self(VMOVAPS, result, coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            self(VFMADD213PD, result, x, coefficient)

    def _half(self, register: Reg) -> Reg:
        return register.as_ymm if self._wide else register.as_xmm

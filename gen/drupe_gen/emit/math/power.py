"""alpha x^beta, with powf's special cases.

A large beta magnifies any error of the logarithm, so the work is done in double precision. That
also makes a result exact wherever a float can hold it: 3 to the power 2 is 9.
"""

import math
import struct
from collections.abc import Sequence

from peachpy.x86_64 import (
    VADDPD,
    VANDPS,
    VCVTPD2PS,
    VCVTPS2DQ,
    VCVTPS2PD,
    VDIVPD,
    VEXTRACTF64X4,
    VEXTRACTF128,
    VFMADD213PD,
    VFMADD231PD,
    VINSERTF64X4,
    VINSERTF128,
    VMAXPD,
    VMINPD,
    VMOVAPS,
    VMULPD,
    VPSLLD,
    VPSLLQ,
    VSUBPD,
    VXORPS,
)

from ..asm.assembler import Assembler
from ..asm.lockstep import Is, Lockstep, Regs
from ..asm.syntax import Mem, Reg
from .maths import split_log

# Taylor series: log2((1 + s) / (1 - s)) / s in powers of s^2, and 2^r.
_LOG2_RATIO = [2 / math.log(2) / k for k in range(1, 15, 2)]
_EXP2 = [math.prod([math.log(2)] * k) / math.factorial(k) for k in range(9)]
_ROUNDER = 1.5 * 2**52 + 1023  # adding it leaves a biased exponent in a double's low bits


def power(asm: Assembler, register: Reg, alpha: Reg, beta: Reg) -> None:
    op, x = Lockstep(asm, 1), [register]
    with op.temporaries(3) as (size, exponent, result):
        op.magnitude(size, x)
        split_log(op, size, exponent, result)
        # An infinite logarithm gives 0 and infinity their powers; but anything to the 0 is 1.
        op.replace(exponent, size, where=(size, Is.NOT_LESS, math.inf))
        op.replace(exponent, -math.inf, where=(size, Is.EQUAL, 0.0))
        op.replace(exponent, 0.0, where=(beta, Is.EQUAL, 0.0))
        _Doubles(asm).power(result[0], exponent[0], alpha, beta)

        asm.note("a negative x: odd powers keep its sign, and fractional ones are NaN")
        whole, sign, invalid = size, exponent, exponent
        op.round(whole, [beta])
        op(VCVTPS2DQ, sign, beta)
        op(VPSLLD, sign, sign, 31)
        op.replace(sign, 0.0, where=(whole, Is.NOT_EQUAL, beta))
        op(VANDPS, sign, sign, x)
        op(VXORPS, result, result, sign)
        op(VMOVAPS, invalid, result)
        op.replace(invalid, math.nan, where=(whole, Is.NOT_EQUAL, beta))
        op.replace(x, 0.0, where=(x, Is.EQUAL, -math.inf))
        op.replace(result, invalid, where=(x, Is.LESS, 0.0))
        op(VMOVAPS, x, result)


class _Doubles(Lockstep):
    """The two halves of a vector of floats, as doubles."""

    def __init__(self, asm: Assembler) -> None:
        super().__init__(asm, 2)
        wide = asm.isa.lanes == 16
        self._extract = VEXTRACTF64X4 if wide else VEXTRACTF128
        self._insert = VINSERTF64X4 if wide else VINSERTF128

    def constant(self, value: float) -> Mem:
        return self.asm.table(struct.unpack("<2I", struct.pack("<d", value)) * self._count)

    def power(self, mantissa: Reg, exponent: Reg, alpha: Reg, beta: Reg) -> None:
        """Replaces `mantissa` by alpha (mantissa 2^exponent)^beta."""
        with self.temporaries(4) as (s, y, t, p):
            self._widen(s, mantissa)
            self._widen(y, exponent)
            self(VADDPD, t, s, 1.0)
            self(VSUBPD, s, s, 1.0)
            self(VDIVPD, s, s, t)
            self(VMULPD, t, s, s)
            self._series(p, t, _LOG2_RATIO)
            self(VFMADD231PD, y, p, s)

            shared = exponent
            VCVTPS2PD(shared, self._half(beta))
            self(VMULPD, y, y, shared)
            for limit, bound in ((VMAXPD, -1000.0), (VMINPD, 1000.0)):
                VMOVAPS(shared, self.constant(bound))
                self(limit, y, shared, y)
            self(VADDPD, t, y, _ROUNDER)
            self(VSUBPD, s, t, _ROUNDER)
            self(VSUBPD, y, y, s)
            self._series(p, y, _EXP2)
            self(VPSLLQ, t, t, 52)
            self(VMULPD, p, p, t)
            VCVTPS2PD(shared, self._half(alpha))
            self(VMULPD, p, p, shared)

            self(VCVTPD2PS, [self._half(register) for register in p], p)
            self._insert(mantissa, p[0], self._half(p[1]), 1)

    @property
    def _count(self) -> int:
        return self.asm.isa.lanes // 2

    def _half(self, register: Reg) -> Reg:
        return register.as_ymm if self.asm.isa.lanes == 16 else register.as_xmm

    def _widen(self, halves: Regs, floats: Reg) -> None:
        self._extract(self._half(halves[1]), floats, 1)
        self(VCVTPS2PD, halves, [self._half(floats), self._half(halves[1])])

    def _series(self, result: Regs, x: Regs, coefficients: Sequence[float]) -> None:
        self(VMOVAPS, result, coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            self(VFMADD213PD, result, x, coefficient)

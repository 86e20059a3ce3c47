"""alpha x^beta, with powf's special cases.

A large beta magnifies any error of the logarithm, so the work is done in double precision. That
also makes a result exact wherever a float can hold it: 3 to the power 2 is 9.
"""

import math

from peachpy.x86_64 import (
    VADDPD,
    VANDPS,
    VCVTPS2DQ,
    VDIVPD,
    VFMADD231PD,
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
from ..asm.lockstep import Is, Lockstep
from ..asm.syntax import Reg
from .doubles import Doubles
from .maths import split_log

# Taylor series: log2((1 + s) / (1 - s)) / s in powers of s^2, and 2^r.
_LOG2_RATIO = [2 / math.log(2) / k for k in range(1, 15, 2)]
_EXP2 = [math.prod([math.log(2)] * k) / math.factorial(k) for k in range(9)]
_ROUNDER = 1.5 * 2**52 + 1023  # adding it leaves a biased exponent in a double's low bits


def power(asm: Assembler, register: Reg, alpha: Reg | None, beta: Reg) -> None:
    op, x = Lockstep(asm, 1), [register]
    with op.temporaries(3) as (size, exponent, result):
        op.magnitude(size, x)
        split_log(op, size, exponent, result)
        # An infinite logarithm gives 0 and infinity their powers; but anything to the 0 is 1.
        op.replace(exponent, size, where=(size, Is.NOT_LESS, math.inf))
        op.replace(exponent, -math.inf, where=(size, Is.EQUAL, 0.0))
        op.replace(exponent, 0.0, where=(beta, Is.EQUAL, 0.0))
        _positive_power(Doubles(asm), result[0], exponent[0], alpha, beta)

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


def _positive_power(
    op: Doubles, mantissa: Reg, exponent: Reg, alpha: Reg | None, beta: Reg
) -> None:
    """Replaces `mantissa` by alpha (mantissa 2^exponent)^beta."""
    with op.temporaries(4) as (s, y, t, p):
        op.widen(s, mantissa)
        op.widen(y, exponent)
        op(VADDPD, t, s, 1.0)
        op(VSUBPD, s, s, 1.0)
        op(VDIVPD, s, s, t)
        op(VMULPD, t, s, s)
        op.polynomial(p, t, _LOG2_RATIO)
        op(VFMADD231PD, y, p, s)

        op.widen(t, beta)
        op(VMULPD, y, y, t)
        for limit, bound in ((VMAXPD, -1000.0), (VMINPD, 1000.0)):
            VMOVAPS(t[0], op.constant(bound))
            op(limit, y, t[0], y)
        op(VADDPD, t, y, _ROUNDER)
        op(VSUBPD, s, t, _ROUNDER)
        op(VSUBPD, y, y, s)
        op.polynomial(p, y, _EXP2)
        op(VPSLLQ, t, t, 52)
        op(VMULPD, p, p, t)
        if alpha is not None:
            op.widen(t, alpha)
            op(VMULPD, p, p, t)
        op.narrow(mantissa, p)

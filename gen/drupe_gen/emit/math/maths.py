"""The exponential and its kin, for both vector widths. scripts/fit_polynomials.py fits the numbers.

`exp`, `expm1`, `logistic` and `tanh` work in place on a list of registers, whose chains they
interleave. Each takes two temporaries for each register, and no mask or general register. They keep
a NaN, saturate, and are within 3 ulp.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum

from peachpy.x86_64 import (
    KORTESTW,
    VADDPS,
    VCMPPS,
    VCVTDQ2PS,
    VDIVPS,
    VFMADD213PS,
    VFMADD231PS,
    VFNMADD231PS,
    VMULPS,
    VPADDD,
    VPMINUD,
    VPSLLD,
    VPSRAD,
    VPSRLD,
    VPSUBD,
    VRNDSCALEPS,
    VROUNDPS,
    VSUBPS,
    VTESTPS,
    VXORPS,
    k7,
)

from ..asm.assembler import Assembler, Bits
from ..asm.lockstep import SIGN, Is, Lockstep, Regs
from ..asm.syntax import Operand

EXPM1 = (0.5, 0.16666579, 0.04166676, 0.008362959, 0.0013905825)  # (expm1(r) - r) / r^2
EXP = (1.0, 1.0, *EXPM1)
# (log(1 + f) - f) / f^2
LOG1P = (
    *(-0.49999997, 0.3333333, -0.2500094, 0.20001142, -0.16620775),
    *(0.1420474, -0.13191077, 0.12743877, -0.07510565),
)

LN2_HIGH = 0.693145751953125  # short enough that its product with an exponent is exact
LN2_LOW = math.log(2) - LN2_HIGH

ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's low bits
BIAS = 127
GREATEST = 3.4028234663852886e38  # of the finite floats

# What split_exp takes: 2^n is then a product of two normal numbers.
LEAST_EXPONENT, GREATEST_EXPONENT = -174.0, 89.0


class Rounding(IntEnum):
    DOWN = 9
    UP = 10
    TO_ZERO = 11


def scaled(coefficients: Sequence[float], factor: float) -> list[float]:
    """The coefficients of p(factor x)."""
    return [c * factor**k for k, c in enumerate(coefficients)]


def round_by(op: Lockstep, x: Regs, rounding: Rounding) -> None:
    op(VRNDSCALEPS if op.asm.isa.has_masks else VROUNDPS, x, x, int(rounding))


def test_any(op: Lockstep, left: Regs, predicate: Is, right: Operand) -> None:
    """Sets the zero flag unless the comparison holds in some lane of one register."""
    if op.asm.isa.has_masks:
        op(VCMPPS, k7, left, right, int(predicate))
        KORTESTW(k7, k7)
    else:
        with op.temporaries(1) as (mask,):
            op(VCMPPS, mask, left, right, int(predicate))
            op(VTESTPS, mask, mask)


def exp(asm: Assembler, x: Regs) -> None:
    op = Lockstep(asm, len(x))
    op.clamp(x, LEAST_EXPONENT, GREATEST_EXPONENT)
    with op.temporaries(1) as (n,):
        split_exp(op, x, n)
        scale(op, x, n)


def exp_of_negative(op: Lockstep, x: Regs) -> None:
    """A shorter exp, for x of at most 0."""
    op.clamp(x, low=-88.0)  # where the power is 0
    with op.temporaries(2) as (power, p):
        _reduce(op, x, power, p, BIAS)
        op.polynomial(p, x, EXP)
        op(VPSLLD, power, power, 23)
        op(VMULPS, x, p, power)


def expm1(asm: Assembler, x: Regs) -> None:
    """exp(x) - 1, for x taken as at most 20."""
    op = Lockstep(asm, len(x))
    op.clamp(x, -20.0, 20.0)
    with op.temporaries(2) as (power, p):
        _reduce(op, x, power, p, BIAS)
        op.polynomial(p, x, EXPM1)
        op(VMULPS, p, p, x)
        op(VFMADD213PS, x, p, x)
        op(VPSLLD, power, power, 23)
        op(VSUBPS, p, power, 1.0)
        op(VFMADD213PS, x, power, p)


def logistic(asm: Assembler, x: Regs) -> None:
    op = Lockstep(asm, len(x))
    op(VXORPS, x, x, asm.constant(SIGN))
    op.clamp(x, -20.0, 89.0)  # at the top the power is infinity, and the result 0
    with op.temporaries(2) as (power, p):
        _reduce(op, x, power, p, BIAS)
        op.polynomial(p, x, EXP)
        op(VPSLLD, power, power, 23)
        one = x[0]
        op.load([one], 1.0)
        op(VFMADD213PS, p, power, one)
        for result, divisor in reversed(list(zip(x, p, strict=True))):  # `one` goes last
            VDIVPS(result, one, divisor)


def times_logistic(op: Lockstep, x: Regs, y: Regs, low: Regs | None = None) -> None:
    """x / (1 + exp(-y - low)), for y from -120 to 30. Below -69, |x| is at least 1. Overwrites y.

    There the exponential may overflow while the result is still normal. So its power of two stops
    at 2^100, and the rest is taken from the exponent of x.
    """
    with op.temporaries(2) as (power, p):
        _reduce(op, y, power, p, BIAS, sign=-1)
        if low is not None:
            op(VADDPS, y, y, low)
        op.polynomial(p, y, scaled(EXP, -1.0))
        op(VPSLLD, y, power, 23)
        op(VPMINUD, power, y, op.asm.constant(Bits(BIAS + 100 << 23)))
        op(VPSUBD, y, power, y)
        op(VPADDD, x, x, y)
        op(VFMADD213PS, p, power, 1.0)
        op(VDIVPS, x, x, p)


def tanh(asm: Assembler, x: Regs) -> None:
    """expm1(2x) / (expm1(2x) + 2), which does not cancel near 0."""
    op = Lockstep(asm, len(x))
    op(VADDPS, x, x, x)
    expm1(asm, x)
    with op.temporaries(1) as (divisor,):
        op(VADDPS, divisor, x, 2.0)
        op(VDIVPS, x, x, divisor)


def split_exp(op: Lockstep, x: Regs, n: Regs, low: Regs | None = None) -> None:
    """Writes exp(x + low) as x * 2^n, where x ends near 1 and `n` is for `scale` or `powers`.

    A caller that scales last keeps results for which the exponential itself would underflow. `low`
    is the rounding error of x, which the exponential would magnify a hundredfold.
    """
    with op.temporaries(1) as (p,):
        _reduce(op, x, n, p, 2 * BIAS)
        if low is not None:
            op(VADDPS, x, x, low)
        op.polynomial(p, x, (1.0, *EXPM1))
        op(VFMADD213PS, x, p, 1.0)


@contextmanager
def powers(op: Lockstep, n: Regs) -> Iterator[tuple[Regs, Regs]]:
    """Two factors of split_exp's 2^n, which may not fit one float. One of them replaces `n`."""
    with op.temporaries(1) as (half,):
        op(VPSRLD, half, n, 1)
        op(VPSUBD, n, n, half)
        op(VPSLLD, half, half, 23)
        op(VPSLLD, n, n, 23)
        yield half, n


def scale(op: Lockstep, x: Regs, n: Regs) -> None:
    """Multiplies x by split_exp's 2^n. Overwrites `n`."""
    with powers(op, n) as factors:
        op.product(x, x, *factors)


def log(asm: Assembler, x: Regs) -> None:
    """Takes three temporaries for each register, and what `Lockstep.replace` takes."""
    op = Lockstep(asm, len(x))
    with op.temporaries(3) as (exponent, f, result):
        split_log(op, x, exponent, f)
        op(VSUBPS, f, f, 1.0)
        op.polynomial(result, f, LOG1P)
        op(VMULPS, result, result, f)
        op(VFMADD213PS, result, f, f)
        op(VFMADD231PS, result, exponent, LN2_LOW)
        op(VFMADD231PS, result, exponent, LN2_HIGH)
        op.replace(result, -math.inf, where=(x, Is.EQUAL, 0.0))
        op.replace(result, math.nan, where=(x, Is.LESS, 0.0))
        op.replace(x, result, where=(x, Is.LESS, math.inf))


def split_log(op: Lockstep, x: Regs, exponent: Regs, mantissa: Regs) -> None:
    """Writes a positive normal x as mantissa * 2^exponent, the mantissa as near 1 as can be."""
    op(VPSUBD, exponent, x, math.sqrt(0.5))
    op(VPSRAD, exponent, exponent, 23)
    op(VPSLLD, mantissa, exponent, 23)
    op(VPSUBD, mantissa, x, mantissa)
    op(VCVTDQ2PS, exponent, exponent)


def _reduce(op: Lockstep, x: Regs, n: Regs, spare: Regs, bias: int, sign: int = 1) -> None:
    """Takes the nearest multiple of ln 2 from x. `n` gets bias + sign * count in low bits."""
    op.load(n, ROUNDER + bias)
    op(VFMADD231PS, n, x, sign / math.log(2))
    op(VSUBPS, spare, n, ROUNDER + bias)
    op(VFNMADD231PS, x, spare, sign * LN2_HIGH)
    op(VFNMADD231PS, x, spare, sign * LN2_LOW)

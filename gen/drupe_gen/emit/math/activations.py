"""The arithmetic of each eltwise kind, in place on a list of registers.

Several kinds fall off as exp(y) in their negative tail. Two things keep them accurate there: the
rounding error of y is carried along, and the exponential's power of two is applied last.
"""

import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from peachpy.x86_64 import (
    JMP,
    JNZ,
    VADDPS,
    VANDPS,
    VCMPPS,
    VDIVPS,
    VFMADD132PS,
    VFMADD213PS,
    VFMADD231PS,
    VFMSUB213PS,
    VFMSUB231PS,
    VFNMADD231PS,
    VMAXPS,
    VMINPS,
    VMOVAPS,
    VMULPS,
    VORPS,
    VPMAXSD,
    VPMINSD,
    VPSLLD,
    VSQRTPS,
    VSUBPS,
    VTESTPS,
    VXORPS,
    k7,
)

from ...eltwise import KINDS
from ...errors import GenError
from ..asm.lockstep import SIGN, Is, Lockstep, Regs
from ..asm.syntax import Operand, Reg
from . import maths
from .angles import arc_tangent, sine
from .maths import Rounding
from .power import power

# log(1 + e) / e, for e from 0 to 1
LOG1P_RATIO = (
    *(1.0, -0.4999993, 0.33330464, -0.24958019, 0.19692102),
    *(-0.1534488, 0.10661128, -0.05745723, 0.020086242, -0.0032904686),
)
# (a + 2) exp(a^2 / 2) P(X > a) of a standard normal X, in powers of a / (a + 2) - 1/2
NORMAL_TAIL = (
    *(0.672408, -0.66280884, 0.115193106, 0.29376006, -0.007710326, -0.21587145),
    *(-0.121209614, 0.11215466, 0.18603218, 0.017804649, -0.07843262),
)
# log(erfc(a)) / a, for a from 0 to 4
ERF_EXPONENT = (
    *(-1.1283792, -0.63661504, -0.102832586, 0.019404348, -0.00038283688),
    *(-0.0010532219, 0.0002619778, -4.746136e-06, -4.280802e-06),
)
# P(a)^16 is 1 / share(a), less 1 for a logistic, where a gate takes share(|x|) |x| from max(x, 0)
SILU_ROOT = (1.0000002, 0.06249858, 0.0019549425, 3.985891e-05, 7.831227e-07)
GELU_ERF_ROOT = (
    *(1.0442739, 0.052073102, 0.022087175, 0.0034044064),
    *(5.4323373e-05, 4.5809036e-05, 6.3062416e-06),
)
GELU_TANH_ROOT = (
    *(0.9999999, 0.099739954, 0.0049441, 0.004702438),
    *(0.000349978, 8.8658366e-05, -1.2319124e-05, 4.476328e-06),
)


class Parameters(NamedTuple):
    alpha: Reg
    beta: Reg


Function = Callable[[Lockstep, Regs, Parameters], None]

_EMITTERS: dict[str, tuple[Function, int]] = {}


def emits(kind: str, vectors: int = 1) -> Callable[[Function], Function]:
    """Marks a kind's emitter, which takes so many `vectors` at once. Long ones take fewer."""

    def register(function: Function) -> Function:
        if kind not in KINDS:
            raise GenError(f"{kind} has an emitter, but no Kind in gen/drupe_gen/eltwise.py")
        _EMITTERS[kind] = function, vectors
        return function

    return register


def emitter_for(kind: str) -> tuple[Function, int]:
    if kind not in _EMITTERS:
        raise GenError(
            f'the eltwise kind {kind} has no emitter. Write @emits("{kind}") above a '
            "function(op, x, given) in gen/drupe_gen/emit/math/activations.py"
        )
    return _EMITTERS[kind]


@emits("relu", vectors=4)
def _relu(op: Lockstep, x: Regs, given: Parameters) -> None:
    with op.temporaries(1) as (sloped,), op.asm.temporaries(1) as floor:
        # With a slope of 0, minus infinity is first raised to 0, as their product is a NaN.
        one = Lockstep(op.asm, 1)
        one.load(floor, -math.inf)
        one.replace(floor, 0.0, where=(given.alpha, Is.EQUAL, 0.0))
        op(VMAXPS, x, floor[0], x)
        op(VMULPS, sloped, x, given.alpha)
        op.replace(x, sloped, where=(x, Is.LESS, 0.0))


@emits("elu", vectors=2)
def _elu(op: Lockstep, x: Regs, given: Parameters) -> None:
    with op.temporaries(1) as (curved,):
        op(VMOVAPS, curved, x)
        maths.expm1(op.asm, curved)
        op(VMULPS, curved, curved, given.alpha)
        op.replace(x, curved, where=(x, Is.LESS, 0.0))


@emits("selu")
def _selu(op: Lockstep, x: Regs, given: Parameters) -> None:
    """Multiplies by alpha and beta at once, as a small alpha alone may flush a tiny result."""
    with op.temporaries(1) as (curved,):
        op(VMOVAPS, curved, x)
        maths.expm1(op.asm, curved)
        with op.temporaries(1) as (scaled,):
            op(VMULPS, scaled, given.alpha, given.beta)
            op(VMULPS, scaled, scaled, curved)
            op(VMULPS, x, x, given.beta)
            op.replace(x, scaled, where=(curved, Is.LESS, 0.0))


@emits("celu")
def _celu(op: Lockstep, x: Regs, given: Parameters) -> None:
    with op.temporaries(1) as (curved,):
        op(VDIVPS, curved, x, given.alpha)
        # Close to 0 the function is x itself, and the quotient may have been flushed.
        with op.temporaries(1) as (y,):
            op(VMOVAPS, y, curved)
            maths.expm1(op.asm, curved)
            op(VMULPS, curved, curved, given.alpha)
            op.replace(x, curved, where=(y, Is.LESS, -1e-10))


@emits("erf", vectors=3)
def _erf(op: Lockstep, x: Regs, _: Parameters) -> None:
    with op.temporaries(1) as (y,):
        with op.temporaries(1) as (a,):
            op.magnitude(a, x)
            op.clamp(a, high=4.0)
            op.polynomial(y, a, ERF_EXPONENT)
            op(VMULPS, y, y, a)
        maths.expm1(op.asm, y)
        op.magnitude(y, y)
        op(VANDPS, x, x, op.asm.constant(SIGN))
        op(VORPS, x, x, y)


@emits("sign")
def _sign(op: Lockstep, x: Regs, _: Parameters) -> None:
    op.replace(x, 1.0, where=(x, Is.GREATER, 0.0))
    op.replace(x, -1.0, where=(x, Is.LESS, 0.0))


@emits("reciprocal")
def _reciprocal(op: Lockstep, x: Regs, _: Parameters) -> None:
    with op.asm.temporaries(1) as one:
        op.load(one, 1.0)
        op(VDIVPS, x, one[0], x)


@emits("rsqrt")
def _rsqrt(op: Lockstep, x: Regs, given: Parameters) -> None:
    op(VSQRTPS, x, x)
    _reciprocal(op, x, given)


@emits("softsign")
def _softsign(op: Lockstep, x: Regs, _: Parameters) -> None:
    op.clamp(x, -1e30, 1e30)
    with op.temporaries(1) as (divisor,):
        op.magnitude(divisor, x)
        op(VADDPS, divisor, divisor, 1.0)
        op(VDIVPS, x, x, divisor)


@emits("quantize", vectors=2)
def _quantize(op: Lockstep, x: Regs, given: Parameters) -> None:
    op(VDIVPS, x, x, given.alpha)
    op.round(x, x)
    op(VADDPS, x, x, given.beta)


@emits("dequantize", vectors=4)
def _dequantize(op: Lockstep, x: Regs, given: Parameters) -> None:
    op(VSUBPS, x, x, given.beta)
    op(VMULPS, x, x, given.alpha)


@emits("linear", vectors=4)
def _linear(op: Lockstep, x: Regs, given: Parameters) -> None:
    op(VFMADD213PS, x, given.alpha, given.beta)


@emits("clip", vectors=4)
def _clip(op: Lockstep, x: Regs, given: Parameters) -> None:
    op(VMAXPS, x, given.alpha, x)
    op(VMINPS, x, given.beta, x)


@emits("hardsigmoid", vectors=4)
def _hardsigmoid(op: Lockstep, x: Regs, given: Parameters) -> None:
    _linear(op, x, given)
    op.clamp(x, 0.0, 1.0)


@emits("hardswish", vectors=4)
def _hardswish(op: Lockstep, x: Regs, given: Parameters) -> None:
    """A gate of 0 gives 0, even if x is infinite."""
    asm = op.asm
    with op.temporaries(1) as (gate,):
        op(VMOVAPS, gate, x)
        _linear(op, gate, given)
        if asm.isa.has_masks:
            op.clamp(gate, 0.0, 1.0)
            for value, share in zip(x, gate, strict=True):
                VCMPPS(k7, share, op.constant(0.0), int(Is.NOT_EQUAL))
                VMULPS(value(k7.z), value, share)
            return
        # As integers, which more of the core's pipes can compare. x itself carries a NaN through.
        op(VPMAXSD, gate, gate, 0.0)
        op(VPMINSD, gate, gate, 1.0)
        falling, finite = asm.label("falling"), asm.label("finite")
        VTESTPS(given.alpha, given.alpha)
        JNZ(falling)
        op.clamp(x, low=-maths.GREATEST)
        JMP(finite)
        asm.place(falling)
        op.clamp(x, high=maths.GREATEST)
        asm.place(finite)
        op(VMULPS, x, x, gate)


@emits("soft_relu", vectors=2)
def _soft_relu(op: Lockstep, x: Regs, given: Parameters) -> None:
    """(max(y, 0) + log(1 + exp(-|y|))) / alpha, where y = alpha x."""
    with op.temporaries(2) as (tail, n):
        with op.temporaries(1) as (low,), op.asm.temporaries(1) as (negative,):
            VORPS(negative, given.alpha, op.asm.constant(SIGN))
            op.magnitude(n, x)
            _exact_product(op, tail, low, n, negative)
            _limit(op, tail, low)
            maths.split_exp(op, tail, n, low)
        with maths.powers(op, n) as factors, op.temporaries(2) as (e, ratio):
            op.product(e, tail, *factors)
            op.polynomial(ratio, e, LOG1P_RATIO)
            op(VMULPS, tail, tail, ratio)
            op(VDIVPS, tail, tail, given.alpha)
            op.product(tail, tail, *factors)
        op(VMULPS, n, x, given.alpha)
        op.replace(x, 0.0, where=(n, Is.AT_MOST, 0.0))
        op(VADDPS, x, x, tail)


@emits("swish", vectors=2)
def _swish(op: Lockstep, x: Regs, given: Parameters) -> None:
    with op.temporaries(2) as (y, low):
        _exact_product(op, y, low, x, given.alpha)
        _gate(op, x, y, low, _logistic_gate)


@emits("silu", vectors=3)
def _silu(op: Lockstep, x: Regs, _: Parameters) -> None:
    with op.temporaries(1) as (y,):
        op.clamp(x, low=-100.0)  # where the result is 0
        op.load(y[-1:], 20.0)
        op(VMINPS, y, y[-1], x)
        maths.times_logistic(op, x, y)


@emits("gelu_tanh", vectors=2)
def _gelu_tanh(op: Lockstep, x: Regs, _: Parameters) -> None:
    """x logistic(x u), where u = a + b x^2."""
    a = math.sqrt(8 / math.pi)
    b = 0.044715 * a
    a_high = round(a * 2**20) / 2**20  # so that a_high - u is exact
    b_high: float = struct.unpack("f", struct.pack("f", b))[0]
    op.clamp(x, low=-11.0)  # where the result is 0
    with op.temporaries(2) as (y, low):
        with op.temporaries(3) as (u, lost, held):
            square = y
            op.load(held[-1:], 6.0)
            op(VMINPS, held, held[-1], x)
            _exact_product(op, square, low, held, held)
            op.load(lost, a_high)
            op(VMOVAPS, u, lost)
            op(VFMADD231PS, u, square, b_high)
            op(VSUBPS, lost, lost, u)
            op(VFMADD231PS, lost, square, b_high)
            op(VFMADD231PS, lost, low, b_high)
            op(VFMADD231PS, lost, square, b - b_high)
            op(VADDPS, low, lost, a - a_high)  # all that u lacks
            op(VMULPS, y, held, u)
            op(VFMSUB213PS, u, held, y)
            op(VFMADD213PS, low, held, u)
        maths.times_logistic(op, x, y, low)


@emits("mish", vectors=2)
def _mish(op: Lockstep, x: Regs, _: Parameters) -> None:
    with op.temporaries(1) as (y,):
        op(VMOVAPS, y, x)
        _gate(op, x, y, None, _mish_gate)


@emits("gelu_erf", vectors=3)
def _gelu_erf(op: Lockstep, x: Regs, _: Parameters) -> None:
    """max(x, 0) - a P(X > a), where a = |x|. That product is w exp(-a^2 / 2) tail(w)."""
    with op.temporaries(3) as (a, w, n), op.asm.temporaries(1) as (spare,):
        op.magnitude(a, x)
        op.load([spare], 13.25)  # where the power of two below becomes 0
        op(VMINPS, a, spare, a)
        op.load(w, 0.5)
        op(VFMADD231PS, w, a, 0.25)
        op(VDIVPS, w, a, w)  # 4a / (a + 2)

        op.load([spare], maths.ROUNDER)
        op(VMULPS, n, a, a)
        op(VFMADD132PS, n, spare, -0.5 / math.log(2))
        op(VSUBPS, n, n, spare)
        for r, count in zip(a, n, strict=True):  # r = a^2 + 2n ln 2, with a^2 never rounded
            VMULPS(spare, count, op.constant(2 * maths.LN2_HIGH))
            VFMADD213PS(r, r, spare)
        op(VFMADD231PS, a, n, 2 * maths.LN2_LOW)
        op(VADDPS, n, n, maths.ROUNDER + maths.BIAS)
        op(VPSLLD, n, n, 23)

        op(VMULPS, n, n, w)
        for r, result in zip(a, n, strict=True):
            Lockstep(op.asm, 1).polynomial([spare], [r], maths.scaled(maths.EXP, -0.5))
            VMULPS(result, result, spare)

        op(VSUBPS, w, w, 2.0)
        op.polynomial(a, w, [c / 4 for c in maths.scaled(NORMAL_TAIL, 0.25)])
        op(VMAXPS, x, x, 0.0)
        op(VFNMADD231PS, x, n, a)  # fused, since the product alone may be flushed


def _coarse(root: Sequence[float], logistic: bool) -> Function:
    """max(x, 0) - a / P(a)^16, where a = |x|, with 1 added to a logistic's divisor."""

    def emit(op: Lockstep, x: Regs, _: Parameters) -> None:
        with op.temporaries(2) as (a, p):
            op.magnitude(a, x)
            op(VPMINSD, a, a, 1000.0)  # where the power is infinite
            op.polynomial(p, a, root)
            for _squaring in range(3):
                op(VMULPS, p, p, p)
            op(*((VFMADD213PS, p, p, 1.0) if logistic else (VMULPS, p, p, p)))
            op(VDIVPS, a, a, p)
            op.load(p[:1], 0.0)
            op(VMAXPS, x, p[0], x)
            op(VSUBPS, x, x, a)

    return emit


def _exact_product(op: Lockstep, high: Regs, low: Regs, a: Regs, b: Operand) -> None:
    """high + low = a b"""
    op(VMULPS, high, a, b)
    op(VMOVAPS, low, high)
    op(VFMSUB231PS, low, a, b)


def _limit(op: Lockstep, y: Regs, low: Regs | None) -> None:
    """Clamps y to the range where exp(y) matters, and `low`, which may be huge or a NaN beyond."""
    op.clamp(y, maths.LEAST_EXPONENT, 20.0)
    if low is not None:
        op(VMAXPS, low, low, -1e-4)
        op(VMINPS, low, low, 1e-4)


def _gate(
    op: Lockstep, x: Regs, y: Regs, low: Regs | None, gate: Callable[[Lockstep, Regs, Regs], None]
) -> None:
    """x e g(e), where e = exp(y + low). `gate(op, p, e)` multiplies p by g(e)."""
    op.replace(x, 0.0, where=(y, Is.LESS, maths.LEAST_EXPONENT))  # even if x is infinite
    _limit(op, y, low)
    with op.temporaries(1) as (n,):
        maths.split_exp(op, y, n, low)
        with maths.powers(op, n) as factors, op.temporaries(1) as (e,):
            op.product(e, y, *factors)
            gate(op, y, e)
            op.product(x, x, y, *factors)


def _logistic_gate(op: Lockstep, p: Regs, e: Regs) -> None:
    op(VADDPS, e, e, 1.0)
    op(VDIVPS, p, p, e)


def _mish_gate(op: Lockstep, p: Regs, e: Regs) -> None:
    """tanh(log(1 + e)) = e (e + 2) / (e (e + 2) + 2)"""
    with op.temporaries(1) as (more,):
        op(VADDPS, more, e, 2.0)
        op(VMULPS, p, p, more)
        op(VFMADD213PS, e, more, 2.0)
    op(VDIVPS, p, p, e)


emits("tanh", vectors=4)(lambda op, x, _: maths.tanh(op.asm, x))
emits("square", vectors=2)(lambda op, x, _: op(VMULPS, x, x, x))
emits("abs", vectors=2)(lambda op, x, _: op.magnitude(x, x))
emits("sqrt", vectors=2)(lambda op, x, _: op(VSQRTPS, x, x))
emits("logistic", vectors=4)(lambda op, x, _: maths.logistic(op.asm, x))
emits("exp", vectors=4)(lambda op, x, _: maths.exp(op.asm, x))
emits("log", vectors=2)(lambda op, x, _: maths.log(op.asm, x))
emits("pow")(lambda op, x, given: power(op.asm, x[0], *given))
emits("round", vectors=2)(lambda op, x, _: op.round(x, x))
emits("sin")(lambda op, x, _: sine(op, x))
emits("cos")(lambda op, x, _: sine(op, x, phase=0.25))
emits("floor")(lambda op, x, _: maths.round_by(op, x, Rounding.DOWN))
emits("ceil")(lambda op, x, _: maths.round_by(op, x, Rounding.UP))
emits("trunc")(lambda op, x, _: maths.round_by(op, x, Rounding.TO_ZERO))
emits("neg")(lambda op, x, _: op(VXORPS, x, x, op.asm.constant(SIGN)))
emits("not")(lambda op, x, _: op.indicate(x, where=(x, Is.EQUAL, 0.0)))
emits("silu_coarse", vectors=4)(_coarse(SILU_ROOT, logistic=True))
emits("gelu_erf_coarse", vectors=4)(_coarse(GELU_ERF_ROOT, logistic=False))
emits("gelu_tanh_coarse", vectors=4)(_coarse(GELU_TANH_ROOT, logistic=True))
emits("atan")(lambda op, x, _: arc_tangent(op, x))

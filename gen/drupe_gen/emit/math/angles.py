"""Sine and cosine of any float, whose angle is reduced in double precision, and the arc tangent."""

import math
from collections.abc import Sequence

from peachpy.x86_64 import (
    JZ,
    VADDPD,
    VANDPS,
    VDIVPS,
    VFMADD213PS,
    VFMADD231PD,
    VMAXPD,
    VMINPD,
    VMINPS,
    VMOVAPS,
    VMULPD,
    VMULPS,
    VORPS,
    VRNDSCALEPD,
    VROUNDPD,
    VSUBPD,
    VSUBPS,
)

from ..asm.lockstep import SIGN, Is, Lockstep, Regs
from ..asm.syntax import Reg
from .doubles import Doubles
from .maths import test_any

# (sin(r) - r) / r^3, in powers of r^2
SINE = (-0.16666667, 0.008333395, -0.00019853505, 2.8331835e-06, -4.005693e-08)
# (atan(t) - t) / t^3, in powers of t^2
ARC_TANGENT = (
    *(-0.3333314, 0.19993466, -0.14208432, 0.106553525),
    *(-0.07529061, 0.042935044, -0.016196271, 0.0028775514),
)

# These add up to 1 / 2 pi. All but the last have 29 bits, so their products with a float are exact.
_TURN = [
    float.fromhex(part)
    for part in (
        *("0x1.45f306cp-3", "0x1.c9c882ap-31", "0x1.4fe13a8p-61"),
        *("0x1.f47d4d3p-88", "0x1.dc0db62p-118", "0x1.2b3278872084p-147"),
    )
]
_SHORT_TURN = (_TURN[0], math.fsum(_TURN[1:]))
_LARGE = 2.0**24  # from this angle on, _SHORT_TURN is not precise enough


def sine(op: Lockstep, x: Regs, phase: float = 0.0) -> None:
    """sin(x + phase turns), of one register."""
    with op.temporaries(2) as (r, other):
        _reduce(Doubles(op.asm), r[0], x[0], _SHORT_TURN, phase)
        op.magnitude(other, x)
        test_any(op, other, Is.AT_LEAST, _LARGE)
        with op.asm.skipped(JZ, "reduced"):
            _reduce(Doubles(op.asm), x[0], x[0], _TURN, phase)
            op.replace(r, x, where=(other, Is.AT_LEAST, _LARGE))
        op(VMULPS, other, r, r)
        op.polynomial(x, other, SINE)
        op(VMULPS, x, x, other)
        op(VFMADD213PS, x, r, r)


def arc_tangent(op: Lockstep, x: Regs) -> None:
    """A polynomial for |x| up to 1, and pi / 2 - atan(1 / |x|) beyond."""
    with op.temporaries(4) as (size, t, square, p):
        op.magnitude(size, x)
        op.load(t, 1.0)
        op(VDIVPS, t, t, size)
        op(VMINPS, t, t, size)
        op(VMULPS, square, t, t)
        op.polynomial(p, square, ARC_TANGENT)
        op(VMULPS, p, p, square)
        op(VFMADD213PS, p, t, t)
        op.load(t, math.pi / 2)
        op(VSUBPS, t, t, p)
        op.replace(p, t, where=(size, Is.GREATER, 1.0))
        op(VANDPS, x, x, op.asm.constant(SIGN))
        op(VORPS, x, x, p)


def _reduce(op: Doubles, result: Reg, angle: Reg, parts: Sequence[float], phase: float) -> None:
    """The angle within a quarter turn of 0 that has the same sine."""
    nearest = VRNDSCALEPD if op.asm.isa.has_masks else VROUNDPD
    with op.temporaries(4) as (x, turns, term, whole):

        def drop_whole_turns(value: Regs) -> None:
            op(nearest, whole, value, 8)
            op(VSUBPD, value, value, whole)

        op.widen(x, angle)
        op(VMULPD, turns, x, parts[0])
        drop_whole_turns(turns)
        if phase:
            op(VADDPD, turns, turns, phase)
        for part in parts[1:-1]:
            op(VMULPD, term, x, part)
            drop_whole_turns(term)
            op(VADDPD, turns, turns, term)
            drop_whole_turns(turns)
        op(VFMADD231PD, turns, x, parts[-1])
        drop_whole_turns(turns)
        for limit, mirror in ((VMINPD, 0.5), (VMAXPD, -0.5)):
            op(VMOVAPS, term, mirror)
            op(VSUBPD, term, term, turns)
            op(limit, turns, turns, term)
        op(VMULPD, turns, turns, 2 * math.pi)
        op.narrow(result, turns)

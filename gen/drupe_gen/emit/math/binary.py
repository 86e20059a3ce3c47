"""The arithmetic of each binary and ternary kind. The result replaces the first operand."""

import math
from collections.abc import Callable
from typing import Any

from peachpy.x86_64 import (
    JMP,
    JZ,
    VADDPS,
    VANDPS,
    VCVTDQ2PS,
    VDIVPS,
    VFMADD213PS,
    VFNMADD213PS,
    VMAXPS,
    VMINPS,
    VMOVAPS,
    VMULPS,
    VORPS,
    VPMAXSD,
    VPSRAD,
    VPSUBD,
    VSUBPS,
    VXORPS,
)

from ..asm.assembler import Bits
from ..asm.lockstep import SIGN, Is, Lockstep, Regs
from .maths import GREATEST, Rounding, round_by, test_any
from .power import power

# Called with the lockstep and a list of registers for each operand. It keeps all but the first.
Function = Callable[..., None]

_EXPONENT, _MANTISSA = Bits(0x7F800000), Bits(0x007FFFFF)


def _arithmetic(instruction: Any) -> Function:
    return lambda op, x, y: op(instruction, x, x, y)


def _comparison(predicate: Is) -> Function:
    return lambda op, x, y: op.indicate(x, where=(x, predicate, y))


def _extreme(instruction: Any) -> Function:
    def emit(op: Lockstep, x: Regs, y: Regs) -> None:
        op(instruction, x, y, x)  # keeps a NaN of x alone
        op.replace(x, y, where=(y, Is.NOT_ORDERED, y))

    return emit


def _logic(instruction: Any) -> Function:
    def emit(op: Lockstep, x: Regs, y: Regs) -> None:
        with op.temporaries(1) as (truth,):
            op.indicate(x, where=(x, Is.NOT_EQUAL, 0.0))
            op.indicate(truth, where=(y, Is.NOT_EQUAL, 0.0))
            op(instruction, x, x, truth)

    return emit


def _prelu(op: Lockstep, x: Regs, slope: Regs) -> None:
    with op.temporaries(1) as (sloped,):
        op(VMULPS, sloped, x, slope)
        op.replace(x, sloped, where=(x, Is.LESS, 0.0))


def _pow(op: Lockstep, x: Regs, y: Regs) -> None:
    with op.temporaries(1) as (exponent,):
        op(VMOVAPS, exponent, y)
        op.clamp(exponent, -GREATEST, GREATEST)  # as good as infinite, and even
        op.replace(exponent, 0.0, where=(x, Is.EQUAL, 1.0))  # 1 to any power is 1, even to a NaN
        power(op.asm, x[0], None, exponent[0])


def _fmod(op: Lockstep, x: Regs, y: Regs) -> None:
    """Long division, 20 bits at a time, each step of which is exact."""
    bits = op.asm.constant
    with op.temporaries(4) as (rest, size, divisor, next_rest):
        op.magnitude(rest, x)
        op.magnitude(size, y)
        op.replace(rest, math.nan, where=(rest, Is.EQUAL, math.inf))
        op.replace(rest, math.nan, where=(size, Is.EQUAL, 0.0))
        op.replace(rest, math.nan, where=(size, Is.NOT_ORDERED, size))
        step = op.asm.loop("divide")
        test_any(op, rest, Is.AT_LEAST, size[0])
        with op.asm.skipped(JZ, "divided"):
            op(VANDPS, next_rest, rest, bits(_EXPONENT))
            op(VANDPS, divisor, size, bits(_MANTISSA))
            op(VORPS, divisor, divisor, next_rest)
            op(VPSUBD, divisor, divisor, bits(Bits(20 << 23)))
            op(VPMAXSD, divisor, divisor, size)
            op(VDIVPS, next_rest, rest, divisor)
            round_by(op, next_rest, Rounding.DOWN)
            # The division may have rounded up. Only the sign of what would be left tells of that,
            # since its size may be flushed.
            with op.temporaries(1) as (excess,):
                op(VMOVAPS, excess, next_rest)
                op(VFNMADD213PS, excess, divisor, rest)
                op(VPSRAD, excess, excess, 31)
                op(VCVTDQ2PS, excess, excess)
                op(VADDPS, next_rest, next_rest, excess)
            op(VFNMADD213PS, next_rest, divisor, rest)
            op.replace(rest, next_rest, where=(rest, Is.AT_LEAST, size))
            JMP(step)
        op(VANDPS, x, x, bits(SIGN))
        op(VORPS, x, x, rest)


def _select(op: Lockstep, condition: Regs, chosen: Regs, other: Regs) -> None:
    with op.temporaries(1) as (result,):
        op(VMOVAPS, result, other)
        op.replace(result, chosen, where=(condition, Is.NOT_EQUAL, 0.0))
        op(VMOVAPS, condition, result)


# Each kind's function, and how many vectors it takes at once. Long and rare ones take fewer.
BINARY_FUNCTIONS: dict[str, tuple[Function, int]] = {
    "mul": (_arithmetic(VMULPS), 4),
    "max": (_extreme(VMAXPS), 2),
    "min": (_extreme(VMINPS), 2),
    "div": (_arithmetic(VDIVPS), 2),
    "sub": (_arithmetic(VSUBPS), 4),
    "ge": (_comparison(Is.AT_LEAST), 1),
    "gt": (_comparison(Is.GREATER), 1),
    "le": (_comparison(Is.AT_MOST), 1),
    "lt": (_comparison(Is.LESS), 1),
    "eq": (_comparison(Is.EQUAL), 1),
    "ne": (_comparison(Is.NOT_EQUAL), 1),
    "prelu": (_prelu, 4),
    "pow": (_pow, 1),
    "fmod": (_fmod, 1),
    "and": (_logic(VANDPS), 1),
    "or": (_logic(VORPS), 1),
    "xor": (_logic(VXORPS), 1),
}
TERNARY_FUNCTIONS: dict[str, tuple[Function, int]] = {
    "select": (_select, 2),
    "fma": (lambda op, x, y, z: op(VFMADD213PS, x, y, z), 4),
}

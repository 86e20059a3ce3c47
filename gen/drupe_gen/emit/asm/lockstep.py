"""Issues each instruction for several vectors in turn, so that their latencies overlap."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from numbers import Integral, Real
from typing import Any, TypeAlias, cast

from peachpy.x86_64 import (
    VANDPS,
    VBLENDMPS,
    VBLENDVPS,
    VBROADCASTSS,
    VCMPPS,
    VFMADD213PS,
    VMAXPS,
    VMINPS,
    VMOVAPS,
    VMULPS,
    VRNDSCALEPS,
    VROUNDPS,
    k7,
)

from ...errors import GenError
from .assembler import Assembler, Bits, word_of
from .syntax import Mem, Operand, Reg, accepts

Regs: TypeAlias = list[Reg]  # one for each chain

SIGN = Bits(0x80000000)
MAGNITUDE = Bits(0x7FFFFFFF)

_ON_BITS = re.compile(r"V(P(?!ERM)|AND|OR|XOR|CVTU?DQ)")  # instructions that do not read floats


class Is(IntEnum):
    """Predicates of VCMPPS. Only those named NOT hold for a NaN."""

    EQUAL = 0x00
    NOT_EQUAL = 0x04
    LESS = 0x11
    AT_MOST = 0x12
    NOT_LESS = 0x15
    NOT_AT_MOST = 0x16
    AT_LEAST = 0x1D
    GREATER = 0x1E
    NOT_ORDERED = 0x03


class Lockstep:
    """`op(VADDPS, x, x, 1.0)` adds one to every register of the list `x`.

    An operand is a list with an entry for each chain, or one operand for all. A number stands
    for its value as f32 in every lane, and `Bits` for those bits. An integer is an immediate only
    where the instruction takes one, as a shift does.
    """

    def __init__(self, asm: Assembler, chains: int) -> None:
        self.asm = asm
        self.chains = chains

    def __call__(self, instruction: Any, *operands: Operand) -> None:
        for *others, last in self._chosen(operands):
            others = [*map(self._resolved, others)]
            if isinstance(last, Integral) and accepts(instruction, *others, 0):
                instruction(*others, int(last))
                continue
            is_plain_integer = isinstance(last, Integral) and not isinstance(last, Bits)
            if is_plain_integer and _ON_BITS.match(name := instruction.__name__):
                raise GenError(f"{name} reads bits: give it Bits({last}), or {last}.0 for an f32's")
            instruction(*others, self._resolved(last))

    @contextmanager
    def temporaries(self, count: int) -> Iterator[list[Regs]]:
        with self.asm.temporaries(count * self.chains) as taken:
            yield [taken[i * self.chains : (i + 1) * self.chains] for i in range(count)]

    def constant(self, value: float) -> Mem:
        return self.asm.constant(value)

    def load(self, x: Regs, value: float) -> None:
        VBROADCASTSS(x[0], self.asm.table([word_of(value)]))
        for register in x[1:]:
            VMOVAPS(register, x[0])

    def clamp(self, x: Regs, low: float | None = None, high: float | None = None) -> None:
        """Keeps a NaN, as these instructions return their last operand if either is one."""
        with self.asm.temporaries(1) as bound:
            for limit, value in ((VMAXPS, low), (VMINPS, high)):
                if value is not None:
                    self.load(bound, value)
                    self(limit, x, bound[0], x)

    def magnitude(self, result: Regs, x: Regs) -> None:
        self(VANDPS, result, x, self.asm.constant(MAGNITUDE))

    def round(self, result: Regs, x: Regs) -> None:
        """To the nearest integer, and to the even one of two."""
        self(VRNDSCALEPS if self.asm.isa.has_masks else VROUNDPS, result, x, 8)

    def product(self, result: Regs, first: Regs, *factors: Regs) -> None:
        """Multiplies from left to right."""
        for factor in factors:
            self(VMULPS, result, first, factor)
            first = result

    def polynomial(self, result: Regs, x: Regs, coefficients: Sequence[float]) -> None:
        """The constant term comes first."""
        self.load(result, coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            self(VFMADD213PS, result, x, coefficient)

    def replace(self, x: Regs, by: Operand, where: tuple[Operand, Is, Operand]) -> None:
        """Replaces the lanes where a comparison holds. Takes k7, or one temporary."""
        left, predicate, right = where
        for register, new, a, b in self._each(x, by, left, right):
            if self.asm.isa.has_masks:
                VCMPPS(k7, a, b, int(predicate))
                VBLENDMPS(register(k7), register, new)
            else:
                with self.asm.temporaries(1) as (mask,):
                    VCMPPS(mask, a, b, int(predicate))
                    VBLENDVPS(register, register, new, mask)

    def indicate(self, result: Regs, where: tuple[Operand, Is, Operand]) -> None:
        """1 where a comparison holds, and 0 elsewhere. Takes k7."""
        left, predicate, right = where
        for register, a, b in self._each(result, left, right):
            if self.asm.isa.has_masks:
                VCMPPS(k7, a, b, int(predicate))
                VBROADCASTSS(register(k7.z), self.asm.table([1.0]))
            else:
                VCMPPS(register, a, b, int(predicate))
                VANDPS(register, register, self.constant(1.0))

    def _each(self, *operands: Operand) -> Iterator[list[Operand]]:
        return ([*map(self._resolved, chosen)] for chosen in self._chosen(operands))

    def _chosen(self, operands: Sequence[Operand]) -> Iterator[list[Operand]]:
        for chain in range(self.chains):
            yield [o[chain] if isinstance(o, list) else o for o in operands]

    def _resolved(self, operand: Operand) -> Operand:
        return self.constant(cast(float, operand)) if isinstance(operand, Real) else operand

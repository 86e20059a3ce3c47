"""The arithmetic of Winograd's transforms along one axis."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from peachpy.x86_64 import (
    MOV,
    VADDPS,
    VBROADCASTSS,
    VFMADD231PS,
    VFNMADD231PS,
    VMOVAPS,
    VMOVSS,
    VMOVUPS,
    VMULPS,
    VPADDD,
    VPMAXUD,
    VPSRLD,
    VSUBPS,
)

from ...winograd import Matrix, Transform
from ..asm.assembler import Assembler
from ..asm.syntax import Mem, Operand, Reg, at
from ..asm.vector import fold_lanes, zero


def spaced(bases: Sequence[Reg], stride: Reg, points: int) -> list[Mem]:
    """Points `stride` apart. An address scales by 1 or 2 but not by 3, so a base serves three."""
    triples = ((at(base), at(base, stride), at(base, stride, scale=2)) for base in bases)
    return [address for triple in triples for address in triple][:points]


class Arithmetic:
    """The one-dimensional transforms. As many of their factors as fit are kept in registers."""

    def __init__(self, asm: Assembler, transform: Transform, spares: int, values: int = 0) -> None:
        self.asm, self.transform = asm, transform
        self.values = asm.vectors(values or transform.span)
        self.result, *self.spares = asm.vectors(1 + spares)
        self.factors: dict[float, Reg] = {}

    def keep(self, factors: Iterable[float]) -> None:
        for factor in sorted(set(map(abs, factors)) - {0, 1})[: self.asm.vectors_left]:
            self.factors[factor] = self.asm.vector()
            VBROADCASTSS(self.factors[factor], self.asm.table([factor]))

    def load(self, sources: Sequence[Mem]) -> None:
        for value, source in zip(self.values, sources, strict=True):
            VMOVUPS(value, source)

    def to_points(self, targets: Sequence[Mem]) -> None:
        """Transforms `values`. Opposite points' rows differ only in their odd terms' sign."""
        rows = [list(zip(row, self.values, strict=True)) for row in self.transform.input]
        for row in (0, -1):
            VMOVUPS(targets[row], self.sum(self.result, rows[row]))
        for row, point in zip(count(1, 2), self.transform.pairs):
            even = self.sum(self.spares[0], rows[row][::2])
            odd = self.sum(self.spares[1], [(f / point, value) for f, value in rows[row][1::2]])
            VMOVUPS(targets[row], self.sum(self.result, [(1, even), (point, odd)]))
            VMOVUPS(targets[row + 1], self.sum(self.spares[0], [(1, even), (-point, odd)]))

    def evaluate(self, matrix: Matrix, values: Sequence[Reg], targets: Sequence[Mem]) -> None:
        """As `to_points`, with a matrix whose rows are multiples of their points' powers."""
        rows = [list(zip(row, values, strict=True)) for row in matrix]
        for row in (0, -1):
            VMOVUPS(targets[row], self.sum(self.result, rows[row]))
        for row in range(1, len(rows) - 1, 2):
            even, odd = (self.sum(self.spares[i], rows[row][i::2]) for i in (0, 1))
            for target, combine in ((targets[row], VADDPS), (targets[row + 1], VSUBPS)):
                combine(self.result, even, odd)
                VMOVUPS(target, self.result)

    def to_pixels(self, sources: Sequence[Mem], matrix: Matrix | None = None) -> Iterator[Reg]:
        """Even pixels take the sums of opposite points, and odd ones the differences."""
        values, result = self.values, self.result
        for index in (0, -1):
            VMOVUPS(values[index], sources[index])
        for plus in range(1, len(values) - 1, 2):
            VMOVUPS(result, sources[plus])
            VMOVUPS(values[plus + 1], sources[plus + 1])
            VADDPS(values[plus], result, values[plus + 1])
            VSUBPS(values[plus + 1], result, values[plus + 1])
        for row, factors in enumerate(matrix or self.transform.output):
            terms = [(factors[0], values[0]), (factors[-1], values[-1])]
            terms += zip(factors[1:-1:2], values[1 + row % 2 : -1 : 2], strict=True)
            yield self.sum(result, terms)

    def unchanged(self, sources: Sequence[Mem]) -> Iterator[Reg]:
        for source in sources:
            VMOVUPS(self.result, source)
            yield self.result

    def sum(self, result: Reg, terms: Sequence[tuple[float, Reg]]) -> Reg:
        """A sum of multiples: in `result`, unless it is simply one of the terms."""
        (factor, total), *rest = sorted((t for t in terms if t[0]), key=lambda t: t[0] != 1)
        if factor != 1:
            VMULPS(result, total, self.factor(factor))
            total = result
        for factor, value in rest:
            if abs(factor) == 1:
                (VADDPS if factor > 0 else VSUBPS)(result, total, value)
            else:
                if total is not result:
                    VMOVAPS(result, total)
                (VFMADD231PS if factor > 0 else VFNMADD231PS)(
                    result, value, self.factor(abs(factor))
                )
            total = result
        return total

    def factor(self, factor: float) -> Operand:
        return self.factors[factor] if factor in self.factors else self.asm.constant(factor)


class Largest:
    """The greatest magnitude that a transform loads. Doubling a float's bits drops its sign."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.asm, self.values = arithmetic.asm, arithmetic.values
        self.spares = arithmetic.result, arithmetic.spares[0]
        self.doubled = self.asm.vector()
        zero(self.asm, self.doubled)

    def update(self) -> None:
        """Takes in the loaded values. Only its last instruction depends on the update before."""
        most, each = self.spares
        VPADDD(most, self.values[0], self.values[0])
        for value in self.values[1:]:
            VPADDD(each, value, value)
            VPMAXUD(most, most, each)
        VPMAXUD(self.doubled, self.doubled, most)

    def store(self, pointer: Reg) -> None:
        fold_lanes(self.asm, VPMAXUD, self.doubled, self.spares[0])
        VPSRLD(self.doubled, self.doubled, 1)
        MOV(pointer, self.asm.arg("largest"))
        VMOVSS(at(pointer), self.doubled.as_xmm)

"""Writes the code with which the executor checks a program's guards and works out its sizes."""

import struct
from collections.abc import Iterable
from typing import Any

from .constants import Sizes
from .dims import INT64, Atom, Dim, Guard, Monomial, simplest
from .dtypes import F32, LIBRARY_NAMES
from .records import FIRST_REGISTER, LEAST_NUMBER, Field, Record

_MOST_NUMBER = 2**31 - 1


class Registers:
    """Guards come first, each after what it needs, so nothing is computed before it is safe."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        self.code: list[Record] = []
        self.used: set[Dim | Atom] = set()  # what `number` has been asked for
        self._count = 0
        self._records: dict[tuple[Field, ...], int] = {}
        self._numbers: dict[Dim | Atom, int] = {}
        for relation, size, bound in guards:
            fields = f"RELATION_{relation.upper()}", self._number(size), self._number(bound)
            self.code.append(Record("GUARD", fields))

    def number(self, number: Any) -> int:
        """The field for an integer or a real."""
        if type(number) is int and LEAST_NUMBER <= number <= _MOST_NUMBER:
            return number
        number = simplest(number)
        if type(number) is Dim or type(number) is Atom:
            self.used.add(number)
            if number in self._numbers:
                return self._numbers[number]
        return self._number(number)

    def of_atom(self, atom: Atom) -> int:
        if atom not in self._numbers:
            if atom.op == "size":
                register = self._add("SIZE", *atom.operands)
            elif atom.op == "load":
                dtype, slot, offset = atom.operands
                name = str(LIBRARY_NAMES[dtype]).upper()
                register = self._add("LOAD", name, slot, self._number(offset))
            else:
                register = self._compute(atom.op, *map(self._number, atom.operands))
            self._numbers[atom] = register
        return self._numbers[atom]

    def in_a_row(self, sizes: Sizes) -> int:
        """Copies the sizes to consecutive registers, to be read as a tensor. Returns the first."""
        operation = "OPERATION_F32_BITS" if sizes.dtype == F32 else "OPERATION_COPY"
        numbers = [self._number(simplest(each)) for each in sizes.numbers]
        self.code += [Record("COMPUTE", (operation, each)) for each in numbers]
        self._count += len(numbers)
        return FIRST_REGISTER + self._count - len(numbers)

    def _number(self, number: Any) -> int:
        if isinstance(number, Atom):
            return self.of_atom(number)
        if isinstance(number, float):
            return self._add("CONSTANT", *reversed(struct.unpack("ii", struct.pack("d", number))))
        if not isinstance(number, Dim):
            if LEAST_NUMBER <= number <= _MOST_NUMBER:
                return int(number)
            if not INT64[0] <= number <= INT64[1]:
                raise OverflowError("a size overflows 64 bits")
            return self._add("CONSTANT", *reversed(struct.unpack("ii", struct.pack("q", number))))
        if number not in self._numbers:
            terms = [self._term(number, *term) for term in reversed(number.terms)]
            total = terms[0]
            for term in terms[1:]:
                total = self._compute("add", total, term)
            self._numbers[number] = total
        return self._numbers[number]

    def _term(self, dim: Dim, monomial: Monomial, factor: int) -> int:
        factors = [self.of_atom(dim.space.atoms[number]) for number in monomial]
        product, *others = factors if factor == 1 and factors else [*factors, self._number(factor)]
        for other in others:
            product = self._compute("mul", product, other)
        return product

    def _compute(self, operation: str, *numbers: int) -> int:
        return self._add("COMPUTE", f"OPERATION_{operation.upper()}", *numbers)

    def _add(self, kind: str, *fields: Field) -> int:
        if (register := self._records.get((kind, *fields))) is None:
            register = self._records[kind, *fields] = FIRST_REGISTER + self._count
            self.code.append(Record(kind, fields))
            self._count += 1
        return register

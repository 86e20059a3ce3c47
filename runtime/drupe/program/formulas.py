"""Sizes as plain, hashable data, in which they pass from one program's space to the next's.

A formula is a number; ("symbol", index); ("sum", ((factor, (formula, ...)), ...)) of products; or
the name of an operation and its operands.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .dims import Atom, Dim, Number, Symbol, bounds, operate, simplest

Formula: TypeAlias = int | float | tuple[Any, ...]


class FormulaWriter:
    """Writes formulas in new symbols, which it numbers as it meets them."""

    def __init__(self) -> None:
        self.symbols: list[Symbol] = []
        self.values: list[Number] = []  # of each symbol, in the old space
        self._known: dict[Atom, Formula] = {}

    def fresh(self, value: Number, symbol: Symbol) -> Formula:
        """A symbol of its own, which forgets how the value came about."""
        self.symbols.append(symbol)
        self.values.append(value)
        return "symbol", len(self.symbols) - 1

    def formula(self, number: Number) -> Formula:
        return formula_of(number, self._of_symbol)

    def _of_symbol(self, atom: Atom) -> Formula:
        if atom not in self._known:
            symbol = atom.symbol
            assert symbol is not None
            # Only the sign is kept of what guards have shown, so that programs with different
            # guards can lead to the same state.
            if atom.dim is not None and symbol.low < 0 <= bounds(atom.dim)[0]:
                symbol = symbol._replace(low=0)
            self._known[atom] = self.fresh(atom if atom.dim is None else atom.dim, symbol)
        return self._known[atom]


def formula_of(number: Number, of_symbol: Callable[[Atom], Formula]) -> Formula:
    def of_atom(atom: Atom) -> Formula:
        if atom.symbol:
            return of_symbol(atom)
        return atom.op, *[formula_of(each, of_symbol) for each in atom.operands]

    number = simplest(number)
    if isinstance(number, Atom):
        return of_atom(number)
    if not isinstance(number, Dim):
        return number  # type: ignore[no-any-return]
    atoms = number.space.atoms
    terms = [(factor, tuple([of_atom(atoms[n]) for n in each])) for each, factor in number.terms]
    is_one_atom = len(terms) == 1 == terms[0][0] == len(terms[0][1])
    return terms[0][1][0] if is_one_atom else ("sum", tuple(terms))


def evaluate(formula: Formula, symbols: Sequence[Any]) -> Any:
    """The symbols' values may be numbers, or may vary."""
    if not isinstance(formula, tuple):
        return formula
    op, *operands = formula
    if op == "symbol":
        return symbols[operands[0]]
    if op == "sum":
        return sum(
            math.prod([evaluate(each, symbols) for each in product], start=factor)
            for factor, product in operands[0]
        )
    return operate(op, *[evaluate(each, symbols) for each in operands])

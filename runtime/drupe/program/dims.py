"""Sizes that vary, as polynomials of symbols, with floor division, min and max.

A Dim stands in for an int. A comparison that its bounds do not settle is answered for the sizes in
hand, the *example*, and recorded as a *guard*: the program is run only where all guards hold. So
code that is written for ints is right for Dims too, but each guard may cost a program. Where either
answer would do, ask `same` or `at_least`, which say yes only to what is proved, or go by `typical`.
Never look at an example: results would then depend on which sizes came first.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Monomial: TypeAlias = tuple[int, ...]  # the numbers of its atoms, sorted
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]  # with their factors, sorted
Bounds: TypeAlias = tuple[int, int]

INT64: Bounds = (-(2**63), 2**63 - 1)
MOST_SIZE = 2**40  # the library's limit
_MOST_TERMS = 64  # of a product that is multiplied out, as that is exponential in a tensor's rank


def _to_integer(real: float) -> int:
    if not abs(real) < 2.0**63:
        raise OverflowError(f"{real} is no size")
    return int(real)


# What the executor computes besides polynomials, by its names for them.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "mul": operator.mul,
    "div": operator.floordiv,
    "min": min,
    "max": max,
    "to_integer": _to_integer,
    "real_less": lambda a, b: int(a < b),
    "to_real": float,
    "real_add": operator.add,
    "real_mul": operator.mul,
    "real_div": lambda a, b: float(np.divide(a, b)),
    "real_sqrt": lambda a: float(np.sqrt(a)),
    "real_floor": lambda a: float(np.floor(a)),
    "real_single": lambda a: float(np.float32(a)),
}
_INTEGER_OPERATIONS = frozenset(("mul", "div", "min", "max", "to_integer", "real_less"))


class Symbol(NamedTuple):
    """What is known of a size before any call. `typical` follows from the model alone."""

    low: int
    high: int
    typical: int | float  # a float makes it a real


class Guard(NamedTuple):
    relation: Literal["at_least", "at_most", "equal", "unequal"]
    size: Dim
    bound: int


class Atom:
    """A symbol ("size" or "load"), or one of OPERATIONS: an integer in a polynomial, or a real."""

    __slots__ = ("alias", "dim", "example", "op", "operands", "space", "symbol", "typical")

    def __init__(
        self, space: Space, op: str, operands: tuple[Any, ...], example: Any, typical: Any
    ) -> None:
        self.space, self.op, self.operands = space, op, operands
        self.example, self.typical = example, typical
        self.symbol: Symbol | None = None
        self.alias: Size | None = None  # what a guard has shown it to equal
        self.dim: Dim | None = None  # itself as a polynomial, unless it is a real

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(str, self.operands))})"


class Dim:
    """A polynomial that is not constant. Its space holds one object for each."""

    __slots__ = (
        "_epoch",
        "_products",
        "_simplest",
        "_sums",
        "example",
        "space",
        "terms",
        "typical",
    )

    def __init__(self, space: Space, terms: Terms) -> None:
        self.space, self.terms, self._epoch = space, terms, 0
        self._simplest: Size = self
        self._sums: dict[Size, Size] = {0: self}  # by the other operand, as are the products
        self._products: dict[Size, Size] = {0: 0, 1: self}
        self.example = self.typical = 0
        for monomial, factor in terms:
            example = usual = factor
            for number in monomial:
                atom = space.atoms[number]
                example, usual = example * atom.example, usual * atom.typical
            self.example += example
            self.typical += usual

    def simplest(self) -> Size:
        """This dim, with each atom replaced by what guards have shown it to equal."""
        space = self.space
        if self._epoch != space.epoch:
            self._epoch, self._simplest = space.epoch, self
            atoms = {n: space.simplest(space.atoms[n]) for each, _ in self.terms for n in each}
            if all([new is space.atoms[number].dim for number, new in atoms.items()]):
                return self
            total: dict[Monomial, int] = {}
            for monomial, factor in self.terms:
                product: Terms = (((), factor),)
                for number in monomial:
                    product = _product(product, _terms(atoms[number]))
                _accumulate(total, product)
            self._simplest = space.polynomial(total)
        return self._simplest

    def __add__(self, other: Size) -> Size:
        if (y := self._sums.get(other)) is None:
            y = self._sums[other] = self.space.sum(self.simplest(), simplest(other))
        return y.simplest() if type(y) is Dim and y._epoch != self.space.epoch else y

    def __mul__(self, other: Size) -> Size:
        if (y := self._products.get(other)) is None:
            y = self._products[other] = self.space.product(self.simplest(), simplest(other))
        return y.simplest() if type(y) is Dim and y._epoch != self.space.epoch else y

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _quotient(simplest(self), simplest(other))

    def __rfloordiv__(self, other: Size) -> Size:
        return _quotient(other, simplest(self))

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __abs__(self) -> Size:
        return greatest(self, -self)

    # These add a guard, unless the bounds settle them.

    def __ge__(self, other: Size) -> bool:
        return (type(other) is int and at_least(self, other)) or self.space.is_nonnegative(
            self - other
        )

    def __le__(self, other: Size) -> bool:
        return self.space.is_nonnegative(other - self)

    def __lt__(self, other: Size) -> bool:
        return not self >= other

    def __gt__(self, other: Size) -> bool:
        return not self <= other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | Dim) and self.space.is_zero(self - other)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """The example, with a guard that holds the program to that one value."""
        self.space.is_zero(self - self.example)
        return self.example

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        """The example, since that is what a message is about."""
        return str(self.example)


Size: TypeAlias = int | Dim
Number: TypeAlias = int | float | Dim | Atom  # an Atom here is a real


class Space:
    """The symbols of one program, the polynomials in them, and the guards so far."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.guards: list[Guard] = []
        self.epoch = 0  # counts the aliases
        self._atoms: dict[tuple[Any, ...], Atom] = {}
        self._dims: dict[Terms, Dim] = {}
        self._facts: dict[Dim, Bounds] = {}  # the bounds that guards have put on cores: see _split
        self._bounds: dict[Dim, Bounds] = {}
        self._nonzero: set[Dim] = set()

    def symbol(self, op: str, operands: tuple[Any, ...], known: Symbol, example: Any) -> Any:
        """A Dim or a real, which the executor gets by a record of that name."""
        if (atom := self._atoms.get(key := (op, *map(_key, operands)))) is None:
            atom = self._add(key, Atom(self, op, operands, example, known.typical))
            atom.symbol = known
        return self.simplest(atom)

    def operate(self, op: str, operands: tuple[Any, ...]) -> Any:
        if (atom := self._atoms.get(key := (op, *map(_key, operands)))) is None:
            result = OPERATIONS[op](*[getattr(each, "example", each) for each in operands])
            try:
                usual = OPERATIONS[op](*map(typical, operands))
            except ArithmeticError:
                usual = 1
            atom = self._add(key, Atom(self, op, operands, result, usual))
        return atom if atom.dim is None else atom.dim.simplest()

    def _add(self, key: tuple[Any, ...], atom: Atom) -> Atom:
        self._atoms[key] = atom
        self.atoms.append(atom)
        if not isinstance(atom.typical, float) or atom.op in _INTEGER_OPERATIONS:
            dim = self.polynomial({(len(self.atoms) - 1,): 1})
            assert isinstance(dim, Dim)
            atom.dim = dim
        return atom

    def simplest(self, atom: Atom) -> Any:
        if atom.alias is not None:
            return simplest(atom.alias)
        if atom.symbol is None and self.epoch:
            operands = [*map(simplest, atom.operands)]
            if any(map(operator.is_not, operands, atom.operands)):
                return operate(atom.op, *operands)
        return atom if atom.dim is None else atom.dim

    def polynomial(self, terms: dict[Monomial, int] | Terms) -> Size:
        if isinstance(terms, dict):
            terms = tuple(sorted([term for term in terms.items() if term[1]]))
        if not (terms and terms[-1][0]):
            return terms[0][1] if terms else 0
        if (dim := self._dims.get(terms)) is None:
            dim = self._dims[terms] = Dim(self, terms)
        return dim

    def sum(self, a: Size, b: Size) -> Size:
        return self.polynomial(_sum(_terms(a), _terms(b)))

    def product(self, a: Size, b: Size) -> Size:
        first, second = _terms(a), _terms(b)
        if len(first) * len(second) > max(_MOST_TERMS, len(first), len(second)):
            return self.operate("mul", (a, b))  # type: ignore[no-any-return]
        return self.polynomial(_product(first, second))

    # Bounds and guards.

    def bounds(self, dim: Dim) -> Bounds:
        if (found := self._bounds.get(dim)) is None:
            core, factor, constant = self._split(dim)
            ends = [end * factor + constant for end in self._core_bounds(core)]
            found = self._bounds[dim] = min(ends), max(ends)
        return found

    def _split(self, dim: Dim) -> tuple[Dim, int, int]:
        """Writes a dim as core * factor + constant, so that bounds on a core serve them all."""
        constant = 0 if dim.terms[0][0] else dim.terms[0][1]
        terms = dim.terms[bool(constant) :]
        factor = math.gcd(*[each for _, each in terms]) * (1 if terms[-1][1] > 0 else -1)
        core = self.polynomial(tuple([(monomial, each // factor) for monomial, each in terms]))
        assert isinstance(core, Dim)
        return core, factor, constant

    def _core_bounds(self, core: Dim) -> Bounds:
        low = high = 0
        for monomial, factor in core.terms:
            least_, most = factor, factor
            for number in monomial:
                atom = self.atoms[number]
                assert atom.dim is not None
                ends = _atom_bounds(atom) if atom.dim is core else self.bounds(atom.dim)
                products = [end * other for end in ends for other in (least_, most)]
                least_, most = min(products), max(products)
            low, high = low + least_, high + most
        known = self._facts.get(core, (low, high))
        return max(low, known[0]), min(high, known[1])

    def is_nonnegative(self, size: Size) -> bool:
        low, high = bounds(size)
        if low >= 0 or high < 0:
            return low >= 0
        assert isinstance(size, Dim)
        holds = size.example >= 0
        known = size if holds else -1 - size
        assert isinstance(known, Dim)
        core, factor, constant = self._split(known)
        low, high = self.bounds(core)
        if factor > 0:
            self.guards.append(Guard("at_least", core, low := -(constant // factor)))
        else:
            self.guards.append(Guard("at_most", core, high := constant // -factor))
        self._learn(core, low, high)
        return holds

    def is_zero(self, size: Size) -> bool:
        low, high = bounds(size)
        if low > 0 or high < 0 or low == high:
            return low == 0
        assert isinstance(size, Dim)
        core, factor, constant = self._split(size)
        if constant % factor or size in self._nonzero:
            return False
        value, (low, high) = -constant // factor, self.bounds(core)
        self.guards.append(Guard("unequal" if size.example else "equal", core, value))
        if size.example:
            self._nonzero.add(size)
            self._learn(core, low + (low == value), high - (high == value))
        else:
            self._learn(core, value, value)
        return not size.example

    def _learn(self, core: Dim, low: int, high: int) -> None:
        self._facts[core] = low, high
        self._bounds.clear()
        if low == high:
            self._eliminate(core, low)

    def _eliminate(self, core: Dim, value: int) -> None:
        """Solves core == value for its latest atom that allows it, and makes that an alias."""
        for monomial, factor in reversed(core.terms):
            if len(monomial) == 1 and abs(factor) == 1:
                atom = self.atoms[monomial[0]]
                assert atom.dim is not None
                rest = atom.dim - (core - value) * factor
                if atom not in atoms_of([rest]):
                    low, high = self.bounds(atom.dim)
                    atom.alias = rest
                    self.epoch += 1
                    self._inherit(rest, low, high)
                    return

    def _inherit(self, size: Size, low: int, high: int) -> None:
        if isinstance(size, Dim) and (split := self._split(size))[1] == 1:
            core, _, constant = split
            known = self.bounds(core)
            self._facts[core] = max(known[0], low - constant), min(known[1], high - constant)
        self._bounds.clear()


def _key(operand: Any) -> Any:
    return operand.hex() if isinstance(operand, float) else operand


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else (((), operator.index(size)),)


def _accumulate(total: dict[Monomial, int], terms: Iterable[tuple[Monomial, int]]) -> None:
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor


def _sum(a: Terms, b: Terms) -> Terms:
    _accumulate(total := dict(a), b)
    return tuple(sorted([term for term in total.items() if term[1]]))


def _product(a: Terms, b: Terms) -> Terms:
    if len(b) == 1 and not b[0][0] and b[0][1]:
        return tuple([(monomial, factor * b[0][1]) for monomial, factor in a])
    return _sum((), tuple([(tuple(sorted(m + n)), f * g) for m, f in a for n, g in b]))


def _atom_bounds(atom: Atom) -> Bounds:
    if atom.symbol:
        return atom.symbol[:2]
    if atom.op in ("to_integer", "real_less"):
        return INT64 if atom.op == "to_integer" else (0, 1)
    first, second = map(bounds, atom.operands)
    if atom.op == "div":
        second = max(second[0], 1), second[1]
    ends = [OPERATIONS[atom.op](a, b) for a in first for b in second]
    return min(ends), max(ends)


def _quotient(a: Size, b: Size) -> Size:
    if type(b) is int and b == 1:
        return a
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return a // b
    if not b:
        raise ZeroDivisionError("a size is divided by zero")
    if b < 0:
        return _quotient(-a, -b)
    a, b = simplest(a), simplest(b)
    if isinstance(b, Dim):
        exact = _exact_quotient(_terms(a), b.terms)
        return b.space.operate("div", (a, b)) if exact is None else b.space.polynomial(exact)
    if not isinstance(a, Dim):
        return int(a // b)
    whole = a.space.polynomial({monomial: factor // b for monomial, factor in a.terms})
    return whole + _small_quotient(a - whole * b, b)


def _small_quotient(a: Size, b: int) -> Size:
    """a // b, where a's factors are below b. Equal quotients get one form, and so are `same`."""
    low, high = bounds(a)
    if low // b == high // b:
        return low // b
    assert isinstance(a, Dim)
    constant = dict(a.terms).get((), 0)
    terms = a.terms[bool(constant) :]
    if (common := math.gcd(b, *[factor for _, factor in terms])) > 1:
        return _quotient(a.space.polynomial({m: f // common for m, f in a.terms}), b // common)
    if len(terms) == 1 and len(terms[0][0]) == terms[0][1] == 1:
        inner = a.space.atoms[terms[0][0][0]]
        if inner.op == "div" and isinstance(divisor := inner.operands[1], int):
            return _quotient(inner.operands[0] + constant * divisor, divisor * b)
    return a.space.operate("div", (a, b))  # type: ignore[no-any-return]


def _exact_quotient(a: Terms, b: Terms) -> Terms | None:
    def leading(terms: Terms) -> tuple[Monomial, int]:
        return max(terms, key=lambda term: (len(term[0]), term[0]))

    quotient: Terms = ()
    divisor, by = leading(b)
    while a := _sum(a, ()):
        monomial, factor = leading(a)
        left = list(monomial)
        for number in divisor:
            if number not in left:
                return None
            left.remove(number)
        if factor % by:
            return None
        quotient = _sum(quotient, ((tuple(left), factor // by),))
        a = _sum(a, _product(b, ((tuple(left), -factor // by),)))
    return quotient


def operate(op: str, *operands: Any) -> Any:
    """One of OPERATIONS, on numbers of which any may vary."""
    if op in ("mul", "div"):
        return OPERATIONS[op](*operands)
    given = tuple(map(simplest, operands))
    if op in ("min", "max"):
        for a, b in (given, given[::-1]):
            if at_least(a, b):
                return a if op == "max" else b
    for each in given:
        if isinstance(each, Dim | Atom):
            return each.space.operate(op, given)
    return OPERATIONS[op](*given)


def least(a: Size, b: Size) -> Size:
    """Unlike `min`, this and the next add no guard."""
    return operate("min", a, b)  # type: ignore[no-any-return]


def greatest(a: Size, b: Size) -> Size:
    return operate("max", a, b)  # type: ignore[no-any-return]


def simplest(number: Any) -> Any:
    if type(number) is Dim:
        return number.simplest() if number.space.epoch else number
    return number.space.simplest(number) if type(number) is Atom else number


def varies(number: Any) -> bool:
    return isinstance(simplest(number), Dim | Atom)


def typical(number: Any) -> Any:
    """Its value at the sizes that the model suggests. Choices of profit go by this."""
    number = simplest(number)
    return number.typical if isinstance(number, Dim | Atom) else number


def bounds(size: Size) -> Bounds:
    if type(size) is Dim and type(size := size.simplest()) is Dim:
        return size.space.bounds(size)
    return size, size  # type: ignore[return-value]


def at_least(a: Size, b: Size) -> bool:
    """Whether a >= b is proved."""
    if type(b) is not int:
        a, b = a - b, 0
    return (a if type(a) is int else bounds(a)[0]) >= b


def same(a: Size, b: Size) -> bool:
    """Whether a == b is proved."""
    if a is b or type(a) is type(b) is int:
        return a is b or a == b
    # Examples that differ only spare the search for a proof that cannot exist.
    if (a.example if type(a) is Dim else a) != (b.example if type(b) is Dim else b):
        return False
    return bounds(a - b) == (0, 0)


def all_same(first: Sequence[Size], second: Sequence[Size]) -> bool:
    return first is second or (len(first) == len(second) and all(map(same, first, second)))


def atoms_of(numbers: Iterable[Any]) -> set[Atom]:
    """The atoms in those numbers, and in those atoms' operands, at any depth."""
    found: set[Atom] = set()
    pending = list(numbers)
    while pending:
        for atom in _parts(pending.pop()):
            if atom not in found:
                found.add(atom)
                pending += atom.operands if atom.symbol is None else ()
    return found


def _parts(number: Any) -> Iterator[Atom]:
    if isinstance(number, Atom):
        yield number
    elif isinstance(number, Dim):
        yield from (number.space.atoms[n] for monomial, _ in number.terms for n in monomial)

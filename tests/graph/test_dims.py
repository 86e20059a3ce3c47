"""Code that is run on Dims gives what it gives on ints, at all sizes for which its guards hold."""

import itertools
import math
import operator
import random

import pytest

from drupe.program import dims
from drupe.program.dims import OPERATIONS, Atom, Dim, Space, Symbol

HIGH = 7
POINTS = list(itertools.product(range(HIGH + 1), repeat=3))
RELATIONS = {
    "at_least": operator.ge,
    "at_most": operator.le,
    "equal": operator.eq,
    "unequal": operator.ne,
}
MOVES = [
    lambda a, b, n: a + b,
    lambda a, b, n: a - b,
    lambda a, b, n: a * b,
    lambda a, b, n: a * n + 1,
    lambda a, b, n: (a + n - 1) // n,
    lambda a, b, n: a // -n,
    lambda a, b, n: a % n,
    lambda a, b, n: a // b if b else n,
    lambda a, b, n: a * b // b if b else n,
    lambda a, b, n: dims.least(a, b),
    lambda a, b, n: dims.greatest(a, n),
    lambda a, b, n: abs(a - n),
    lambda a, b, n: a if a >= b else b + n,
    lambda a, b, n: a + 1 if a == b else b,
    lambda a, b, n: b if a != n else a,
]


def computed(seed, sizes):
    rng, values = random.Random(seed), list(sizes)
    for _ in range(7):
        a, b = rng.choices(values, k=2)
        values.append(rng.choice(MOVES)(a, b, rng.randint(1, 4)))
    return values


def at(point, number):
    if isinstance(number, Atom):
        if number.symbol:
            return point[number.operands[0]]
        return OPERATIONS[number.op](*[at(point, each) for each in number.operands])
    if not isinstance(number, Dim):
        return number
    total = 0
    for monomial, term in number.terms:
        for index in monomial:
            term *= at(point, number.space.atoms[index])
        total += term
    return total


def symbols(example):
    space, known = Space(), Symbol(0, HIGH, 4)
    return space, [space.symbol("size", (i,), known, size) for i, size in enumerate(example)]


@pytest.mark.parametrize(("first", "most_terms"), [(0, 64), (100, 64), (200, 2)])
def test_guards_keep_a_program_to_the_sizes_that_it_is_right_for(first, most_terms, monkeypatch):
    monkeypatch.setattr(dims, "_MOST_TERMS", most_terms)
    covered = 0
    for seed in range(first, first + 100):
        example = random.Random(seed).choice(POINTS)
        space, sizes = symbols(example)
        found = [*map(dims.simplest, computed(seed, sizes))]
        for point in [example, *random.Random(seed).sample(POINTS, 60)]:
            holds = all(RELATIONS[how](at(point, x), bound) for how, x, bound in space.guards)
            assert holds or point != example
            if holds:
                expected = computed(seed, point)
                assert [at(point, each) for each in found] == expected, (seed, point)
                ends = map(dims.bounds, found)
                assert all(low <= n <= high for n, (low, high) in zip(expected, ends, strict=True))
                covered += 1
    assert covered > 2000


def test_equal_sizes_are_seen_to_be_without_a_guard():
    space, (n, h, w) = symbols((2, 5, 7))
    assert dims.same((h + 1) // 2 // 2, (h + 1) // 4)
    assert dims.same((h * 4 + 3) // 4, h)
    assert dims.same(n * (h + w), w * n + h * n)
    assert dims.at_least(dims.greatest(h, 2), 2) and not dims.at_least(h, 1)
    assert space.guards == []


def test_a_guard_is_recorded_once():
    space, (_, h, w) = symbols((2, 5, 5))
    assert h >= 3 and 2 * h >= 6 and h != 0
    assert h == w and dims.same(h * 2, h + w)
    assert len(space.guards) == 2


def test_a_product_of_many_sums_stays_small():
    space, sizes = symbols([2] * 36)
    padded = math.prod(sum(sizes[first : first + 3]) for first in range(0, 36, 3))
    assert padded.example == 6**12 and at([1] * 36, padded) == 3**12
    assert len(padded.terms) <= 64 and space.guards == []

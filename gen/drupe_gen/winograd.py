"""The matrices of Winograd's F(tile, taps): y = OUTPUT @ ((WEIGHTS @ w) * (INPUT @ x)).

They come from evaluating polynomials at a few points, and at infinity. The points are 0 and pairs
of opposite sign, which share half of their arithmetic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log, prod

from .errors import GenError

Matrix = list[list[float]]


def _polynomial(roots: Sequence[float]) -> list[float]:
    """The coefficients, from the constant up."""
    terms = [1.0]
    for root in roots:
        terms = [low - root * high for low, high in zip([0.0, *terms], [*terms, 0.0], strict=True)]
    return terms


@dataclass(frozen=True)
class Transform:
    pairs: tuple[float, ...]  # the positive points
    taps: int = 3

    @property
    def points(self) -> list[float]:
        """Infinity, which comes last, is left out."""
        return [0.0, *(sign * point for point in self.pairs for sign in (1, -1))]

    @property
    def span(self) -> int:
        """The inputs that a tile sees along an axis, and the products that it takes."""
        return len(self.points) + 1

    @property
    def tile(self) -> int:
        return self.span - self.taps + 1

    @property
    def input(self) -> Matrix:
        rows = [[*_polynomial(self._others(point)), 0.0] for point in self.points]
        return [*rows, _polynomial(self.points)]

    @property
    def weights(self) -> Matrix:
        rows = [
            [
                point**tap / prod(point - other for other in self._others(point))
                for tap in range(self.taps)
            ]
            for point in self.points
        ]
        return [*rows, [0.0] * (self.taps - 1) + [1.0]]

    @property
    def output(self) -> Matrix:
        return [
            [*(point**row for point in self.points), float(row == self.tile - 1)]
            for row in range(self.tile)
        ]

    @property
    def recovery(self) -> Matrix:
        """A left inverse of `weights`, with at most four terms in a row.

        The first and last taps are the values at 0 and infinity. The other even taps follow from
        the sums of opposite points, and the odd ones from their differences.
        """
        last = self.taps - 1
        rows = [[0.0] * self.span for _ in range(self.taps)]
        rows[0][0], rows[last][-1] = 1 / self.weights[0][0], 1.0
        for parity in (0, 1):
            unknown = range(2 - parity, last, 2)
            pairs = sorted(self.pairs, key=lambda point: abs(log(point)))[: len(unknown)]
            for point in pairs:
                # The unknown taps' part of the value at this point.
                part, plus = [0.0] * self.span, self.points.index(point)
                part[plus] = 0.5 / self.weights[plus][0]
                part[plus + 1] = (-1) ** parity * part[plus]
                part[0] = -rows[0][0] if parity == 0 else 0.0
                part[-1] = -(point**last) if parity == last % 2 else 0.0
                others = [other**2 for other in pairs if other != point]
                divisor = point ** unknown[0] * prod(point**2 - other for other in others)
                for tap, factor in zip(unknown, _polynomial(others), strict=True):
                    for index, term in enumerate(part):
                        rows[tap][index] += factor / divisor * term
        return rows

    def _others(self, point: float) -> list[float]:
        return [other for other in self.points if other != point]


# 5/8 and 3/2 give less than half the error of the usual 1 and 2, and their powers are exact.
TRANSFORMS = (Transform((1.0,)), Transform((0.625, 1.5)))

# Along one axis errors do not multiply, so a tile can be longer. These share their input matrix.
LINE_TRANSFORMS = tuple(Transform((0.5, 1.0, 2.0), taps) for taps in (5, 4, 3, 2))


def transform_for(tile: int, among: Sequence[Transform] = TRANSFORMS) -> Transform:
    for transform in among:
        if transform.tile == tile:
            return transform
    raise GenError(f"Winograd's tile is one of {[t.tile for t in among]}, not {tile}")

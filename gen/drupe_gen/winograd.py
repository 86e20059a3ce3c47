"""The matrices of Winograd's F(tile, taps): y = OUTPUT @ ((WEIGHTS @ w) * (INPUT @ x)).

They come from evaluating polynomials at a few points, and at infinity. The points are 0 and pairs
of opposite sign, which share half of their arithmetic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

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

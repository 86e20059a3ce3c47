"""How a graph is to be run."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InvalidArgument
from .constants import WeightStore
from .passes import NAMES

_ALGORITHMS = ("auto", "direct", "winograd", "paired")


@dataclass(frozen=True)
class Options:
    algorithm: str = "auto"  # "winograd" and "paired" are for the layers that can take them
    without: frozenset[str] = frozenset()  # passes to leave out
    # For each output, its axes from the outermost in. None is row-major.
    output_orders: Sequence[Sequence[int] | None] | None = None
    store: WeightStore | None = None

    def __post_init__(self) -> None:
        if self.algorithm not in _ALGORITHMS:
            raise InvalidArgument(
                f"algorithm is {self.algorithm!r}, but must be one of {', '.join(_ALGORITHMS)}"
            )
        for name in self.without - set(NAMES):
            raise InvalidArgument(f"there is no pass {name!r}; the passes are {', '.join(NAMES)}")

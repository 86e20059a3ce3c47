"""How a graph is to be run."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

from ..errors import InvalidArgument
from ..graph.ir import Value
from ..graph.origins import origin_of
from ..graph.passes import PASSES
from ..program.constants import Constant
from ..program.fusions import FUSIONS
from .fallbacks import FallbackWatch

NAMES = (*PASSES, *FUSIONS, "in_place")  # of what can be left out
_ALGORITHMS = ("auto", "direct", "winograd", "paired")


class WeightStore:
    """Lets engines that are made from the same arrays share their packed weights."""

    def __init__(self) -> None:
        self._constants: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()

    def constant(self, value: Value) -> Constant:
        assert value.data is not None
        return self._constants.setdefault(origin_of(value), Constant(value.data))


@dataclass(eq=False, repr=False)
class Options:
    algorithm: str = "auto"  # "winograd" and "paired" are for the layers that can take them
    without: frozenset[str] = frozenset()
    # For each output, its axes from the outermost in. None is row-major.
    output_orders: Sequence[Sequence[int] | None] | None = None
    store: WeightStore | None = None
    has_parts: bool = False  # whether some outputs may be asked for alone. Nodes are then reordered
    watch: FallbackWatch | None = None
    precision: str = "f32"  # or "int16". Narrow types are in the graph itself

    def __post_init__(self) -> None:
        if self.algorithm not in _ALGORITHMS:
            raise InvalidArgument(
                f"algorithm is {self.algorithm!r}, but must be one of {', '.join(_ALGORITHMS)}"
            )
        for name in self.without - set(NAMES):
            raise InvalidArgument(f"there is no pass {name!r}; the passes are {', '.join(NAMES)}")

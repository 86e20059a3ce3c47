"""The plans that a program keeps, within a budget of memory."""

import random
from collections.abc import Hashable
from weakref import WeakValueDictionary

from .. import settings
from .plan import Plan
from .stretch import Primitives

BUDGET = 160 << 20  # bytes
_PRIMITIVE_BYTES = 16 << 10  # about what one takes, with the data that it was made from


class PlanCache(dict[Hashable, Plan]):
    """Plans share their primitives: after a few strides, neighbouring shapes are the same."""

    def __init__(self) -> None:
        self._primitives: Primitives = WeakValueDictionary()
        self._generation = settings.generation
        self._bytes = 0
        self._chance = random.Random(0)

    def primitives(self) -> Primitives:
        """Those that a new plan may share."""
        if self._generation != settings.generation:  # they are for another back end
            self.clear()
            self._primitives.clear()
            self._generation, self._bytes = settings.generation, 0
        return self._primitives

    def keep(self, key: Hashable, plan: Plan) -> None:
        if plan.stretch:
            plan.stretch.steps = []
        self._bytes += plan.size
        # Dropping the oldest would lose every plan of shapes that come in turn, if one too many do.
        while self and self._bytes + _PRIMITIVE_BYTES * len(self._primitives) > BUDGET:
            self._bytes -= self.pop(self._chance.choice(list(self))).size
        self[key] = plan

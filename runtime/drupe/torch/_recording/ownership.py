# mypy: allow-untyped-calls
"""Tells a frozen model's own objects, whose changes may be undone, from those that it shares."""

import threading
from collections.abc import Iterable
from types import FunctionType
from typing import Any

import numpy as np
from torch import Tensor, nn

from .._context import unusual_tensor
from .reach import SERVICES, reachable

_NEVER_COPIED = (type, FunctionType, *SERVICES)


def reachable_objects(model: object) -> dict[int, Any]:
    """All the objects and storages that the model can reach, by id."""
    return _with_storages(thing for thing, _ in reachable(model, "model"))


def _with_storages(things: Iterable[Any]) -> dict[int, Any]:
    found = list(things)
    found += [x.untyped_storage() for x in found if isinstance(x, Tensor) and not unusual_tensor(x)]
    return {id(thing): thing for thing in found}


class Ownership:
    """The objects that were made in copying a model. Any that the copy gets later are shared."""

    def __init__(self, copied: nn.Module, originals: dict[int, Any]) -> None:
        def is_copy(thing: Any) -> bool:
            if isinstance(thing, np.ndarray) and thing.base is not None:
                return False
            return id(thing) not in originals and not isinstance(thing, _NEVER_COPIED)

        found = _with_storages(thing for thing, _ in reachable(copied, "model", is_copy))
        self._things = {key: thing for key, thing in found.items() if key not in originals}
        self._recurrent = [x for x in self._things.values() if isinstance(x, nn.RNNBase)]
        self._ids = frozenset(self._things)
        self._exposed: set[int] = set()

    def note_exposed(self, thing: object) -> None:
        """Notes that the user now holds the object, and so all that it leads to."""
        self._exposed |= reachable_objects(thing).keys() & self.ids()

    def open_to_other_threads(self) -> set[int]:
        """The ids of what another thread may write at any time."""
        return self._exposed if threading.active_count() > 1 else set()

    def ids(self) -> frozenset[int]:
        """Their ids, with that of the list which a recurrent layer renews when a weight changes."""
        lists = {id(layer._flat_weights) for layer in self._recurrent}
        return self._ids if lists <= self._ids else self._ids | lists

# mypy: allow-untyped-calls
"""A snapshot of all that a model can reach, by which to see what has changed.

Only changes to the model's own objects are undone. One to anything else may be another thread's.
"""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import chain
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage, nn

from .._context import unusual_tensor
from .reach import MISSING, SERVICES, Path, Place, path_name, places, reachable

_MOST_COPIED = 1 << 16  # elements of a tensor; a larger one is copied just before it is written
_UNNAMED: Path = None, "a tensor that outlives the call"
_DEEPEST = 8  # levels at which two objects are compared by value


class _TensorState:
    """A tensor's address, layout and count of writes at one moment, and any copy of its values."""

    def __init__(self, tensor: Tensor, path: Path) -> None:
        self.tensor, self.path, self.alias = tensor, path, tensor.detach()
        self.counts_writes = not tensor.is_inference()
        is_small = tensor.numel() <= _MOST_COPIED and not isinstance(tensor, nn.Parameter)
        self.copy = self.alias.clone() if is_small or not self.counts_writes else None
        self.mark = self._mark()

    def _mark(self) -> object:
        tensor = self.tensor
        writes = self.counts_writes and tensor._version
        return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, writes

    def is_touched(self) -> bool:
        return self._mark() != self.mark or not (self.counts_writes or self.has_same_values())

    def has_same_values(self) -> bool:
        return equal(self.tensor.detach(), self.alias if self.copy is None else self.copy)

    def restore(self) -> None:
        with torch.inference_mode(not self.counts_writes), torch.no_grad():
            self.tensor.data = self.alias
            if self.copy is not None and not self.has_same_values():
                self.tensor.copy_(self.copy)
        self.mark = self._mark()


class State:
    def __init__(self, root: object, name: str, own: frozenset[int] = frozenset()) -> None:
        self.own = own  # the ids of the objects and storages that may be written
        self.tensors: list[_TensorState] = []
        self.unwatchable: str | None = None  # the name of something whose changes cannot be seen
        self._places: list[tuple[Place, Any]] = []
        self._saved: dict[UntypedStorage, UntypedStorage] = {}
        # Nearly every place is a plain dict or set. Those are first checked all at once.
        self._empty: list[Any] = []
        self._dicts: list[dict[Any, Any]] = []
        self._others: list[tuple[Place, Any]] = []
        for thing, path in reachable(root, name):
            if isinstance(thing, Tensor):
                if not unusual_tensor(thing):
                    self.tensors.append(_TensorState(thing, path))
                continue
            if hasattr(type(thing), "__next__") and not isinstance(thing, SERVICES):
                self.unwatchable = path_name(path)
            found = [(place, place.read()) for place in places(thing, path)]
            self._places += found
            if type(thing) in (dict, OrderedDict, set, list) and not thing:
                self._empty.append(thing)
            elif type(thing) is dict:
                self._dicts.append(thing)
            else:
                self._others += found
        self._lengths, self._entries = list(map(len, self._dicts)), list(self._all_entries())
        self.storages = {held.alias.untyped_storage(): held.path for held in self.tensors}

    def _all_entries(self) -> Iterator[Any]:
        return chain.from_iterable(chain(self._dicts, map(dict.values, self._dicts)))

    def _changed_places(self) -> list[tuple[Place, Any]]:
        dicts_are_intact = (
            not any(self._empty)
            and list(map(len, self._dicts)) == self._lengths
            and all(map(is_, self._all_entries(), self._entries))
        )
        suspects = self._others if dicts_are_intact else self._places
        return [(place, was) for place, was in suspects if not _is_unchanged(place, was)]

    def save(self, storage: UntypedStorage) -> None:
        """Keeps a copy of a storage that predates the call and is about to be written."""
        if storage not in self._saved:
            self._saved[storage] = storage.clone()

    def name_of(self, tensor: Tensor) -> str:
        return path_name(self.storages.get(tensor.untyped_storage(), _UNNAMED))

    def _written_storages(self) -> list[UntypedStorage]:
        return [x for x, was in self._saved.items() if not torch.equal(_bytes(x), _bytes(was))]

    def _owns_storage(self, storage: UntypedStorage) -> bool:
        return storage in self.storages and id(storage) in self.own

    def _owns(self, held: _TensorState) -> bool:
        return id(held.tensor) in self.own and self._owns_storage(held.alias.untyped_storage())

    def changes(self) -> list[str]:
        """The names of the things that now have other values."""
        moved = [(place.path, place.read(), was) for place, was in self._changed_places()]
        paths = [_changed_entry(*each, equal) for each in moved if not equal(*each[1:])]
        paths += [x.path for x in self.tensors if x.is_touched() and not x.has_same_values()]
        paths += [self.storages.get(x, _UNNAMED) for x in self._written_storages()]
        return [path_name(path) for path in paths]

    def shared_change(self) -> str | None:
        """The name of something written or replaced that `restore` must leave as it is."""
        for place, was in self._changed_places():
            if id(place.holder) not in self.own:
                return path_name(_changed_entry(place.path, place.read(), was, is_))
        for held in self.tensors:
            if not self._owns(held) and held.is_touched():
                return path_name(held.path)
        for storage in self._written_storages():
            # One that cannot be resized is an array's, which is watched if the model can reach it.
            if not self._owns_storage(storage) and (
                storage in self.storages or storage.resizable()
            ):
                return path_name(self.storages.get(storage, _UNNAMED))
        return None

    def is_intact(self) -> bool:
        """Whether nothing has been written or replaced, even by its equal."""
        return not (
            self._saved or self._changed_places() or any(map(_TensorState.is_touched, self.tensors))
        )

    def restore(self) -> None:
        """Undoes the changes to the model's own objects."""
        for place, was in self._changed_places():
            if place.write and id(place.holder) in self.own:
                place.write(was)
        written = {storage: self._saved[storage] for storage in self._written_storages()}
        self._saved.clear()
        for storage, was in written.items():
            if self._owns_storage(storage):
                _bytes(storage)[: was.nbytes()] = _bytes(was)
            elif storage in self.storages:
                self._saved[storage] = was  # so the state is no longer intact
        for held in self.tensors:
            if self._owns(held) and held.is_touched():
                held.restore()

    def keep(self) -> None:
        """Keeps the changes, and lets other States see the writes that PyTorch has not counted."""
        written = set(self._written_storages())
        for held in filter(self._owns, self.tensors):
            if held.alias.untyped_storage() in written:
                torch.autograd.graph.increment_version(held.tensor)

    def repeat_on(self, original: "State", tensors: dict[int, Tensor]) -> None:
        """Repeats the changes to copied arguments on the original ones.

        `tensors` has the original of each copied tensor, by the copy's id.
        """
        twins = {place.path: place for place, _ in original._places if place.write}
        pairs = [(x, was, twins[x.path]) for x, was in self._places if x.write and x.path in twins]
        swaps = tensors | {id(place.holder): twin.holder for place, _, twin in pairs}
        for place, was, twin in pairs:
            if twin.write and twin.holder is not place.holder and not _is_unchanged(place, was):
                if isinstance(now := place.read(), dict):
                    twin.write({key: swaps.get(id(x), x) for key, x in now.items()})
                else:
                    twin.write([swaps.get(id(x), x) for x in now] if place.has_objects else now)


def _bytes(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)


def _changed_entry(path: Path, now: Any, was: Any, is_same: Callable[[Any, Any], bool]) -> Path:
    if isinstance(was, dict):
        keys = (k for k in now | was if not is_same(now.get(k, MISSING), was.get(k, MISSING)))
        return path, next(keys, "")
    return path


def _is_unchanged(place: Place, was: Any) -> bool:
    now = place.read()
    if not place.has_objects:
        return equal(now, was)
    if isinstance(was, dict):
        now, was = [*now, *now.values()], [*was, *was.values()]
    return len(now) == len(was) and all(map(is_, now, was))


def equal(a: Any, b: Any, depth: int = _DEEPEST) -> bool:
    """Compares any two objects by value. A NaN equals itself."""
    if a is b:
        return True
    if type(a) is not type(b) or not depth:
        return False
    if isinstance(a, Tensor):
        if unusual_tensor(a) or unusual_tensor(b) or (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        return torch.equal(a, b) or bool(((a == b) | ((a != a) & (b != b))).all())
    if isinstance(a, np.ndarray | np.generic):
        return (a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes()
    if isinstance(a, dict):
        return equal([*a, *a.values()], [*b, *b.values()], depth)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(equal(*pair, depth - 1) for pair in zip(a, b, strict=True))
    if isinstance(a, weakref.ref):  # as a recurrent layer has to each of its weights
        return equal(a(), b(), depth - 1)
    if isinstance(a, float):
        return repr(a) == repr(b)
    if isinstance(a, int | complex | str | bytes | set | frozenset | torch.device | range):
        return bool(a == b)
    return hasattr(a, "__dict__") and not callable(a) and equal(vars(a), vars(b), depth - 1)

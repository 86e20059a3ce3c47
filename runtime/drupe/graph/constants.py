"""Tensors whose values are known before a call, and their copies in the primitives' layouts."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from ..descriptor import MemoryDesc
from ..memory import Memory, reorder
from .arena import CACHE_LINE, allocate, round_up
from .ir import Array, Value

_WORTH_RELEASING = 16 << 10  # bytes


class Packed(NamedTuple):
    memory: Memory
    address: int


class Constant:
    """A model's own, which all its plans share, or one that a plan has worked out from shapes."""

    __slots__ = ("__weakref__", "_array", "_derived", "_recover", "dtype", "packed", "shape")

    def __init__(self, array: Array) -> None:
        self._array: Array | None = array
        self._recover: Memory | None = None
        self._derived: dict[Hashable, Constant] = {}
        self.shape: tuple[int, ...] = array.shape
        self.dtype: np.dtype[Any] = array.dtype
        self.packed: dict[MemoryDesc, Packed] = {}

    @property
    def array(self) -> Array:
        array = self._array
        if array is None:
            assert self._recover is not None
            self._array = array = self._recover.numpy().reshape(self.shape)
        return array

    def derived(self, key: Hashable, make: Callable[[Array], Array]) -> "Constant":
        """A function of it, worked out once."""
        if key not in self._derived:
            self._derived[key] = Constant(make(self.array))
        return self._derived[key]

    def _pack(self, md: MemoryDesc, block: Array) -> None:
        array = self.array
        if array.dtype == np.int64:  # the library takes them as pairs of halves
            array = np.ascontiguousarray(array).view(np.int32)
        elif array.dtype == np.bool_:
            array = array.view(np.uint8)
        source = array.reshape(md.dims)
        if not source.flags.aligned or min(source.strides) < 0:
            source = source.copy()
        memory = reorder(source, Memory(md, block.view(source.dtype)))
        self.packed[md] = Packed(memory, block.__array_interface__["data"][0])
        if md.strides and array.dtype == self.dtype and array.nbytes >= _WORTH_RELEASING:
            self._recover = memory
        if self._recover is not None:  # weights are held once
            self._array = None


def pack(wanted: list[tuple[Constant, MemoryDesc]]) -> list[Packed]:
    """Their copies. Those that are missing are made in one block, in the order of their use."""
    found = [constant.packed.get(md) for constant, md in wanted]
    missing = dict.fromkeys(each for each, packed in zip(wanted, found, strict=True) if not packed)
    sizes = [round_up(md.size, CACHE_LINE) for _, md in missing]
    block = allocate(sum(sizes))
    for (constant, md), size in zip(missing, sizes, strict=True):
        constant._pack(md, block[:size])
        block = block[size:]
    return [packed or each.packed[md] for packed, (each, md) in zip(found, wanted, strict=True)]


class Identity:
    """Equal for two views of the same elements. It keeps them alive, so no others come there."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self._key = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def origin_of(value: Value) -> Hashable:
    assert value.data is not None
    return Identity(value.data) if value.origin is None else value.origin


class WeightStore:
    """Lets programs that are made from the same arrays share their packed weights."""

    def __init__(self) -> None:
        self._constants: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()

    def constant(self, value: Value) -> Constant:
        assert value.data is not None
        return self._constants.setdefault(origin_of(value), Constant(value.data))

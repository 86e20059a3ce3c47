"""Tensors whose values are known before a call, or follow from its sizes."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np

from .._fields import Fields
from .._library import check, ffi, lib
from .dims import simplest, varies
from .dtypes import Array, DType

_CACHE_LINE = 64
_LARGE = 16 << 10  # bytes, from which an array is worth holding only once
_SMALL = 64  # elements, up to which constants are told apart by their values


class Held:
    """An array that the executor reads: a drupe_constant."""

    __slots__ = ("_dtype", "_shape", "_strides", "array", "handle")

    def __init__(self, array: Array) -> None:
        self.array: Array | None = array  # None once it is released
        self._shape, self._dtype = array.shape, array.dtype
        self._strides = ffi.new("int64_t[]", [step // array.itemsize for step in array.strides])
        data = ffi.cast("void *", array.__array_interface__["data"][0])
        made = ffi.new("drupe_constant *", (data, self._strides))
        self.handle = ffi.gc(made, lib.drupe_constant_clear)

    def read(self) -> Array:
        """The array. One that is released is read back from a packed copy."""
        if (array := self.array) is None:
            array = np.empty(self._shape, self._dtype)
            check(lib.drupe_constant_read(self.handle, ffi.cast("void *", array.ctypes.data)))
        return array


class Constant:
    """An array of the model's, or one that a planner has worked out. All programs share it."""

    __slots__ = (
        "__weakref__",
        "_array",
        "_derived",
        "_packed",
        "_stored",
        "_undo",
        "dtype",
        "shape",
    )

    def __init__(self, array: Array) -> None:
        self._array: Array | None = array
        self._derived: dict[Hashable, Constant] = {}
        self._packed: dict[tuple[int, ...], Held] = {}
        self._stored: dict[tuple[int, ...], Held] = {}
        self._undo: tuple[Constant, Callable[[Array], Array]] | None = None
        self.shape: tuple[int, ...] = array.shape
        self.dtype: DType = array.dtype

    @property
    def array(self) -> Array:
        array = self._array
        if array is None and self._undo:
            return self._undo[1](self._undo[0].array)
        if array is None:
            array = self._array = self.read()
        return array

    def read(self) -> Array:
        """The exact array. Unlike `array`, this does not keep one that had been released."""
        if (array := self._array) is not None:
            return array
        if self._undo:
            return self._undo[1](self._undo[0].read())
        return next(iter(self._packed.values())).read().reshape(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def held_bytes(self) -> int:
        """The bytes of the original array, or 0 once that is released."""
        return 0 if self._array is None else self.nbytes

    @property
    def numbers(self) -> list[Any]:
        return self.array.ravel().tolist()

    @property
    def key(self) -> Hashable:
        """Equal for small constants with the same values, and else only for itself."""
        if math.prod(self.shape) > _SMALL or self.dtype.hasobject:
            return self
        return self.dtype, self.shape, self.array.tobytes()

    def derived(
        self,
        key: Hashable,
        make: Callable[[Array], Array],
        undo: Callable[[Array], Array] | None = None,
    ) -> "Constant":
        """Caches `make(array)` under the key. With `undo`, a large original is released."""
        if key not in self._derived:
            self._derived[key] = Constant(make(self.array))
            if undo and self.nbytes >= _LARGE:
                self._undo, self._array = (self._derived[key], undo), None
        return self._derived[key]

    def stored(self, order: tuple[int, ...]) -> Held:
        """Its elements with the axes in that order, for steps that read them where they lie."""
        if order not in self._stored:
            array = self.array.transpose(order)
            if not (array.nbytes >= _LARGE and array.flags.c_contiguous and array.flags.aligned):
                array = _aligned_copy(array)
            self._stored[order] = Held(array)
        return self._stored[order]

    def packed(self, shape: tuple[int, ...]) -> Held:
        """Its elements in that shape, for the executor to copy to its primitives' layouts."""
        if shape not in self._packed:
            array = self.array.reshape(shape)
            if not array.flags.aligned or min(array.strides) < 0:
                array = array.copy()
            self._packed[shape] = Held(array)
        return self._packed[shape]

    def release(self) -> None:
        """Lets go of a large array, if it can be read back from the executor's copies."""
        if not self._packed or self.nbytes < _LARGE:
            return
        for held in self._packed.values():
            if lib.drupe_constant_release(held.handle):
                held.array = None
        if all(held.array is None for held in self._packed.values()):
            self._array = None


def _aligned_copy(array: Array) -> Array:
    block = np.empty(array.nbytes + _CACHE_LINE, np.uint8)
    first = -block.__array_interface__["data"][0] % _CACHE_LINE
    copy = block[first : first + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Sizes(Fields):
    """A few numbers of which some vary, such as a shape. Those of a float dtype are reals."""

    numbers: tuple[Any, ...]  # row-major
    shape: tuple[int, ...]
    dtype: DType


Known: TypeAlias = Constant | Sizes


def known_numbers(numbers: Iterable[Any], shape: tuple[int, ...], dtype: DType) -> Known:
    """A Constant of the numbers, or Sizes if any of them varies."""
    numbers = tuple(map(simplest, numbers))
    if any(map(varies, numbers)):
        return Sizes(numbers, shape, dtype)
    return Constant(np.array(numbers, dtype).reshape(shape))

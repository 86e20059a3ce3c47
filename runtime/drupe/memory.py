"""Buffers with a layout, and the copy from one layout to another."""

import math
from functools import lru_cache
from typing import Any, Self

import numpy as np

from ._dlpack import export_array, import_array
from ._library import check, ffi, lib
from ._public import public
from .descriptor import NUMPY_DTYPES, MemoryDesc, name_of_dtype
from .errors import InvalidArgument

_ALIGNMENT = 64
_ADDRESS = ffi.typeof("uintptr_t")
_BYTES = ffi.typeof("char[]")
_FIRST_ELEMENT = [(0,) * ndim + (...,) for ndim in range(lib.DRUPE_MAX_DIMS + 1)]


@public
class Memory:
    """A descriptor and the storage that it describes.

    `Memory(md)` allocates zeroes, aligned to 64 bytes. `Memory(md, buffer)` uses a contiguous
    array of md's dtype and at least its size instead, with no copy.
    """

    __slots__ = ("__weakref__", "_array", "_desc", "_pointer")

    _desc: MemoryDesc
    _array: np.ndarray[Any, Any]  # starts where the storage does, and keeps it alive
    _pointer: Any

    def __init__(self, md: MemoryDesc, buffer: Any = None) -> None:
        if not isinstance(md, MemoryDesc):
            raise InvalidArgument(
                f"md must be a MemoryDesc, not {type(md).__name__}; "
                "Memory.from_numpy wraps an array"
            )
        if not md._strides and md.format == "any":
            raise InvalidArgument(
                "md has format 'any', which is no layout; name one, or take a primitive's from "
                "query_md"
            )
        if buffer is None:
            self._allocate(md, np.zeros)
            return
        given = as_memory(buffer, "buffer")
        if not (given._array.flags.c_contiguous and given._desc.dtype == md.dtype):
            raise InvalidArgument(f"buffer must be a C-contiguous array of {md.dtype}")
        if given._desc.size < md.size:
            raise InvalidArgument(f"buffer has {given._desc.size} bytes, and md needs {md.size}")
        self._desc, self._array, self._pointer = md, given._array, given._pointer

    @classmethod
    def _empty(cls, md: MemoryDesc) -> Self:
        """Allocates an output that is about to be written in full, so only gaps need zeroing."""
        self = object.__new__(cls)
        dense_size = NUMPY_DTYPES[md._dtype].itemsize * math.prod(md._dims)
        has_gaps = not md._blocks and md._size != dense_size
        self._allocate(md, np.zeros if has_gaps else np.empty)
        return self

    def _allocate(self, md: MemoryDesc, allocator: Any) -> None:
        try:
            block = allocator(md._size + _ALIGNMENT, np.uint8)
        except MemoryError:
            raise MemoryError(f"no memory for the {md._size} bytes of {md!r}") from None
        start = ffi.from_buffer(_BYTES, block)
        skip = -int(ffi.cast(_ADDRESS, start)) % _ALIGNMENT
        array = block[skip : skip + md._size].view(NUMPY_DTYPES[md._dtype])
        self._desc, self._array, self._pointer = md, array, start + skip

    @staticmethod
    def from_numpy(array: Any) -> "Memory":
        """Shares the storage of an array or DLPack object. Its strides are the layout."""
        return as_memory(array, "array")

    @property
    def desc(self) -> MemoryDesc:
        return self._desc

    @property
    def _writable(self) -> bool:
        return self._array.flags.writeable

    @property
    def data(self) -> np.ndarray[Any, Any]:
        """A flat view of the storage, padding and gaps included."""
        return self._view((self._desc._size // self._array.itemsize,), (1,))

    @data.setter
    def data(self, values: Any) -> None:
        """Writes into the storage. `m.data -= step` needs a setter too, to assign its result."""
        self.data[:] = values

    def numpy(self) -> np.ndarray[Any, Any]:
        """The logical array: a view if the layout has no blocks, else a copy."""
        md = self._desc
        if md._strides and not md._blocks:
            return self._view(md._dims, md._strides)
        return reorder(self, np.empty(md._dims, self._array.dtype))._array

    def _view(self, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray[Any, Any]:
        array = self._array
        steps = [array.itemsize * stride for stride in strides]
        if array.flags.c_contiguous and array.size:
            return np.ndarray(shape, array.dtype, array, 0, steps)
        bits = array.view(f"u{array.itemsize}")  # as_strided would lose bf16
        return np.asarray(np.lib.stride_tricks.as_strided(bits, shape, steps).view(array.dtype))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False and (self._desc._blocks or not self._desc._strides):
            raise InvalidArgument(f"{self._desc!r} cannot be made an array without a copy")
        array: np.ndarray[Any, Any] = np.asarray(self.numpy(), dtype)
        return array.copy() if copy else array

    def __dlpack__(self, **options: Any) -> Any:
        if self._desc._blocks or not self._desc._strides:
            raise BufferError(f"DLPack cannot express {self._desc!r}; reorder to a plain layout")
        return export_array(self.numpy(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, (self._desc,), {"version": 1, "data": self.data}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != 1:
            raise InvalidArgument("this Memory was pickled by a newer Drupe")
        self.data[:] = state["data"]

    def __repr__(self) -> str:
        return f"Memory({self._desc!r})"


@lru_cache(maxsize=1024)
def _describe(shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]) -> MemoryDesc:
    """The descriptor of an array, whose strides are in bytes."""
    name = name_of_dtype(dtype)
    if name is None:
        wanted = "np.int32" if dtype.kind in "iu" else "np.float32"
        found = f"has dtype {dtype}" if dtype.isnative else f"has the wrong byte order ({dtype})"
        raise InvalidArgument(
            f"{found}, and Drupe takes native float32, int32, int64, bfloat16, float16, int8 or "
            f"uint8; convert it with .astype({wanted})"
        )
    if not 1 <= len(shape) <= lib.DRUPE_MAX_DIMS:
        raise InvalidArgument(f"has {len(shape)} axes; the limit is 1 to {lib.DRUPE_MAX_DIMS}")
    if 0 not in shape and any(n > 1 and step < 0 for n, step in zip(shape, strides, strict=True)):
        raise InvalidArgument("has a negative stride; copy it with np.ascontiguousarray")
    try:
        return MemoryDesc.from_strides(
            shape, [stride // dtype.itemsize for stride in strides], name
        )
    except InvalidArgument as error:
        raise InvalidArgument(f"cannot be described: {error}") from None


def as_array(obj: Any, name: str) -> np.ndarray[Any, Any]:
    """A plain ndarray over the storage of an array or DLPack object."""
    if isinstance(obj, np.ndarray):
        return np.asarray(obj)
    if not hasattr(obj, "__dlpack__"):
        raise InvalidArgument(
            f"{name} must be a Memory, a NumPy array or a CPU object with __dlpack__, "
            f"not {type(obj).__name__}"
        )
    if hasattr(obj, "is_neg") and obj.is_neg():  # PyTorch would export it without its sign
        raise InvalidArgument(f"{name} is a lazily negated view; pass {name}.resolve_neg()")
    try:
        return import_array(obj)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgument(
            f"{name} cannot be shared through DLPack in one of Drupe's dtypes on the CPU: {error}"
        ) from None


def as_memory(obj: Any, name: str) -> Memory:
    """`obj` as a Memory, with no copy. Errors call it `name`."""
    if type(obj) is not np.ndarray:
        if isinstance(obj, Memory):
            return obj
        obj = as_array(obj, name)
    memory = object.__new__(Memory)
    try:
        memory._desc = _describe(obj.shape, obj.strides, obj.dtype)
    except InvalidArgument as error:
        raise InvalidArgument(f"{name} {error}") from None
    flags = obj.flags
    if not flags.aligned:
        raise InvalidArgument(
            f"{name} is not aligned to {obj.itemsize} bytes; copy it with .copy()"
        )
    # A view of our own, since the caller may give theirs another shape or dtype in place.
    memory._array = obj.view()
    # The buffer protocol is the cheapest way to an address, but takes contiguous arrays only.
    contiguous = obj if flags.c_contiguous else obj[_FIRST_ELEMENT[obj.ndim]]
    if memory._desc._dtype == "bf16":  # which the buffer protocol has no name for
        contiguous = contiguous.view(np.uint16)
    memory._pointer = ffi.from_buffer(_BYTES, contiguous)
    return memory


@public
def reorder(src: Any, dst: Any) -> Memory:
    """Copies `src` into another layout, whose padding becomes zero.

    `dst` is a MemoryDesc, for a new Memory, or an existing Memory or array of the same dims.
    Between f32, bf16 and f16 it converts, rounding to nearest even.
    """
    source = as_memory(src, "src")
    if not isinstance(dst, MemoryDesc):
        target = as_memory(dst, "dst")
        if not target._writable:
            raise InvalidArgument("dst is read-only; pass a writable array, or a MemoryDesc")
    elif dst._dims == source._desc._dims:
        target = Memory._empty(dst)
    else:  # refused before the allocation, which might fail first
        raise InvalidArgument(
            f"src and dst must have the same dims, in logical order, but src is "
            f"{source._desc!r} and dst is {dst!r}"
        )
    check(
        lib.drupe_reorder(
            source._desc._handle, source._pointer, target._desc._handle, target._pointer
        )
    )
    return target

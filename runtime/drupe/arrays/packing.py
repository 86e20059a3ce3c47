"""MLIR's pack and unpack, run by the driver's reorder."""

import math
import numbers
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._library import check, ffi, lib
from .._public import public
from ..descriptor import NUMPY_DTYPES, MemoryDesc, outer_order, per_axis_integers
from ..errors import InvalidArgument
from ..memory import Memory, as_array, as_memory, reorder

_GREATEST = {"f32": (2 - 2**-23) * 2**127, "bf16": (2 - 2**-7) * 2**127, "f16": 65504.0}


@public
def pack(
    array: Any,
    inner_dims_pos: Iterable[int],
    inner_tiles: Iterable[int],
    outer_dims_perm: Iterable[int] | None = None,
    padding_value: float = 0,
) -> NDArray[Any]:
    """Cuts axis `inner_dims_pos[i]` into tiles of `inner_tiles[i]`, which become the last axes.

    The outer axes, which now count tiles, are put in the order `outer_dims_perm`. Partial tiles
    are filled with `padding_value`.
    """
    source = _readable(array, "array")
    md, shape = _layout(source.desc, inner_dims_pos, inner_tiles, outer_dims_perm)
    padding = ffi.from_buffer(_padding_element(padding_value, md.dtype).tobytes())
    packed = Memory._empty(md)
    check(
        lib.drupe_reorder_padded(
            source.desc._handle, source._pointer, md._handle, packed._pointer, padding
        )
    )
    return packed.data.reshape(shape)


@public
def unpack(
    packed: Any,
    shape: Iterable[int],
    inner_dims_pos: Iterable[int],
    inner_tiles: Iterable[int],
    outer_dims_perm: Iterable[int] | None = None,
) -> NDArray[Any]:
    """The array of that `shape` which `pack` would turn into `packed`. Padding is dropped."""
    array = packed.numpy() if isinstance(packed, Memory) else as_array(packed, "packed")
    flat = _readable(array.ravel(), "packed")
    plain = MemoryDesc(per_axis_integers(shape, "shape"), flat.desc.dtype)
    md, expected = _layout(plain, inner_dims_pos, inner_tiles, outer_dims_perm)
    if array.shape != expected:
        raise InvalidArgument(
            f"packed has shape {array.shape}, but shape {md.dims} packs to {expected}"
        )
    return reorder(Memory(md, flat), np.empty(md.dims, NUMPY_DTYPES[md.dtype])).numpy()


def _readable(obj: Any, name: str) -> Memory:
    """`obj` as a Memory. An array that no descriptor can express is copied first."""
    if isinstance(obj, np.ndarray) and not (
        obj.flags.aligned and obj.dtype.isnative and min(obj.strides, default=0) >= 0
    ):
        obj = obj.astype(obj.dtype.newbyteorder("="), order="C")
    memory = as_memory(obj, name)
    if memory.desc.dtype == "i64":
        raise InvalidArgument(f"{name} has dtype int64; convert it with .astype(np.int32)")
    return memory


def _layout(
    plain: MemoryDesc, axes: Iterable[int], tiles: Iterable[int], perm: Iterable[int] | None
) -> tuple[MemoryDesc, tuple[int, ...]]:
    """The packed descriptor, and the shape of its storage."""
    order = outer_order(perm, plain.ndims)
    md = plain.pack(axes, tiles, order)
    tile, padded = dict(md.inner_blocks), md.padded_dims
    return md, (*(padded[axis] // tile.get(axis, 1) for axis in order), *tile.values())


def _padding_element(value: Any, dtype: str) -> NDArray[Any]:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Real):
        fits = False
    elif NUMPY_DTYPES[dtype].kind in "iu":
        limits = np.iinfo(NUMPY_DTYPES[dtype])
        fits = not value < limits.min and value <= limits.max and value % 1 == 0
    else:
        greatest = _GREATEST[dtype]
        fits = not greatest < abs(value) < math.inf  # type: ignore[operator]
    if not fits:
        raise InvalidArgument(
            f"padding_value must be a number that {dtype} can hold, not {reprlib.repr(value)}"
        )
    return np.array([float(value)], NUMPY_DTYPES[dtype])

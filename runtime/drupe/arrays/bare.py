"""Checks bare arrays, and runs a primitive on them with no descriptors in the way."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._library import check, ffi, lib
from ..descriptor import NUMPY_DTYPES
from ..errors import InvalidArgument
from ..memory import Memory, as_array
from ..primitives.primitive import Primitive

Array = NDArray[Any]

DTYPE_NAMES = {NUMPY_DTYPES[name]: name for name in ("f32", "i32")}
address_of = partial(ffi.from_buffer, ffi.typeof("char[]"))


def checked_array(obj: Any, name: str) -> Array:
    """An aligned array of native float32 or int32, copied only if it is not one yet."""
    if type(obj) is not np.ndarray:
        obj = obj.numpy() if isinstance(obj, Memory) else as_array(obj, name)
    array: Array = obj
    if array.dtype in DTYPE_NAMES and array.flags.aligned:
        return array
    if array.dtype.kind not in "fi" or array.dtype.itemsize != 4:
        wanted = "int32" if array.dtype.kind == "i" else "float32"
        raise InvalidArgument(
            f"{name} has dtype {array.dtype}, and Drupe takes float32 or int32; "
            f"convert it with {name}.astype(np.{wanted}), or a tensor with .to(torch.{wanted})"
        )
    return array.astype(array.dtype.newbyteorder("="))


class Runner:
    """A primitive, run on contiguous arrays that are known to have the layouts that it expects."""

    def __init__(self, primitive: Primitive, *args: int, fixed: tuple[Array, ...] = ()) -> None:
        """`args` are DRUPE_ARG_* in the order of a call. `fixed` has the arrays of the last few."""
        self._handle = primitive._handle
        known = [(arg, md) for arg in args if (md := lib.drupe_query_md(self._handle, arg))]
        self._pointers = [ffi.NULL] * (len(known) - len(fixed)) + [*map(address_of, fixed)]
        self._initial = [(*arg, data) for arg, data in zip(known, self._pointers, strict=True)]
        self._idle: list[tuple[Any, list[Any]]] = []  # concurrent calls each take their own

    def __call__(self, *arrays: Array) -> None:
        try:
            buffers, entries = taken = self._idle.pop()
        except IndexError:
            buffers = ffi.new("drupe_buffer[]", self._initial)
            taken = buffers, (entries := list(buffers))
        for index, array in enumerate(arrays):
            entries[index].data = address_of(array)
        status = lib.drupe_execute(self._handle, len(entries), buffers)
        self._idle.append(taken)
        if status:
            check(status)

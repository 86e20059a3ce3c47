"""PyTorch's tensors in Drupe's terms."""

import ctypes
import mmap
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._library import ffi
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument

_DTYPES = {torch.float32: "f32", torch.int32: "i32"}
_POINTER = ffi.typeof("void *")
HUGE_PAGE = 2 << 20
_madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("madvise", ctypes.CDLL(None))
)
_from_strides = lru_cache(maxsize=1024)(MemoryDesc.from_strides)


def describe(tensor: Tensor, name: str = "a tensor") -> MemoryDesc:
    if tensor.dtype not in _DTYPES:
        raise InvalidArgument(f"{name} is {tensor.dtype}; convert it with .float()")
    # A compiler's symbolic sizes become the numbers that they stand for.
    dims, strides = tuple(map(int, tensor.shape)), tuple(map(int, tensor.stride()))
    return _from_strides(dims, strides, _DTYPES[tensor.dtype])


def pointer(tensor: Tensor) -> Any:
    return ffi.cast(_POINTER, tensor.data_ptr())


def ask_for_huge_pages(tensor: Tensor) -> None:
    """Advises on the whole pages of a new, dense tensor, as NumPy does for its arrays.

    Faulting in small pages takes longer than most layers do.
    """
    skipped = -tensor.data_ptr() % HUGE_PAGE
    if (length := (tensor.nbytes - skipped) // HUGE_PAGE * HUGE_PAGE) > 0:
        _madvise(tensor.data_ptr() + skipped, length, mmap.MADV_HUGEPAGE)


def is_channels_last(tensor: Tensor) -> bool:
    """As PyTorch judges it: slices count, and tensors with one spatial axis do not."""
    _, channel, *pixel = tensor.stride()
    return len(pixel) > 1 and channel > 0 and any(channel < stride for stride in pixel)


def activation_tag(ndims: int, channels_last: bool) -> str:
    spatial = "cde"[: ndims - 2]
    return f"a{spatial}b" if channels_last else f"ab{spatial}"


def memory_format(ndims: int, channels_last: bool) -> torch.memory_format:
    if not channels_last:
        return torch.contiguous_format
    return torch.channels_last if ndims == 4 else torch.channels_last_3d


def axis_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The axes from the outermost in. One of size 1 or of stride 0 stays where it is."""
    movable = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    ordered = iter(sorted(movable, key=lambda axis: -strides[axis]))
    return tuple(next(ordered) if axis in movable else axis for axis in range(len(shape)))


def dense_strides(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """Strides with the same order of axes, but no gaps or repeated elements."""
    dense, step = list(strides), 1
    for axis in reversed(axis_order(shape, strides)):
        dense[axis] = step
        step *= max(shape[axis], 1)
    is_dense = all(size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True))
    return tuple(strides if is_dense else dense)


def with_strides(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    """The tensor with these strides: a view if its elements already lie so, and else a copy."""
    if tensor.stride() == strides:
        return tensor
    axes = zip(tensor.shape, tensor.stride(), strides, strict=True)
    if all(size == 1 or has == wanted for size, has, wanted in axes):
        return tensor.as_strided(tensor.shape, strides)
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def as_array(tensor: Tensor) -> NDArray[Any]:
    """An array that shares the tensor's memory, unless that is lazily negated or conjugated."""
    if tensor.dtype is torch.bfloat16:
        bits = as_array(tensor.detach().resolve_neg().view(torch.int16))
        return np.asarray(bits.view(ml_dtypes.bfloat16))
    if tensor.requires_grad or tensor.is_conj() or tensor.is_neg():
        return tensor.numpy(force=True)
    return tensor.numpy()


def as_tensor(array: Any) -> Tensor:
    """A tensor that shares the array's memory, unless that is read-only or reversed."""
    array = np.asarray(array)
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy(order="K")
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)

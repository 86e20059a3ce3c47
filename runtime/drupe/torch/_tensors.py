"""PyTorch's tensors in Drupe's terms."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from .._library import check, ffi, lib
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument

_DTYPES = {torch.float32: "f32", torch.int32: "i32"}
_POINTER = ffi.typeof("void *")
_from_strides = lru_cache(maxsize=1024)(MemoryDesc.from_strides)


def describe(tensor: Tensor, name: str = "a tensor") -> MemoryDesc:
    if tensor.dtype not in _DTYPES:
        raise InvalidArgument(f"{name} is {tensor.dtype}; convert it with .float()")
    # A compiler's symbolic sizes become the numbers that they stand for.
    dims, strides = tuple(map(int, tensor.shape)), tuple(map(int, tensor.stride()))
    return _from_strides(dims, strides, _DTYPES[tensor.dtype])


def pointer(tensor: Tensor) -> Any:
    return ffi.cast(_POINTER, tensor.data_ptr())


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


def copy_to(tensor: Tensor, md: MemoryDesc, address: Any) -> None:
    check(lib.drupe_reorder(describe(tensor)._handle, pointer(tensor), md._handle, address))


def copy_with_strides(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    copy = tensor.new_empty_strided(tensor.shape, strides)
    is_plain = tensor.dtype is torch.float32 and tensor.is_cpu and not tensor.is_neg()
    if not (is_plain and 1 <= len(strides) <= lib.DRUPE_MAX_DIMS):
        return copy.copy_(tensor)
    copy_to(tensor, describe(copy), pointer(copy))
    return copy

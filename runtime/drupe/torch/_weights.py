"""The folded, packed weights of a frozen model, which its programs share."""

import contextlib
import mmap
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..descriptor import MemoryDesc
from ..memory import Memory, reorder
from ._fusion import Layer

CACHE_LINE = 64
_HUGE_PAGE = 2 << 20


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def allocate(size: int) -> NDArray[np.float32]:
    """`size` bytes, on huge pages if they fill one: a model reads more than the TLB maps."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE else mmap.PAGESIZE
    try:
        mapping = mmap.mmap(-1, round_up(size, alignment) + alignment, flags=mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError(f"no memory for {size} bytes of a frozen model") from None
    if alignment == _HUGE_PAGE:
        with contextlib.suppress(OSError):  # a kernel without them
            mapping.madvise(mmap.MADV_HUGEPAGE)
    block = np.frombuffer(mapping, np.float32)
    first = -block.ctypes.data % alignment // block.itemsize
    return block[first : first + size // block.itemsize]


@dataclass
class Packed:
    weights: Memory
    bias: Tensor
    original: Tensor  # kept so that no other tensor comes to have its address, which is in the key


class WeightStore:
    """Packs a layer once for each layout that is asked for, and keeps it while it is in use."""

    def __init__(self) -> None:
        self._packed: WeakValueDictionary[object, Packed] = WeakValueDictionary()

    def pack(self, wanted: list[tuple[Layer, MemoryDesc]]) -> list[Packed]:
        keys = [_key(layer, md) for layer, md in wanted]
        found = {key: packed for key in keys if (packed := self._packed.get(key))}
        missing = {key: pair for key, pair in zip(keys, wanted, strict=True) if key not in found}
        # One block, in the order of use.
        block = allocate(sum(round_up(md.size, CACHE_LINE) for _, md in missing.values()))
        for key, (layer, md) in missing.items():
            scale = layer.scale.float().view(-1, *[1] * (layer.weights.dim() - 1))
            folded = (layer.weights * scale).reshape(md.dims)
            weights = reorder(folded, Memory(md, block))
            found[key] = self._packed[key] = Packed(weights, layer.shift.float(), layer.weights)
            block = block[round_up(md.size, CACHE_LINE) // block.itemsize :]
        return [found[key] for key in keys]


def _key(layer: Layer, md: MemoryDesc) -> object:
    weights, affine = layer.weights, torch.cat([layer.scale, layer.shift])
    return weights.data_ptr(), weights.stride(), md, affine.numpy().tobytes()

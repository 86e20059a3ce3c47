"""The folded, packed weights of a frozen model, which its programs share."""

import contextlib
import mmap
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..descriptor import MemoryDesc
from ..memory import Memory, reorder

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


class Wanted(NamedTuple):
    """Weights to be packed, times a scale along their first axis."""

    values: Tensor
    md: MemoryDesc
    scale: Tensor | None = None

    @property
    def key(self) -> object:
        scale = self.scale is not None and self.scale.numpy().tobytes()
        return self.values.data_ptr(), self.values.stride(), self.md, scale

    def scaled(self) -> Tensor:
        if self.scale is None:
            return self.values
        return self.values * self.scale.view(-1, *[1] * (self.values.dim() - 1))


@dataclass
class Packed:
    memory: Memory
    original: Tensor  # kept so that no other tensor comes to have its address, which is in the key


class WeightStore:
    """Packs weights once for each layout that is asked for, and keeps them while they are used."""

    def __init__(self) -> None:
        self._packed: WeakValueDictionary[object, Packed] = WeakValueDictionary()

    def pack(self, wanted: list[Wanted]) -> list[Packed]:
        keys = [each.key for each in wanted]
        found = {key: packed for key in keys if (packed := self._packed.get(key))}
        missing = {key: each for key, each in zip(keys, wanted, strict=True) if key not in found}
        # One block, in the order of use.
        block = allocate(sum(round_up(each.md.size, CACHE_LINE) for each in missing.values()))
        for key, each in missing.items():
            memory = reorder(each.scaled().reshape(each.md.dims), Memory(each.md, block))
            found[key] = self._packed[key] = Packed(memory, each.values)
            block = block[round_up(each.md.size, CACHE_LINE) // block.itemsize :]
        return [found[key] for key in keys]

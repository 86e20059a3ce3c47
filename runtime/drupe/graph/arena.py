"""One block of memory for all of a call's activations, and where each lies in it."""

import contextlib
import mmap
from bisect import insort
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._library import ffi
from .ir import Array
from .tensors import Buffer

CACHE_LINE = 64
_HUGE_PAGE = 2 << 20


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def allocate(size: int) -> Array:
    """Aligned bytes, on huge pages if they fill half of one: models read more than the TLB maps."""
    block: Array
    alignment = _HUGE_PAGE if 2 * size >= _HUGE_PAGE else CACHE_LINE
    if alignment == CACHE_LINE:
        block = np.empty(size + alignment, np.uint8)
    else:
        try:
            mapping = mmap.mmap(-1, round_up(size, alignment) + alignment, flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise MemoryError(f"no memory for {size} bytes of a model") from None
        with contextlib.suppress(OSError):  # a kernel without them
            mapping.madvise(mmap.MADV_HUGEPAGE)
        block = np.frombuffer(mapping, np.uint8)
    first = -block.__array_interface__["data"][0] % alignment
    return block[first : first + size]


class Arena:
    """What one call at a time works in. It grows to the largest plan that has run."""

    __slots__ = ("pointer", "size")

    def __init__(self) -> None:
        self.size = 0
        self.pointer: Any = ffi.NULL

    def reserve(self, size: int) -> None:
        self.size, self.pointer = 0, ffi.NULL  # the old block goes first
        size += size // 4  # untouched pages cost nothing, and shapes often creep upwards
        self.pointer = ffi.from_buffer(allocate(size))
        self.size = size


def place(buffers: Iterable[Buffer]) -> int:
    """Gives an offset to each buffer, in the order of their first steps, and returns the bytes.

    Each takes the lowest gap that fits, so a chain of layers keeps to the same few cached places.
    """
    taken: list[tuple[int, int, int]] = []  # start, end and last step
    size = 0
    for buffer in buffers:
        taken = [each for each in taken if each[2] >= buffer.first]
        start, length = 0, round_up(buffer.size, CACHE_LINE)
        for other_start, other_end, _ in taken:
            if start + length <= other_start:
                break
            start = other_end
        insort(taken, (start, start + length, buffer.last))
        buffer.offset = start
        size = max(size, start + length)
    return size

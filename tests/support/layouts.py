"""Layouts worked out in NumPy alone, as a reference for descriptors and reorders."""

import ctypes
import math
import mmap
import re
from dataclasses import dataclass

import numpy as np

import drupe

LETTERS = "abcdefghijkl"


@dataclass
class Layout:
    md: drupe.MemoryDesc
    offsets: np.ndarray  # of each element, in elements
    count: int  # elements of storage
    dense: bool  # whether what no element takes is padding, rather than gaps


def tagged(dims, tag, dtype="f32"):
    """Numbers the storage, and undoes the tag with a reshape and a transposition."""
    order = [LETTERS.index(letter) for letter in tag[: len(dims)].lower()]
    blocks = [(LETTERS.index(axis), int(n)) for n, axis in re.findall(r"(\d+)(\D)", tag)]
    tile = [math.prod(n for a, n in blocks if a == axis) for axis in range(len(dims))]
    tiles = [-(-dim // n) for dim, n in zip(dims, tile, strict=True)]
    shape = [tiles[axis] for axis in order] + [n for _, n in blocks]
    owners = order + [axis for axis, _ in blocks]
    storage = np.arange(math.prod(shape)).reshape(shape)
    padded = storage.transpose(np.argsort(owners, kind="stable")).reshape(np.multiply(tiles, tile))
    offsets = padded[tuple(map(slice, dims))]
    return Layout(drupe.MemoryDesc(dims, dtype, tag), offsets, storage.size, dense=True)


def strided(dims, strides, dtype="f32"):
    offsets = np.tensordot(strides, np.indices(dims), 1)
    md = drupe.MemoryDesc.from_strides(dims, strides, dtype)
    return Layout(md, offsets, int(offsets.max(initial=-1)) + 1, dense=False)


def random_tag(rng, ndims, sizes=(1, 2, 3, 4, 8, 16)):
    blocks = [(rng.choice(sizes), LETTERS[rng.integers(ndims)]) for _ in range(rng.integers(4))]
    blocked = {axis for _, axis in blocks}
    outer = [c.upper() if c in blocked else c for c in rng.permutation(list(LETTERS[:ndims]))]
    return "".join(outer) + "".join(f"{n}{axis}" for n, axis in blocks)


def random_layout(rng, dims, dtype="f32", broadcast=False):
    if rng.random() < 0.6:
        return tagged(dims, random_tag(rng, len(dims)), dtype)
    strides, stride = [0] * len(dims), rng.choice([1, 1, 1, 2])
    for axis in rng.permutation(len(dims)):
        if not (broadcast and rng.random() < 0.2):
            strides[axis] = stride
            stride = stride * max(dims[axis], 1) + rng.choice([0, 0, 1, 5])
    return strided(dims, strides, dtype)


def guarded(count, dtype, at_end):
    """An array that ends, or starts, right at a page that may not be touched."""
    page, size = mmap.PAGESIZE, 4 * count
    inside = -(-size // page) * page
    whole = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for offset in (0, page + inside):
        address = ctypes.c_void_p(whole.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (inside - size if at_end else 0)
    return whole[start : start + size].view(dtype)

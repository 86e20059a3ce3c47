"""Reorders between any two layouts, against offsets worked out in NumPy."""

import itertools
import math
import mmap

import numpy as np
import pytest

import drupe
from drupe import InvalidArgument, Memory, MemoryDesc
from drupe._library import ffi, lib
from support.layouts import guarded, random_layout, strided, tagged

UNTOUCHED = 0x7FC0BEEF


def check_reorder(rng, source, target):
    """The bits are random, so NaNs and denormals are among them, and in the source's padding."""
    dtype = {"f32": np.float32, "i32": np.int32}[source.md.dtype]
    src, dst = (guarded(side.count, np.uint32, rng.random() < 0.7) for side in (source, target))
    src[:] = rng.integers(2**32, size=src.size, dtype=np.uint32)
    dst[:] = UNTOUCHED
    expected = np.full(target.count, 0 if target.dense else UNTOUCHED, np.uint32)
    expected[target.offsets] = src[source.offsets]
    drupe.reorder(Memory(source.md, src.view(dtype)), Memory(target.md, dst.view(dtype)))
    assert np.array_equal(dst, expected), f"{source.md} to {target.md}"


def random_dims(rng, most):
    sizes = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 49, 65, 66, 130, 300]
    while math.prod(dims := rng.choice(sizes, rng.integers(1, 6)).tolist()) > most:
        pass
    return dims


def test_any_two_layouts(isa):
    rng = np.random.default_rng(1)
    for _ in range(500):
        dims, dtype = random_dims(rng, 6000), str(rng.choice(["f32", "i32"]))
        source = random_layout(rng, dims, dtype, broadcast=True)
        check_reorder(rng, source, random_layout(rng, dims, dtype))


def test_every_small_transposition(isa):
    rng = np.random.default_rng(2)
    sizes = [2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 65, 67]
    for rows, columns, gap in itertools.product(sizes, sizes, (0, 1)):
        dims = (2, rows, columns)
        span = (rows + gap) * (columns + gap)
        by_rows = strided(dims, (span, columns + gap, 1))
        check_reorder(rng, by_rows, strided(dims, (span, 1, rows + gap)))


ACTIVATIONS = ["abcd", "acdb", "aBcd8b", "aBcd16b"]
WEIGHTS = ["abcd", "cdba", "acdb", "Acdb8a", "Acdb16a", "Bcda16b", "ABcd16b16a"]


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize(
    ("dims", "tags"),
    [((2, 75, 29, 31), ACTIVATIONS), ((1, 3, 190, 191), ACTIVATIONS), ((90, 131, 3, 3), WEIGHTS)],
)
def test_common_layouts_in_tiles_and_on_threads(isa, threads, dims, tags):
    drupe.set_num_threads(threads)
    rng = np.random.default_rng(3)
    for source, target in itertools.product([tagged(dims, tag) for tag in tags], repeat=2):
        check_reorder(rng, source, target)


def test_any_two_large_layouts_on_threads(isa):
    rng = np.random.default_rng(4)
    for _ in range(25):
        while math.prod(dims := random_dims(rng, 200_000)) < 60_000:
            pass
        drupe.set_num_threads(int(rng.choice([2, 3, 7, 64])))
        check_reorder(rng, random_layout(rng, dims, broadcast=True), random_layout(rng, dims))


def test_twelve_axes():
    rng, dims = np.random.default_rng(5), (2,) * 12
    check_reorder(rng, tagged(dims, "abcdefghijkl"), tagged(dims, "lkjihgfedcba"))


@pytest.mark.parametrize("dims", [(0, 3, 2, 2), (2, 0, 2, 2), (2, 3, 2, 0)])
def test_empty_tensors(dims):
    blocked = drupe.reorder(np.empty(dims, np.float32), MemoryDesc(dims, format="nChw8c"))
    assert blocked.data.size == 0
    assert blocked.numpy().shape == dims


def test_returns_the_destination():
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    memory, array = Memory(MemoryDesc((2, 3), "i32", "ba")), np.zeros((3, 2), np.int32).T
    assert drupe.reorder(x, memory) is memory
    assert memory.data.tolist() == [0, 3, 1, 4, 2, 5]
    assert np.shares_memory(drupe.reorder(x, array).data, array)
    assert np.array_equal(array, x)


def test_a_new_destination_has_zeros_in_its_gaps():
    for _ in range(4):
        np.full(21, 9, np.float32)  # leaves dirty memory for the allocator to hand out
        result = drupe.reorder(np.ones(3, np.float32), MemoryDesc.from_strides((3,), (2,)))
        assert result.data.tolist() == [1, 0, 1, 0, 1]


def test_buffers_are_refused_just_when_they_share_an_element():
    rng = np.random.default_rng(6)
    refused = 0
    for _ in range(400):
        dims = rng.integers(1, 4, rng.integers(1, 4)).tolist()
        sides = [strided(dims, rng.integers(0, 14, len(dims)).tolist()) for _ in range(2)]
        starts = rng.integers(0, 12, 2)
        read, written = (side.offsets + start for side, start in zip(sides, starts, strict=True))
        storage = np.arange(100, dtype=np.float32)
        src, dst = (Memory(s.md, storage[start:]) for s, start in zip(sides, starts, strict=True))
        expected = storage.copy()
        if np.unique(written).size < written.size or np.intersect1d(read, written).size:
            refused += 1
            with pytest.raises(InvalidArgument, match="overlap"):
                drupe.reorder(src, dst)
        else:
            expected[written] = read
            drupe.reorder(src, dst)
        assert np.array_equal(storage, expected)
    assert 50 < refused < 350


@pytest.mark.parametrize(
    ("dst", "message"),
    [
        (MemoryDesc((2, 3)), "dst has format 'any'"),
        (MemoryDesc((3, 2), format="ab"), "same dims"),
        (MemoryDesc((2**40, 3), format="ab"), "same dims"),
        (np.zeros((2, 3, 1), np.float32), r"same dims.*\(2, 3\) ab.*\(2, 3, 1\) abc"),
        (MemoryDesc((2, 3), "i32", "ab"), "same dtype"),
        (np.frombuffer(bytes(24), np.float32).reshape(2, 3), "dst is read-only"),
        ("nchw", "dst must be a Memory"),
    ],
)
def test_bad_destinations(dst, message):
    with pytest.raises(InvalidArgument, match=message):
        drupe.reorder(np.ones((2, 3), np.float32), dst)


def test_bad_pointers_from_c():
    src, dst = (Memory(MemoryDesc((4,), format="x")) for _ in range(2))
    src.data[:] = 1
    good = [src.desc._handle, src._pointer, dst.desc._handle, dst._pointer, ffi.new("float *")]
    for index, name in enumerate(["src_md", "src", "dst_md", "dst", "padding_value"]):
        status = lib.drupe_reorder_padded(*good[:index], ffi.NULL, *good[index + 1 :])
        assert status == lib.DRUPE_INVALID_ARGUMENT
        assert f"{name} is NULL" in ffi.string(lib.drupe_last_error()).decode()
    assert lib.drupe_reorder(*good[:3], dst._pointer + 1) == lib.DRUPE_INVALID_ARGUMENT
    assert not dst.data.any()


@pytest.mark.parametrize("offset", [0, 1])
def test_tensors_beyond_the_caches(isa, offset):
    """Whole, aligned cache lines are stored past the caches; a misaligned buffer must not be."""
    dims = (3, 208, 112, 64)
    values = np.arange(math.prod(dims), dtype=np.int32).reshape(dims)
    storage = Memory(MemoryDesc((2, values.size + 16), "i32", "ab")).numpy()
    memory = values
    for turn, tag in enumerate(["nhwc", "nChw16c", "nChw8c", "nhwc", "nchw"]):
        target = Memory(MemoryDesc(dims, "i32", tag), storage[turn % 2, offset:])
        memory = drupe.reorder(memory, target)
    assert np.array_equal(memory.numpy(), values)


def test_offsets_beyond_32_bits(isa):
    """Only the few pages that are touched take any memory."""
    no_reserve = 0x4000
    pages = mmap.mmap(-1, 2**35, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
    dims = (20, 21)
    values = np.arange(420, dtype=np.int32).reshape(dims)
    for strides in [(2**28 + 5, 1), (1, 2**28 + 5)]:
        far = Memory(MemoryDesc.from_strides(dims, strides, "i32"), np.frombuffer(pages, np.int32))
        for tag in ("ab", "ba", "aB8b"):
            values += 1
            near = drupe.reorder(values, MemoryDesc(dims, "i32", tag))
            assert np.array_equal(drupe.reorder(near, far).numpy(), values)
            assert np.array_equal(drupe.reorder(far, near.desc).data, near.data)

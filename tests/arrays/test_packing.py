"""pack and unpack, against padding, reshaping and transposing in NumPy."""

import numpy as np
import pytest

import drupe
from drupe import InvalidArgument, MemoryDesc


def numpy_pack(array, axes, tiles, perm, padding):
    tile = [dict(zip(axes, tiles, strict=True)).get(axis, 1) for axis in range(array.ndim)]
    widths = [(0, -dim % n) for dim, n in zip(array.shape, tile, strict=True)]
    padded = np.pad(array, widths, constant_values=padding)
    pairs = [(dim // n, n) for dim, n in zip(padded.shape, tile, strict=True)]
    whole = [axis for axis in range(array.ndim) if axis not in axes]
    order = [2 * axis for axis in perm] + [2 * axis + 1 for axis in (*axes, *whole)]
    packed = padded.reshape(np.ravel(pairs)).transpose(order)
    return packed.reshape(packed.shape[: array.ndim + len(axes)])


def test_examples():
    x = np.arange(576, dtype=np.int32).reshape(1, 3, 6, 32)
    packed = drupe.pack(x, inner_dims_pos=[3], inner_tiles=[8], outer_dims_perm=[0, 1, 3, 2])
    assert packed.shape == (1, 3, 4, 6, 8)
    assert packed[0, 1, 2, 3, 4] == x[0, 1, 3, 2 * 8 + 4]
    w = np.arange(1152, dtype=np.float32).reshape(3, 3, 32, 4)
    packed = drupe.pack(w, inner_dims_pos=[2, 3], inner_tiles=[8, 4])
    assert packed.shape == (3, 3, 4, 1, 8, 4)
    assert packed[1, 2, 3, 0, 5, 1] == w[1, 2, 3 * 8 + 5, 1]
    assert MemoryDesc(w.shape).pack([2, 3], [8, 4]).format == "abCD8c4d"


def test_random_packings(isa):
    rng = np.random.default_rng(0)
    for _ in range(200):
        shape = rng.choice([0, 1, 2, 3, 5, 8, 9, 17], rng.integers(1, 5))
        x = rng.integers(1, 99, shape).astype(rng.choice(["f4", "i4"]))
        axes = rng.permutation(x.ndim)[: rng.integers(x.ndim + 1)].tolist()
        tiles = rng.choice([1, 2, 3, 4, 8, 16], len(axes)).tolist()
        perm, padding = rng.permutation(x.ndim).tolist(), rng.choice([0, -7])
        expected = numpy_pack(x, axes, tiles, perm, padding)

        packed = drupe.pack(x, axes, tiles, perm, padding)
        assert packed.dtype == x.dtype
        assert np.array_equal(packed, expected)
        assert np.array_equal(drupe.unpack(np.asfortranarray(packed), shape, axes, tiles, perm), x)
        md = drupe.Memory.from_numpy(x).desc.pack(axes, tiles, perm)
        assert np.array_equal(drupe.reorder(x, md).data, np.maximum(expected, 0).ravel())


def test_any_array_of_the_right_dtype():
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    for array in (x[::-1], x.astype(">f4"), x.T, np.broadcast_to(x[0], (3, 4))):
        packed = drupe.pack(array, [0], [2])
        assert np.array_equal(packed, numpy_pack(array, [0], [2], [0, 1], 0))
        assert np.array_equal(drupe.unpack(packed.astype(">f4"), array.shape, [0], [2]), array)


@pytest.mark.parametrize("value", [np.nan, -np.inf, -0.0, 1.5, np.float32(2)])
def test_padding_keeps_its_bits(value):
    packed = drupe.pack(np.ones(1, np.float32), [0], [2], padding_value=value)
    assert packed[0, 1].tobytes() == np.float32(value).tobytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([2], [4]), r"inner_dims_pos\[0\] is 2"),
        (([-1], [4]), r"inner_dims_pos\[0\] is -1"),
        (([1, 1], [4, 4]), "axis 1 twice"),
        (([0, 1, 0], [4, 4, 4]), "3 entries, for 2 axes"),
        (([1], [4, 4]), "inner_tiles has 2 entries"),
        (([1], [0]), r"inner_tiles\[0\] is 0"),
        (([0, 1], [2**40, 2**40]), "too large"),
        ((1, 4), "inner_dims_pos must be a sequence"),
        (([1], [4], [0]), "outer_dims_perm has 1 entries"),
        (([1], [4], [0, 0]), "outer_dims_perm names axis 0 twice"),
        *((([1], [4], None, bad), "padding_value") for bad in (0.5, 2**31, np.nan, "0", None)),
    ],
)
def test_bad_packings(arguments, message):
    with pytest.raises(InvalidArgument, match=message):
        drupe.pack(np.ones((2, 3), np.int32), *arguments)


def test_padding_too_large_for_f32():
    for value in (1e39, 10**400):
        with pytest.raises(InvalidArgument, match="padding_value"):
            drupe.pack(np.ones(3, np.float32), [0], [2], padding_value=value)


def test_unpack_checks_the_shape():
    with pytest.raises(InvalidArgument, match=r"\(2, 9\) packs to \(2, 3, 4\)"):
        drupe.unpack(np.ones((2, 2, 4), np.float32), (2, 9), [1], [4])

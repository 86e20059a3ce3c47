"""The opaque layout of weights that are rounded to 16 bits."""

import pickle

import numpy as np
import pytest

import drupe
from drupe import InvalidArgument, MemoryDesc, Unsupported


@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize(
    ("shape", "axes", "order", "matrices"),
    [
        ((20, 6, 3, 2), "ab", (0, 2, 3, 1), 1),  # a convolution
        ((2, 6, 20, 3), "cb", (0, 2, 3, 1), 2),  # a transposed one with groups
        ((3, 37, 20), "cb", (0, 2, 1), 3),  # matrices, with an odd depth
        ((2, 10, 4, 20), "db", (0, 2, 3, 1), 8),  # a recurrent layer's gates
    ],
)
def test_reorder_rounds_each_column(lanes, shape, axes, order, matrices):
    w = np.random.default_rng(0).standard_normal(shape, np.float32)
    md = MemoryDesc(shape, format=f"int16v1_{lanes}{axes}")
    assert pickle.loads(pickle.dumps(md)) == md != MemoryDesc(shape)
    columns = w.transpose(order).reshape(matrices, 20, -1)
    terms = columns.shape[-1]

    words = drupe.reorder(w, md).data.view(np.float32)
    words = words.reshape(matrices, -1, 1 + (terms + 1) // 2, lanes).swapaxes(2, 3)
    words = np.ascontiguousarray(words).reshape(matrices, -1, words.shape[-1])
    found = words[..., :1] * words[..., 1:].view(np.int16)
    np.testing.assert_allclose(found[:, :20, :terms], columns, atol=1e-4)
    assert not found[:, 20:].any() and not found[..., terms:].any()


def test_rounded_weights_cannot_be_read_back():
    w = np.ones((8, 8), np.float32)
    with pytest.raises(Unsupported, match="rounded weights"):
        drupe.reorder(w, MemoryDesc(w.shape, format="int16v1_8ba")).numpy()


@pytest.mark.parametrize(
    ("shape", "dtype", "format", "message"),
    [
        ((8, 8), "f32", "int16v1_8aa", "two of its 2 axes"),
        ((8, 8), "f32", "int16v1_8ac", "two of its 2 axes"),
        ((8, 8), "bf16", "int16v1_8ab", "f32 weights"),
        ((8, 0), "f32", "int16v1_8ab", "not empty"),
        ((8, 2**20 + 1), "f32", "int16v1_8ab", r"2\^20 terms"),
        ((8, 8), "f32", "int16v1_4ab", "int16v1_4ab"),
    ],
)
def test_bad_formats_are_refused(shape, dtype, format, message):
    with pytest.raises(InvalidArgument, match=message):
        MemoryDesc(shape, dtype, format)

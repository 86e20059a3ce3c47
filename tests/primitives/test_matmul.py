"""MatMul and drupe.matmul against NumPy. Small integers make the sums exact."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import drupe
from drupe import Binary, Eltwise, MatMul, MemoryDesc, Sum


def integers(rng, shape, dtype=np.float32):
    return rng.integers(-4, 5, shape).astype(dtype)


def scattered(rng, array):
    """The same values, with the axes in any order in memory, and with gaps."""
    order, steps = rng.permutation(array.ndim), rng.choice([1, 1, 2], array.ndim)
    room = np.full([array.shape[axis] * steps[axis] for axis in order], 99, array.dtype)
    view = room.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    return view


def desc(array):
    return MemoryDesc.from_strides(array.shape, [step // 4 for step in array.strides], "f32")


@st.composite
def shapes(draw):
    m, k, n = (draw(st.sampled_from([1, 2, 5, 8, 13, 33, 50, 101])) for _ in range(3))
    leading = draw(st.lists(st.integers(1, 3), max_size=5))
    sides = [[size if draw(st.booleans()) else 1 for size in leading] for _ in range(2)]
    left, right = (side[draw(st.integers(0, len(side))) :] for side in sides)
    return (*left, m, k), (*right, k, n)


@given(shapes(), st.integers(0, 999), st.sampled_from([np.float32, np.int32]), st.integers(1, 5))
def test_strided_transposed_and_broadcast_operands(isa, pair, seed, dtype, threads):
    rng = np.random.default_rng(seed)
    drupe.set_num_threads(threads)
    a, b = (integers(rng, shape, dtype) for shape in pair)
    for left, right in ((a, b), (scattered(rng, a), scattered(rng, b))):
        result = drupe.matmul(left, right)
        assert result.dtype == dtype and result.flags.c_contiguous
        np.testing.assert_array_equal(result, a @ b)


@given(shapes(), st.integers(0, 999), st.booleans())
def test_packed_weights_bias_and_post_ops(isa, pair, seed, transposed):
    rng = np.random.default_rng(seed)
    a, b = (integers(rng, shape) for shape in pair)
    dims = (a @ b).shape
    bias, before = integers(rng, dims[-1]), integers(rng, dims)
    factor = scattered(rng, integers(rng, [size if rng.integers(2) else 1 for size in dims]))
    tag = "abcdefg"[: len(dims)]
    product = MatMul(
        desc(a),
        MemoryDesc(b.shape, "f32", "any"),
        bias=True,
        dst_format=tag[:-2] + tag[:-3:-1] if transposed else "any",
        post_ops=[Sum(2.0), Eltwise("relu"), Binary("mul", desc(factor))],
    )
    weights = drupe.reorder(b, product.query_md("weights"))
    dst = drupe.reorder(before, product.query_md("dst"))
    product.execute(src=a, weights=weights, bias=bias, post2_src=factor, dst=dst)
    np.testing.assert_array_equal(dst.numpy(), np.maximum(a @ b + bias + 2 * before, 0) * factor)


@pytest.mark.parametrize("tag", ["aBc8b", "abC16c", "aBC4c4b"])
def test_blocked_matrices(isa, tag):
    rng = np.random.default_rng(0)
    a, b = integers(rng, (3, 11, 21)), integers(rng, (3, 21, 19))
    src, weights = (drupe.reorder(each, MemoryDesc(each.shape, "f32", tag)) for each in (a, b))
    dst = MatMul(src.desc, weights.desc, dst_format=tag).execute(src=src, weights=weights)["dst"]
    np.testing.assert_array_equal(dst.data, drupe.reorder(a @ b, dst.desc).data)


@pytest.mark.parametrize(
    "left, right",
    [
        ((7,), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 3, 7), (7,)),
        ((0, 3), (3, 4)),
        ((2, 0), (0, 4)),
        ((3, 2, 0), (3, 0, 4)),
        ((0, 2, 3), (1, 3, 4)),
        ((2, 3), (3, 0)),
        ((1, 700), (700, 1003)),
        ((6, 70, 40), (6, 40, 300)),
    ],
)
def test_vectors_empty_and_large_operands(isa, left, right):
    rng = np.random.default_rng(1)
    a, b = integers(rng, left), integers(rng, right)
    np.testing.assert_array_equal(drupe.matmul(a, b), a @ b, strict=True)
    np.testing.assert_array_equal(drupe.matmul(a[::-1], b), a[::-1] @ b, strict=True)


def test_an_operand_broadcast_by_its_strides(isa):
    a = np.broadcast_to(np.arange(5, dtype=np.float32), (3, 4, 5))
    b = np.broadcast_to(np.arange(5, dtype=np.float32)[:, None], (3, 5, 20))
    np.testing.assert_array_equal(drupe.matmul(a, b), np.full((3, 4, 20), 30))


def test_the_bits_do_not_depend_on_the_threads(isa):
    rng = np.random.default_rng(2)
    a, b = (rng.standard_normal(shape, np.float32) for shape in ((5, 60, 90), (5, 90, 70)))
    results = set()
    for threads in (1, 2, 3, 7):
        drupe.set_num_threads(threads)
        results.add(drupe.matmul(a, b).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    "left, right, why",
    [((2, 3), (4, 5), "same K"), ((2, 2, 3), (3, 3, 5), "leading axes"), ((3,), (3, 4), "2 dims")],
)
def test_shapes_that_do_not_fit_are_named(left, right, why):
    with pytest.raises(drupe.InvalidArgument, match=why) as error:
        MatMul(MemoryDesc(left, "f32", "any"), MemoryDesc(right, "f32", "any"))
    assert str(left[:2])[:-1].rstrip(",") in str(error.value) and str(right) in str(error.value)


def test_refusals():
    a = np.ones((2, 2, 2), np.float32)
    with pytest.raises(drupe.InvalidArgument, match=r"a of shape \(2, 2, 2\).*b of shape \(3,\)"):
        drupe.matmul(a, np.ones(3, np.float32))
    with pytest.raises(drupe.InvalidArgument, match="b is int32"):
        drupe.matmul(a, a.astype(np.int32))
    with pytest.raises(drupe.InvalidArgument, match="b has dtype float64"):
        drupe.matmul(a, a.astype(np.float64))
    with pytest.raises(drupe.Unsupported, match="Winograd"):
        MatMul(desc(a), desc(a), algorithm="winograd")
    with pytest.raises(drupe.Unsupported, match="src: only the last two axes"):
        MatMul(MemoryDesc(a.shape, "f32", "Abc2a"), desc(a))
    with pytest.raises(drupe.InvalidArgument, match="Depthwise"):
        MatMul(desc(a), desc(a), post_ops=[drupe.Depthwise(3)])


def test_explain_shows_the_batch_and_the_kernel(isa):
    src, weights = MemoryDesc((4, 6, 9, 8), "f32", "any"), MemoryDesc((6, 8, 40), "f32", "any")
    text = MatMul(src, weights).explain()
    assert "as 6 1x1 convolution(s)" in text and "kernel: f32_gemm_" in text

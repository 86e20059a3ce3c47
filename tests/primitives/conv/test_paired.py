"""The paired product: exact on small integers, and nearly as accurate as the direct one."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import drupe
from drupe import ConvBackwardData, ConvBackwardWeights, ConvForward, MemoryDesc
from support.back_ends import MACHINES, environment


def desc(dims, tag="any"):
    return MemoryDesc(dims, "f32", tag)


def run(primitive, **arrays):
    given = {name: drupe.reorder(each, primitive.query_md(name)) for name, each in arrays.items()}
    return {name: each.numpy() for name, each in primitive.execute(**given).items()}


@st.composite
def layers(draw):
    channels = st.sampled_from([1, 3, 24, 32, 48, 50, 97, 130, 300])
    sizes = draw(st.integers(1, 2)), draw(st.integers(1, 12)), draw(st.integers(1, 15))
    layout = draw(st.sampled_from(["nhwc", "nhwc", "nchw", "nChw8c", "nChw16c"]))
    weights = draw(st.sampled_from(["any", "any", "oihw", "hwio"]))
    stride, padding = draw(st.sampled_from([(1, 0), (1, 0), (2, 0), (1, 1), (3, 2)]))
    return draw(channels), draw(channels), sizes, layout, weights, stride, padding


@given(layers(), st.integers(1, 4), st.integers(0, 99))
def test_every_pass_is_exact_on_small_integers(isa, layer, threads, seed):
    ic, oc, (n, h, w), layout, weights_tag, stride, padding = layer
    rng = np.random.default_rng(seed)
    drupe.set_num_threads(threads)

    def integers(*shape):
        return rng.integers(-3, 4, shape).astype(np.float32)

    x, weights, bias = integers(n, ic, h, w), integers(oc, ic, 1, 1), integers(oc)
    options = {"bias": True, "stride": stride, "padding": padding, "algorithm": "paired"}
    forward = ConvForward(desc(x.shape, layout), desc(weights.shape, weights_tag), **options)
    assert forward.impl == f"{isa}:paired"
    padded = np.pad(x, ((0, 0), (0, 0), (padding, padding), (padding, padding)))
    seen, matrix = padded[:, :, ::stride, ::stride], weights[:, :, 0, 0]
    y = np.einsum("nihw,oi->nohw", seen, matrix) + bias[:, None, None]
    np.testing.assert_array_equal(run(forward, src=x, weights=weights, bias=bias)["dst"], y)

    dy, dx = integers(*y.shape), np.zeros_like(padded)
    dx[:, :, ::stride, ::stride] = np.einsum("nohw,oi->nihw", dy, matrix)
    data = run(ConvBackwardData(forward), diff_dst=dy, weights=weights)
    np.testing.assert_array_equal(data["diff_src"], dx[:, :, padding:, padding:][:, :, :h, :w])
    got = run(ConvBackwardWeights(forward), src=x, diff_dst=dy)
    np.testing.assert_array_equal(
        got["diff_weights"][:, :, 0, 0], np.einsum("nohw,nihw->oi", dy, seen)
    )
    np.testing.assert_array_equal(got["diff_bias"], dy.sum((0, 2, 3)))


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_post_ops_after_several_chunks_and_boxes(isa, layout):
    rng = np.random.default_rng(0)
    x, w, before, taps = (
        rng.integers(-3, 4, shape).astype(np.float32)
        for shape in ((1, 720, 20, 30), (40, 720, 1, 1), (1, 40, 20, 30), (40, 1, 1, 1, 1))
    )
    y = np.einsum("nihw,oi->nohw", x, w[:, :, 0, 0])
    for post_ops, extra, expected in (
        ([drupe.Sum(), drupe.Eltwise("relu")], {"dst": before}, np.maximum(y + before, 0)),
        ([drupe.Eltwise("abs"), drupe.Sum()], {"dst": before}, abs(y) + before),
        (
            [drupe.Depthwise(1, padding=0, bias=False)],
            {"post0_weights": taps},
            y * taps.reshape(40, 1, 1),
        ),
    ):
        conv = ConvForward(
            desc(x.shape, layout), desc(w.shape), post_ops=post_ops, algorithm="paired"
        )
        assert conv.impl.endswith(":paired")
        np.testing.assert_array_equal(run(conv, src=x, weights=w, **extra)["dst"], expected)


def row_errors(a, b, algorithm):
    exact = a.astype(np.float64) @ b.astype(np.float64)
    return np.linalg.norm(drupe.matmul(a, b, algorithm=algorithm) - exact, axis=1)


@pytest.mark.parametrize("k", [7, 48, 64, 256, 1000])
@pytest.mark.parametrize("scales", [(1, 1), (1e-15, 1e15), (1e15, 1e15), (1e-15, 1e-15), (1e15, 1)])
@pytest.mark.parametrize("rectified", [False, True])
def test_each_rows_error_is_within_four_times_the_direct_one(isa, k, scales, rectified):
    rng = np.random.default_rng(k)
    a, b = rng.standard_normal((40, k)), rng.standard_normal((k, 96)) + 0.3 * rectified
    a = (np.maximum(a, 0) if rectified else a) * 10 ** rng.uniform(0, 6, (40, 1)) * scales[0]
    a[5] = 0
    a, b = a.astype(np.float32), (b * scales[1]).astype(np.float32)
    assert (row_errors(a, b, "paired") <= 4 * row_errors(a, b, "direct")).all()


def test_columns_of_any_size_keep_their_own_accuracy(isa):
    rng = np.random.default_rng(1)
    a = rng.standard_normal((60, 200)).astype(np.float32)
    b = (rng.standard_normal((200, 50)) * 10.0 ** rng.integers(-30, 30, 50)).astype(np.float32)
    b[:, 7] = 0
    exact = a.astype(np.float64) @ b
    error = abs(drupe.matmul(a, b, algorithm="paired") - exact)
    assert (error.max(axis=0) <= 2e-6 * abs(exact).max(axis=0)).all()


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_infinities_and_nans_stay_in_their_row(isa, value):
    rng = np.random.default_rng(2)
    a, b = (rng.standard_normal(shape, np.float32) for shape in ((20, 130), (130, 40)))
    expected, rows = drupe.matmul(a, b, algorithm="paired"), [3, 8, 19]
    a[rows, [0, 40, 129]] = value
    result = drupe.matmul(a, b, algorithm="paired")
    assert not np.isfinite(result[rows]).any()
    np.testing.assert_array_equal(np.delete(result, rows, 0), np.delete(expected, rows, 0))


def test_the_bits_do_not_depend_on_the_threads(isa):
    rng = np.random.default_rng(3)
    shapes = (2, 300, 9, 11), (100, 300, 1, 1), (2, 100, 9, 11)
    x, w, dy = (rng.standard_normal(shape, np.float32) for shape in shapes)
    forward = ConvForward(desc(x.shape), desc(w.shape), algorithm="paired")
    data, weights = ConvBackwardData(forward), ConvBackwardWeights(forward)
    assert data.impl.endswith(":paired") and weights.impl.endswith(":paired")
    results = set()
    for threads in (1, 2, 5):
        drupe.set_num_threads(threads)
        passes = run(forward, src=x, weights=w) | run(data, diff_dst=dy, weights=w)
        passes |= run(weights, src=x, diff_dst=dy)
        results.add(b"".join(each.tobytes() for each in passes.values()))
    assert len(results) == 1


@pytest.mark.parametrize("sizes", [(144, 512, 616), (7, 200, 40), (1, 130, 1000), (50, 97, 104)])
def test_the_bits_do_not_depend_on_the_tile(isa, sizes):
    """Threads cut the rows and columns in other places, so other kernels run."""
    m, k, n = sizes
    rng = np.random.default_rng(4)
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    drupe.set_num_threads(1)
    whole = drupe.matmul(a, b, algorithm="paired")
    for threads in (2, 3):
        drupe.set_num_threads(threads)
        np.testing.assert_array_equal(drupe.matmul(a, b, algorithm="paired"), whole)
    for rows, columns in itertools.product(range(1, 7), (16, 24, 32, 40)):
        corner = drupe.matmul(a[:rows], b[:, :columns], algorithm="paired")
        np.testing.assert_array_equal(corner, whole[:rows, :columns])


def test_it_shares_the_direct_algorithms_weights(isa):
    src, weights = desc((1, 64, 8, 8)), desc((72, 64, 1, 1))
    paired = ConvForward(src, weights, algorithm="paired")
    assert paired.query_md("weights") == ConvForward(src, weights).query_md("weights")
    assert "kernel: f32_paired_" in paired.explain()


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize("algorithm", ["auto", "inference"])
def test_it_is_never_taken_unasked(name, algorithm):
    """Its outputs would err by 3% where their weight for the large feature is zero."""
    rng = np.random.default_rng(5)
    a, b = rng.standard_normal((400, 512), np.float32), rng.standard_normal((512, 512), np.float32)
    a[:, 3], b[rng.random(b.shape) < 0.5] = 1e6, 0
    exact = (a.astype(np.float64) @ b)[:, b[3] == 0]
    with environment(DRUPE_TEST_MACHINE=MACHINES[name]):
        found = drupe.matmul(a, b, algorithm=algorithm)[:, b[3] == 0]
        for taps in (1, 3):
            src, weights = desc((1, 320, 42, 42)), desc((288, 320, taps, taps))
            assert "paired" not in ConvForward(src, weights, algorithm=algorithm).impl
    assert abs(found - exact).max() < 5e-6 * exact.std()


@pytest.mark.parametrize(
    "dims, dtype, needs",
    [
        ((4, 4, 3, 3), "f32", "1x1"),
        ((2, 2, 2, 1, 1), "f32", "one group"),
        ((4, 4, 1, 1), "i32", "f32"),
    ],
)
def test_what_it_cannot_do_is_refused(dims, dtype, needs):
    src, weights = MemoryDesc((1, 4, 5, 5), dtype, "any"), MemoryDesc(dims, dtype, "any")
    with pytest.raises(drupe.Unsupported, match=f"paired product needs.*{needs}"):
        ConvForward(src, weights, algorithm="paired")

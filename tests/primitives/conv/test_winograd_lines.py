"""Winograd's algorithm along one axis."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import drupe
from drupe import Binary, ConvForward, Eltwise, MemoryDesc, Sum
from support.back_ends import MACHINES, environment

LAST = {3: "nwc", 4: "nhwc", 5: "ndhwc"}


def reference(x, w, stride, padding, dilation):
    x = np.pad(x.astype(np.float64), ((0, 0), (0, 0), *padding))
    steps = list(zip(x.shape[2:], w.shape[2:], stride, dilation, strict=True))
    total = 0
    for taps in itertools.product(*map(range, w.shape[2:])):
        seen = (
            slice(t * d, n - (k - 1 - t) * d, s)
            for t, (n, k, s, d) in zip(taps, steps, strict=True)
        )
        total = total + np.einsum("ni...,oi->no...", x[(..., *seen)], w[(..., *taps)])
    return total


def lines(dims, tile):
    lanes = (
        ConvForward(MemoryDesc((1, 1, 1)), MemoryDesc((64, 1, 1)))
        .query_md("weights")
        .inner_blocks[0][1]
    )
    return MemoryDesc(dims, format=f"winograd{tile}v2_{lanes}o")


def run(conv, **arrays):
    given = {name: drupe.reorder(each, conv.query_md(name)) for name, each in arrays.items()}
    return conv.execute(**given)["dst"].numpy()


@st.composite
def layers(draw):
    axes = draw(st.integers(1, 3))
    along = draw(st.integers(0, axes - 1))
    each = []
    for axis in range(axes):
        taps = (
            draw(st.integers(2, 11))
            if axis == along
            else draw(st.integers(1, 3 if axis < along else 1))
        )
        stride = 1 if axis == along else draw(st.integers(1, 2))
        dilation, padding = (
            draw(st.sampled_from([1, 1, 2, 5])),
            (draw(st.integers(0, 3)), draw(st.integers(0, 3))),
        )
        spare = draw(st.integers(dilation, 40) if axis == along else st.integers(1, 4))
        each.append(((taps - 1) * dilation + spare, taps, stride, padding, dilation))
    channels = st.sampled_from([1, 3, 8, 16, 21, 50])
    return draw(channels), draw(channels), *zip(*each, strict=True)


@given(layers(), st.integers(4, 7), st.integers(1, 5), st.integers(0, 2))
def test_any_kernel_dilation_and_post_ops(isa, layer, tile, threads, chain):
    ic, oc, size, kernel, stride, padding, dilation = layer
    drupe.set_num_threads(threads)
    rng = np.random.default_rng(tile)
    x, w, b = (rng.standard_normal(s, np.float32) for s in ((2, ic, *size), (oc, ic, *kernel), oc))
    y = reference(x, w, stride, padding, dilation) + b.reshape(-1, *[1] * len(size))
    other = rng.standard_normal(y.shape, np.float32)
    operand = MemoryDesc(y.shape, format=LAST[y.ndim])
    post_ops, extra, expected = (
        ([], {}, y),
        ([Sum(0.5), Eltwise("relu")], {"dst": other}, np.maximum(y + other / 2, 0)),
        ([Eltwise("abs"), Binary("sub", operand)], {"post1_src": other}, abs(y) - other),
    )[chain]
    options = {"stride": stride, "padding": padding, "dilation": dilation, "post_ops": post_ops}
    conv = ConvForward(
        MemoryDesc(x.shape), lines(w.shape, tile), bias=True, algorithm="auto", **options
    )
    assert conv.impl == f"{isa}:winograd{tile}" and f"F({tile}, {9 - tile})" in conv.explain()
    result = run(conv, src=x, weights=w, bias=b, **extra)
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-5 * abs(y).max())


@pytest.mark.parametrize("src, kernel", [((1, 320, 410), (5,)), ((1, 320, 42, 42), (3, 3))])
def test_large_layers_are_alike_on_any_threads(isa, src, kernel):
    if isa == "portable" and len(kernel) == 2:
        src, kernel = (1, 320, 6, 98), (1, 3)  # the twins are slow
    rng = np.random.default_rng(0)
    x, w = (
        rng.standard_normal(src, np.float32),
        rng.standard_normal((288, src[1], *kernel), np.float32),
    )
    ones = [1] * len(kernel)
    expected, results = reference(x, w, ones, [(0, 0)] * len(kernel), ones), []
    with environment(DRUPE_TEST_MACHINE=MACHINES["zen5"]):
        conv = ConvForward(MemoryDesc(src), MemoryDesc(w.shape), algorithm="inference")
        assert "winograd" in conv.impl
        for threads in (1, 3):
            drupe.set_num_threads(threads)
            results.append(run(conv, src=x, weights=w))
    np.testing.assert_array_equal(*results)
    assert (results[0] - expected).std() < 3e-6 * expected.std()


def test_only_inference_takes_lines_unasked():
    src, weights = MemoryDesc((1, 64, 2000)), MemoryDesc((64, 64, 5))
    assert "winograd4" in ConvForward(src, weights, algorithm="inference").impl
    assert "winograd" not in ConvForward(src, weights, algorithm="auto").impl


@pytest.mark.parametrize(
    "layout, options, needs",
    [
        ("ncw", {}, "channels-last"),
        ("nwc", {"stride": 2}, "stride 1"),
        ("nwc", {"post_ops": [Eltwise("relu"), Sum()]}, "first post-op"),
    ],
)
def test_what_lines_cannot_do_is_refused_or_direct(layout, options, needs):
    src, dims = MemoryDesc((1, 64, 2000), format=layout), (64, 64, 5)
    assert (
        "winograd" not in ConvForward(src, MemoryDesc(dims), algorithm="inference", **options).impl
    )
    with pytest.raises(drupe.Unsupported, match=needs):
        ConvForward(src, lines(dims, 4), algorithm="inference", **options)


def test_a_1x1_has_no_lines():
    with pytest.raises(drupe.InvalidArgument, match="several taps"):
        lines((8, 8, 1, 1), 4)

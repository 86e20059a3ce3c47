"""The three passes of convolution against PyTorch, exactly, on small integers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import drupe
from drupe import MemoryDesc
from support.conv_cases import (
    Case,
    activation_tags,
    check_all_passes,
    random_activations,
    random_case,
    run,
    small_integers,
)
from support.layouts import random_layout, random_tag

seeds = st.integers(0, 2**32)
many = settings(max_examples=4 * settings().max_examples)


def check_random_layouts(rng, case):
    drupe.set_num_threads(int(rng.integers(1, 5)))
    ndims = len(case.src)
    weights = (
        random_layout(rng, case.weights).md if rng.random() < 0.4 else MemoryDesc(case.weights)
    )
    dst = rng.choice(["any"] * 6 + [*activation_tags(ndims), random_tag(rng, ndims)])
    check_all_passes(rng, case, random_activations(rng, case.src), weights, str(dst))


@many
@given(seed=seeds)
def test_any_pointwise_convolution(isa, seed):
    rng = np.random.default_rng(seed)
    check_random_layouts(rng, random_case(rng, pointwise=True))


@many
@given(seed=seeds)
def test_any_convolution(isa, seed):
    rng = np.random.default_rng(seed)
    check_random_layouts(rng, random_case(rng))


CASES = {
    "stride 3": Case((1, 9, 32, 32), (3, 9, 5, 5), stride=3, padding=1),
    "outputs that see only padding": Case((2, 64, 1, 1), (1, 64, 125, 1), stride=2, padding=63),
    "one pixel in groups": Case((1, 4, 1, 1), (2, 8, 2, 1, 1)),
    "few channels, strided": Case((32, 4, 32, 32), (8, 4, 1, 1), stride=2),
    "depth in chunks": Case((2, 1500, 5, 5), (200, 1500, 1, 1)),
    "taps and depth in chunks": Case((1, 200, 6, 7), (130, 200, 3, 3), padding=1),
    "many boxes and shares": Case((3, 24, 40, 41), (70, 24, 1, 1)),
    "few output channels": Case((2, 100, 24, 23), (13, 100, 1, 1)),
    "few output channels in groups": Case((1, 96, 2100), (2, 5, 48, 1)),
    "a row wider than a box": Case((1, 5, 3, 1300), (18, 5, 3, 3), padding=1),
    "first layer": Case((2, 3, 70, 70), (32, 3, 7, 7), stride=2, padding=3),
    "large depthwise": Case((2, 72, 37, 36), (72, 1, 1, 3, 3), padding=1),
    "strided depthwise": Case((2, 40, 29, 30), (40, 1, 1, 5, 5), stride=2, padding=2),
    "far dilation": Case((1, 20, 3000), (24, 20, 2), dilation=1024),
    "wide groups in chunks": Case((1, 400, 4, 4), (2, 20, 200, 3, 3), padding=1),
}


@pytest.mark.parametrize("layout", range(4), ids=["last", "first", "8c", "16c"])
@pytest.mark.parametrize("name", CASES)
def test_case(isa, name, layout):
    case, rng = CASES[name], np.random.default_rng(layout)
    drupe.set_num_threads(1 + layout)
    src = MemoryDesc(case.src, format=activation_tags(len(case.src))[layout])
    weights = MemoryDesc(
        case.weights, format="abcdef"[: len(case.weights)] if layout % 2 else "any"
    )
    check_all_passes(rng, case, src, weights)


@pytest.mark.parametrize("strides", [(0, 1, 0, 0), (7, 1, 1000, 3), (1, 1, 1, 1)])
def test_strides_of_size_one_axes_mean_nothing(isa, strides):
    case = CASES["one pixel in groups"]
    weights = MemoryDesc.from_strides(case.weights, (16, 2, 1, *strides[2:]))
    src = MemoryDesc.from_strides(case.src, strides)
    check_all_passes(np.random.default_rng(0), case, src, weights)


def test_weights_are_every_second_element(isa):
    case = Case((3, 3, 2, 2), (3, 3, 2, 2))
    weights = MemoryDesc.from_strides(case.weights, (24, 8, 4, 2))
    check_all_passes(np.random.default_rng(0), case, MemoryDesc(case.src, format="nchw"), weights)


def test_huge_stride_and_padding(isa):
    x, w = np.full((1, 2, 1, 1), 2, np.float32), np.full((3, 2, 1, 1), 5, np.float32)
    expected = np.zeros((1, 3, 3, 3))
    expected[..., 1, 1] = 20
    options = {"stride": 2**39, "padding": 2**39}
    np.testing.assert_array_equal(drupe.conv(x, w, **options), expected)
    dx, dw, _ = drupe.conv_backward(x, w, np.ones((1, 3, 3, 3), np.float32), **options)
    assert (dx == 15).all()
    assert (dw == 2).all()


@given(seed=seeds)
def test_i32_wraps(isa, seed):
    rng = np.random.default_rng(seed)
    case = random_case(rng)
    x, b = (rng.integers(-(2**31), 2**31, n, np.int32) for n in (case.src, case.channels))
    w = rng.integers(-100, 100, case.weights, np.int32)  # float64 holds these sums exactly
    src = MemoryDesc(case.src, "i32", str(rng.choice(activation_tags(len(case.src)))))
    fwd = drupe.ConvForward(src, MemoryDesc(case.weights, "i32"), bias=True, **case.options)
    weights = drupe.reorder(w, fwd.query_md("weights"))
    found = fwd.execute(src=drupe.reorder(x, src), weights=weights, bias=b)["dst"].numpy()
    np.testing.assert_array_equal(found, case.forward(x, w, b).astype(np.int64).astype(np.int32))


def test_i32_channels_last(isa):
    rng = np.random.default_rng(0)
    x = rng.integers(-999, 999, (2, 14, 14, 32), np.int32)
    w = rng.integers(-999, 999, (3, 3, 32, 64), np.int32)
    found = drupe.conv(x, w, channels_last=True)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))
    assert found.shape == (2, 12, 12, 64)
    np.testing.assert_array_equal(found, np.einsum("nhwcij,ijco->nhwo", windows, w))


@pytest.mark.parametrize(
    ("src", "weights", "padding"),
    [
        ((0, 5, 4, 4), (7, 5, 3, 3), 1),
        ((0, 20, 4, 4), (20, 1, 1, 3, 3), 1),
        ((2, 0, 4, 4), (7, 0, 1, 1), 0),
        ((2, 5, 4, 4), (0, 5, 1, 1), 0),
        ((2, 5, 0, 4), (7, 5, 1, 1), 1),
    ],
)
@pytest.mark.parametrize("layout", ["nhwc", "nchw", "nChw8c"])
def test_empty_tensors(isa, src, weights, padding, layout):
    rng = np.random.default_rng(0)
    fwd = drupe.ConvForward(
        MemoryDesc(src, format=layout), MemoryDesc(weights), bias=True, padding=padding
    )
    dims = fwd.query_md("dst").dims
    x, w, b, dy = (small_integers(rng, n) for n in (src, weights, dims[1], dims))
    run(rng, fwd, src=x, weights=w, bias=b)["dst"].check(np.zeros(dims) + b[:, None, None])
    run(rng, drupe.ConvBackwardData(fwd), diff_dst=dy, weights=w)["diff_src"].check(np.zeros(src))
    found = run(rng, drupe.ConvBackwardWeights(fwd), src=x, diff_dst=dy)
    found["diff_weights"].check(np.zeros(weights))
    found["diff_bias"].check(dy.sum((0, 2, 3)))

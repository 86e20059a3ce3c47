"""Transposed convolution and its gradients against PyTorch, exactly, on small integers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import drupe
from drupe import Binary, ConvTranspose, Eltwise, MemoryDesc, Sum
from support.conv_cases import (
    Transposed,
    activation_tags,
    check_all_passes,
    check_forward,
    random_activations,
    random_case,
    small_integers,
)
from support.layouts import random_layout

seeds = st.integers(0, 2**32)


def random_transposed(rng):
    """The mirror image of a random convolution."""
    conv = random_case(rng, pointwise=rng.random() < 0.15)
    axes = len(conv.src) - 2
    sizes = [int(rng.integers(1, (40, 8, 4)[axes - 1])) for _ in range(axes)]
    extra, padding = [], []
    for size, taps, stride, dilation, pads in zip(
        sizes, conv.weights[-axes:], conv.stride, conv.dilation, conv.padding, strict=True
    ):
        extra.append(int(rng.integers(max(stride, dilation))) * (rng.random() < 0.5))
        whole = (size - 1) * stride + (taps - 1) * dilation + 1 + extra[-1]
        padding.append(pads if sum(pads) < whole else (whole - 1, 0))
    weights = list(conv.weights)
    if rng.random() < 0.5:
        weights[-axes - 2], weights[-axes - 1] = weights[-axes - 1], weights[-axes - 2]
    src = (conv.src[0], conv.groups * weights[-axes - 2], *sizes)
    return Transposed(src, tuple(weights), conv.stride, padding, conv.dilation, conv.bias, extra)


@given(seed=seeds)
def test_any_transposed_convolution(isa, seed):
    rng = np.random.default_rng(seed)
    case = random_transposed(rng)
    drupe.set_num_threads(int(rng.integers(1, 5)))
    plain = rng.random() < 0.4
    weights = random_layout(rng, case.weights).md if plain else MemoryDesc(case.weights)
    dst = rng.choice(["any"] * 4 + activation_tags(len(case.src)))
    check_all_passes(rng, case, random_activations(rng, case.src), weights, str(dst))


USUAL = {
    "u-net": Transposed((2, 64, 9, 11), (64, 32, 2, 2), stride=2),
    "generator": Transposed((1, 48, 12, 12), (48, 40, 4, 4), stride=2, padding=1),
    "to an image": Transposed((1, 32, 30, 30), (32, 3, 4, 4), stride=2, padding=1),
    "to a mask": Transposed((1, 24, 30, 30), (24, 1, 2, 2), stride=2),
    "decoder": Transposed((1, 20, 7, 7), (20, 24, 3, 3), 2, 1, output_padding=1),
    "vocoder": Transposed((1, 64, 150), (64, 32, 16), stride=8, padding=4),
    "depthwise": Transposed((1, 32, 14, 14), (32, 1, 1, 4, 4), stride=2, padding=1),
    "one pixel in": Transposed((3, 100, 1, 1), (100, 24, 4, 4)),
    "one pixel out": Transposed((1, 8, 2), (8, 8, 1), stride=2, padding=1),
    "no sequences": Transposed((0, 8, 5), (8, 8, 4), stride=2),
}


@pytest.mark.parametrize("name", USUAL)
def test_usual_layers_with_post_ops(isa, name):
    rng, case = np.random.default_rng(0), USUAL[name]
    src, weights = MemoryDesc(case.src), MemoryDesc(case.weights)
    fwd = check_all_passes(rng, case, src, weights)
    assert "weights panel, packed" not in fwd.explain()
    skip = Binary("add", MemoryDesc(fwd.query_md("dst").dims))
    for post_ops in ([skip, Eltwise("relu")], [Eltwise("abs"), Sum(2)]):
        check_forward(rng, case, src, weights, post_ops)


def test_an_infinity_reaches_only_its_own_outputs(isa):
    x, w = np.zeros((1, 8, 6), np.float32), np.ones((8, 8, 4), np.float32)
    x[0, 0, 2] = np.inf
    y = drupe.conv_transpose(x, w, stride=2, padding=1)
    assert np.flatnonzero(y[0, 0]).tolist() == [3, 4, 5, 6]
    assert not np.isnan(y).any()


@pytest.mark.parametrize("last", [False, True])
def test_arrays(last):
    rng = np.random.default_rng(1)
    case = Transposed((2, 12, 5, 6), (2, 6, 5, 3, 4), (2, 3), 1, output_padding=(1, 2))
    x, w, b = (small_integers(rng, dims) for dims in (case.src, case.weights, 10))
    y = case.forward(x, w, b)
    dy = small_integers(rng, y.shape)
    dx, dw, db = case.gradients(x, w, dy)
    w, dw = w.reshape(12, 5, 3, 4), dw.reshape(12, 5, 3, 4)
    if last:
        x, y, dy, dx = (np.ascontiguousarray(a.transpose(0, 2, 3, 1)) for a in (x, y, dy, dx))
        w, dw = (np.ascontiguousarray(a.transpose(2, 3, 1, 0)) for a in (w, dw))
    options = {"groups": 2, "channels_last": last, **case.options}
    np.testing.assert_array_equal(drupe.conv_transpose(x, w, b, **options), y)
    unbatched = drupe.conv_transpose(x[0], w, b, activation="relu", **options)
    np.testing.assert_array_equal(unbatched, np.maximum(y[0], 0))
    found = drupe.conv_transpose_backward(x, w, dy, **options)
    for gradient, expected in zip(found, (dx, dw, db), strict=True):
        np.testing.assert_array_equal(gradient, expected)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ((4, 8, 3), {}, r"1 group\(s\) of 4 input channels, but src has 8"),
        ((8, 4), {}, r"\(IC, OC, kernel"),
        ((8, 4, 0), {}, "the kernel is empty"),
        ((8, 4, 3), {"stride": 2, "output_padding": 2}, "output_padding: 2 on spatial axis 0"),
        ((8, 4, 3), {"output_padding": -1}, "output_padding: -1"),
        ((8, 4, 3), {"output_padding": (0, 0)}, "output_padding has 2 entries"),
        ((8, 4, 3), {"padding": 4}, r"padding: 4\+4 on spatial axis 0 leaves none of its 7"),
        ((8, 4, 3), {"stride": 2**40}, "exceed the limit"),
        ((8, 4, 3), {"stride": 0}, "stride: 0"),
        ((8, 4, 3), {"post_ops": [drupe.Depthwise(3, 1, 1)]}, "a depthwise cannot follow"),
    ],
)
def test_refusals(weights, options, message):
    with pytest.raises(drupe.Error, match=message):
        ConvTranspose(MemoryDesc((1, 8, 5)), MemoryDesc(weights), **options)

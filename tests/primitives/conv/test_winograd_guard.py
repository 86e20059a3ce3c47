"""Winograd's guard: a value does not reach outputs that do not see it."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import drupe
from drupe import Binary, ConvForward, Eltwise, MemoryDesc, Sum
from support.conv_cases import Buffer

FORMS = ["2x2", "4x4", "4", "5", "6", "7"]
OUTLIERS = [-9999, 1e20, np.finfo(np.float32).min, np.inf, -np.inf, np.nan]


def windows(x, kernel, padding, dilation):
    """Each tap, and the pixels that it meets."""
    x = np.pad(x.astype(np.float64), ((0, 0), (0, 0), *padding))
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(tap, kernel, dilation, x.shape[2:], strict=True)
        yield tap, x[(..., *(slice(t * d, n - (k - 1 - t) * d) for t, k, d, n in axes))]


def reference(x, w, padding, dilation=None):
    """The sums in float64, and the largest magnitude that each sees. `w` may have groups."""
    w = w.reshape(-1, *w.shape[-x.ndim :])
    sums = largest = 0
    for tap, seen in windows(x, w.shape[3:], padding, dilation or [1] * len(padding)):
        seen = seen.reshape(len(x), len(w), -1, *seen.shape[2:])
        with np.errstate(invalid="ignore"):
            sums = sums + np.einsum("ngi...,goi->ngo...", seen, w[(..., *tap)])
        largest = np.maximum(largest, abs(seen).max(2, keepdims=True))
    shape = len(x), -1, *sums.shape[3:]
    return sums.reshape(shape), np.broadcast_to(largest, sums.shape).reshape(shape)


def convolve(form, x, w, layout="any", arrays=None, version=2, **options):
    """With NaN in every gap and padding lane."""
    plain = ConvForward(MemoryDesc((1, 1, 1)), MemoryDesc((64, 1, 1))).query_md("weights")
    weights = MemoryDesc(w.shape, format=f"winograd{form}v{version}_{plain.inner_blocks[0][1]}o")
    arrays, rng = {"src": x, **(arrays or {})}, np.random.default_rng(0)
    src = MemoryDesc(x.shape, format=layout)
    conv = ConvForward(src, weights, algorithm="auto", bias="bias" in arrays, **options)
    names = set(conv.args) - {"weights"}
    buffers = {name: Buffer(rng, conv.query_md(name), arrays.get(name)) for name in names}
    conv.execute(weights=drupe.reorder(w, weights), **{k: v.memory for k, v in buffers.items()})
    return buffers["dst"].data[buffers["dst"].offsets]


def noise(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def random_layer(rng, form):
    """The shapes of src and the weights, the layout, the padding and the dilation."""
    ic, oc = rng.choice([1, 5, 16, 21, 48], 2)
    if "x" in form:
        groups, kernel, dilation = rng.choice([1, 1, 3]), (3, 3), (1, 1)
        weights, layout = (groups, oc, ic, 3, 3), rng.choice(["nhwc", "nhwc", "nchw", "nChw16c"])
    else:
        groups, kernel = 1, (*rng.integers(1, 4, rng.integers(2)), rng.integers(2, 10))
        weights, layout = (oc, ic, *kernel), "any"
        dilation = tuple(map(int, rng.choice([1, 1, 3], len(kernel))))
    sizes = [(k - 1) * d + rng.integers(3, 20) for k, d in zip(kernel, dilation, strict=True)]
    padding = [tuple(map(int, rng.choice([0, 1, 1, 4], 2))) for _ in kernel]
    return (2, groups * ic, *sizes), weights, str(layout), padding, dilation


def spoil(rng, x):
    """Single values, a pixel, and a region of one image."""
    for _ in range(rng.integers(3)):
        x[tuple(map(rng.integers, x.shape))] = rng.choice(OUTLIERS)
    if rng.random() < 0.5:
        x[(0, slice(None), *map(rng.integers, x.shape[2:]))] = rng.choice(OUTLIERS)
    beyond = sum(np.indices(x.shape[2:])) > rng.integers(sum(x.shape[2:]))
    x[1][:, beyond] = rng.choice([0, 0, 1e-6, *OUTLIERS])


@pytest.mark.parametrize("form", FORMS)
@given(seed=st.integers(0, 2**32))
def test_an_outputs_error_follows_its_own_window(isa, form, seed):
    rng = np.random.default_rng(seed)
    src, weights, layout, padding, dilation = random_layer(rng, form)
    x, w = noise(rng, *src), noise(rng, *weights) / 1024  # no sum overflows
    spoil(rng, x)
    y, largest = reference(x, w, padding, dilation)
    bias, other = noise(rng, y.shape[1]) / 1024, noise(rng, *y.shape) / 1024
    y, channels_last = y + bias.reshape(-1, *[1] * len(padding)), f"n{'hw'[4 - y.ndim :]}c"
    operand = MemoryDesc(y.shape, format=channels_last)
    post_ops, arrays, expected = (
        ([], {}, y),
        ([Sum(0.5), Eltwise("relu")], {"dst": other}, np.maximum(y + other / 2, 0)),
        ([Binary("add", operand)], {"post0_src": other}, y + other),
        ([Eltwise("abs"), Binary("sub", operand)], {"post1_src": other}, abs(y) - other),
    )[rng.integers(4)]
    options = {"padding": padding, "dilation": dilation, "post_ops": post_ops}
    results = []
    for threads in (1, int(rng.integers(2, 8))):
        drupe.set_num_threads(threads)
        results.append(convolve(form, x, w, layout, {"bias": bias, **arrays}, **options))
    np.testing.assert_array_equal(*results)

    found, sees_finite = results[0], np.isfinite(largest)
    np.testing.assert_array_equal(found[~sees_finite], expected[~sees_finite].astype(np.float32))
    length = np.sqrt(np.prod(weights[1 - len(src) :])) / 1024  # of an output's weights
    error = abs(found[sees_finite] - expected[sees_finite])
    assert (error <= 1e-4 * length * largest[sees_finite] + 2e-9).all()


@pytest.mark.parametrize("form", ["2x2", "4x4"])
@pytest.mark.parametrize("value", [-9999, np.nan])
def test_pixels_beside_no_data_are_untouched(isa, form, value):
    rng = np.random.default_rng(0)
    x, w = noise(rng, 1, 80, 30, 30), noise(rng, 72, 80, 3, 3)
    x[..., np.tri(30, dtype=bool)] = value
    expected, largest = reference(x, w, [(1, 1)] * 2)
    error = (convolve(form, x, w, padding=1) - expected)[largest < 100]
    assert error.size > 20_000 and abs(error).max() < 1e-5 * expected[largest < 100].std()


@pytest.mark.parametrize("form", FORMS[2:])
@pytest.mark.parametrize("taps", [2, 3, 7])
def test_a_causal_layer_does_not_see_past_the_sequences_end(isa, form, taps):
    rng = np.random.default_rng(0)
    x, w = noise(rng, 8, 160, 40), noise(rng, 24, 160, taps) / np.float32(160 * taps) ** 0.5
    expected, _ = reference(x, w, [(taps - 1, 0)])
    is_past = np.arange(40) >= np.arange(20, 28)[:, None, None]
    found = convolve(form, np.where(is_past, np.float32(-9999), x), w, padding=[(taps - 1, 0)])
    assert np.where(is_past, 0, abs(found - expected)).max() < 2e-5


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("scale", [1e-30, 1, 1e25])
def test_a_window_of_zeros_gives_the_bias_exactly(isa, form, scale):
    rng = np.random.default_rng(0)
    x, w = noise(rng, 1, 16, 21, 22) * np.float32(scale), noise(rng, 20, 16, 3, 3)
    x *= rng.random((21, 22)) < 0.1
    _, largest = reference(x, w, [(4, 4)] * 2)
    for bias in (np.zeros(20, np.float32), noise(rng, 20) * np.float32(scale)):
        found = convolve(form, x, w, arrays={"bias": bias}, padding=4)
        assert (largest == 0).any() and (found == bias[:, None, None])[largest == 0].all()


@pytest.mark.parametrize("form", FORMS)
def test_a_guarded_tile_keeps_weights_of_zero(isa, form):
    """So an infinity that meets one gives a NaN, and any other value nothing."""
    rng = np.random.default_rng(0)
    x, w = np.zeros((2, 3, 12, 12), np.float32), noise(rng, 40, 3, 3, 3)
    w[rng.random(w.shape) < 0.5] = 0
    x[:, 1, 4, 4] = 1e33, np.inf
    expected, _ = reference(x, w, [(1, 1)] * 2)
    np.testing.assert_allclose(convolve(form, x, w, padding=1), expected, rtol=1e-3)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("value", [1e6, np.finfo(np.float32).max])
def test_a_channel_whose_weights_are_zero_is_not_read(isa, form, value):
    rng = np.random.default_rng(0)
    x, w = noise(rng, 1, 16, 12, 12), noise(rng, 16, 16, 3, 3)
    x[:, 3], w[:, 3] = value * rng.random((12, 12)), 0
    expected, _ = reference(x, w, [(1, 1)] * 2)
    assert abs(convolve(form, x, w, padding=1) - expected).max() < 2e-5 * expected.std()


@pytest.mark.parametrize("form", FORMS)
@given(seed=st.integers(0, 2**32), version=st.sampled_from([1, 2]))
def test_channels_in_unlike_units_hide_no_outlier(isa, form, seed, version):
    """An output errs as it would if each channel's units were taken out of its weights."""
    rng = np.random.default_rng(seed)
    src, weights, layout, padding, dilation = random_layer(rng, form)
    x, w = noise(rng, *src), noise(rng, *weights)
    for _ in range(6):
        x[tuple(map(rng.integers, x.shape))] = 1e6
    _, largest = reference(x, w, padding, dilation)
    units = rng.choice(np.float32([1, 1, 1, 1e-3, 1e6, 1e9]), (src[1], *[1] * len(padding)))
    x, w = x * units, w / units.reshape(-1, 1, weights[1 - len(src)], *units.shape[1:])
    w = w.reshape(weights)
    results = []
    for threads in (1, int(rng.integers(2, 8))):
        drupe.set_num_threads(threads)
        options = {"version": version, "padding": padding, "dilation": dilation}
        results.append(convolve(form, x, w, layout, **options))
    np.testing.assert_array_equal(*results)
    error = abs(results[0] - reference(x, w, padding, dilation)[0])
    assert (error <= 1e-4 * np.sqrt(np.prod(weights[1 - len(src) :])) * largest).all()


@pytest.mark.parametrize("form", FORMS)
def test_unlike_units_alone_leave_every_tile_transformed(isa, form):
    """Powers of two change no bit, unless a tile is summed in another way."""
    rng = np.random.default_rng(0)
    x, w = rng.uniform(1, 2, (1, 21, 20, 20)).astype(np.float32), noise(rng, 16, 21, 3, 3)
    units = 2 ** rng.integers(-20, 20, (21, 1, 1)).astype(np.float32)
    scaled = convolve(form, x * units, w / units, padding=1)
    np.testing.assert_array_equal(scaled, convolve(form, x, w, padding=1))

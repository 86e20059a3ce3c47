"""Under default settings, a value does not reach outputs that do not read it."""

import numpy as np
import pytest
from onnx import helper

import drupe
from support.back_ends import MACHINES, environment
from support.onnx_support import assert_same, noise, onnxruntime_session, single


def convolve(x, w, **attributes):
    """Drupe's result, ONNX Runtime's, and whether Winograd's algorithm ran."""
    made, feeds = single("Conv", [np.moveaxis(x, 1, -1).copy(), w], **attributes)
    order = [0, x.ndim - 1, *range(1, x.ndim - 1)]  # channels-last, as after another layer
    made.graph.node[0].input[0] = "viewed"
    made.graph.node.insert(0, helper.make_node("Transpose", ["x0"], ["viewed"], perm=order))
    with environment(DRUPE_TEST_MACHINE=MACHINES["zen5"]):
        model = drupe.load(made.SerializeToString())
        found, is_winograd = model(feeds["x0"]), "winograd" in model.explain(feeds)
    return found, onnxruntime_session(made).run(None, feeds)[0], is_winograd


@pytest.mark.parametrize("op", ["Conv", "MatMul"])
def test_a_large_feature_does_not_reach_outputs_whose_weight_for_it_is_zero(op):
    x, w = noise(400, 512), noise(512, 512)
    x[:, 3], w[np.random.default_rng(0).random(w.shape) < 0.5] = 1e6, 0
    expected, blind = x.astype(np.float64) @ w, w[3] == 0
    if op == "Conv":
        x, w = x.T[None].copy(), w.T[..., None].copy()
    made, _ = single(op, [x, w])
    with environment(DRUPE_TEST_MACHINE=MACHINES["zen5"]):
        found = drupe.load(made.SerializeToString())(x)
    error = (found[0].T if op == "Conv" else found) - expected
    assert abs(error[:, blind]).max() < 5e-6 * expected[:, blind].std()


@pytest.mark.parametrize("value", [-9999, np.nan])
def test_a_3x3_beside_no_data(value):
    x = noise(1, 32, 24, 24)
    x[..., 15:] = value
    found, expected, is_winograd = convolve(x, noise(32, 32, 3, 3) / 17, pads=[1] * 4)
    assert is_winograd and abs(found - expected)[..., :14].max() < 1e-5
    np.testing.assert_allclose(found, expected, atol=0.5)


def test_a_causal_layer_does_not_see_past_the_sequences_end():
    x = noise(1, 64, 600)
    x[..., 301:] = -9999
    found, expected, is_winograd = convolve(x, noise(64, 64, 5) / 18, pads=[4, 0])
    assert is_winograd and abs(found - expected)[..., :301].max() < 2e-5


def test_a_3x3_over_zeros_gives_zeros():
    """Or else normalising its pixels would make unit vectors of rounding errors."""
    x = noise(1, 32, 24, 24)
    x[..., 9:, :] = 0
    found, _, is_winograd = convolve(x, noise(32, 32, 3, 3), pads=[1] * 4)
    assert is_winograd and found[..., 9, :].all() and not found[..., 10:, :].any()


@pytest.mark.parametrize("faint", [1e-5, 0])
def test_a_channel_in_other_units_hides_no_outlier(faint):
    x, w = noise(1, 32, 24, 24), noise(32, 32, 3, 3) / 17
    x[:, 0], x[:, 1:, 9, 9] = 1e5, -1e6
    w[:, 0] *= faint
    found, expected, is_winograd = convolve(x, w)
    found[..., 7:10, 7:10] = expected[..., 7:10, 7:10]  # these see the outlier
    assert is_winograd and abs(found - expected).max() < 2e-5


def with_zeros(w, where, factor=0):
    w[where] *= factor
    return w


HOLES = {
    "half of a channel": lambda w: with_zeros(w, np.s_[:16, 0]),
    "a channel of one output": lambda w: with_zeros(w, np.s_[5, 0]),
    "a channel of all outputs but one": lambda w: with_zeros(w, np.s_[1:, 0], 1e-6),
    "a tap of one output": lambda w: with_zeros(w, np.s_[5, :, 2, 1]),
    "a tap of one channel": lambda w: with_zeros(w, np.s_[:, 3, 2, 1]),
    "a row of a few filters": lambda w: with_zeros(w, np.s_[:4, 3, 2]),
    "a row of half the channels": lambda w: with_zeros(w, np.s_[:, :16, 2]),
    "a faint row": lambda w: with_zeros(w, np.s_[:, :, 2], 1e-30),
    "nearly zeros, scattered": lambda w: with_zeros(
        w, np.random.default_rng(0).random(w.shape) < 0.02, 1e-12
    ),
    "two blocks": lambda w: with_zeros(with_zeros(w, np.s_[:16, 16:]), np.s_[16:, :16]),
    "a twentieth at random": lambda w: with_zeros(
        w, np.random.default_rng(0).random(w.shape) < 0.05
    ),
}


@pytest.mark.parametrize("name", HOLES)
def test_what_an_output_ignores_does_not_reach_it(name):
    w = HOLES[name](noise(32, 32, 3, 3) / 17)
    loud, no_data = noise(2, 1, 32, 24, 24)
    loud[:, 0], loud[:, 1:, 9, 9], no_data[:, 3, 10:] = 1e5, -1e6, 1e20
    for x in (loud, no_data):
        found, expected, is_winograd = convolve(x, w)
        terms = convolve(abs(x), abs(w))[1]
        assert not is_winograd and (abs(found - expected) <= 1e-5 * terms).all()


@pytest.mark.parametrize(("where", "is_hole"), [(np.s_[:32, 3, 2], True), (np.s_[:32, 3], False)])
def test_each_group_has_holes_of_its_own(where, is_hole):
    x, w = noise(1, 128, 24, 24), with_zeros(noise(128, 32, 3, 3), where, 1e-9)
    assert convolve(x, w, group=4)[2] != is_hole


def test_a_zero_here_and_there_is_no_hole():
    w = with_zeros(noise(32, 32, 3, 3), np.random.default_rng(0).random((32, 32, 3, 3)) < 0.0002)
    assert (w == 0).any()
    for whole, factor in (3, 0), (5, 1e-40), (np.s_[:, 4], 0), (np.s_[:, 6], 1e-6):
        w[whole] *= factor
    assert convolve(noise(1, 32, 24, 24), w)[2]


@pytest.mark.parametrize("value", [np.inf, 3e38])
def test_an_extreme_weight(value):
    x, w = noise(1, 32, 24, 24) / 8, noise(32, 32, 3, 3)
    w[2, 3, 1, 1] = value
    found, expected, _ = convolve(x, w)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


ONES, EYE = np.ones((32, 32, 3, 3)), np.eye(32)[..., None, None]
KEPT = (np.arange(32) < 9)[:, None, None]
FILTERS = {  # and whether the guard is enough for them
    "average": (ONES, True),
    "pruned channels": (ONES * KEPT * KEPT[:, None], True),
    "mask": (ONES * [1, 1, 0], False),
    "mask with signs": (ONES * [2, -1, 0], False),
    "narrow bell": (ONES * [1e-7, 1, 1e-7], False),
    "bank": (ONES * EYE, False),
}


@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_keeps_its_faint_sums_exact(name):
    w, is_guarded = FILTERS[name]
    step, spike = np.full((2, 1, 32, 24, 24), 1e-6, np.float32)
    step[..., 10:] = spike[..., 9, 9] = 1e4
    spike[:, 0] = 1e4  # a loud channel, which hides the spike from the guard
    for x in (step, spike):
        found, expected, is_winograd = convolve(x, w.astype(np.float32))
        assert is_winograd == is_guarded
        assert_same([found], [expected], atol=0)

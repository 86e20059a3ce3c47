"""No rewrite changes the rounding of a value that a floor, a cast or a comparison reads."""

import numpy as np
import pytest
from onnx import TensorProto

from support.graphs import Builder

F32 = np.float32
LEVELS = (np.arange(256, dtype=F32) / F32(127.5) - 1).reshape(1, 1, 16, 16)


def run(b, output):
    return b.model(output)(*b.feeds.values())


@pytest.mark.parametrize("side", [3, 7, 11])
@pytest.mark.parametrize("channels", [1, 64])
def test_a_divisor_is_not_folded_into_the_weights(isa, side, channels):
    b = Builder()
    weights = np.ones((channels, channels, side, side), F32)
    weights[:, 1::2] = -1 if channels > 1 else 1
    weights[:, :1] = 50
    sums = b.Conv(b.input(np.ones((1, channels, 28, 28), F32)), weights)
    assert (run(b, b.Floor(b.Div(sums, float(weights[0].sum())))) == 1).all()


@pytest.mark.parametrize("side", range(1, 16))
def test_the_average_of_equal_integers_is_exact(isa, side):
    b = Builder()
    x = np.broadcast_to(np.arange(40, dtype=F32)[:, None, None], (1, 40, 17, 17)).copy()
    y = run(b, b.AveragePool(b.input(x), kernel_shape=[side] * 2, pads=[side // 2] * 4))
    assert (y == x[..., :1, :1]).all()


def test_the_mean_of_equal_integers_is_exact():
    b = Builder()
    assert (run(b, b.Mean(*[b.input(np.ones(9, F32))] * 41)) == 1).all()


DECISIONS = {
    "cast": (lambda b, y: b.Cast(y, to=TensorProto.INT32), lambda y: y.astype(np.int32)),
    "bytes": (lambda b, y: b.Cast(y, to=TensorProto.UINT8), lambda y: y.astype(np.uint8)),
    "floor": (lambda b, y: b.Floor(y), np.floor),
    "ceil": (lambda b, y: b.Ceil(y), np.ceil),
    "round": (lambda b, y: b.Round(b.Add(y, 0.5)), lambda y: np.rint(y + F32(0.5))),
    "mod": (lambda b, y: b.Mod(y, 1.0, fmod=1), lambda y: np.fmod(y, 1)),
    "less": (
        lambda b, y: b.Less(y, np.arange(256, dtype=F32).reshape(16, 16)),
        lambda y: y < np.arange(256).reshape(16, 16),
    ),
    "quantise": (
        lambda b, y: b.QuantizeLinear(y, 2.0, np.uint8(0)),
        lambda y: np.rint(y / 2).astype(np.uint8),
    ),
    "moved": (
        lambda b, y: b.Floor(
            b.MaxPool(b.Relu(b.Transpose(y, perm=[0, 1, 3, 2])), kernel_shape=[1, 1])
        ),
        lambda y: np.floor(y.swapaxes(2, 3)),
    ),
}


@pytest.mark.parametrize("decision", DECISIONS)
@pytest.mark.parametrize("source", ["scalars", "tensors", "product"])
def test_a_product_and_a_sum_round_twice(isa, source, decision):
    b = Builder()
    x, (add, expected) = b.input(LEVELS), DECISIONS[decision]
    if source == "product":
        x = b.Conv(x, np.ones((1, 1, 1, 1), F32))
    half = b.input(np.full_like(LEVELS, 127.5)) if source == "tensors" else 127.5
    y = add(b, b.Add(b.Mul(x, half), half))
    np.testing.assert_array_equal(run(b, y), expected(LEVELS * F32(127.5) + F32(127.5)))


def test_a_decision_is_seen_through_branches_and_turns():
    b, branch, body = Builder(), Builder(prefix="then"), Builder(prefix="body")
    x = b.input(LEVELS)
    scaled = branch.graph(branch.Add(branch.Mul(x, 127.5), 127.5))
    chosen = b.If(b.input(np.array(True)), then_branch=scaled, else_branch=scaled)
    np.testing.assert_array_equal(run(b, b.Floor(chosen)), np.floor(LEVELS * 127.5 + 127.5))

    b = Builder()
    _, goes_on, carried = map(body.input, (np.array(0), np.array(True), LEVELS))
    turn = body.graph(goes_on, body.Add(body.Mul(carried, 127.5), 127.5), body.Floor(carried))
    _, floors = b.Loop(np.array(2), "", b.input(LEVELS), body=turn, outputs=2)
    np.testing.assert_array_equal(run(b, floors)[1], np.floor(LEVELS * 127.5 + 127.5))


def test_an_activation_stays_spelled_out(isa):
    b = Builder()
    numbers = np.arange(3, 300, dtype=F32)
    x = b.input(numbers)
    y = b.Floor(b.Div(b.Mul(x, b.Clip(b.Add(x, 3.0), 0.0, 6.0)), 6.0))
    np.testing.assert_array_equal(run(b, y), numbers)


def test_a_batch_norm_divides(isa):
    b = Builder()
    spread = np.arange(1, 65, dtype=F32)
    ones = b.Conv(b.input(np.ones((1, 1, 4, 4), F32)), spread.reshape(-1, 1, 1, 1))
    y = b.BatchNormalization(ones, spread**0, 0 * spread, 0 * spread, spread**2, epsilon=0.0)
    assert (run(b, b.Floor(y)) == 1).all()


def test_what_no_decision_reads_is_still_folded():
    b = Builder()
    x = b.Div(b.Conv(b.input(b.normal(1, 4, 6, 6)), b.normal(4, 4, 1, 1)), 49.0)
    assert b.check(b.Floor(b.Conv(x, b.normal(4, 4, 1, 1))))[:2] == ["Conv", "Conv Floor"]


@pytest.mark.parametrize("number", [0.0, -0.0, 1.0, -1.0, 2.0, -3.0])
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div"])
def test_a_zero_keeps_its_sign(isa, op, number):
    x, form = F32([0.0, -0.0, 1.0, -1.0]), {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
    b = Builder()
    given = b.input(x)
    outputs = getattr(b, op)(given, number), getattr(b, op)(number, given)
    with np.errstate(all="ignore"):
        expected = [form.get(op, np.divide)(*pair) for pair in ((x, F32(number)), (F32(number), x))]
    for got, wanted in zip(b.model(*outputs)(x), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)
        assert (np.signbit(got) == np.signbit(wanted))[wanted == 0].all()

"""What an operator makes of an empty input stays in the library, so a range may start at 0."""

import numpy as np
import pytest

import drupe
from drupe.compile.coverage import cover
from drupe.compile.inputs import read_inputs
from support.graphs import Builder

BIAS = np.float32([1, -2, 3])
BY_CHANNEL = BIAS[:, None]


def ones(*shape):
    return np.ones(shape, np.float32)


def swapped(b, x):
    return b.Transpose(x, perm=[0, 2, 1])


def last_state(b, x, op, gates):
    steps = b.Transpose(x, perm=[2, 0, 1])
    weights = ones(1, gates * 3, 4), ones(1, gates * 3, 3)
    return getattr(b, op)(steps, *weights, "", "", ones(1, 2, 3), hidden_size=3, outputs=2)[1]


def loaded(layer):
    b = Builder()
    return b.model(layer(b, b.input(ones(2, 4, 1), [2, 4, "n"])))


# Each layer, and the shape and the elements of its result for an input of 2x4x0.
RESULTS = {
    "Pad": (lambda b, x: b.Pad(x, [0, 0, 1, 0, 0, 2], 1.5), (2, 4, 3), 1.5),
    "Pad that cuts": (lambda b, x: b.Pad(x, [0, 0, -2, 0, 0, 3], 1.5), (2, 4, 1), 1.5),
    "Resize": (lambda b, x: b.Resize(x, "", [1.0, 1.0, 1.5]), (2, 4, 0), 0),
    "MatMul": (lambda b, x: b.MatMul(x, swapped(b, x)), (2, 4, 4), 0),
    "Conv": (lambda b, x: b.Conv(x, ones(3, 4, 3), BIAS, pads=[2, 2]), (2, 3, 2), BY_CHANNEL),
    "ConvTranspose": (lambda b, x: b.ConvTranspose(x, ones(4, 3, 3), BIAS), (2, 3, 2), BY_CHANNEL),
    "MaxPool": (lambda b, x: b.MaxPool(x, kernel_shape=[2], pads=[1, 1]), (2, 4, 1), -np.inf),
    "ReduceSum": (lambda b, x: b.ReduceSum(b.Cast(x, to=7), [2], keepdims=0), (2, 4), 0),
    "LSTM": (lambda b, x: last_state(b, x, "LSTM", 4), (1, 2, 3), 0),
    "GRU": (lambda b, x: last_state(b, x, "GRU", 3), (1, 2, 3), 0),
}
ERRORS = {
    "has no elements to repeat": lambda b, x: b.Pad(x, [0, 0, 1, 0, 0, 1], mode="edge"),
    "cannot be resized": lambda b, x: b.Resize(x, "", "", [2, 4, 5]),
    "any index is out of range": lambda b, x: b.Gather(x, [0, 0], axis=2),
    "has no axis 3": lambda b, x: b.Reshape(x, b.Concat([1], b.Shape(x), axis=0)),
    "axis 2 is empty": lambda b, x: b.ArgMax(x, axis=2),
}


@pytest.mark.parametrize("name", RESULTS)
def test_results(name):
    layer, shape, elements = RESULTS[name]
    model = loaded(layer)
    assert not cover(model.engine, read_inputs(model.inputs, ["2x4x0..9"])).notes
    np.testing.assert_array_equal(y := model(ones(2, 4, 0)), np.broadcast_to(elements, shape))
    assert y.shape == shape
    assert not any(model.fallbacks({"v0": ones(2, 4, length)}) for length in range(3))


@pytest.mark.parametrize("message", ERRORS)
def test_errors(message):
    model = loaded(ERRORS[message])
    (note,) = cover(model.engine, read_inputs(model.inputs, ["2x4x0..9"])).notes
    assert "at v0=2x4x0" in note and message in note
    with pytest.raises(drupe.InvalidArgument, match=message):
        model(ones(2, 4, 0))

"""Recurrent inference with f16 and bf16 weights: f32's very bits, for the rounded weights."""

from dataclasses import replace

import numpy as np
import pytest

import drupe
from drupe import MemoryDesc
from drupe.descriptor import NUMPY_DTYPES
from support.lstm_reference import WEIGHTS, Problem, laid_out

PROBLEMS = {
    "a frame": Problem(1, 1, 30, 150),
    "many steps": Problem(9, 1, 9, 30),
    "a stream": Problem(6, 1, 9, 170, direction="concat", cell="linear gru"),
    "two sequences": Problem(3, 2, 21, 70, P=21, L=2, peephole=True, weights_format="ldgoi"),
    "a batch": Problem(4, 7, 40, 40, L=2, lengths=(4, 1, 2, 0, 3, 1, 1), cell="gru"),
    "several spans": Problem(9, 70, 5, 18, direction="sum", weights_format="ldigo"),
    "plain frame": Problem(1, 2, 7, 81, cell="gru", weights_format="ldigo"),
}


def infer(problem, inputs):
    fwd = problem.forward(training=False)
    return {name: m.numpy() for name, m in fwd.execute(**laid_out(fwd, inputs)).items()}


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_matches_f32_on_the_rounded_weights(isa, name, dtype):
    problem = PROBLEMS[name]
    inputs, _ = problem.arrays()
    for weights in set(WEIGHTS) & set(inputs):
        inputs[weights] = inputs[weights].astype(NUMPY_DTYPES[dtype]).astype(np.float32)
    narrow = replace(problem, weights_dtype=dtype)
    assert narrow.forward(training=False).query_md("weights_iter").dtype == dtype
    np.testing.assert_equal(infer(narrow, inputs), infer(problem, inputs))


def test_training_and_other_types_are_refused():
    with pytest.raises(drupe.Unsupported, match="weights_layer is f16, which is for inference"):
        Problem(1, 1, 1, 1, weights_dtype="f16").forward(training=True)
    with pytest.raises(drupe.Unsupported, match="weights_layer is i8, but a GRU takes"):
        Problem(1, 1, 1, 1, cell="gru", weights_dtype="i8").forward(training=False)
    weights = MemoryDesc((1, 1, 1, 4, 1), "f16")
    with pytest.raises(drupe.Unsupported, match="src_layer is f16"):
        drupe.LSTMForward(MemoryDesc((1, 1, 1), "f16"), weights, weights)

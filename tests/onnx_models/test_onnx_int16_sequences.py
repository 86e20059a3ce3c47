"""Recurrent layers and attention in models with `precision="int16"`."""

import pickle

import numpy as np
import pytest

import drupe
from drupe.cli import main
from support.back_ends import MACHINES, environment
from support.onnx_support import model, noise, onnxruntime_session

TEXT = """(float[t, 1, 128] x) => (lstm, gru, attended) {
    lstm = LSTM <hidden_size = 128, direction = "bidirectional"> (x, w4, r4)
    gru = GRU <hidden_size = 128, linear_before_reset = 1> (x, w3, r3)
    query = Transpose <perm = [1, 0, 2]> (x)  key = Transpose <perm = [1, 2, 0]> (x)
    scores = MatMul(query, key)  scaled = Mul(scores, scale)  weights = Softmax(scaled)
    attended = MatMul(weights, query) }"""
SEQUENCES = model(
    TEXT,
    scale=np.float32(0.02),
    **{name: noise(2, 512, 128, seed=n) / 12 for n, name in enumerate(("w4", "r4"))},
    **{name: noise(1, 384, 128, seed=n) / 12 for n, name in enumerate(("w3", "r3"))},
)


@pytest.fixture(autouse=True)
def _on_a_cpu_that_gains(_own_settings):
    with environment(DRUPE_TEST_MACHINE=MACHINES["zen3"]):
        yield


def test_they_are_rounded_only_if_asked_and_survive_a_pickle():
    data = SEQUENCES.SerializeToString()
    rounded = drupe.load(data, precision="int16")
    for steps, count in ((260, 3), (2, 2)):  # short attention stays in f32
        feeds = {"x": noise(steps, 1, 128)}
        got, expected = rounded(feeds["x"]), onnxruntime_session(SEQUENCES).run(None, feeds)
        for y, wanted in zip(got, expected, strict=True):
            assert np.linalg.norm(y - wanted) < 1e-3 * np.linalg.norm(wanted)
        assert rounded.explain(feeds).count(":int16") == count
        assert ":int16" not in drupe.load(data).explain(feeds)
        np.testing.assert_equal(list(pickle.loads(pickle.dumps(rounded))(feeds["x"])), list(got))
    assert rounded.recipe.state()["file"] == data


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_shape_on_the_command_line(cell, capsys):
    assert main(["explain", f"{cell},t5,c96,h96", "--precision", "int16"]) == 0
    assert ":int16" in capsys.readouterr().out

"""Models with `precision="int16"`."""

import pickle

import numpy as np
import onnx
import pytest

import drupe
from drupe.cli import main
from drupe.onnx import InferenceSession
from support.back_ends import MACHINES, environment
from support.onnx_support import model, network, noise, onnxruntime_session

X = noise(2, 3, 12, 12)
NETWORK = network(128)


@pytest.fixture(autouse=True)
def _on_a_cpu_that_gains(_own_settings):
    with environment(DRUPE_TEST_MACHINE=MACHINES["zen3"]):
        yield


def error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def test_it_is_close_and_needs_no_calibration(isa):
    rounded = drupe.load(NETWORK.SerializeToString(), precision="int16")
    expected = onnxruntime_session(NETWORK).run(None, {"x": X})
    for got, wanted in zip(rounded(X), expected, strict=True):
        assert 1e-5 < error(got, wanted) < 1e-3
    assert rounded.explain({"x": X}).count(":int16") >= 3
    with pytest.raises(drupe.InvalidArgument, match="calibration is for precision 'int8'"):
        drupe.load(NETWORK.SerializeToString(), precision="int16", calibration=[X])


def test_a_pickle_holds_the_weights_as_they_were():
    data = NETWORK.SerializeToString()
    session = InferenceSession(data, precision="int16")
    expected = session.run(None, {"x": X})
    np.testing.assert_equal(pickle.loads(pickle.dumps(session)).run(None, {"x": X}), expected)
    rounded = drupe.load(data, precision="int16")
    np.testing.assert_equal(list(rounded(X)), expected)
    assert rounded.recipe.state()["file"] == data


def test_results_do_not_depend_on_the_order_of_shapes():
    text = """(float[n, 96, h, w] x) => (y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, u)  r = Relu(a)  y = Conv(r, v) }"""
    made = model(text, u=noise(96, 96, 3, 3) / 30, v=noise(400, 96, 1, 1) / 10).SerializeToString()
    inputs = [noise(*shape) for shape in ((1, 96, 2, 2), (1, 96, 24, 24), (3, 96, 1, 5))]
    first, second = (drupe.load(made, precision="int16") for _ in range(2))
    np.testing.assert_equal([*map(first, inputs)], [*map(second, inputs[::-1])][::-1])
    assert "winograd" in first.explain({"x": inputs[1]})


def test_a_masked_kernel_stays_in_f32():
    w = noise(96, 96, 3) * np.float32([1, 1, 0])
    made = model("(float[1, 96, 9] x) => (y) { y = Conv(x, w) }", w=w).SerializeToString()
    x = noise(1, 96, 9)
    x[..., -1] = 1e9  # which no output reads
    np.testing.assert_array_equal(drupe.load(made, precision="int16")(x), drupe.load(made)(x))


def test_the_command_line(tmp_path, capsys):
    onnx.save(NETWORK, path := str(tmp_path / "net.onnx"))
    for words in ([path, "x=1x3x12x12"], ["1x128x8x8,o128"]):
        assert main(["explain", *words, "--precision", "int16"]) == 0
        assert ":int16" in capsys.readouterr().out
    assert main(["run", path, "x=1x3x12x12", "--precision", "int16"]) == 0

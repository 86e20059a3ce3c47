"""`precision` and `calibration`."""

from dataclasses import replace

import numpy as np
import pytest

import drupe
from drupe.graph.operators.record import RECORDS
from support.back_ends import environment
from support.onnx_support import model, network, noise

SAMPLES = [noise(2, 3, 12, 12, seed=n) for n in range(4)]
X = SAMPLES[0] * np.float32(0.9)
NETWORK = network().SerializeToString()


def error(got, expected):
    return max(
        np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(got, expected, strict=True)
    )


@pytest.fixture
def features():
    """Those with which narrow layers are the faster, whatever this CPU has."""
    with environment(DRUPE_ISA="portable", DRUPE_TEST_FEATURES="vnni,bf16"):
        yield


def test_int8_is_close_and_says_how_close(features):
    exact = drupe.load(NETWORK)
    narrow = drupe.load(NETWORK, precision="int8", calibration=iter(SAMPLES))
    assert (narrow.inputs, narrow.outputs) == (exact.inputs, exact.outputs)
    assert narrow.fallbacks({"x": X}) == [] and "u8" in narrow.explain({"x": X})
    measured, report = error(narrow(X), exact(X)), narrow.layer_errors
    assert 1e-3 < measured < 0.05 and 0.5 < report.output_error / measured < 2
    assert [each.name for each in report.layers] == ["c1", "c2", "c3", "c4", "image", "scores"]
    assert all(1e-3 < each.error < 0.05 for each in report.layers if each.dtype == "int8")
    assert "layers are narrow" in str(report)


def test_a_layer_that_int8_would_ruin_stays_in_f32(features):
    gain = np.float32([3000] + [1] * 63)  # one channel is huge, and the next layer undoes that
    w = noise(64, 64) / 8
    text = "(float[n, 64] x) => (y) { a = MatMul(x, u)  r = Relu(a)  y = MatMul(r, v) }"
    made = model(text, u=w * gain, v=w / gain[:, None]).SerializeToString()
    x = noise(50, 64)
    narrow = drupe.load(made, precision="int8", calibration=[{"x": x}])
    assert [each.dtype for each in narrow.layer_errors.layers] == ["int8", "f32"]
    assert error([narrow(x)], [drupe.load(made)(x)]) < 0.03


def test_layers_go_back_to_f32_until_the_outputs_are_close(features):
    """The layer's own error is small, but what follows cancels all except that."""
    text = "(float[n, 64] x) => (y) { a = MatMul(x, w)  y = Sub(a, x) }"
    made = model(text, w=np.eye(64, dtype=np.float32) + noise(64, 64) / 4000).SerializeToString()
    with pytest.warns(UserWarning, match="narrowed nothing.*1 for this reason: its error") as said:
        report = drupe.load(made, precision="int8", calibration=[noise(50, 64)]).layer_errors
    assert [each.filename for each in said] == [__file__]
    (layer,) = report.layers
    assert (layer.dtype, report.output_error) == ("f32", 0) and layer.error < 0.02


def test_branches_are_calibrated_as_far_as_they_are_taken(features):
    made = model(
        """(float[n, 64] x, bool c) => (y) {
            y = If <then_branch = a () => (p) { p = MatMul(x, u) },
                    else_branch = b () => (q) { q = MatMul(x, v) }> (c) }""",
        u=noise(64, 64),
        v=noise(64, 64, seed=1),
    ).SerializeToString()
    x = noise(9, 64)
    narrow = drupe.load(made, precision="int8", calibration=[(x, True)])
    assert {e.name: e.dtype for e in narrow.layer_errors.layers} == {"p": "int8", "q": "f32"}
    assert 1e-4 < error([narrow(x, True)], [x @ noise(64, 64)]) < 0.03
    assert error([narrow(x, False)], [x @ noise(64, 64, seed=1)]) < 1e-5


def test_int8_without_vnni_is_for_long_plain_sums():
    with environment(DRUPE_DISABLE="vnni"):
        narrow = drupe.load(network(128).SerializeToString(), precision="int8", calibration=SAMPLES)
    layers = narrow.layer_errors.layers
    assert [each.name for each in layers if each.dtype == "int8"] == ["c2", "c4", "scores"]


def test_bf16(features):
    narrow = drupe.load(NETWORK, precision="bf16")
    assert narrow.fallbacks({"x": X}) == [] and "bf16" in narrow.explain({"x": X})
    assert all(each.dtype == np.float32 for each in narrow(X))
    assert 1e-4 < error(narrow(X), drupe.load(NETWORK)(X)) < 0.02


@pytest.mark.parametrize(("precision", "calibration"), [("bf16", None), ("int8", SAMPLES)])
def test_the_numpy_forms_give_what_the_library_does(features, monkeypatch, precision, calibration):
    expected = drupe.load(NETWORK, precision=precision, calibration=calibration)(X)
    narrow = drupe.load(NETWORK, precision=precision, calibration=calibration)
    for op, record in RECORDS.items():
        monkeypatch.setitem(RECORDS, op, replace(record, lower=None))
    assert {"MaxPool", "NarrowConv", "NarrowMatMul"} <= set(narrow.fallbacks({"x": X}))
    assert error(narrow(X), expected) < 5e-4


def test_bf16_without_the_instructions_narrows_only_large_weights():
    text = """(float[t, 1, 128] x) => (y) {
        h = LSTM <hidden_size = 256> (x, w, r)  y = MatMul(h, m) }"""
    made = model(text, w=noise(1, 1024, 128) / 11, r=noise(1, 1024, 256) / 16, m=noise(256, 600))
    x, data = noise(3, 1, 128), made.SerializeToString()
    with environment(DRUPE_DISABLE="bf16"):
        narrow = drupe.load(data, precision="bf16")
        assert narrow.fallbacks({"x": x}) == []
        assert 1e-4 < error([narrow(x)], [drupe.load(data)(x)]) < 0.02
        assert error(drupe.load(NETWORK, precision="bf16")(X), drupe.load(NETWORK)(X)) < 1e-6


@pytest.mark.parametrize(
    ("precision", "calibration", "words"),
    [
        ("int4", None, "precision is 'int4'"),
        ("int8", None, "needs calibration"),
        ("f32", SAMPLES, "calibration is for precision 'int8'"),
        ("int8", [], "calibration is empty"),
        ("int8", [X[:0]], r"calibration\[0\] is empty"),
        ("int8", [X, X * np.float32(np.nan)], r"calibration\[1\]: 'x' is not finite"),
        ("int8", [X * np.float32(8e37)], "reads what is not finite"),
        ("int8", [X[0]], r"calibration\[0\]: input 'x' has shape"),
        ("int8", [{"y": X}], r"calibration\[0\]: it has \['y'\]"),
        ("int8", {"x": X}, "an iterable of inputs"),
    ],
)
def test_wrong_arguments(features, precision, calibration, words):
    with pytest.raises(drupe.InvalidArgument, match=words):
        drupe.load(NETWORK, precision=precision, calibration=calibration)

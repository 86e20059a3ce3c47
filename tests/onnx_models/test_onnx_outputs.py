"""`outputs=`: any of a graph's values, in place of its outputs."""

import numpy as np
import onnx
import pytest

import drupe
from drupe.cli import main
from drupe.onnx import InferenceSession
from support.onnx_support import assert_same, model, network, noise, onnxruntime_session

X, W, K = noise(2, 4), noise(4, 4), noise(2, 4, seed=1)
MADE = model(
    """(float[n, 4] k, float[n, 4] x, bool c) => (float[n, 4] y) {
        product = MatMul(x, w)
        [act] features = Relu(product)
        chosen = If(c) <then_branch = a () => (t) { t = Neg(features) },
                        else_branch = b () => (e) { e = Abs(k) }>
        y = example.Unknown(chosen, k)
    }""",
    domains=["example"],
    w=W,
).SerializeToString()
FEATURES = np.maximum(X @ W, 0)


def test_each_value_of_a_network_is_onnxruntimes():
    made, x = network(8), noise(2, 3, 12, 12)
    data, names = made.SerializeToString(), [node.output[0] for node in made.graph.node]
    made.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    expected = onnxruntime_session(made).run(names, {"x": x})
    assert_same(list(drupe.load(data, outputs=names)(x)), expected)
    for index in (0, 8, len(names) - 1):
        assert_same(drupe.load(data, outputs=[names[index]])(x), expected[index])


def test_inputs_that_are_not_needed_may_be_given_or_left_out():
    loaded = drupe.load(MADE, outputs=["features"])
    assert [port.name for port in loaded.inputs + loaded.outputs] == ["x", "features"]
    assert_same([loaded(X), loaded(K, X, True)], [FEATURES] * 2)
    assert_same(loaded.run({"x": X, "k": K})["features"], FEATURES)
    with pytest.raises(drupe.InvalidArgument, match="no input 'z'"):
        loaded.run({"x": X, "z": K})


def test_inputs_weights_and_what_a_branch_reads():
    session = InferenceSession(MADE, outputs=("w", "chosen", "x"))
    assert [each.type for each in session.get_outputs()] == ["tensor(float)"] * 3
    assert_same(session.run(None, {"x": X, "k": K, "c": True}), [W, -FEATURES, X])
    assert_same(session.run(["w"], {}), [W])


@pytest.mark.parametrize("sample", [X, {"x": X}, {"x": X, "k": K, "c": True}, (K, X, True)])
def test_calibration_takes_either_kind_of_inputs(sample, monkeypatch):
    monkeypatch.setattr("drupe.model.precision._slower_in_int8", lambda node: None)
    loaded = drupe.load(MADE, outputs=["features"], precision="int8", calibration=[sample])
    assert [layer.dtype for layer in loaded.layer_errors.layers] == ["int8"]
    assert_same(loaded(X), FEATURES, atol=0.1)


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        (["feature"], "no value 'feature'; the nearest: 'features'"),
        (["act"], "the node of that name writes 'features'"),
        (["t"], "no value 't'"),
        (["x", "w", "w"], "lists 'w' twice"),
        ("features", "must be a list"),
        ([], "must be a list"),
        ([0], "must be a list"),
    ],
)
def test_wrong_names_are_told(outputs, words):
    with pytest.raises(drupe.InvalidArgument, match=words):
        drupe.load(MADE, outputs=outputs)


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(MADE)
    np.savez("m.npz", x=X, k=K)
    assert main(["run", "m.onnx", "m.npz", "-o", "y.npy", "--outputs", "features"]) == 0
    assert_same(np.load("y.npy"), FEATURES)
    assert main(["explain", "m.onnx", "--input", "k=2x4", "--outputs", "product"]) == 0
    assert "Relu" not in capsys.readouterr().out
    assert main(["compile", "m.onnx", "-o", "m", "-i", "m.npz", "--outputs", "features"]) == 0
    assert "features" in (tmp_path / "m/m.h").read_text()

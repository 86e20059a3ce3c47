"""`drupe run`, and `explain` and `bench` of a model."""

import json

import numpy as np
import onnx
import pytest

from drupe.cli import main
from support.onnx_support import assert_same, model, noise

X, K, W = noise(1, 3, 8, 9), noise(1), noise(4, 3, 1, 1)
Y = np.maximum(np.einsum("nchw,oc->nohw", X, W[..., 0, 0]), 0)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    conv = "t = Conv(x, w)  y = Relu(t)"
    onnx.save(model(f"(float[n, 3, h, w] x) => (y) {{ {conv} }}", w=W), "one.onnx")
    two = f"(float[1, 3, 8, 9] x, float[1] k) => (y, file) {{ {conv}  file = Asinh(k) }}"
    onnx.save(model(two, w=W), "two.onnx")
    np.save("x.npy", X)
    np.save("k.npy", K)
    np.savez("both.npz", x=X, k=K)


@pytest.mark.parametrize("inputs", ["both.npz", "x.npy k.npy", "k=k.npy --input x.npy"])
def test_run_writes_all_outputs(inputs, capsys):
    assert main(f"run two.onnx {inputs} --out out.npz".split()) == 0
    with np.load("out.npz") as outputs:
        assert_same([outputs["y"], outputs["file"]], [Y, np.arcsinh(K)])
    assert "y: float32 1x4x8x9" in capsys.readouterr().out


def test_run_writes_the_only_output():
    assert main(["run", "one.onnx", "x.npy", "-o", "y.npy"]) == 0
    assert_same(np.load("y.npy"), Y)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run two.onnx x.npy", "input 'k' is missing"),
        ("run two.onnx v=x.npy", "no input 'v'"),
        ("run one.onnx x.npy k.npy", "no input left for k.npy"),
        ("run one.onnx one.onnx", "not an .npy or .npz file"),
        ("run one.onnx absent.npy", "absent.npy"),
        ("run x.npy", "not an ONNX model"),
        ("run two.onnx both.npz -o y.npy", "must be an .npz file"),
        ("run two.onnx both.npz -o y.txt", "must end in .npy or .npz"),
        ("run two.onnx both.npz -o absent/y.npz", "cannot write"),
        ("explain one.onnx", "give its dims"),
        ("explain two.onnx --backward", "not for a model"),
        ("explain absent.onnx", "absent.onnx"),
        ("bench one.onnx", "give its dims"),
    ],
)
def test_mistakes_are_told(command, words, capsys):
    assert main(command.split()) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("arguments", ["two.onnx", "one.onnx --input x=1x3x8x9 --profile"])
def test_explain_shows_what_was_fused(arguments, capsys):
    assert main(f"explain {arguments}".split()) == 0
    assert "Conv + Relu" in capsys.readouterr().out


def test_bench_takes_the_inputs_beside_a_model(capsys):
    np.savez("one.npz", x=X)
    command = "bench one.onnx --peer onnxruntime -t 1 -b 2 --time 0.01 --format json"
    assert main(command.split()) == 0
    assert '"2x3x8x9"' in json.dumps(json.loads(capsys.readouterr().out))

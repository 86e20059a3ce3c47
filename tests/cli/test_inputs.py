"""How the commands that take a model's inputs read them."""

import io

import numpy as np
import onnx
import pytest

from drupe.cli import main
from support.onnx_support import model

COMMANDS = {
    "run": "run m.onnx",
    "explain": "explain m.onnx",
    "bench": "bench m.onnx --time 0.01 --no-progress",
    "compile": "compile m.onnx --out m",
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    """A model whose inputs are called x, k=v and rate, and files for them."""
    monkeypatch.chdir(tmp_path)
    made = model("(float[n] x, float[n] k, float rate) => (float[n] y) { y = Sum(x, k, rate) }")
    made.graph.input[1].name = made.graph.node[0].input[1] = "k=v"
    onnx.save(made, "m.onnx")
    for name, value in (("a", [1, 2]), ("a=b", [10, 20]), ("rate", 100)):
        np.save(f"{name}.npy", np.float32(value))
    np.savez("x.npz", x=np.float32([3, 4]))


def status(command, words):
    return main([*COMMANDS[command].split(), *(f"--input={word}" for word in words.split())])


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "words",
    ["x=2 x=3", "x=a.npy x=a.npy", "x.npz x=a.npy", "x=2 x.npz", "x.npz x.npz", "a.npy x=2"],
)
def test_an_input_that_is_given_twice_is_refused(command, words, tmp_path, capsys):
    assert status(command, f"{words} k=v=a.npy rate=rate.npy") == 2
    assert "input 'x' is given twice" in capsys.readouterr().err
    assert not (tmp_path / "m").exists()


def test_a_scalar_that_is_given_twice_is_refused(capsys):
    assert status("compile", "x=2 k=v=2 rate=1 rate=2") == 2
    assert "input 'rate' is given twice" in capsys.readouterr().err


def test_an_input_too_many_is_refused(capsys):
    assert status("compile", "x=2 k=v=2 rate=1 a.npy") == 2
    assert "input 'x' is given twice, the second time by a.npy" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["run", "explain", "compile"])
@pytest.mark.parametrize("words", ["x=a=b.npy k=v=a.npy", "k=v=a=b.npy a.npy", "a=b.npy a.npy"])
def test_a_name_or_a_file_may_have_an_equals_sign(command, words, capsys):
    assert status(command, f"{words} rate=rate.npy") == 0
    assert command != "run" or "[111. 122.]" in capsys.readouterr().out


def test_repeated_calibration_files_are_all_read(capsys):
    np.savez("all.npz", **{"x": np.float32([1]), "k=v": np.float32([1]), "rate": np.float32(1)})
    options = "--precision int8 --calibration x.npz --calibration all.npz"
    assert main(["run", "m.onnx", "all.npz", *options.split()]) == 2
    assert "calibration[0]: it has ['x']" in capsys.readouterr().err


def test_a_name_is_printed_in_an_ascii_locale(monkeypatch):
    made = model("(float[2] x) => (y) { y = Relu(x) }")
    made.graph.output[0].name = made.graph.node[0].output[0] = "résumé"
    onnx.save(made, "m.onnx")
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(printed := io.BytesIO(), "ascii"))
    assert status("run", "a.npy") == 0
    assert printed.getvalue().decode().startswith("résumé: ")

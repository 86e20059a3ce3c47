"""What `drupe compile` writes, and what it refuses."""

import sys

import numpy as np
import pytest
from compiled_models import AWKWARD, compile_model, pool, stream, varied

from drupe.cli import main
from support.back_ends import MACHINES
from support.onnx_support import model
from support.programs import run

SUM = model("(float[n] a, float[n] b) => (float[] y) { y = Add(a, b) }")
LARGEST = model("(float[n] x) => (int64[] y) { y = ArgMax(x) }")
SQUEEZED = model("(float[n] x) => (float[] y) { y = Squeeze(x, axes) }", axes=np.int64([0]))
STRIDED = model(
    "(float[n] x) => (float[] y) { step = Shape(x)  y = Slice(x, zero, step, zero, step) }",
    zero=np.int64([0]),
)
BRANCH = model("""(float[2,2] x, bool mode) => (float[] y) {
    y = If(mode) <
        then_branch = t () => (float[] r) { r = Det(x) },
        else_branch = e () => (float[] s) { s = Relu(x) }>
}""")


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_output_is_the_same_on_any_machine(tmp_path):
    shape = "--input", f"{AWKWARD[0]}=1..2x16x12x12"
    assert compile_model(varied(), tmp_path, "m", *shape) == 0
    elsewhere = {"DRUPE_TEST_MACHINE": MACHINES["zen5"], "DRUPE_ISA": "portable"}
    elsewhere |= {"DRUPE_TEST_TILES": "avx512", "DRUPE_NUM_THREADS": 5, "PYTHONHASHSEED": 1}
    command = sys.executable, "-m", "drupe", "compile", "m.onnx", "--out", "again", *shape
    run(*command, cwd=tmp_path, **elsewhere)
    assert contents(tmp_path / "m") == contents(tmp_path / "again")


def test_a_second_run_replaces_only_its_own_files(tmp_path, capsys):
    out, fixed = tmp_path / "m", ("-i", "x=1x4x9", "-i", "mode=1")
    assert compile_model(pool(), tmp_path, "fresh", "--name", "m") == 0
    assert compile_model(stream(), tmp_path, "m", *fixed) == 0
    assert main(["diff", str(out), str(tmp_path / "fresh")]) == 0
    assert "AveragePool" in capsys.readouterr().out

    (out / "mine.c").write_text("mine")
    assert compile_model(pool(), tmp_path, "m") == 0
    assert contents(out) == contents(tmp_path / "fresh") | {"mine.c": b"mine"}
    assert compile_model(pool(), tmp_path, "m", "--name", "mine") == 2
    assert "mine.c is in the way" in capsys.readouterr().err
    assert contents(out) == contents(tmp_path / "fresh") | {"mine.c": b"mine"}


@pytest.mark.parametrize(
    ("made", "options", "cause"),
    [
        (stream(), [], "'x' has the shape (1, 4, 'n'), with a dynamic dim left open"),
        (stream(), ["-i", "x=1x4x9", "-i", "mode=fast"], "'fast' is not a number"),
        (stream(), ["-i", "x=1x5x9", "-i", "mode=1"], "has shape (1, 5, 9)"),
        (stream(), ["-i", "x=1x4xW"], "a range LEAST..MOST, as in --input x=1x4x16..2000"),
        (stream(), ["-i", "x=1x4x9..2"], "the range 9..2 must be LEAST..MOST"),
        (stream(), ["-i", "x=1..2x4x9"], "has shape (1..2, 4, 9), but the model takes"),
        (SUM, ["-i", "a=1..9", "-i", "b=1..8"], "'n' is given as 1..9 for input 'a', and as 1..8"),
        (LARGEST, ["-i", "x=0..99999999"], "axis is too long; give narrower ranges"),
        (BRANCH, [], "Det 'r' would run outside the library"),
        (BRANCH, [], "fix input 'mode', with --input mode=NUMBER"),
        (SQUEEZED, ["-i", "x=2..9"], "at x=9, Squeeze 'y' cannot run"),
        (STRIDED, ["-i", "x=1..999"], "another program for each value of axis 0 of input 'x'"),
        (stream(), ["-i", "w=1x4x9"], "no input 'w'"),
        (pool(), ["--name", "2 fast"], "must be an identifier"),
        (pool(), ["--name", "drupe"], "is taken"),
        (pool(), ["--precision", "int8"], "calibration"),
        (model("(float[2,2] x) => (float y) { y = Det(x) }"), [], "Det"),
        (model("(double[2] x) => (double[2] y) { y = Abs(x) }"), [], "'x' is float64"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_refusal_names_its_cause_and_writes_nothing(made, options, cause, tmp_path, capsys):
    assert compile_model(made, tmp_path, "m", *options) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("stem", ["features", "stdio", "time", "3d"])
def test_a_default_name_suits_c(stem, tmp_path):
    (tmp_path / f"{stem}.onnx").write_bytes(SUM.SerializeToString())
    out = tmp_path / "out"
    assert main(["compile", str(tmp_path / f"{stem}.onnx"), "--out", str(out), "-i", "a=4"]) == 0
    lines = "#include <stdio.h>", "#include <time.h>", f'#include "model_{stem}.h"'
    (tmp_path / "main.c").write_text("\n".join([*lines, "FILE *file; struct tm when;\n"]))
    run("cc", f"-I{out}", "-fsyntax-only", tmp_path / "main.c")

"""Damaged input is read, or refused with a message. scripts/fuzz runs these for much longer."""

import contextlib
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import drupe
from drupe.bench import records
from drupe.cli import main
from drupe.shapes import parse_shape, read_shapes
from support.programs import ROOT

PIECES = st.text(
    "0123456789abcdkstx,+-:#.[]{}\"'= \t\r\n\0\ufeff\xe9", max_size=3
) | st.sampled_from(
    ["9" * 20, "-1", "0", "null", "1e999", "lstm", "same", "zmm32", "ret\n", ".L1:", "[]"]
)


@st.composite
def damaged(draw, *originals):
    text = draw(st.sampled_from(originals))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(PIECES) + text[at + draw(st.integers(0, 4)) :]
    return text


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@given(damaged("nChw8c", "OIhw4i16o4i", "acdb", "any"))
def test_format_tags(tag):
    with contextlib.suppress(drupe.Error):
        md = drupe.MemoryDesc((2, 19, 3, 5), format=tag)
        assert drupe.MemoryDesc(md.dims, format=md.format) == md


SHAPES = "1x64x56x56,o128,k3x1,s2,p0+1,d2,g4", "2x8x9 k3 psame", "lstm,t50,n1,c53,h256,d2,p7"


@given(damaged(*SHAPES))
def test_shape_strings(text):
    assert main(["explain", "--backward", "--", text]) in (0, 2)
    with contextlib.suppress(drupe.Error):
        shape = parse_shape(text)
        assert parse_shape(str(shape)) == shape


@given(damaged("# layers\n" + "".join(f"name: {shape}\n" for shape in SHAPES)))
def test_shape_files(folder, text):
    path = folder / "shapes.txt"
    path.write_bytes(text.encode())
    try:
        assert read_shapes(path)
    except drupe.Error as error:
        assert re.search(r"line \d|no shapes", str(error))


LISTING = "".join((ROOT / "build/f32_gemm_avx2.S").read_text().partition("\n.size")[:1]) + "\n"


@given(damaged(LISTING), st.sampled_from(["text", "markdown", "html", "json"]))
def test_listings(folder, text, style):
    for side, content in (("old", LISTING), ("new", text)):
        (folder / side).mkdir(exist_ok=True)
        (folder / side / "kernel.S").write_bytes(content.encode())
    assert main(["diff", str(folder / "old"), str(folder / "new"), "--format", style]) in (0, 2)


RESULT = records.Result("layer", SHAPES[0], 1000, 100, 1e-3, "avx2", 2e-3, "jit", 2.0, 0.1)
RUN = records.Run("1x1", "cpu", "avx2", 1, "0.1", 90.0, 50.0, 20.0, "onednn", results=[RESULT])


@given(damaged(records.to_json([RUN])))
def test_saved_results(folder, text):
    (folder / "results.json").write_bytes(text.encode())
    assert main(["bench", "--load", str(folder / "results.json")]) in (0, 2)


CALIBRATED = ROOT / "tests/released/calibration-1"


@pytest.mark.filterwarnings("ignore:.*narrowed nothing")
@given(damaged((CALIBRATED / "ranges.json").read_text()))
def test_saved_calibrations(folder, text):
    path = folder / "ranges.json"
    path.write_bytes(text.encode())
    try:
        model = drupe.load(CALIBRATED / "model.onnx", precision="int8", calibration=path)
    except drupe.Error as error:
        assert "calibration" in str(error) or path.name in str(error)
        return
    with np.load(CALIBRATED / "call.npz") as call:
        model(call["x"])

"""Kernels that are generated for a model's own shapes."""

import shutil

import numpy as np
import pytest
from compiled_models import compile_model, make

import drupe
from support.onnx_support import model, onnxruntime_session

pytest.importorskip("peachpy")


def integers(*shape):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(np.float32)


# Borders, overlapping rows, ragged panels and blocks, both kinds of addend, and a strided result.
MODEL = model(
    """(float[1,1,420] x) => (float[] y, float[] z) {
        frames = Conv<strides = [4]>(x, framing)
        a = Relu(frames)
        b = Conv<pads = [2, 1]>(a, spatial, bias)
        c = Conv(b, pointwise)
        d = Add(c, b)
        e = Conv(d, pointwise)
        f = Add(e, d)
        y = Abs(f)
        rows = Transpose<perm = [0, 2, 1]>(a)
        left = MatMul(rows, matrix)
        right = MatMul(rows, other)
        z = Concat<axis = 2>(left, right)
    }""",
    framing=integers(5, 1, 12),
    spatial=integers(6, 5, 4),
    bias=integers(6),
    pointwise=integers(6, 6, 1),
    matrix=integers(5, 131),
    other=-integers(5, 131),
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("specialized")
    assert compile_model(MODEL, folder, "m", "--specialize") == 0
    return make(folder / "m")


def test_is_exact_on_small_integers(library, isa, tmp_path):
    compiled, x = drupe.load(shutil.copy(library, tmp_path)), integers(1, 1, 420)
    for got, want in zip(compiled(x), onnxruntime_session(MODEL).run(None, {"x": x}), strict=True):
        np.testing.assert_array_equal(got, want)


def test_the_general_products_are_left_out(library):
    assert list(library.parent.glob("kernels/product_*_avx512.S"))
    assert not list(library.parent.glob("kernels/*gemm*"))

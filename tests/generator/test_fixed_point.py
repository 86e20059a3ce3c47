"""The fixed-point product's twins against NumPy. The checker holds the kernels to the twins."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

from drupe_gen.compiler import run_compiler
from drupe_gen.families import fixed, gemm
from drupe_gen.library import C_FLAGS
from drupe_gen.render import render

TEMPLATES = Path(__file__).resolve().parents[2] / "templates"
TYPES = {"int64_t": ctypes.c_int64, "float": ctypes.c_float, "uint32_t": ctypes.c_uint32}

pytestmark = pytest.mark.parametrize("lanes", [8, 16])


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    out = tmp_path_factory.mktemp("fixed")
    render(TEMPLATES, out, lambda name: ".h" in name or name == "twins/fixed.c")
    options = ["-fvisibility=default", "-shared", f"-I{out}", f"-I{out}/include"]
    run_compiler(*C_FLAGS, *options, out / "twins/fixed.c", "-lm", "-o", out / "twins.so")
    return ctypes.CDLL(str(out / "twins.so"))


def call(twin, struct, *index, **values):
    class Args(ctypes.Structure):
        _fields_ = tuple((f.name, TYPES.get(f.ctype, ctypes.c_void_p)) for f in struct.fields)

    plain = {k: v.ctypes.data if isinstance(v, np.ndarray) else v for k, v in values.items()}
    twin(ctypes.byref(Args(**plain)), *index)


def rounded(twins, lanes, x, pieces=1):
    """A row of 32-bit words for each row of x: its scale, and then its pairs of elements."""
    x = np.ascontiguousarray(x, np.float32)
    rows, k = x.shape
    words = np.zeros((rows, (k + lanes) // 2 + 2), np.float32)
    call(
        twins.fixed_round_twin,
        fixed.ROUND_ARGS,
        lanes,
        **{"from": x},
        from_rows=np.arange(rows) * 4 * k,
        pieces=np.arange(pieces) * 4 * (k // pieces),
        to=words[:, 1:],
        rows=rows,
        piece_count=pieces,
        length=k // pieces,
        to_row=words.strides[0],
    )
    return words


def product(twins, lanes, a, columns):
    """Of the rows of `a` and one vector of columns."""
    rows, panel = rounded(twins, lanes, a), rounded(twins, lanes, columns).T.copy()
    c = np.empty((len(a), lanes), np.float32)
    call(
        twins.fixed_gemm_twin,
        gemm.ARGS,
        *(lanes, 1, 1),
        a=rows[:, 1:],
        b=panel[1:],
        c=c,
        a_rows=np.arange(len(a)) * rows.strides[0],
        c_rows=np.arange(len(a)) * c.strides[0],
        tiles=len(a),
        batch=np.zeros(2, np.int64),
        batch_count=1,
        k=(a.shape[1] + 1) // 2,
        last_lanes=lanes,
    )
    return c


@pytest.mark.parametrize(
    ("k", "pieces"), [(2, 1), (3, 3), (27, 9), (1000, 1), (2**16, 1), (2**20, 1), (2**18, 2**18)]
)
def test_rows_are_as_long_as_they_may_be_and_no_longer(twins, lanes, k, pieces):
    """Equal elements all round the same way. Small ones after a large one are lost to the sum."""
    x = np.ones((3, k)) * [[0.7], [1.0], [1.3]]
    x[1, :2], x[2, :2] = 5000, k**0.5 / 3
    elements = rounded(twins, lanes, x, pieces)[:, 1:].view(np.int16).astype(np.int64)
    squares = (elements**2).sum(axis=1)
    assert (squares < 2**31).all()
    assert ((squares > (46339 - k**0.5 - k / 256) ** 2) | (elements.max(axis=1) == 32767)).all()


@pytest.mark.parametrize("k", [1, 2, 7, 384, 5000])
def test_parallel_rows_and_columns_do_not_overflow(twins, lanes, k):
    columns = np.random.default_rng(k).normal(size=(lanes, k))
    columns[0] = 1
    a = np.concatenate([columns, -columns])
    lengths = np.linalg.norm(a, axis=1)
    error = np.abs(product(twins, lanes, a, columns) - a @ columns.T)
    assert (error < 1e-3 * np.outer(lengths, lengths[:lanes])).all()


@pytest.mark.parametrize("column_size", [1e-30, 1, 1e30])
def test_each_row_keeps_its_accuracy_at_any_size(twins, lanes, column_size):
    random = np.random.default_rng(0)
    sizes = np.array(
        [size for size in np.logspace(-30, 30, 21) if 1e-31 < size * column_size < 1e31]
    )
    a = random.normal(size=(len(sizes), 101)) * sizes[:, None]
    columns = random.normal(size=(lanes, 101)) * column_size
    error = np.abs(product(twins, lanes, a, columns) - a @ columns.T)
    assert (error.max(axis=1) < 5e-3 * sizes * column_size).all()


def test_zeros_give_zeros_and_what_is_not_finite_spoils_its_own_line(twins, lanes):
    a, columns = np.ones((5, 20)), np.ones((lanes, 20))
    a[1], a[2, 19], a[3, 0], columns[2, 7] = 0, -np.inf, np.nan, np.inf
    expected = np.full((5, lanes), 20.0)
    expected[1], expected[2:4], expected[:, 2] = 0, np.nan, np.nan
    np.testing.assert_allclose(product(twins, lanes, a, columns), expected, rtol=2e-4)

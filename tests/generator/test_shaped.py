"""Kernels compiled for their shape: in the checker, and beside NumPy through their headers."""

import ctypes
import random
import re
from itertools import product

import ml_dtypes
import numpy as np
import pytest

from drupe_gen.checker import bochs
from drupe_gen.eltwise import KINDS
from drupe_gen.emitter import Bits, Is, eltwise, x86
from drupe_gen.toolkit import Custom, Gemm, GenError, MatMul, generate
from support.back_ends import require_back_end
from support.programs import ROOT, run
from support.review_support import HAS_AVX2, Program

pytestmark = pytest.mark.skipif(not HAS_AVX2, reason="this CPU has no AVX2")

ISAS = {"avx2": 8, "avx512": 16}
TYPES = [
    "f32_matmul_{},weights_dtype=f16,epilogue=bias",
    "f32_matmul_{},weights_dtype=bf16,epilogue=sum",
    "bf16_matmul_{},epilogue=bias+sum",
    "u8_matmul_{},dst_dtype=i32,src_zero_point=9",
    "i8_matmul_{},dst_dtype=u8,dst_scale=0.03,dst_zero_point=100,epilogue=scale+bias+relu",
    "u8_matmul_{},features=vnni,epilogue=scale+sum+tanh",
    "i8_matmul_{},features=vnni,src_zero_point=-5,dst_dtype=i8,dst_scale=0.03,epilogue=scale",
]


@pytest.fixture
def drupe(tmp_path, capsys):
    return Program(tmp_path, capsys)


def assert_all_pass(drupe, specs):
    for i, spec in enumerate(specs):
        generate(spec, name=f"kernel{i}").write(drupe.folder)
    assert f"{len(specs)} of {len(specs)} " in drupe.run("check", drupe.folder, "--trials", 16)


def test_products_of_every_tail_and_type(drupe):
    chance, specs = random.Random(0), []
    for isa, lanes in ISAS.items():
        for n in [*range(1, lanes + 6, 1 if isa == "avx2" else 3), 3 * lanes + 1]:
            m, k = chance.choice((1, 3, 7, 17)), chance.choice((1, 4, 19))
            gaps = f"lda={k + n % 3 - (k > 1)},ldb={n + m % 2},ldc={n + k % 2}"
            specs.append(f"f32_matmul_{m}x{n}x{k}_{isa},{gaps},epilogue=bias+sum")
        specs += [f"f32_matmul_{size}_{isa}" for size in ("1x150x70", "19x50x37", "2x8x200")]
        for kind in TYPES:
            for k in (chance.choice((1, 2, 3, 7)), chance.choice((16, 29)))[lanes // 16 :]:
                specs.append(
                    kind.format(f"{chance.randint(1, 9)}x{chance.randint(1, 40)}x{k}_{isa}")
                )
    specs += [f"bf16_matmul_3x19x{k}_avx512,features=bf16" for k in (7, 8)]
    assert_all_pass(drupe, specs)


def test_tiles_with_their_shape_and_every_eltwise_kind(drupe):
    shapes = ["", "k=1", "k=9,unroll=2", "k=5,lda=7", "k=40,ldb=16", "k=3,lda=3,ldb=40,ldc=32"]
    specs = [f"i32_gemm_3x16_avx2,{shape}" for shape in shapes]
    specs += [f"f32_gemm_6x32_avx512,{shape},epilogue=bias+mish+sum+clip" for shape in shapes[::2]]
    for i, kind in enumerate(KINDS.values()):
        step = f"{kind.name}:0.5:2" if kind.alpha is None else kind.name
        specs.append(f"f32_gemm_6x16_avx2,{shapes[i % len(shapes)]},epilogue=bias+sum+{step}")
    assert_all_pass(drupe, specs)


def test_a_custom_step_is_checked_against_its_formula(drupe):
    def halve(op, x):
        op(x86.VMULPS, x, x, 0.5)

    def kernel(formula):
        spec = Gemm(rows=2, columns=16, isa="avx2", k=4, epilogue=["sum", Custom(halve, formula)])
        return generate(spec).write(drupe.folder)[0]

    drupe.run("check", kernel("x / 2 /* halved */"))
    assert "differs from its twin" in drupe.run("check", kernel("x / 3"), status=1)
    assert "cannot be checked" in drupe.run("check", kernel(None), status=1)


def test_a_products_failure_shows_numbers_of_its_types(drupe):
    step = Custom(lambda op, x: op(x86.VMULPS, x, x, 0), formula="0.25")
    spec = MatMul(m=1, n=1, k=2, isa="avx2", weights_dtype="f16", epilogue=[step])
    printed = drupe.run("check", generate(spec).write(drupe.folder)[0], status=1)
    assert "0, not 0.25 (trial 0)" in printed
    assert "a=<2 of f32>" in printed


@pytest.mark.parametrize("where", ["--native", "--bochs"])
def test_a_formula_may_call_math_h(drupe, where):
    if where == "--bochs" and not bochs.is_at_hand(needs_features=False):
        pytest.skip("needs Bochs")

    def wave(op, x):
        eltwise(op, x, "tanh")
        eltwise(op, x, "sin")

    def kernel(formula):
        spec = MatMul(m=2, n=8, k=4, isa="avx2", epilogue=[Custom(wave, formula)])
        return generate(spec).write(drupe.folder)[0]

    drupe.run("check", where, kernel("fmaxf(-2, cos(M_PI_2 - sinh(x) / cosh(x)))"))
    assert "1 of 1" not in drupe.run("check", where, kernel("sin(erf(x))"), status=1)


def test_the_emulators_math_h_agrees_with_the_c_librarys(tmp_path):
    source = ROOT / "gen/drupe_gen/checker/program/bare_maths.c"
    flags = "-O1", "-fno-builtin", "-fno-math-errno", "-shared", "-fPIC", "-Wl,-Bsymbolic"
    run("cc", *flags, f"-I{ROOT}/templates", source, "-o", tmp_path / "own.so")
    libraries = ctypes.CDLL(str(tmp_path / "own.so")), ctypes.CDLL("libm.so.6")
    values = (-30.1, -2.5, -0.9, -1e-9, 1e-5, 0.3, 0.5, 1.7, 4.2, 77.7)
    for count, name in re.findall(r"^OF_(ONE|TWO)\((\w+),", source.read_text(), re.M):
        points = list(product(map(ctypes.c_double, values), repeat=1 + (count == "TWO")))
        results = []
        for function in (getattr(library, name) for library in libraries):
            function.restype = ctypes.c_double
            results.append([function(*point) for point in points])
        np.testing.assert_allclose(*results, rtol=1e-7, atol=1e-45, err_msg=name)


def test_a_step_that_needs_too_many_registers_is_refused():
    def greedy(op, x):
        op.asm.vectors(16)

    with pytest.raises(GenError, match="more vector registers than avx2 has"):
        generate(MatMul(m=4, n=8, k=4, isa="avx2", epilogue=[greedy]))


def compiled(folder, spec, call):
    assembly, _ = generate(spec, name="product").write(folder)
    source = f'#include "product.h"\nvoid call(void *a, void *b, void *c, void *more) {{ {call} }}'
    (folder / "call.c").write_text(source)
    run("cc", "-shared", "-fPIC", "call.c", assembly, "-o", "call.so", cwd=folder)
    function = ctypes.CDLL(str(folder / "call.so")).call
    return lambda *arrays: function(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))


PACK = "static int packed[PRODUCT_PACKED_BYTES / 4]; product_pack(b, packed);"


def test_int8_is_exact_at_the_ends_of_its_range(tmp_path):
    options = {"dtype": "u8", "dst_dtype": "i8", "src_zero_point": 3, "dst_zero_point": -7}
    spec = MatMul(m=5, n=11, k=67, isa="avx2", dst_scale=0.5, epilogue=["scale"], **options)
    rng = np.random.default_rng(0)
    a = rng.choice([0, 255], (5, 67)).astype(np.uint8)
    b = rng.choice([-128, 127], (67, 11)).astype(np.int8)
    c, scale = np.zeros((5, 11), np.int8), np.full(11, 2.0**-12, np.float32)
    compiled(tmp_path, spec, PACK + "product_run(a, packed, c, more);")(a, b, c, scale)
    expected = np.rint((a.astype(int) - 3) @ b * scale / 0.5) - 7
    np.testing.assert_array_equal(c, np.clip(expected, -128, 127))


def test_bf16_rounds_its_result_to_nearest_even(tmp_path):
    rng = np.random.default_rng(0)
    a, b, c = (
        rng.integers(-99, 99, s).astype(ml_dtypes.bfloat16) for s in ((6, 9), (9, 13), (6, 13))
    )
    compiled(tmp_path, "bf16_matmul_6x13x9_avx2", PACK + "product_run(a, packed, c);")(a, b, c, c)
    np.testing.assert_array_equal(c, (a.astype(np.float32) @ b.astype(np.float32)).astype(c.dtype))


def test_a_tile_runs_through_its_helper(tmp_path):
    rng = np.random.default_rng(0)
    a, b, c = (rng.standard_normal(s, np.float32) for s in ((4, 12), (12, 24), (4, 24)))
    call = "product_tile(PRODUCT_K, a, 12, b, 24, c, 24, 0);"
    compiled(tmp_path, "f32_gemm_4x24_avx2,k=12,epilogue=swish:1.702", call)(a, b, c, c)
    y = a.astype(np.float64) @ b
    np.testing.assert_allclose(c, y / (1 + np.exp(-1.702 * y)), rtol=1e-4, atol=1e-5)


def each_use_of_a_number(op, x, number):
    """Every way to give a constant, each with a number of that type."""
    op.clamp(x, number(0), number(6))
    op(x86.VMULPS, x, x, number(2))
    op(x86.VADDPS, x, x, op.constant(number(1)))
    op(x86.VADDPS, x, x, op.asm.constant(number(3)))
    op.replace(x, number(5), where=(x, Is.EQUAL, number(4)))
    with op.temporaries(1) as (y,):
        op.polynomial(y, x, [number(1), number(2), number(3)])
        op.indicate(x, where=(x, Is.GREATER, number(9)))
        op(x86.VADDPS, x, x, y)
        op.load(y, number(7))
        op(x86.VSUBPS, x, x, y)
    eltwise(op, x, "linear", number(2), number(1))


def after(folder, isa, step, x):
    """What a custom step makes of 16 values."""
    require_back_end(isa)
    spec, c = MatMul(m=1, n=16, k=1, isa=isa, epilogue=[step]), np.zeros(16, np.float32)
    compiled(folder, spec, "product_run(a, b, c);")(np.float32([1]), x, c, c)
    return c


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("number", [int, float, np.int64, np.uint8, np.float32, np.float16])
def test_a_number_in_a_custom_step_is_its_value(isa, number, tmp_path):
    x = np.arange(-6, 10, dtype=np.float32)
    y = np.clip(x, 0, 6) * 2 + 4
    y[y == 4] = 5
    got = after(tmp_path, isa, lambda op, x: each_use_of_a_number(op, x, number), x)
    np.testing.assert_array_equal(got, (1 + 2 * y + 3 * y * y + (y > 9) - 7) * 2 + 1)


@pytest.mark.parametrize("isa", ISAS)
def test_bits_and_immediates_in_a_custom_step(isa, tmp_path):
    def step(op, x):
        op(x86.VANDPS, x, x, Bits(0x7FFFFFFF))
        op(x86.VPSRLD, x, x, 23)
        op(x86.VPADDD, x, x, Bits(np.int32(-1)))
        op(x86.VPSLLD, x, x, np.int64(23))

    x = np.arange(-7.5, 8, dtype=np.float32)
    np.testing.assert_array_equal(after(tmp_path, isa, step, x), 2 ** np.floor(np.log2(abs(x)) - 1))


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda op, x: op(x86.VANDPS, x, x, 255), r"VANDPS reads bits: give it Bits\(255\)"),
        (lambda op, x: op(x86.VPADDD, x, x, 1), "VPADDD reads bits"),
        (lambda op, x: op.clamp(x, 1e39), "a number that f32 holds"),
        (lambda op, x: op.load(x, "6"), "a number that f32 holds"),
        (lambda op, x: op.load(x, Bits(2**32)), "an integer of 32 bits"),
        (lambda op, x: op.load(x, Bits(1.5)), "an integer of 32 bits"),
    ],
)
def test_a_constant_that_is_unclear_is_refused(step, cause):
    with pytest.raises(GenError, match=cause):
        generate(MatMul(m=1, n=8, k=1, isa="avx2", epilogue=[step]))

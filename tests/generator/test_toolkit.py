"""Standalone kernels: emitted, compiled as another project would, and checked against NumPy."""

import ctypes
import re
import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import pytest

from drupe_gen.catalog import FAMILIES
from drupe_gen.checker.subjects import cpu_flags
from drupe_gen.isa import AVX2
from drupe_gen.toolkit import Gemm, GenError, generate
from support.review_support import HAS_AVX2, ROOT, Program

pytest.importorskip("peachpy")

STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")
CALLER = """#include "tile.h"
void call(int k, int ldb, int panel, void *a, void *b, void *c, void *bias) {
    drupe_gemm_args options = {.bias = bias, .addend = c, .addend_scale = 1, .lower = -20,
                               .flags = DRUPE_GEMM_LOWER, .b_vector = panel};
    tile_tile(k, a, k, b, ldb, c, TILE_COLUMNS, &options);
}"""


@pytest.fixture
def drupe(tmp_path, capsys):
    return Program(tmp_path, capsys)


@pytest.mark.parametrize(
    "gemm",
    [
        Gemm(rows=6, columns=16, isa="avx2"),
        Gemm(rows=2, columns=32, isa="avx2", unroll=3, epilogue=["sum"]),
        Gemm(rows=1, columns=8, isa="avx2", unroll=16, epilogue=()),
        Gemm(rows=4, columns=16, isa="avx2", dtype="i32", unroll=2),
        Gemm(rows=6, columns=64, isa="avx512", unroll=1, epilogue={"clip", "bias"}),
        Gemm(rows=8, columns=16, isa="avx512", unroll=8),
    ],
    ids=lambda gemm: f"{gemm.dtype}-{gemm.rows}x{gemm.columns}-{gemm.isa}",
)
def test_a_tile_computes_what_was_asked_for(tmp_path, gemm):
    assembly, _ = generate(gemm, name="tile").write(tmp_path)
    (tmp_path / "call.c").write_text(CALLER)
    command = ["cc", "-std=c99", *STRICT, "-shared", "-fPIC", "call.c", assembly, "-o", "tile.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    if gemm.isa.replace("512", "512vl") not in cpu_flags():
        pytest.skip(f"this CPU has no {gemm.isa}")
    call, rng = ctypes.CDLL(str(tmp_path / "tile.so")).call, np.random.default_rng(0)
    steps = ("bias", "sum", "clip") if gemm.epilogue is None else gemm.epilogue
    lanes = 8 if gemm.isa == "avx2" else 16
    for k, is_packed in product((1, 2, 3, 8, 16, 17, 50), (False, True)):
        shapes = (gemm.rows, k), (k, gemm.columns), (gemm.rows, gemm.columns), gemm.columns
        dtype = np.float32 if gemm.dtype == "f32" else np.int32
        a, b, c, bias = arrays = [rng.integers(-8, 9, shape).astype(dtype) for shape in shapes]
        expected = a @ b + bias * ("bias" in steps) + c * ("sum" in steps)
        if "clip" in steps and gemm.dtype == "f32":
            expected = np.maximum(expected, -20)
        if is_packed:
            arrays[1] = b.reshape(k, -1, lanes).transpose(1, 0, 2).copy()
        layout = (lanes, 4 * k * lanes) if is_packed else (gemm.columns, 0)
        call(k, *layout, *(ctypes.c_void_p(array.ctypes.data) for array in arrays))
        np.testing.assert_array_equal(c, expected)


def test_a_kernel_of_every_family_links_into_one_program(drupe):
    names = [
        next(iter(family.kernels(AVX2))).name for family in FAMILIES if list(family.kernels(AVX2))
    ]
    specs = [*names, "f32_gemm_2x8_avx2,k=3,ldb=9,epilogue=tanh,name=shaped"]
    specs += ["i8_matmul_2x9x5_avx2,src_zero_point=-3,epilogue=scale+bias,name=whole"]
    names += ["shaped", "whole"]
    drupe.run("gen", *(f"--kernel={spec}" for spec in specs), "--out", drupe.folder / "a/b")
    source = "".join(f'#include "a/b/{name}.h"\n' for name in names * 2)
    source += f"int main(int n, char **) {{ if (n > 9) {{ {'(0); '.join(names)}(0); }} }}\n"
    (drupe.folder / "main.cpp").write_text(source)
    if shutil.which("c++") is None:
        pytest.skip("no C++ compiler")
    listings = [f"a/b/{name}.S" for name in names]
    command = ["c++", *STRICT, "-Wl,--fatal-warnings", "main.cpp", *listings]
    subprocess.run(command, cwd=drupe.folder, check=True)


def test_a_string_and_a_gemm_agree():
    gemm = Gemm(rows=4, columns=24, isa="avx2", unroll=2, epilogue=("clip", "bias"))
    spec = " F32_gemm_4X24_AVX2, Unroll = 2, epilogue=bias + clip, name=MyGemm,"
    assert generate(spec) == generate(gemm, name="MyGemm")
    assert "vmaxps" in generate(gemm).assembly
    assert "vmaxps" not in generate("f32_gemm_4x24_avx2,epilogue=none").assembly


def test_drupe_diff_compares_standalone_kernels(drupe):
    for unroll in (2, 8):
        generate(f"f32_gemm_6x16_avx2,unroll={unroll}").write(drupe.folder / str(unroll))
    (kernel,) = drupe.kernels(drupe.folder / "2", drupe.folder / "8")
    assert (kernel["before"]["loop_fmas"], kernel["after"]["loop_fmas"]) == (2 * 12, 8 * 12)
    assert kernel["emitter"] == "drupe_gen.emit.kernels.gemm.emit_gemm"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("f32_gemm_8x16_avx2", "needs 19 vector registers, and avx2 has 16"),
        ("f32_gemm_8x64_avx512", "needs 37 vector registers"),
        ("f32_gemm_999999999x8_avx2", "vector registers"),
        ("f32_gemm_12x8_avx2", "rows"),
        ("f32_gemm_0x8_avx2", "rows must be a positive integer"),
        ("f32_gemm_2x20_avx2", "multiple of 8"),
        ("f64_gemm_2x8_avx2", "dtype must be f32 or i32"),
        ("f32_gemm_2x8_neon", "isa must be avx2 or avx512"),
        ("f32_gemm_2x8_avx2,unroll=0", "unroll must be"),
        ("f32_gemm_2x8_avx2,unroll=many", "unroll must be"),
        ("f32_gemm_2x8_avx2,unroll=1,unroll=2", "given twice"),
        ("f32_gemm_2x8_avx2,epilogue=relish", "not 'relish'"),
        ("f32_gemm_2x8_avx2,epilogue=relu+bias", "must be the first step"),
        ("f32_gemm_2x8_avx2,epilogue=linear", "needs its alpha and beta"),
        ("f32_gemm_2x8_avx2,epilogue=swish:fast", "KIND:ALPHA"),
        ("f32_gemm_2x8_avx2,epilogue=swish:nan", "finite number"),
        ("f32_gemm_2x8_avx2,k=0", "k must be an integer from 1"),
        ("f32_gemm_2x8_avx2,ldb=8", "only together with k"),
        ("u8_gemm_2x8_avx2,k=8", "whole products"),
        ("f32_matmul_2x8x0_avx2", "k must be"),
        ("f32_matmul_2x8x4_avx2,ldc=7", "ldc must be an integer from 8"),
        ("f32_matmul_2x8x4_avx2,features=vnni", "no use for the feature"),
        ("bf16_matmul_2x8x4_avx2,features=bf16", "no use for the feature"),
        ("u8_matmul_2x8x4_avx2,dst_dtype=i32,epilogue=bias", "an i32 result has no steps"),
        ("u8_matmul_2x8x4_avx2,dst_dtype=u8,dst_scale=0", "dst_scale must be positive"),
        ("u8_matmul_2x8x4_avx2,src_zero_point=256", "from 0 to 255"),
        ("u8_matmul_999x8x999_avx2", "bytes of stack"),
        ("f32_gemm_2x8_avx2,epilogue=bias,clip", "join an epilogue's parts with +"),
        ("i32_gemm_2x8_avx2,epilogue=clip", "has bias, sum, not 'clip'"),
        ("f32_gemm_2x8_avx2,name=../x", "C identifier"),
        ("f32_gemm_2x8_avx2,name=RAX", "reserves"),
        ("f32_eltwise_tanh_avx2,unroll=2", "takes name="),
        ("f32_eltwise_tanh", "try f32_eltwise_tanh_avx2"),
        ("", "no kernel is called"),
    ],
)
def test_a_refusal_says_why_and_writes_nothing(drupe, spec, message):
    arguments = "--kernel", "f32_gemm_1x8_avx2", "--kernel", spec, "--out", drupe.folder / "out"
    assert message in drupe.refusal("gen", *arguments)
    assert not (drupe.folder / "out").exists()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "there is no Python file"),
        ("def other(op, x): pass", "'mine' is neither one of Drupe's nor a custom one: other"),
        ("def mine(op, x):\n    op.squash(x)", "steps.py:2: AttributeError"),
        ("def mine(op, x:", "steps.py: SyntaxError"),
    ],
)
def test_a_fault_in_a_file_of_steps_is_placed(drupe, code, message):
    if code:
        (drupe.folder / "steps.py").write_text(code)
    options = "--custom", drupe.folder / "steps.py", "--out", drupe.folder / "out"
    assert message in drupe.refusal("gen", "--kernel=f32_gemm_1x8_avx2,epilogue=mine", *options)
    assert not (drupe.folder / "out").exists()


def test_wrong_calls(drupe):
    kernel = "--kernel=f32_gemm_1x8_avx2"
    assert "go together" in drupe.refusal("gen", kernel)
    assert "same name" in drupe.refusal("gen", kernel, kernel, "--out", drupe.folder)
    assert "cannot write to" in drupe.refusal("gen", kernel, "--out", __file__)
    for wrong in ({"rows": 2.0}, {"columns": True}, {"epilogue": "bias"}, {"isa": None}):
        with pytest.raises(GenError, match=f"^{next(iter(wrong))} must be"):
            generate(Gemm(**{"rows": 2, "columns": 8, "isa": "avx2", **wrong}))


@pytest.mark.skipif(not HAS_AVX2 or shutil.which("make") is None, reason="needs AVX2 and make")
def test_the_makefile_example(tmp_path):
    def make(*variables):
        command = ["make", "-C", ROOT / "examples/standalone_kernel", "run", f"OUT={tmp_path}"]
        command += [f"DRUPE={sys.executable} -m drupe", *variables]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    assert re.search(r"6x16 tiles: 0 of \d+ results are wrong", make())
    assert "--kernel" not in make()
    assert "3x24 tiles: 0 of" in make("KERNEL=f32_gemm_3x24_avx2,unroll=2")

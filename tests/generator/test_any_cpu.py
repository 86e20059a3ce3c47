"""Kernels that choose among AVX-512, AVX2 and portable C when they run."""

import ctypes
import shutil
from dataclasses import replace
from itertools import product

import ml_dtypes
import numpy as np
import pytest

from drupe_gen.catalog import FAMILIES
from drupe_gen.checker import Checker
from drupe_gen.checker.subjects import cpu_flags
from drupe_gen.compiler import Objects, compiler
from drupe_gen.isa import ISAS
from drupe_gen.toolkit import Custom, GenError, MatMul, generate
from drupe_gen.toolkit.checks import subjects_in
from support.programs import ROOT, run
from support.review_support import Program

x86 = pytest.importorskip("drupe_gen.emitter").x86

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror")
TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
TYPES |= {"u8": np.uint8, "i8": np.int8, "i32": np.int32}
CPU_FLAGS = {"avx2": "avx2", "avx512": "avx512vl"}


@pytest.fixture
def forms(tmp_path, monkeypatch):
    """Builds a kernel called `own` with some C, and loads a copy for each form that can run."""

    def load(kernel, code="", flags=()):
        assembly, _, source = kernel.write(tmp_path)
        (tmp_path / "call.c").write_text(f'#include "own.h"\n{code}\n')
        files = "call.c", assembly, source
        run(*compiler(), *STRICT, *flags, "-shared", "-fPIC", *files, "-lm", cwd=tmp_path)
        found = {}
        for isa, disabled in product(("avx512", "AVX2", "Portable"), ("", "bf16,vnni")):
            monkeypatch.setenv("DRUPE_ISA", isa)
            monkeypatch.setenv("DRUPE_DISABLE", disabled)
            library = ctypes.CDLL(shutil.copy(tmp_path / "a.out", tmp_path / f"{isa}{disabled}"))
            library.own_isa.restype = ctypes.c_char_p
            found[library.own_isa().decode()] = library
        monkeypatch.delenv("DRUPE_ISA")
        monkeypatch.delenv("DRUPE_DISABLE")
        assert all(isa in found for isa in ("avx2", "avx512") if CPU_FLAGS[isa] in cpu_flags())
        assert "portable" in found
        return found

    return load


def pointers(*arrays):
    return [None if array is None else ctypes.c_void_p(array.ctypes.data) for array in arrays]


def cube(op, x):
    with op.temporaries(1) as (square,):
        op(x86.VMULPS, square, x, x)
        op(x86.VMULPS, x, x, square)


@pytest.mark.parametrize(
    "options",
    [
        {"lda": 12, "ldb": 73, "ldc": 72},
        {"weights_dtype": "f16", "ldb": 75},
        {"weights_dtype": "bf16"},
        {"dtype": "bf16", "features": ["bf16"]},
        {"dtype": "u8", "src_zero_point": 3, "dst_dtype": "i8", "dst_zero_point": -7},
        {"dtype": "i8", "src_zero_point": -2, "dst_dtype": "i32", "epilogue": ()},
    ],
    ids=str,
)
def test_every_form_of_a_product_takes_the_b_that_any_packed(forms, options):
    steps = ["scale", "bias", "sum", "clip:-20:inf", Custom(cube, "pow(x, 3)")]
    scale = {"dst_scale": 64} if "dst_zero_point" in options else {}
    spec = MatMul(m=5, n=69, k=7, isa="any", **{"epilogue": steps} | options | scale).checked()
    code = "void call(void *a, void *b, void *c, float *scale, float *bias, float *addend) {"
    code += "drupe_matmul_args args = {a, b, c, bias, addend, scale}; own(&args); }"
    if spec.packs_b:
        code += "int pack(void *b, void *to) { own_pack(b, to); return OWN_PACKED_BYTES; }"
    libraries = forms(generate(spec, name="own"), code)
    if spec.is_integer and "avx512_vnni" in cpu_flags():
        assert "avx512_vnni" in libraries

    rng, (lda, ldb, ldc) = np.random.default_rng(0), spec.strides
    a = rng.integers(0, 6, (5, lda)).astype(TYPES[spec.dtype])
    b = rng.integers(-4, 5, (7, ldb)).astype(TYPES[spec.weights_dtype])
    scale, bias, addend = (rng.integers(-2, 3, s).astype(np.float32) for s in (69, 69, (5, ldc)))
    y = (a[:, :7].astype(float) - spec.src_zero_point) @ b[:, :69].astype(float)
    y = np.maximum(y * scale + bias + addend[:, :69], -20) ** 3 if spec.steps else y
    y = np.clip(np.rint(y / 64) - 7, -128, 127) if spec.dst_range else y
    expected = np.full((5, ldc), 9, TYPES[spec.dst_dtype])
    expected[:, :69] = y
    if spec.packs_b:
        packed = np.full(1 << 13, 0x55, np.uint8)
        size = libraries["portable"].pack(*pointers(b, packed))
        assert (packed[size:] == 0x55).all()
        b = packed
    for isa, library in libraries.items():
        c = np.full_like(expected, 9)
        library.call(*pointers(a, b, c, scale, bias, addend))
        np.testing.assert_array_equal(c, expected, err_msg=isa)


TILE = """
void call(void *a, void *b, void *c, void *bias, int last_lanes, int flags) {
    int64_t a_rows[2 * OWN_ROWS], c_rows[2 * OWN_ROWS], batch[] = {0, 0, 4, 2 * 4 * 64};
    drupe_gemm_args args = {.a = a, .b = b, .c = c, .a_rows = a_rows, .c_rows = c_rows, .tiles = 2,
        .batch = batch, .batch_count = 2, .k = 3, .a_k = 4, .b_k = 4 * 64, .b_vector = 4 * 20,
        .c_vector = 4 * 24, .last_lanes = last_lanes, .bias = bias, .addend = c, .addend_scale = 1,
        .lower = -9, .flags = DRUPE_GEMM_LOWER | (flags ? DRUPE_GEMM_ROW_BIAS : 0)};
    for (int r = 0; r < 2 * OWN_ROWS; r++) a_rows[r] = 4 * 5 * r, c_rows[r] = 4 * 72 * r;
    own(&args);
}"""


@pytest.mark.parametrize(
    ("dtype", "rows", "vectors", "options"),
    [
        ("f32", 6, 3, ""),
        ("f32", 7, 2, "k=3,lda=5,ldb=64,ldc=72,epilogue=bias+sum+clip+abs"),
        ("i32", 4, 1, ""),
    ],
)
def test_every_form_of_a_tile_has_vectors_of_16(forms, dtype, rows, vectors, options):
    libraries = forms(generate(f"{dtype}_gemm_{rows}x{16 * vectors}_any,{options},name=own"), TILE)
    rng, shapes = np.random.default_rng(0), ((2 * rows, 5), (5, 64), (2 * rows, 72), 48)
    a, b, before, bias = (rng.integers(-4, 5, shape).astype(TYPES[dtype]) for shape in shapes)
    for last_lanes, by_rows in product((1, 8, 9, 16), (0, 1)):
        j = np.arange(16 * (vectors - 1) + last_lanes)
        in_b, in_c = (j // 16 * pitch + j % 16 for pitch in (20, 24))
        y = a[:, :3] @ b[:3, in_b] + a[:, 1:4] @ b[2:, in_b] + before[:, in_c]
        y += bias[: 2 * rows, None] if by_rows else bias[j]
        y = np.maximum(y, -9) if dtype == "f32" else y
        expected = before.copy()
        expected[:, in_c] = abs(y) if options else y
        for isa, library in libraries.items():
            c = before.copy()
            library.call(*pointers(a, b, c, bias), last_lanes, by_rows)
            np.testing.assert_array_equal(c, expected, err_msg=f"{isa}, {last_lanes}")


def test_a_kernel_of_the_library_is_right_even_with_fast_math(forms):
    code = """void call(float *x) {
        drupe_eltwise_args args = {.data = x, .rows = 1, .columns = 37};
        own(&args);
    }"""
    kernel = generate("f32_eltwise_exp_any,name=own")
    # Linking with -ffast-math would flush this whole process's denormals.
    flags = (
        "-O2",
        "-D__FAST_MATH__",
        "-fassociative-math",
        "-fno-signed-zeros",
        "-fno-trapping-math",
    )
    x = np.linspace(-9, 9, 37, dtype=np.float32)
    for isa, library in forms(kernel, code, flags).items():
        library.call(*pointers(y := x.copy()))
        np.testing.assert_allclose(y, np.exp(x), rtol=1e-6, err_msg=isa)
        assert library.own_lanes() == (16 if isa == "avx512" else 8)


def test_a_kernel_of_every_family_links_and_its_portable_c_agrees(tmp_path, monkeypatch):
    """The checker compares each one's narrowest form with its C, in place of the twin."""
    stems = [[k for isa in ISAS for k in family.kernels(isa)][-1].stem for family in FAMILIES]
    kernels = [generate(f"{stem}_any") for stem in stems]
    sources = [kernel.write(tmp_path)[2] for kernel in kernels]
    flags = "-std=c99", "-Wall", "-Wextra", "-Werror", "-fPIC"
    objects = Objects.cached(tmp_path).compile(sources, flags)
    listing = "".join(kernel.assembly for kernel in kernels)
    (tmp_path / "all.s").write_text(listing)
    linking = "-shared", "-Wl,--fatal-warnings,--no-undefined"
    run(*compiler(), *linking, "all.s", *objects, "-lm", "-o", "all.so", cwd=tmp_path)

    subjects = [
        replace(
            subjects_in(kernel.assembly)[-1],
            listing=listing,
            source=f"__attribute__((weak)) void {kernel.name}(const void *);",
            reference=f"{kernel.name}(args);",
        )
        for kernel in kernels
    ]
    checker = Checker(ROOT / "templates", tmp_path)
    monkeypatch.setenv("DRUPE_ISA", "portable")
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "all.so"))
    # A tile's vectors are not its narrowest form's, so tiles have a test of their own.
    subjects = [s for s in subjects if s.runs_natively and not s.name.endswith("_half")]
    verdicts = checker.check(subjects, trials=32)
    assert {v.subject.name: v.fault for v in verdicts if v.fault} == {}


RACE = """#include <pthread.h>
#include <stdio.h>
#include "own.h"
static void *multiply(void *c) {
    float a[] = {1, 2}, b[] = {3, 4};
    own_run(a, b, c);
    return NULL;
}
int main(void) {
    pthread_t threads[4];
    float c[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, multiply, &c[i]);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    printf("%s %g", own_isa(), c[0] + c[1] + c[2] + c[3]);
}
"""


def test_threads_on_older_cpus_get_what_those_can_run(tmp_path):
    if not (qemu := shutil.which("qemu-x86_64") or shutil.which("qemu-x86_64-static")):
        pytest.skip("needs qemu-x86_64")
    (tmp_path / "main.c").write_text(RACE)
    files = generate("f32_matmul_1x1x2_any,name=own").write(tmp_path)[::2]
    run(*compiler(), "-O2", "-pthread", "main.c", *files, cwd=tmp_path)
    # Without xsave is as under a system that does not save the vector registers.
    cpus = dict.fromkeys(("Nehalem", "SandyBridge", "Haswell,-xsave", "Haswell,-fma"), "portable")
    for cpu, isa in (cpus | {"Haswell": "avx2"}).items():
        done = run(qemu, "-cpu", cpu, tmp_path / "a.out", DRUPE_ISA="avx512")
        assert done.stdout == f"{isa} 44", cpu


def test_drupe_check_runs_each_form_of_assembly(tmp_path, capsys):
    specs = "u8_matmul_3x20x9_any,epilogue=relu", "f32_gemm_2x32_any,k=4", "f32_eltwise_neg_any"
    drupe = Program(tmp_path, capsys)
    drupe.run("gen", *(f"--kernel={spec}" for spec in specs), "--out", tmp_path)
    printed = drupe.run("check", "--native", tmp_path)
    assert "9 of 9 kernels passed" in printed or "not run, as this CPU cannot" in printed


def test_what_portable_c_cannot_do_is_refused():
    with pytest.raises(GenError, match="needs each custom step in portable C"):
        generate(MatMul(m=1, n=1, k=1, isa="any", epilogue=[cube]))
    with pytest.raises(GenError, match="which the kernel's portable C uses"):
        generate("f32_eltwise_exp_any,name=binary")
    with pytest.raises(GenError, match="multiple of 16 with any"):
        generate("f32_gemm_4x24_any")

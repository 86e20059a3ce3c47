"""Compiled models as a C programmer gets them."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from compiled_models import SANITIZE, WRAP_ALLOCATIONS, compile_model, make, pool, stream

from drupe._library import PREFIX
from drupe_gen.library import compiler
from support.back_ends import BACK_ENDS
from support.onnx_support import onnxruntime_session
from support.programs import run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The driver has a pool_run of its own, so "pool" is also a test of names."""
    folder = tmp_path_factory.mktemp("compiled")
    assert compile_model(stream(), folder, "stream", "-i", "x=1x4x9", "-i", "mode=1") == 0
    assert compile_model(pool(), folder, "pool") == 0
    make(folder / "stream", SANITIZE)
    make(folder / "pool")
    return folder


def test_two_models_and_libdrupe_in_one_sanitized_program(folder):
    includes = (
        f"-I{path}" for path in (folder / "stream", folder / "pool", Path(PREFIX, "include"))
    )
    archives = (
        folder / "stream/libstream.a",
        folder / "pool/libpool.a",
        Path(PREFIX, "lib/libdrupe.a"),
    )
    source = Path(__file__).with_name("user.c")
    flags = *SANITIZE.split(), "-Wall", "-Werror", WRAP_ALLOCATIONS, "-pthread"
    run(*compiler(), *flags, *includes, source, *archives, "-lm", "-ldl", "-o", folder / "user")

    session, state = onnxruntime_session(stream()), np.zeros((1, 1, 8), np.float32)
    x = (np.arange(36, dtype=np.float32) % 7 - 3).reshape(1, 4, 9)
    for _ in range(3):
        y, state = session.run(None, {"x": x, "state": state, "mode": np.array(1)})
    for variables in BACK_ENDS.values():
        printed = run(folder / "user", **variables).stdout
        np.testing.assert_allclose(np.array(printed.split(), float), y[0], atol=1e-5)


def test_needs_and_exports_nothing_else(folder):
    library = folder / "pool/libpool.so"
    needed = re.findall(r"NEEDED.*\[(\w+)", run("readelf", "-d", library).stdout)
    assert set(needed) <= {"libc", "libm", "libpthread", "ld"}
    assert "undefined symbol" not in run("ldd", "-r", library).stdout
    assert re.search(r"GNU_STACK.* RW  ", run("readelf", "-lW", library).stdout)
    for listed in (("-D", library), ("-g", folder / "pool/libpool.a")):
        names = re.findall(r" [A-Z] (\w+)", run("nm", "--defined-only", *listed).stdout)
        assert "pool_run" in names
        assert all(name.startswith("pool_") for name in names)


def test_holds_only_what_the_model_uses(folder):
    files = " ".join(str(path.relative_to(folder)) for path in (folder / "pool").rglob("*.[cS]"))
    assert "ops/pool" in files
    assert not re.search("gemm|conv/|rnn|kernels/winograd", files)


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_cmake_and_cpp(folder):
    (folder / "main.cpp").write_text("""#include "pool.h"
        int main() {
            pool_model *model;
            float x[POOL_X_COUNT] = {6, 8}, y[POOL_Y_COUNT];
            return pool_create(&model) || pool_run(model, x, y) ? 1 : int(y[0]);
        }""")
    (folder / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.16)
        project(user CXX)
        add_subdirectory(pool)
        foreach(kind static shared)
            add_executable(with_${kind} main.cpp)
            target_link_libraries(with_${kind} pool::${kind})
        endforeach()""")
    launched = shlex.join(["env", *compiler()])  # several words, as "ccache gcc" has
    run("cmake", "-S", folder, "-B", folder / "a build", "-DCMAKE_BUILD_TYPE=Debug", CC=launched)
    run("cmake", "--build", folder / "a build", "--parallel", "2")
    for kind in ("static", "shared"):
        run(folder / f"a build/with_{kind}", status=7)

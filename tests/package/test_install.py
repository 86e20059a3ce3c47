"""A prefix from `drupe config --install`, used by projects outside the checkout."""

import re
import shutil

import pytest

from drupe_gen import SONAME
from drupe_gen.library import compiler
from drupe_gen.toolkit import generate
from support.programs import ROOT, drupe_command, run

PROJECT = """\
cmake_minimum_required(VERSION 3.16)
project(outside C)
find_package(drupe 0.1 REQUIRED)
add_executable(shared conv.c)
target_link_libraries(shared PRIVATE drupe::drupe)
add_executable(static conv.c clash.c)
target_link_libraries(static PRIVATE drupe::static)
add_executable(own own.c)
drupe_add_kernel(own dot "f32_matmul_1x1x${K}_avx2")
"""
OWN = """#include "dot.h"
int main(void) { float a[] = {1, 2, 3}, b[] = {4, 5, 6}, c; dot_run(a, b, &c); return (int)c; }
"""
# The kernel faults, and the handler prints the stack.
CRASH = """#include <execinfo.h>
#include <signal.h>
#include <unistd.h>
#include "kernel.h"
static void trace(int number) {
    void *frames[16];
    backtrace_symbols_fd(frames, backtrace(frames, 16), 1);
    _exit(number != SIGSEGV);
}
void caller(void) { ARGS args = {0}; kernel(&args); }
int main(void) { signal(SIGSEGV, trace); caller(); return 1; }
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install") / "a prefix"
    for _ in range(2):  # the second replaces the first
        drupe_command("config", "--install", folder)
    return folder


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_a_cmake_project_links_both_libraries_and_generates_a_kernel(prefix, tmp_path):
    shutil.copy(ROOT / "examples/conv.c", tmp_path)
    files = {"CMakeLists.txt": PROJECT, "own.c": OWN, "clash.c": "int fail, text_add, seconds_now;"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    out = tmp_path / "out"

    def build(k):
        run("cmake", "-S", tmp_path, "-B", out, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DK={k}")
        return run("cmake", "--build", out).stdout

    assert "Generating the kernel dot" in build(3)
    run(out / "own", status=32)
    assert run(out / "shared").stdout and run(out / "static").stdout
    assert f"{prefix}/lib/{SONAME}" in run("ldd", out / "shared").stdout
    assert "drupe" not in run("readelf", "-d", out / "static").stdout
    assert "Generating" not in build(3)
    build(2)
    run(out / "own", status=14)


def test_the_static_library_shows_only_the_public_names_and_keeps_cet_on(prefix):
    archive = prefix / "lib/libdrupe.a"
    names = re.findall(r" [A-Z] (\w+)", run("nm", "-g", "--defined-only", archive).stdout)
    assert names and all(name.startswith("drupe_") for name in names)
    assert "IBT, SHSTK" in run("readelf", "-n", archive).stdout


@pytest.mark.parametrize(
    ("spec", "args"),
    [("f32_gemm_6x16_avx2", "drupe_gemm_args"), ("u8_matmul_40x40x99_avx2", "drupe_matmul_args")],
)
def test_a_kernel_can_be_unwound_and_keeps_cet_on(tmp_path, spec, args):
    """The first saves registers, and the second has a frame of several pages."""
    assembly, _ = generate(spec, name="kernel").write(tmp_path)
    (tmp_path / "crash.c").write_text(CRASH)
    run(*compiler(), "-c", assembly, "-o", "kernel.o", cwd=tmp_path)
    assert "IBT, SHSTK" in run("readelf", "-n", tmp_path / "kernel.o").stdout
    run(*compiler(), f"-DARGS={args}", "-rdynamic", "crash.c", "kernel.o", cwd=tmp_path)
    names = re.findall(r"\((\w+)\+", run(tmp_path / "a.out").stdout)
    assert names[:3] == ["kernel", "caller", "main"]

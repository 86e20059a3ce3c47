"""A prefix from `drupe config --install`, used by projects outside the checkout."""

import os
import re
import shlex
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


CUSTOM_PROJECT = """\
cmake_minimum_required(VERSION 3.16)
project(outside {language})
find_package(drupe REQUIRED)
add_executable(own {source})
drupe_add_kernel(own dot "f32_matmul_1x1x3_any,epilogue=Raised" CUSTOM "my steps/steps.py")
"""
STEPS = """from drupe_gen.emitter import x86
from drupe_gen.toolkit import Custom
from amounts import AMOUNT

def Raised(op, x):
    op(x86.{instruction}, x, x, AMOUNT)

step = Custom(Raised, formula=f"floor(x) {sign} {{AMOUNT}}")
"""


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.parametrize(("generator", "language"), [("Unix Makefiles", "C"), ("Ninja", "CXX")])
def test_a_kernel_follows_its_custom_steps_and_drupe(prefix, tmp_path, generator, language):
    if language == "CXX" and not (shutil.which("ninja") and shutil.which("c++")):
        pytest.skip("needs ninja and a C++ compiler")
    source, out, steps = f"own.{language.lower()}", tmp_path / "out", tmp_path / "my steps"
    steps.mkdir()
    (tmp_path / source).write_text(OWN)
    (tmp_path / "CMakeLists.txt").write_text(
        CUSTOM_PROJECT.format(language=language, source=source)
    )
    (steps / "steps.py").write_text(STEPS.format(instruction="VADDPS", sign="+"))
    (steps / "amounts.py").write_text("AMOUNT = 1\n")
    # A copy of the generator stands for an installation that is upgraded.
    shutil.copytree(ROOT / "gen", tmp_path / "drupe/gen")
    for shipped in ("templates", "build"):
        (tmp_path / "drupe" / shipped).symlink_to(ROOT / shipped)
    variables = {"PYTHONPATH": f"{tmp_path}/drupe/gen:{ROOT}/runtime"}
    launched = {"CC": shlex.join(["env", *compiler()]), "CXX": "env c++"}  # as with ccache
    options = "-G", generator, f"-DCMAKE_PREFIX_PATH={prefix}"
    run("cmake", "-S", tmp_path, "-B", out, *options, **launched)

    def is_generated(result):
        printed = run("cmake", "--build", out, **variables).stdout
        for isa in (None, "portable"):
            run(out / "own", status=result, DRUPE_ISA=isa)
        return "Generating the kernel" in printed

    assert is_generated(33)
    assert not is_generated(33)
    (steps / "steps.py").write_text(STEPS.format(instruction="VSUBPS", sign="-"))
    assert is_generated(31)
    (steps / "amounts.py").write_text("AMOUNT = 2\n")
    assert is_generated(30)
    upgraded = tmp_path / "drupe/gen/drupe_gen/toolkit/kernel.h.j2"
    upgraded.write_text(upgraded.read_text().replace("Do not edit", "Upgraded"))
    os.utime(upgraded, (0, 0))  # as some installers leave a file
    assert is_generated(30)
    assert "Upgraded" in (out / "drupe_kernels/own/dot.h").read_text()
    assert {path.name for path in steps.iterdir()} == {"steps.py", "amounts.py"}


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

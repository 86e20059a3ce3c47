"""libdrupe.so and drupe.h as a C programmer gets them."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from drupe._library import LIBRARY, PREFIX
from drupe_gen.library import compiler
from support.programs import ROOT, drupe_command, python, run

HEADER = Path(PREFIX, "include/drupe.h")
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")


def symbols(*options):
    return {line.split()[-1] for line in run("nm", "-D", *options, LIBRARY).stdout.splitlines()}


def test_exports_are_pinned():
    """A symbol that has been exported must be kept for ever."""
    declared = set(re.findall(r"^DRUPE_API [^(]*?(drupe_\w+)\(", HEADER.read_text(), re.M))
    headers = "model/executor.h", "ops/conv/algorithms.h"
    executor = "".join((ROOT / "templates" / each).read_text() for each in headers)
    private = set(re.findall(r"^DRUPE_API [^(]*?(drupe_\w+)\(", executor, re.M))
    assert symbols("--defined-only") == declared | private
    assert declared >= set((ROOT / "tests/released/symbols.txt").read_text().split())


def test_needs_only_the_c_library():
    needed = re.findall(r"NEEDED.*\[(\w+)", run("readelf", "-d", LIBRARY).stdout)
    assert set(needed) <= {"libc", "libm", "libdl", "libpthread", "ld"}
    assert "undefined symbol" not in run("ldd", "-r", LIBRARY).stdout


def test_nothing_is_both_writable_and_executable():
    segments = run("readelf", "-lW", LIBRARY).stdout
    assert re.search(r"GNU_STACK.* RW  ", segments)
    assert "RWE" not in segments
    assert "TEXTREL" not in run("readelf", "-d", LIBRARY).stdout


def test_is_under_two_megabytes():
    assert Path(LIBRARY).stat().st_size < 2_000_000


def test_header_is_c99():
    run(*compiler(), "-std=c99", *STRICT, "-fsyntax-only", "-x", "c", HEADER)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_links_from_cpp(tmp_path):
    source = tmp_path / "main.cpp"
    source.write_text("#include <drupe.h>\nint main() { return drupe_get_num_threads(); }\n")
    flags = shlex.split(drupe_command("config", "--cflags", "--libs").stdout)
    run("c++", "-std=c++11", *STRICT, source, *flags, "-o", tmp_path / "main")
    run(tmp_path / "main", status=7, DRUPE_NUM_THREADS=7)


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
def test_installs_under_a_prefix(tmp_path):
    prefix = tmp_path / "a prefix"
    drupe_command("config", "--install", prefix)
    found = run(
        "pkg-config", "--cflags", "--libs", "drupe", PKG_CONFIG_PATH=prefix / "lib/pkgconfig"
    )
    program = tmp_path / "conv"
    run(*compiler(), ROOT / "examples/conv.c", *shlex.split(found.stdout), "-o", program)
    assert str(prefix / "lib/libdrupe.so") in run("ldd", program).stdout
    run(program)


def test_importing_loads_no_build_tools():
    modules = python("import sys; print(*sys.modules)").stdout.split()
    assert "drupe._library" in modules
    assert not {"peachpy", "jinja2", "torch", "pycparser", "drupe_gen"} & set(modules)

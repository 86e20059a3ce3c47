"""Builds and runs tests/driver/, the C program that tests the driver.

As a program, this takes a sanitizer, and builds both that program and a package for it.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from drupe_gen.compiler import Objects
from drupe_gen.library import C_FLAGS, build_library, compile_objects, run_compiler

ROOT = Path(__file__).parents[2]
SOURCES = sorted((ROOT / "tests/driver").glob("*.c"))
SANITIZERS = {
    "address": ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "thread": ["-O1", "-g1", "-fsanitize=thread"],
}


def _link(program, *inputs):
    wraps = "-Wl,--wrap=malloc,--wrap=mmap,--wrap=pthread_create"
    run_compiler(*C_FLAGS, wraps, *inputs, "-lm", "-ldl", "-o", program)
    return program


def build(sanitizer):
    """The program, with a sanitized driver in it. Objects that have not changed are kept."""
    work, flags = ROOT / "build" / sanitizer, SANITIZERS[sanitizer]
    objects = compile_objects(ROOT, work, flags)
    includes = work / "c", work / "c/include"
    objects += Objects.cached(work / "obj").compile(SOURCES, [*C_FLAGS, *flags], includes)
    return _link(work / "driver", *flags, *objects)


def build_package(sanitizer):
    """A copy of the package `drupe` with a sanitized library. Python must preload the sanitizer."""
    work = ROOT / "build" / sanitizer
    package = work / "python/drupe"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "runtime/drupe", package, ignore=shutil.ignore_patterns("_native"))
    build_library(ROOT, work, package / "_native", SANITIZERS[sanitizer])


def build_against(prefix, folder):
    """The program, linked with the libdrupe.so under `prefix`, which hides its own functions."""
    sources = [path for path in SOURCES if path.name not in ("threads.c", "busy_cores.c")]
    library = prefix / "lib/libdrupe.so", f"-Wl,-rpath,{prefix}/lib"
    return _link(
        folder / "driver", "-O0", "-DPUBLIC_ONLY", f"-I{prefix}/include", *sources, *library
    )


def run(command, test, count, first=0, timeout=300, **variables):
    """Returns what the test printed, or fails with its report."""
    done = subprocess.run(
        [*command, test, str(first), str(count)],
        env={**os.environ, "DRUPE_TEST_CPUS": "256", **variables},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, (
        f"{test} with {variables} ended with {done.returncode}:\n{done.stderr}"
    )
    return done.stdout


if __name__ == "__main__":
    build(sys.argv[1])
    build_package(sys.argv[1])

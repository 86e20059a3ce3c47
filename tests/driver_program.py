"""Builds and runs tests/driver/, the C program that tests the driver."""

import os
import subprocess
import sys
from pathlib import Path

from drupe_gen.library import C_FLAGS, compile_objects, run_compiler

ROOT = Path(__file__).parents[1]

FLAGS = {
    "plain": [],
    "address": ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "thread": ["-O1", "-g1", "-fsanitize=thread"],
}


def build(kind):
    """The program, linked with the driver's objects. Those that have not changed are kept."""
    work = ROOT / "build" / kind
    objects = compile_objects(ROOT, work, FLAGS[kind])
    program = work / "driver"
    wraps = "-Wl,--wrap=malloc,--wrap=mmap,--wrap=pthread_create"
    sources = sorted((ROOT / "tests/driver").glob("*.c"))
    options = [*C_FLAGS, *FLAGS[kind], "-O1", f"-I{work / 'c'}", f"-I{work / 'c/include'}", wraps]
    run_compiler(*options, *sources, *objects, "-lm", "-ldl", "-o", program)
    return program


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
    print(build(sys.argv[1]))

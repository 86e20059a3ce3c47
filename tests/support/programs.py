"""Runs Python, and the `drupe` program, in processes of their own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None, status=0, timeout=200, **variables):
    """Checks the exit status. A variable that is None is unset."""
    merged = {**os.environ, **variables}
    done = subprocess.run(
        list(map(str, command)),
        env={name: str(value) for name, value in merged.items() if value is not None},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == status, f"{command}:\n{done.stdout}\n{done.stderr}"
    return done


def python(code, **options):
    """Runs code that has `np` and `drupe`. NumPy starts no threads of its own."""
    source = "import numpy as np, drupe\n" + textwrap.dedent(code)
    return run(sys.executable, "-c", source, OPENBLAS_NUM_THREADS=1, **options)


def drupe_command(*arguments, **options):
    return run(sys.executable, "-m", "drupe", *arguments, **options)

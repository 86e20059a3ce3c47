"""Runs the examples, and the Python blocks of the manual."""

import re
import shlex
import sys

import pytest

from drupe_gen.library import compiler
from support.programs import ROOT, drupe_command, run

EXAMPLES = ROOT / "examples"
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```python\n(.*?)^```", re.M | re.S)


def named(paths):
    return pytest.mark.parametrize("path", sorted(paths), ids=lambda path: path.name)


@named(EXAMPLES.glob("*.c"))
def test_c_example(path, tmp_path):
    flags = shlex.split(drupe_command("config", "--cflags", "--libs").stdout)
    run(*compiler(), "-std=c99", "-Wall", "-Werror", path, *flags, "-o", tmp_path / "example")
    assert run(tmp_path / "example").stdout


# An example that loads pretrained weights needs the network.
@named(path for path in EXAMPLES.glob("*.py") if "from_pretrained" not in path.read_text())
def test_python_example(path, tmp_path):
    assert run(sys.executable, path, cwd=tmp_path, DRUPE_TEST_CPUS=None).stdout


@named(page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8")))
def test_manual_page(path, tmp_path):
    """A page's blocks run in one namespace. All else is blanked, so that line numbers hold."""
    parts = BLOCK.split(path.read_text(encoding="utf-8"))
    code = [f"\n{part}" if i % 2 else "\n" * part.count("\n") for i, part in enumerate(parts)]
    script = tmp_path / f"{path.stem}_md.py"
    script.write_text("".join(code), encoding="utf-8")
    run(sys.executable, script, cwd=tmp_path, DRUPE_TEST_CPUS=None)

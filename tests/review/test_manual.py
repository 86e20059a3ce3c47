"""The manual's shell examples run as they are written."""

import os
import re
import sys
from pathlib import Path

import pytest

from support.programs import ROOT, run
from support.review_support import HAS_AVX2


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S
    )


def shell_output(page, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(blocks(page, "sh"))
    return run("bash", "-ec", script, cwd=folder, PATH=path, CFLAGS="-O0").stdout


@pytest.mark.skipif(not HAS_AVX2, reason="this CPU has no AVX2")
@pytest.mark.parametrize("page", ["kernels.md", "kernel-reference.md"])
def test_shell_blocks(page, tmp_path):
    assert shell_output(page, tmp_path)


@pytest.mark.skipif("DRUPE_TEST_COMPILED" not in os.environ, reason="set DRUPE_TEST_COMPILED")
def test_running_and_compiling_a_model(tmp_path):
    run(sys.executable, "-c", blocks("run.md", "python")[0], cwd=tmp_path)
    assert "Conv + Relu" in shell_output("run.md", tmp_path)
    assert shell_output("compile.md", tmp_path).endswith("6 3\n")

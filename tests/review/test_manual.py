"""The shell examples of the pages on kernels run as they are written."""

import os
import re
import sys
from pathlib import Path

import pytest

from support.programs import ROOT, run
from support.review_support import HAS_AVX2


@pytest.mark.skipif(not HAS_AVX2, reason="this CPU has no AVX2")
@pytest.mark.parametrize("page", ["kernels.md", "kernel-review.md"])
def test_shell_blocks(page, tmp_path):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert run("bash", "-ec", "".join(blocks), cwd=tmp_path, PATH=path).stdout

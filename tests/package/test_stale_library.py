"""A clone never runs a library that was built from other sources than it has."""

import os
import shutil
import sys
from contextlib import contextmanager

import pytest

from support.back_ends import require_back_end
from support.programs import ROOT, drupe_command, python, run


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The options that run a copy of the tree with its library, in which every date is new."""
    tree = tmp_path_factory.mktemp("clone")
    for folder in ("gen", "runtime", "templates", "build"):
        skipped = shutil.ignore_patterns("obj", "c", "address", "thread")
        shutil.copytree(ROOT / folder, tree / folder, ignore=skipped, copy_function=shutil.copy)
    return {"cwd": tree, "PYTHONPATH": f"{tree}/gen:{tree}/runtime"}


@contextmanager
def edited(path, text):
    """Appends to a file, or makes it; or with None, removes it. Its date does not show that."""
    old = path.exists() and (path.read_bytes(), path.stat())
    if text is None:
        path.unlink()
    else:
        path.write_bytes((old[0] if old else b"") + text.encode())
    if old and text:
        os.utime(path, ns=(old[1].st_atime_ns, old[1].st_mtime_ns))
    try:
        yield
    finally:
        path.write_bytes(old[0]) if old else path.unlink()


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("gen/drupe_gen/emit/math/maths.py", "BIAS = 126\n", "maths.py"),
        ("gen/drupe_gen/render.py", "FAMILIES = ()\n", "render.py"),
        ("gen/drupe_gen/families/new.py", "\n", "families"),
        ("build/f32_peak_avx2.S", "ret\n", "f32_peak_avx2.S"),
        ("templates/ops/pool/pool.h", "int more;\n", "pool.h"),
        ("templates/ops/pool/new.c", "int more;\n", "templates/ops/pool"),
        ("templates/twins/peak.c", None, "templates/twins"),
    ],
)
def test_a_clone_refuses_a_stale_library(clone, name, text, named):
    with edited(clone["cwd"] / name, text):
        complaint = drupe_command("info", status=2, **clone).stderr
    assert "is stale" in complaint and named in complaint and "drupe gen" in complaint


def test_what_changes_no_source_leaves_a_library_fresh(clone):
    """Only the first import reads the files, and needs the generator."""
    code = "import sys; drupe.isa(); print('drupe_gen' in sys.modules)"
    (clone["cwd"] / "templates/base/base.c").touch()
    with (
        edited(clone["cwd"] / "templates/base/.base.c.swp", "x"),
        edited(clone["cwd"] / "gen/drupe_gen/review/hunks.py", "\n"),
    ):
        assert [python(code, **clone).stdout for _ in range(2)] == ["True\n", "False\n"]


def test_a_stale_clone_can_be_reviewed_and_rebuilt(clone):
    pytest.importorskip("peachpy")
    require_back_end("avx2")
    with edited(clone["cwd"] / "gen/drupe_gen/emit/kernels/peak.py", "# edited\n"):
        assert "1 of 1" in drupe_command("check", "f32_peak_avx2", **clone).stdout
        drupe_command("diff", ROOT / "build", "build", "--only", "f32_peak_*", **clone)
        for code in ("drupe.conv", "drupe.onnx", "from drupe import load"):
            assert "is stale" in python(code, status=1, **clone).stderr
        run(sys.executable, "-m", "drupe_gen", **clone)
        drupe_command("info", **clone)
    assert "is stale" in drupe_command("info", status=2, **clone).stderr
    run(sys.executable, "-m", "drupe_gen", **clone)

"""An sdist builds a wheel with no PeachPy, and the wheel works away from the checkout."""

import os
import shlex
import sys
import zipfile

import pytest

from drupe_gen.library import compiler
from support.programs import ROOT, drupe_command, python, run

BUILD = (sys.executable, "-m", "hatchling", "build", "--target")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The options that run in an unpacked sdist, where PeachPy seems not to be installed."""
    folder = tmp_path_factory.mktemp("sdist")
    run(*BUILD, "sdist", "--directory", folder, cwd=ROOT)
    names = run("tar", "-xvf", next(folder.glob("*.tar.gz")), cwd=folder).stdout.split()
    assert not [name for name in names if name.endswith((".o", ".so"))]
    (folder / "sitecustomize.py").write_text("import sys; sys.modules['peachpy'] = None\n")
    return {"cwd": next(folder.glob("drupe-*/")), "PYTHONPATH": folder}


def test_a_wheel_works_on_its_own(source, tmp_path):
    run(*BUILD, "wheel", "--directory", tmp_path, **source)
    (wheel,) = tmp_path.glob("drupe-*-py3-none-linux_*.whl")
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    installed = {"cwd": tmp_path, "PYTHONPATH": f"{site}{os.pathsep}{source['PYTHONPATH']}"}

    assert str(site) in drupe_command("info", **installed).stdout
    code = "x = np.ones((1, 5, 1), np.float32); print(drupe.conv(x, x).item())"
    assert python(code, **installed).stdout == "5.0\n"
    assert "conv_forward" in drupe_command("explain", "1x8x8x8", **installed).stdout
    assert "f32_gemm" in drupe_command("kernels", **installed).stdout
    drupe_command("diff", site / "drupe/_native/build", ROOT / "build", "--exit-code", **installed)
    assert "clone" in drupe_command("gen", status=2, **installed).stderr
    flags = shlex.split(drupe_command("config", "--cflags", "--libs", **installed).stdout)
    run(*compiler(), ROOT / "examples/conv.c", *flags, "-o", tmp_path / "conv")
    run(tmp_path / "conv")


def test_stale_listings_need_peachpy(source, tmp_path):
    emitter = source["cwd"] / "gen/drupe_gen/emit/kernels/gemm.py"
    before = emitter.read_text()
    emitter.write_text(before + "# changed\n")
    try:
        failed = run(*BUILD, "wheel", "--directory", tmp_path, status=1, **source)
    finally:
        emitter.write_text(before)
    assert "scripts/setup" in failed.stderr

"""An sdist builds a wheel with no PeachPy, and the wheel works away from the checkout."""

import os
import shlex
import shutil
import sys
import zipfile

import pytest

from drupe_gen.cache import cache_folder
from drupe_gen.compiler import own_flags
from drupe_gen.library import C_FLAGS, compiler
from drupe_gen.render import render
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


def test_clang_takes_every_source_without_a_warning(tmp_path):
    """DRUPE_TEST_CC=clang builds the next test's wheel with it, which takes a minute."""
    if not shutil.which("clang"):
        pytest.skip("needs clang")
    sources = [path for path in render(ROOT / "templates", tmp_path) if path.suffix == ".c"]
    includes = f"-I{tmp_path}", f"-I{tmp_path}/include"
    run("clang", *C_FLAGS, *own_flags(["clang"]), "-Werror", *includes, "-fsyntax-only", *sources)
    (tmp_path / "all.s").write_text("".join(path.read_text() for path in ROOT.glob("build/*.S")))
    run("clang", "-c", "all.s", cwd=tmp_path)


def test_a_wheel_works_on_its_own(source, tmp_path):
    tools = {"CC": os.environ.get("DRUPE_TEST_CC") or os.environ.get("CC")}
    options = {**source, **tools, "DRUPE_CACHE": cache_folder(), "timeout": 1200}
    run(*BUILD, "wheel", "--directory", tmp_path, **options)
    (wheel,) = tmp_path.glob("drupe-*-py3-none-manylinux_*.whl")
    audit = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).stdout.split())
    assert f'consistent with the following platform tag: "{wheel.stem.split("-")[-1]}"' in audit
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    installed = {"cwd": tmp_path, "PYTHONPATH": f"{site}{os.pathsep}{source['PYTHONPATH']}"}

    assert str(site) in drupe_command("info", **installed).stdout
    code = "x = np.ones((1, 5, 1), np.float32); print(drupe.conv(x, x).item())"
    assert python(code, **installed).stdout == "5.0\n"
    assert "conv_forward" in drupe_command("explain", "1x8x8x8", **installed).stdout
    assert "f32_peak" in drupe_command("kernels", "*peak*", **installed).stdout
    for listing in ROOT.glob("build/*.S"):
        assert (site / "drupe/_native/build" / listing.name).read_text() == listing.read_text()
    assert "passed" in drupe_command("check", "f32_gemm_6x16_avx2", **installed).stdout
    shipped = "gen", "--kernel", "f32_gemm_6x16_avx2,name=tile", "--out", "out"
    drupe_command(*shipped, **installed)
    assert drupe_command("check", "out/tile.S", **installed).stdout == "1 of 1 kernel passed\n"
    shaped = "gen", "--kernel", "f32_gemm_6x16_avx2,k=8", "--out", "out"
    assert "--get-peachpy" in drupe_command(*shaped, status=2, **installed).stderr
    assert "clone" in drupe_command("gen", status=2, **installed).stderr
    flags = shlex.split(drupe_command("config", "--cflags", "--libs", **installed).stdout)
    run(*compiler(), ROOT / "examples/conv.c", *flags, "-o", tmp_path / "conv")
    run(tmp_path / "conv")


@pytest.mark.parametrize(
    ("edited", "stale"),
    [("gen/drupe_gen/winograd.py", "winograd_"), ("build/f32_peak_avx2.S", "f32_peak_avx2")],
)
def test_an_edit_stops_a_build_that_cannot_regenerate(source, tmp_path, edited, stale):
    path = source["cwd"] / edited
    before = path.read_text()
    path.write_text(before + "# changed\n")
    try:
        failed = run(*BUILD, "wheel", "--directory", tmp_path, status=1, **source)
    finally:
        path.write_text(before)
    assert stale in failed.stderr
    assert "--get-peachpy" in failed.stderr

"""What the build ships is what the generator emits, and only what is stale is emitted again."""

import hashlib
import io
import json
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

import drupe_gen
from drupe_gen import listings, peachpy_source
from drupe_gen.catalog import FAMILIES, MODULES
from drupe_gen.emit import emit_kernel
from drupe_gen.errors import GenError
from drupe_gen.isa import AVX2, AVX512
from drupe_gen.manifest import Manifest, Sources
from drupe_gen.model import Field, Struct
from drupe_gen.toolkit import generate
from support.programs import ROOT, drupe_command, run

PACKAGE = Path(drupe_gen.__file__).parent


def test_the_hash_of_a_family_covers_all_the_code_that_emitting_it_runs():
    sources = Sources()
    for family in FAMILIES:
        kernel = next(iter([*family.kernels(AVX512), *family.kernels(AVX2)]))
        emit_kernel(family, kernel)  # so that no import is left to run
        ran = set()
        tracer = sys.gettrace()
        sys.settrace(lambda frame, *_, ran=ran: ran.add(frame.f_code.co_filename))
        try:
            emit_kernel(family, kernel)
        finally:
            sys.settrace(tracer)
        emitter = f"emit.kernels.{family.emitter.rpartition('.')[0]}"
        own = {path for path in map(Path, ran) if path.is_relative_to(PACKAGE)}
        assert len(own) > 3
        assert own <= sources.reached_from([MODULES[family.name], emitter]), family.name


def test_only_an_edited_listing_is_emitted_again(tmp_path, monkeypatch):
    for path in (*ROOT.glob("build/*.S"), ROOT / "build/manifest.json"):
        shutil.copy(path, tmp_path)
    edited = tmp_path / "f32_peak_avx2.S"
    edited.write_text(edited.read_text().replace("vfmadd231ps", "vfmsub231ps"))
    (tmp_path / "stray.S").write_text("ret\n")
    emitted = []
    monkeypatch.setattr(
        listings, "emit_kernel", lambda f, k: emitted.append(k) or emit_kernel(f, k)
    )
    assert listings.write(tmp_path, listings.generate(tmp_path)) == [edited.name, "stray.S"]
    assert [kernel.name for kernel in emitted] == ["f32_peak_avx2"]
    assert edited.read_text() == (ROOT / "build" / edited.name).read_text()


def test_the_first_releases_manifest_still_opens(tmp_path):
    (tmp_path / "emit").mkdir()
    (tmp_path / "emit/gemm.py").write_text("rows = 6\n")
    digest = hashlib.sha256(b"emit/gemm.py" + b"rows = 6\n").hexdigest()
    stored = {"version": 1, "source_hash": digest, "listings": {"a.S": ["dot"]}}
    (tmp_path / "manifest.json").write_text(json.dumps(stored))
    manifest = Manifest.read(tmp_path)
    assert manifest.listings == stored["listings"]
    assert manifest.is_from(tmp_path)
    (tmp_path / "emit/gemm.py").write_text("rows = 7\n")
    assert not manifest.is_from(tmp_path)
    assert "f32_gemm_avx2.S" in listings.stale(tmp_path)  # it vouches for no listing's text


def test_a_shipped_kernel_is_what_emitting_it_gives(monkeypatch):
    shipped = generate("f32_eltwise_tanh_avx2,name=Mine")
    monkeypatch.setattr(listings, "up_to_date", lambda *_: {})
    assert generate("f32_eltwise_tanh_avx2,name=Mine") == shipped


def test_a_field_of_an_unknown_type_is_refused():
    fields = Field("int16_t", "a", ""), Field("float", "b", ""), Field("int", "c", "")
    assert Struct("s", fields).locate("b") == (4, 4)
    with pytest.raises(GenError, match="the field c has the type 'int'"):
        Struct("s", fields).locate("c")


def test_the_compile_commands_name_the_templates_and_work():
    commands = json.loads((ROOT / "build/compile_commands.json").read_text())
    by_file = {Path(command["file"]): command for command in commands}
    assert by_file.keys() >= set(ROOT.glob("templates/**/*.c"))
    command = by_file[ROOT / "templates/twins/peak.c"]
    run(*command["arguments"], "-fsyntax-only", cwd=command["directory"])


def tree_of(tmp_path, stem, module):
    """How to run a command in a copy of the sources that has only those kernels and cases."""
    for folder in ("gen", "runtime", "templates", "build"):
        skipped = shutil.ignore_patterns("_native", "obj", "c", "address", "thread")
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=skipped)
    package = tmp_path / "gen/drupe_gen"
    for path in (*package.glob("checker/cases/*.c"), *tmp_path.glob("templates/twins/*.c")):
        if path.stem != module:
            path.unlink()
    text = (package / "listings.py").read_text()
    only = f"(kernel for kernel in family.kernels(isa) if kernel.stem == {stem!r})"
    (package / "listings.py").write_text(text.replace("family.kernels(isa)", only))
    return {"cwd": tmp_path, "PYTHONPATH": f"{tmp_path}/gen:{tmp_path}/runtime"}


def test_the_manuals_new_function_is_told_what_it_lacks_and_then_works(tmp_path):
    tree = tree_of(tmp_path, "f32_eltwise_threshold", "post_ops")
    section = (ROOT / "docs/architecture.md").read_text().split("# Adding an elementwise")[1]
    declaration, emitter = re.findall(r"^```text\n(.*?)^```", section, re.S | re.M)[:2]
    table = tmp_path / "gen/drupe_gen/eltwise.py"
    emitters = tmp_path / "gen/drupe_gen/emit/math/activations.py"
    before, after = table.read_text().rsplit(")\n\nKINDS", 1)

    def check_with(declared, status):
        table.write_text(f"{before}{declared})\n\nKINDS{after}")
        done = drupe_command("check", "f32_eltwise_threshold*", status=status, **tree)
        return done.stdout + done.stderr

    assert 'threshold has no emitter. Write @emits("threshold")' in check_with(declaration, 2)
    emitters.write_text(f"{emitters.read_text()}\n\n{emitter}")
    assert "threshold has no portable twin" in check_with('Kind("threshold"),', 2)
    assert "2 of 2 kernels passed" in check_with(declaration, 0)
    spec = "f32_matmul_1x8x1_avx2,epilogue=threshold,name=dense"
    drupe_command("gen", "--kernel", spec, "--out", ".", **tree)
    assert "0x3f800000" in (tmp_path / "dense.S").read_text()  # the default alpha


def test_the_manuals_new_family_is_told_what_it_lacks_and_then_passes(tmp_path):
    tree = tree_of(tmp_path, "f32_scale", "scale")
    page = (ROOT / "docs/kernels.md").read_text()
    files = re.findall(r"`(\S+/scale\.\w+)`.*?^```\w+\n(.*?)^```", page, re.S | re.M)

    def check_with(some, status):
        for name, text in some:
            (tmp_path / name).write_text(text)
        done = drupe_command("check", "f32_scale_avx2", status=status, **tree)
        return done.stdout + done.stderr

    assert "int lanes) in templates/twins/scale.c" in check_with(files[:2], status=2)
    assert "1 of 1 kernel passed" in check_with(files[2:], status=0)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder that stands for Debian's archive, with one package."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:xz") as archive:
        archive.addfile(tarfile.TarInfo("./usr/lib/python3/dist-packages/peachpy/__init__.py"))
    package = b"!<arch>\n" + b"data.tar.xz".ljust(60) + data.getvalue()
    (tmp_path / "a.deb").write_bytes(package)
    monkeypatch.setattr(peachpy_source, "_PACKAGES", {"a.deb": hashlib.sha256(package).hexdigest()})
    monkeypatch.setenv("DRUPE_DEBIAN_MIRROR", tmp_path.as_uri())
    monkeypatch.setenv("DRUPE_CACHE", str(tmp_path / "cache"))
    return tmp_path


def test_a_fetched_peachpy_is_found(mirror):
    folder = peachpy_source.fetch()
    code = "from drupe_gen import emit; emit.require_peachpy(); import peachpy; print(peachpy)"
    assert str(folder) in run(sys.executable, "-S", "-c", code, PYTHONPATH=PACKAGE.parent).stdout


def test_a_download_that_is_wrong_or_missing_leaves_nothing(mirror):
    (mirror / "a.deb").write_bytes(b"something else")
    with pytest.raises(GenError, match="checksum"):
        peachpy_source.fetch()
    (mirror / "a.deb").unlink()
    with pytest.raises(GenError, match="cannot download"):
        peachpy_source.fetch()
    assert not list((mirror / "cache").iterdir())

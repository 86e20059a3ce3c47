"""The command line's frame, and gen, info, config and explain."""

import shutil

import pytest

import drupe
from drupe.cli import COMMANDS, main
from drupe_gen import checkout, listings
from support.programs import ROOT, drupe_command, python


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: drupe {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "COMMAND"),
        ("inof", "invalid choice"),
        ("info --all", "unrecognized"),
        ("config", "--cflags"),
        ("config --install /dev/null/prefix", "/dev/null"),
        ("explain 1x8", "shape '1x8'"),
        ("explain 1x8x8x8 --layout nope", "nope"),
        ("explain 1x8x8x8 --threads 0", "thread count"),
    ],
)
def test_a_wrong_call_gets_one_line(line, words, capsys):
    assert main(line.split()) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert words in printed.err


def test_info():
    printed = drupe_command("info", DRUPE_NUM_THREADS=3).stdout
    rows = {name: value.strip() for name, value in (r.split(":", 1) for r in printed.splitlines())}
    assert (rows["threads"], rows["instruction set"]) == ("3", drupe.isa())
    assert "L2" in rows["caches"]
    assert "avx2 or avx512" in drupe_command("info", DRUPE_ISA="mmx", status=2).stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1x64x56x56,o128,k3,s2,p1", ["conv_forward", "(1, 128, 28, 28)", "scratch"]),
        ("2x8x9 k3 g2 --layout ncw --backward", ["backward_data", "backward_weights"]),
        ("lstm,t50,n1,c53,h256,d2 --backward --threads 4", ["lstm_backward", "(50, 1, 512)"]),
    ],
)
def test_explain(line, words, capsys):
    assert main(["explain", *line.split()]) == 0
    printed = capsys.readouterr().out
    assert [word for word in words if word not in printed] == []


@pytest.fixture
def unbuilt(tmp_path):
    """The options that run a copy of the tree, which has no library yet."""
    for folder in ("gen", "runtime", "templates", "build"):
        skipped = ["_native", "obj", "c", "address", "thread"]
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns(*skipped))
    return {"cwd": tmp_path, "PYTHONPATH": f"{tmp_path}/gen:{tmp_path}/runtime"}


def test_an_unbuilt_tree_says_what_to_do(unbuilt):
    assert "drupe gen" in drupe_command("info", status=2, **unbuilt).stderr
    assert "drupe gen" in python("drupe.conv", status=1, **unbuilt).stderr
    assert "Install gcc" in drupe_command("gen", status=2, CC="no-such-cc", **unbuilt).stderr


def test_gen_check_emits_every_listing_and_finds_an_edited_one(tmp_path, monkeypatch, capsys):
    """The committed texts stand for the emitters' work, which scripts/test checks in full."""
    (tmp_path / "build").mkdir()
    for path in (*ROOT.glob("build/*.S"), ROOT / "build/manifest.json"):
        shutil.copy(path, tmp_path / "build")
    emitted = []

    def emit_all(files):
        emitted.extend(files)
        return [(ROOT / "build" / file).read_text() for file in files]

    monkeypatch.setattr(listings, "_emit_all", emit_all)
    monkeypatch.setattr(checkout, "find_root", lambda: tmp_path)
    listing = tmp_path / "build/f32_gemm_avx2.S"
    edited = listing.read_text().replace("vfmadd231ps", "vfmsub231ps", 1)
    listing.write_text(edited)
    assert main(["gen", "--check"]) == 1
    assert capsys.readouterr().out.splitlines()[:-1] == ["build/f32_gemm_avx2.S is stale"]
    assert set(emitted) == {path.name for path in ROOT.glob("build/*.S")}
    assert listing.read_text() == edited

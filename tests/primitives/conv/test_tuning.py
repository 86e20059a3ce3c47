"""Tuning files, what they do to plans, and the command that writes them."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import drupe
from drupe._library import ffi, lib
from drupe.bench import harness, tuning
from drupe.bench.kinds.layers import LayerCase, Task, own, reference
from drupe.bench.runner import cpu_name
from drupe.bench.sides.own import bound
from drupe.bench.tuning import Blocking
from drupe.cli import main
from drupe.shapes import parse_shape
from support.back_ends import environment

CASE = LayerCase("case", parse_shape("2x70x9x11,o75,k3,p1"), Task.TRAINING)
CHOICE = Blocking(vectors=1, pixels=22, channels=32)


def primitives(case=CASE):
    return [create() for _, _, create in tuning.passes(case)]


def plans(case=CASE):
    return [primitive.explain() for primitive in primitives(case)]


def file_text(blocking=CHOICE, case=CASE, cpu=None):
    entries = {tuning.key_of(primitive): str(blocking) for primitive in primitives(case)}
    return tuning.render({cpu or cpu_name(): entries})


def plans_under(path, data):
    path.write_bytes(data)
    with environment(DRUPE_TUNING=str(path)):
        return plans()


def test_a_file_changes_its_own_plans_and_no_layout(isa, tmp_path, capfd):
    other = replace(CASE, shape=replace(CASE.shape, batch=3))
    default, untuned, weights = plans(), plans(other), primitives()[0].query_md("weights")
    (tmp_path / "tuning").write_text(file_text())
    with environment(DRUPE_TUNING=str(tmp_path / "tuning")):
        assert all(tuned != before for tuned, before in zip(plans(), default, strict=True))
        assert plans(other) == untuned
        assert all(primitive.query_md("weights") == weights for primitive in primitives())
    assert plans() == default
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("layout", ["nhwc", "nchw", "nChw8c"])
@pytest.mark.parametrize("shape", ["2x70x5x6,o75,k3,p1", "1x50x9x9,o99,s2", "1x72x6x6,k3,p1,g72"])
def test_every_blocking_is_exact(isa, shape, layout):
    case = replace(CASE, shape=parse_shape(shape), layout=layout)
    inputs = {name: np.sign(array) for name, array in case.inputs().items()}
    expected = reference.expected(case, inputs)
    extremes = zip((1, 2, 3, 4, 4), (1, 2048, 7, 1, 2048), (2048, 16, 48, 16, 0), strict=True)
    for blocking in itertools.starmap(Blocking, extremes):
        tuning.use(file_text(blocking, case))
        for name, result in next(own.training(case, inputs)).results().items():
            np.testing.assert_array_equal(result, expected[name], err_msg=f"{name}, {blocking}")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").rstrip().encode(),
        lambda text: text.upper().encode(),
        lambda text: text.replace(" ", " \t\xa0").replace("\n", "  # why: so\n\n ").encode(),
        lambda text: text.replace("end", file_text(Blocking(), cpu="Other")[15:]).encode(),
    ],
)
def test_files_read_the_same_however_they_were_saved(save, tmp_path, capfd):
    path, text = tmp_path / "tuning", file_text()
    assert plans_under(path, save(text)) == plans_under(path, text.encode()) != plans()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("drupe-tuning 1", "drupe-tuning 2", "line 1: only version 1"),
        ("drupe-tuning 1", "", "line 3: expected 'drupe-tuning 1'"),
        ("cpu ", "#", "line 4: expected 'cpu NAME'"),
        ("cpu ", "cpu Other ", "another CPU"),
        ("vectors 1", "vectors 5", "line 4: expected 'vectors V"),
        ("pixels 22", "pixels -1", "line 4: expected 'vectors V"),
        ("pixels 22", "pixels " + "9" * 30, "line 4: expected 'vectors V"),
        ("channels 32", "channels 33", "line 4: expected 'vectors V"),
        ("channels 32", "channels 32\0", "line 4: expected 'vectors V"),
        ("channels 32", "x" * 2000, "line 4: it is too long"),
        ("end", "", "no 'end'"),
        ("end", "what\nend", "line 7: expected"),
        ("end", "end\nmore", "line 8: it comes after"),
    ],
)
def test_a_bad_file_is_reported_and_the_defaults_apply(old, new, cause, tmp_path, capfd):
    assert plans_under(tmp_path / "tuning", file_text().replace(old, new).encode()) == plans()
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line
    assert line.endswith("the defaults apply")


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), (".", "Is a directory")])
def test_an_unreadable_file_is_reported(name, cause, tmp_path, capfd):
    with environment(DRUPE_TUNING=str(tmp_path / name)):
        assert cause in capfd.readouterr().err


@given(st.integers(0, 500), st.integers(0, 30), st.binary(max_size=6))
def test_damaged_text_is_taken_or_changes_nothing(at, cut, insert):
    text = file_text().encode()
    tuning.use(file_text())
    tuned = plans()
    if lib.drupe_set_tuning(text[:at] + insert + text[at + cut :]) != lib.DRUPE_OK:
        assert plans() == tuned


@pytest.mark.parametrize("dims", [(2, 70, 9, 11), (1, 70, 9, 11), (1, 70, 1, 11)])
def test_key_is_the_same_however_a_layout_is_spelled(dims):
    array = CASE.empty("src", dims)
    spellings = [drupe.MemoryDesc(dims, format=tag) for tag in ("nhwc", "acdb", "any")]
    spellings.append(drupe.Memory.from_numpy(array).desc)
    weights = drupe.MemoryDesc((8, 70, 1, 1))
    keys = {tuning.key_of(drupe.ConvForward(src, weights)) for src in spellings}
    assert len(keys) == 1
    assert tuning.key_of(drupe.ConvForward(spellings[0], weights, stride=2)) not in keys


def test_key_is_cut_to_its_buffer():
    primitive, buffer = primitives()[0], ffi.new("char[]", b"????????")
    key = tuning.key_of(primitive)
    assert lib.drupe_tuning_key(primitive._handle, buffer, 5) == len(key)
    assert ffi.buffer(buffer)[:8] == key[:4].encode() + b"\0???"
    assert lib.drupe_tuning_key(ffi.NULL, buffer, 5) == 0


@pytest.fixture
def last_candidate_wins(monkeypatch):
    monkeypatch.setattr(tuning, "CANDIDATES", {"vectors": (1,), "pixels": (22,), "channels": (32,)})
    race = tuning.race
    monkeypatch.setattr(tuning, "race", lambda sides, time: race([s[-1:] for s in sides], time))
    monkeypatch.setattr(tuning, "speedup", lambda *timings: (1.5, 0.0))


def test_command_adds_its_winners_to_the_file(last_candidate_wins, tmp_path):
    path = tmp_path / "tuning"
    path.write_text(file_text(Blocking(2), cpu="Other"))
    arguments = ["tune", str(CASE.shape), "--training", "--time", "0.001", "-o", str(path)]
    assert main(arguments) == main(arguments) == 0
    sections = tuning.read(path)
    assert list(sections["Other"].values()) == [str(Blocking(2))] * 2
    assert [text.split("  # ")[0] for text in sections[cpu_name()].values()] == [str(CHOICE)] * 2
    assert plans_under(path, path.read_bytes()) != plans()


def test_a_wrong_winner_is_refused(last_candidate_wins, monkeypatch):
    honest, made = bound, itertools.count()

    def idle_but_for_the_first(*args, **options):
        contender = honest(*args, **options)
        return replace(contender, run=lambda: None) if next(made) else contender

    monkeypatch.setattr(tuning, "bound", idle_but_for_the_first)
    with pytest.raises(harness.WrongResult):
        tuning.search(CASE, "dst", lambda: own.plan(CASE), 0.001)


def test_command_keeps_a_file_that_it_cannot_read(tmp_path, capsys):
    (tmp_path / "notes").write_text("my notes")
    assert main(["tune", "1x8x8", "-o", str(tmp_path / "notes")]) == 2
    assert "line 1" in capsys.readouterr().err
    assert (tmp_path / "notes").read_text() == "my notes"
    assert main(["tune", "lstm-streaming"]) == 2

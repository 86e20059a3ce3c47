"""Models whose inputs vary, and the modes that measure them. Nothing here depends on speed."""

import os
import tempfile
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

import drupe
from drupe.bench import harness, modes, records, report, sides, timing
from drupe.bench.cases import Contender
from drupe.bench.kinds import onnx_loop, onnx_models
from drupe.bench.sides import other_build, program
from drupe.cli import main

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

WIDTHS = (5, 2, 9, 5, 7, 3)


@pytest.fixture
def path(tmp_path):
    """A model, with a folder of inputs beside it."""
    text = """<ir_version: 10, opset_import: ["": 17]>
        model (float[1,W] x) => (float[1,W] y) { y = Tanh(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    (tmp_path / "model").mkdir()
    for n, width in enumerate(WIDTHS):
        np.savez(tmp_path / "model" / f"{n}.npz", x=np.full((1, width), n + 1, np.float32) / 4)
    return tmp_path / "model.onnx"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(modes, "_scratch", lambda: tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def case_of(path, mode=None, **options):
    model = onnx_models.ModelCase.of(path).adjusted(**options)
    return modes.ProgramCase.of(model, mode) if mode else model


def widths(model, sequence=()):
    return [inputs["x"].shape[1] for inputs in model.examples(sequence)]


def job_of(case):
    return {"inputs": modes._inputs_file(case.model, case.sequence)}


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("new-shapes", [5, 2, 9, 7, 3]), ("whole-run", list(WIDTHS)), ("first-result", [5])],
)
def test_a_mode_takes_its_calls_from_the_folder(path, mode, expected):
    case = case_of(path, mode)
    assert widths(case.model, case.sequence) == expected


def test_a_range_stands_for_shuffled_sizes(path):
    model = case_of(path, input=("x=1x10..74",))
    assert widths(model) != sorted(widths(model)) == list(range(10, 75, 2))
    assert model.shape == "1x42"
    assert modes.ProgramCase.of(model, "compiled").shape == "33 of 1x10..74"


def test_only_calls_after_the_third_count(path, monkeypatch):
    clock = [0]

    def run(inputs):
        clock[0] += inputs["x"].size

    monkeypatch.setattr(program, "_load", lambda job: run)
    monkeypatch.setattr(program, "perf_counter", lambda: clock[0])
    assert program.new_shapes(job_of(case_of(path, "new-shapes"))) == (7 + 3) / 2


def test_a_wrong_value_in_the_last_call_stops_the_timing(path, monkeypatch):
    def ask(measure, job):
        assert measure is program.results
        calls = program.results(job)
        calls[-1][0] += 0.01 * (job["runtime"] == "onnxruntime")
        return calls

    monkeypatch.setattr(modes, "_ask", ask)
    for mode, peer in ("whole-run", "onnxruntime"), ("whole-run", sides.ONE_THREAD):
        with pytest.raises(harness.WrongResult, match="output 0 of call 5"):
            harness.measure(case_of(path, mode), peer, threads=1, seconds=0.001)


@pytest.mark.parametrize(
    ("errors", "right"),
    [([0, 0, 0.1, 0, 0, 0], True), ([0, 0, 0.2, 0, 0, 0], False), ([0.05] * 6, False)],
)
def test_a_quantised_model_may_meet_a_tie_but_not_drift(path, monkeypatch, errors, right):
    def off_by(errors):
        return [[np.full(4, 1.0 + error)] for error in errors]

    exact = off_by([0.06, 0, 0, 0, 0, 0])
    monkeypatch.setattr(
        onnx_models, "_on_onnxruntime", lambda _, f: exact if f else off_by([0] * 6)
    )
    model = replace(case_of(path), quantised=True)
    if right:
        assert model.comparable(model.sequence, off_by(errors)) == {}
    else:
        with pytest.raises(harness.WrongResult, match="output 0 is off by"):
            model.comparable(model.sequence, off_by(errors))


def test_a_voice_may_shift_its_phases_but_not_its_sound(path, monkeypatch):
    def calls(pitch, phase=0.0, loudness=1.0, length=16000, ends=(0, 1)):
        wave = np.sin(pitch * np.arange(length) + phase)
        return [[loudness * np.linspace(*ends, length) * wave]] * 6

    monkeypatch.setattr(onnx_models, "_on_onnxruntime", lambda *_: calls(0.3))
    model = replace(case_of(path), takes_phases=True)
    assert model.comparable(model.sequence, calls(0.3, phase=2, length=16500)) == {}
    faults = {"loudness": 0.3}, {"loudness": np.nan}, {"length": 12000}, {"ends": (1, 0)}
    for wrong in calls(0.6), *(calls(0.3, **fault) for fault in faults):
        with pytest.raises(harness.WrongResult):
            model.comparable(model.sequence, wrong)


def test_the_peers_best_setting_counts_and_memory_is_saved(path, monkeypatch):
    def ask(measure, job):
        if measure is program.results:
            return program.results(job)
        best = {"enable_cpu_mem_arena": False, "enable_mem_pattern": True}
        return 40e6 if job["runtime"] == "drupe" else 20e6 if job["options"] == best else 90e6

    monkeypatch.setattr(modes, "_ask", ask)
    result = harness.measure(case_of(path, "peak-memory"), "onnxruntime", 1, seconds=0.001)
    assert (result.ratio, result.peer_impl) == (0.5, "no arena, memory pattern")
    run = records.Run(
        "peak-memory", "CPU", "avx2", 1, "0", 1, 1, 1, "onnxruntime", results=[result]
    )
    path.write_text(records.to_json([run]))
    assert records.load(path) == [run]
    assert report.table(run).splitlines()[2].split()[-6:-1] == ["40.0", "MB", "20.0", "MB", "0.50"]


def test_slow_blocks_get_three_rounds(monkeypatch):
    monkeypatch.setattr(timing, "perf_counter", count().__next__)
    (found,) = timing.race([[Contender("", pytest.fail, dict, lambda *_: 1e-3)]], seconds=0.1)
    assert found.blocks == [1e-3] * 3


def test_programs_measure_themselves(path):
    """On ONNX Runtime, which starts soonest."""
    job = job_of(case_of(path, "whole-run")) | {"runtime": "onnxruntime", "model": str(path)}
    job |= {"options": {}, "threads": 1, "cores": 1}
    found = {name: modes._ask(mode.measure, job) for name, mode in modes.MODES.items()}
    assert 0 < found["forked-memory"] < found["peak-memory"] / 2
    assert all(0 < found[name] < 600 for name in ("first-result", "whole-run", "busy-core"))
    with pytest.raises(
        ChildProcessError, match=r"running gone\.onnx on onnxruntime failed: .*gone"
    ):
        modes._ask(program.results, job | {"model": "gone.onnx"})


def test_the_loop_is_a_recurrence_over_rows():
    case = onnx_loop.LoopCase("loop", "", turns=7, channels=5)
    inputs = case.inputs()
    state = inputs["first"]
    for row in inputs["x"]:
        state = np.tanh(state @ inputs["weights"] + row)
    np.testing.assert_allclose(next(case.own(inputs)).results()["last"], state, atol=1e-5)
    assert harness.measure(case, "onnxruntime", threads=1, seconds=0.001).ratio > 0


def test_another_checkout_runs_its_own_sources(tmp_path, monkeypatch):
    monkeypatch.setenv("DRUPE_BENCH_AGAINST", str(tmp_path))
    environment = other_build.python_and_environment()[1]
    assert environment["PYTHONPATH"].split(os.pathsep)[0] == str(tmp_path / "runtime")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--mode", "new-shapes", "--input", "1x2..4"], "more than 3 shapes, and model has 3"),
        (["--mode", "busy-core", "-t", "1"], "give -t 2"),
        (["--input", os.path.dirname(drupe.__file__)], "has no .npz files"),
    ],
)
def test_wrong_calls(path, arguments, cause, capsys):
    assert main(["bench", str(path), *arguments]) == 2
    assert cause in capsys.readouterr().err

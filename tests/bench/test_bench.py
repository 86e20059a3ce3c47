"""The benchmark's own logic. No test here depends on how fast anything runs."""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import drupe
from drupe._library import ffi, lib
from drupe.bench import harness, kinds, placement, records, report, selection, timing
from drupe.bench.cases import Contender, Suite
from drupe.bench.kinds.layers import LayerCase, Task, networks, own
from drupe.bench.records import Result, Run
from drupe.bench.sides import onednn
from drupe.cli import main
from drupe.shapes import parse_shape
from support.programs import drupe_command

SMALL = "2x6x7x5,o10,k3,s2x1,p0+1x1,g2"
CASES = [
    LayerCase("1d", parse_shape("1x5x20,o7,k3,d2"), Task.FORWARD, layout="nChw8c"),
    LayerCase("training", parse_shape(SMALL), Task.TRAINING),
    LayerCase("fused", parse_shape("1x5x6x6,o20"), Task.FUSED, depthwise_stride=2),
    LayerCase("epilogue", parse_shape(SMALL), Task.EPILOGUE),
    LayerCase("call", parse_shape(SMALL), Task.CALL, layout="nchw"),
    LayerCase("layer", parse_shape("1x3x4x4x4,o2,k2"), Task.LAYER, layout="nchw"),
    LayerCase("create", parse_shape(SMALL), Task.CREATE),
    LayerCase("reorder", parse_shape(SMALL), Task.REORDER, to_layout="nChw16c"),
    LayerCase("lstm", parse_shape("lstm,t3,n2,c5,h9,d2"), Task.LSTM),
    LayerCase("lstm-training", parse_shape("lstm,t3,n2,c5,h9,d2,l2,p5"), Task.LSTM_TRAINING),
    *kinds.parse("lstm,t3,c5,h9,f16"),
    *kinds.parse("transposed,2x8x5x4,o6,k3,s2,p0+1x1,e1x0,g2"),
    *(
        kinds.parse(f"gru,t3,n2,c9,h9,d2,l2,r{first}")[0].adjusted(training=True)
        for first in (0, 1)
    ),
]


@pytest.fixture
def saved(tmp_path):
    """A win of 4x and a loss of 2x."""
    results = [
        Result("win", "1x8x8,o8", 10**6, 10**4, 1e-4, "avx2", 4e-4, "jit", 4.0, 0.1),
        Result("loss", "1x9x9,o9", 10**6, 10**5, 2e-4, "avx2", 1e-4, "jit", 0.5, 0.1),
    ]
    one = Run("1x1", "Some CPU", "avx2", 1, "0.1", 50, 40, 9, "onednn", "3.13", 1.1, 1.0, results)
    path = tmp_path / "saved.json"
    path.write_text(records.to_json([one, replace(one, threads=2, results=results[:1])]))
    return path


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_task_agrees_with_numpy(case):
    result = harness.measure(case, None, threads=1, seconds=0.001)
    assert result.seconds > 0
    assert result.ratio is None


@pytest.mark.parametrize("error", [0.01, np.nan, np.inf])
@pytest.mark.parametrize("output", ["dst", "diff_src", "diff_weights", "diff_bias"])
def test_one_wrong_value_stops_the_timing(monkeypatch, output, error):
    honest = own.training

    def spoiled(case, inputs):
        results = dict(next(honest(case, inputs)).results())
        results[output][(-1,) * results[output].ndim] += error
        yield Contender("spoiled", pytest.fail, lambda: results)

    monkeypatch.setattr(own, "training", spoiled)
    with pytest.raises(harness.WrongResult, match=f"disagree on {output},"):
        harness.measure(CASES[1], None, threads=1, seconds=0.001)


def test_every_rival_is_checked():
    def giving(**results):
        return Contender("/".join(results), pytest.fail, lambda: results)

    right = giving(dst=np.ones(3))
    harness.check(CASES[0], [right], [right, right], {})
    for wrong in (giving(dst=np.zeros(3)), giving(dst=np.ones(1)), giving()):
        with pytest.raises(harness.WrongResult):
            harness.check(CASES[0], [right], [right, wrong], {})


def test_sides_alternate_and_the_fastest_rival_counts(monkeypatch):
    clock, log, chance = [0.0], [], np.random.default_rng(0)

    def costing(label, seconds):
        def run():
            # Disturbed at random, since a fixed period could hit the same side in every round.
            clock[0] += seconds * (50 if chance.random() < 1 / 37 else 1)
            log.append(label)

        return Contender(label, run, dict)

    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(timing, "wait_for_idle_threads", lambda: log.append("pause"))
    rivals = [costing("slow", 9e-4), costing("fast", 3e-4)]
    ours, theirs = timing.race([[costing("own", 1e-4)], rivals], seconds=0.2)

    assert theirs.contender.label == "fast"
    assert timing.speedup(ours, theirs)[0] == pytest.approx(3)
    turns = [label for label, before in zip(log, [None, *log], strict=False) if label != before]
    assert turns[:5] == ["pause", "own", "pause", "slow", "fast"]
    assert turns[-4:] == ["pause", "own", "pause", "fast"]


def test_a_running_thread_is_seen():
    peak = ffi.new("double *")
    drupe.set_num_threads(1)
    spinner = threading.Thread(target=lib.drupe_measure_peak, args=[peak])
    spinner.start()
    seen = placement.another_thread_runs()
    while spinner.is_alive():
        seen |= placement.another_thread_runs()
    assert seen
    assert peak[0] > 0


def test_the_pause_lasts_until_no_thread_runs(monkeypatch):
    states = [True, True, False, True]
    monkeypatch.setattr(placement, "LONGEST_PAUSE", 60)
    monkeypatch.setattr(placement, "another_thread_runs", lambda: states.pop(0))
    placement.wait_for_idle_threads()
    assert states == [True]


def test_workers_leave_the_callers_cpu_and_get_it_back():
    cpus, finish = os.sched_getaffinity(0), threading.Event()
    with placement.pinned(threads=2):
        worker = threading.Thread(target=finish.wait)
        worker.start()
        placement.keep_workers_apart()
        during = os.sched_getaffinity(0), os.sched_getaffinity(worker.native_id)
    after = os.sched_getaffinity(0), os.sched_getaffinity(worker.native_id)
    finish.set()
    assert during == ({min(cpus)}, cpus - {min(cpus)} or cpus)
    assert after == (cpus, cpus)


def test_peak_refuses_null():
    assert lib.drupe_measure_peak(ffi.NULL) == lib.DRUPE_INVALID_ARGUMENT


def test_the_networks_are_the_published_ones():
    """MobileNetV2 has 300 million multiply-adds, of which its stem and classifier take 12."""
    assert sum(shape.flops for _, shape in networks.mobilenet_v2()) // 2_000_000 == 288
    later_blocks = {"2b": 2, "3b": 3, "4b": 5, "5b": 2}
    flops = sum(s.flops * later_blocks.get(name[7:9], 1) for name, s in networks.resnet50())
    assert round(flops / 2e9, 2) == 4.09


def test_suites_are_the_same_every_time():
    for suite in kinds.suites().values():
        if "$DRUPE_MODELS" in suite.about:  # those are files that the user fetches
            continue
        cases = list(suite.cases())
        assert cases == list(suite.cases())
        assert len(set(cases)) == len(cases) > 0


def test_command_writes_json(tmp_path, capsys):
    (tmp_path / "layers").write_text(f"kept: {SMALL}\nother: 1x8x8\n")
    options = ["-t", "1,2", "-b", "3", "-k", "KEP", "--time", "0.001", "--format", "json"]
    assert main(["bench", str(tmp_path / "layers"), *options, "--save", str(tmp_path / "out")]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document == json.loads((tmp_path / "out").read_text())
    assert document["version"] == 1
    assert [run["threads"] for run in document["runs"]] == [1, 2]
    (result,) = document["runs"][0]["results"]
    assert (result["name"], result["shape"]) == ("kept", "3" + SMALL[1:])
    assert document["runs"][0]["peak_gflops"] > 0


def test_against_onednn_where_it_is_installed(capsys):
    try:
        assert onednn.CONV.path
    except drupe.Unsupported:
        pytest.skip("oneDNN is not installed")
    options = ["--peer", "onednn", "--training", "--time", "0.001", "-t", "1"]
    assert main(["bench", SMALL, "lstm,t3,c5,h9", *options]) == 0
    assert "Against oneDNN 3." in capsys.readouterr().out


def test_tables_show_losses_beside_wins(saved, capsys):
    assert main(["bench", "--load", str(saved), "-t", "1"]) == 0
    *_, win, loss, verdict = capsys.readouterr().out.splitlines()
    assert win.split() == [
        "win",
        "1x8x8,o8",
        "100.0",
        "us",
        "10.0",
        "20%",
        "400.0",
        "us",
        "4.00",
        "0.10",
    ]
    assert loss.split()[-2] == "0.50"
    assert verdict.endswith("mean 1.41x, worst 0.50x (loss); target 1.10 / 1.00 missed")

    assert main(["bench", "--load", str(saved), "--format", "summary"]) == 0
    row = "| 1x1 | 2 | oneDNN 3.13 | 1.10 / 1.00 | 1.41 / 0.50 (short) |  |"
    assert row in capsys.readouterr().out.splitlines()


def test_a_filtered_run_has_no_target(saved, capsys):
    assert main(["bench", "--load", str(saved), "-k", "9x9"]) == 0
    assert capsys.readouterr().out.endswith("mean 0.50x, worst 0.50x (loss)\n")


def test_a_target_follows_vnni():
    suite = Suite("wide", "", list, {"onednn": (1.3, 1.2)}, with_vnni=(1.7, 1.5))
    assert suite.target("onednn", {"bf16"}) == (1.3, 1.2)
    assert suite.target("onednn", {"bf16", "vnni"}) == (1.7, 1.5)
    assert suite.target("torch", {"vnni"}) == (None, None)


def test_a_long_run_shows_its_worst_tenth(saved):
    run = records.load(saved)[0]
    run.results = [replace(run.results[0], name=f"case{i}", ratio=300 - i) for i in range(200)]
    shown = [line.split()[0] for line in report.table(run).splitlines()[3:-1]]
    assert shown == [f"case{i}" for i in range(199, 179, -1)]


def test_pictures_name_the_cpu(saved, tmp_path):
    pytest.importorskip("matplotlib")
    bars, roofs = tmp_path / "bars.svg", tmp_path / "roofs.svg"
    assert main(["bench", "--load", str(saved), "--plot", str(bars), "--roofline", str(roofs)]) == 0
    assert main(["bench", "--load", str(saved), "--overview", str(tmp_path / "all.svg")]) == 0
    assert all(text in (tmp_path / "all.svg").read_text() for text in ("Some CPU", "1.41"))
    assert all(text in bars.read_text() for text in ("Some CPU", "worst 0.50x", "loss"))
    assert all(text in roofs.read_text() for text in ("Some CPU", "FMA peak, 50"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "version is 2"),
        ('"seconds": 0.0001', '"seconds": "1"', "seconds is '1'"),
        ('"seconds": 0.0001', '"seconds": NaN', "seconds is nan"),
        ('"ratio": 0.5', '"ratio": null', "lacks times"),
        ('"isa"', '"asi"', "'isa' is missing"),
        ("{", "[", "Expecting"),
    ],
)
def test_damaged_results_are_refused(saved, old, new, cause):
    saved.write_text(saved.read_text().replace(old, new))
    with pytest.raises(drupe.InvalidArgument, match=cause):
        records.load(saved)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a suite"),
        (["fuzed"], "did you mean fused?"),
        (["1x8x8,z1"], "no field"),
        (["1x1", "-k", "nothing"], "no case matches"),
        (["999999999x999999999x999999999"], "GiB of tensors"),
        (["1x1x3000x3000,k900"], "too much work"),
        (["lstm,t3000000,c1,h1"], "too much work"),
        (["1x1", "-t", "0"], "positive whole numbers"),
        (["1x1", "--time", "nan"], "expected seconds"),
        (["1x1", "--mode", "cold"], "expected some of new-shapes"),
        (["1x8x8", "--mode", "whole-run"], "is for ONNX files"),
        (["1x1", "--layout", "hw"], "nChw8c"),
        (["1x1", "--save", "no/such/folder/x"], "cannot write"),
        (["1x1", "--peer", "onednn"], "scripts/install-onednn"),
    ],
)
def test_wrong_calls(arguments, cause, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("DRUPE_ONEDNN", str(tmp_path))
    assert main(["bench", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_another_build_is_a_peer(capsys):
    assert main(["bench", SMALL, "--against", sys.executable, "-t", "1", "--time", "0.001"]) == 0
    assert f"Against Drupe {drupe.__version__} in " in capsys.readouterr().out


def test_names_stay_text(saved):
    name = "<b>\u5c42</b> *x*|[a](b)\x1b"
    saved.write_text(saved.read_text().replace('"loss"', json.dumps(name)))
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    printed = drupe_command("bench", "--load", saved, "--format", "markdown", **ascii_locale).stdout
    page = pytest.importorskip("markdown_it").MarkdownIt().enable("table").render(printed)
    assert page.count("&lt;b&gt;\u5c42&lt;/b&gt; *x*|[a](b)\\x1b") == 2


def test_a_peers_title_says_how_it_ran(saved):
    run = records.load(saved)[0]
    run.results[0].impl = "avx2:winograd4x4"
    assert report.peer_title(run) == "oneDNN 3.13, direct"
    assert report.peer_title(replace(run, peer="torch")) == "PyTorch 3.13, eager"


def test_an_interrupt_stops_a_long_case_and_leaves_no_child():
    command = [sys.executable, "-m", "drupe", "bench", SMALL, "--time", "3000", "-t", "1"]
    # A shell's background job inherits an order to ignore interrupts.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, start_new_session=True, preexec_fn=heed) as bench:
        try:
            while not any(parent == bench.pid for parent in map(parent_of, os.listdir("/proc"))):
                assert bench.poll() is None
                time.sleep(0.05)
            time.sleep(0.2)
            bench.send_signal(signal.SIGINT)
            assert bench.wait(60) == 130
        finally:
            bench.kill()
    with pytest.raises(ProcessLookupError):
        os.killpg(bench.pid, 0)


def parent_of(process):
    with suppress(OSError):
        return int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])


def test_a_fused_pair_is_named_by_its_shape():
    (case,) = kinds.parse("fused:1x8x12x12,o16,s2")
    assert case.tensors()[1] == {"dst": (1, 16, 6, 6)}
    with pytest.raises(drupe.InvalidArgument, match="expected a 2D 1x1"):
        kinds.parse("fused:1x8x12x12,k3")


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("GRU t3 c5 h9", "gru,t3,c5,h9"),
        ("lstm t3, c5, h9, BF16", "lstm,t3,c5,h9,bf16"),
        ("Transposed 1x8x5x4 k3", "transposed,1x8x5x4,k3"),
        ("MatMul:4x5x6 b2", "matmul:4x5x6,b2"),
        ("INT8:1x8x5x4 k3", "int8:1x8x5x4,k3"),
        ("Fused:1x8x5x4 s2", "fused:1x8x5x4,s2"),
    ],
)
def test_spaces_and_letter_case_are_free(typed, plain):
    parser = argparse.ArgumentParser()
    selection.add_arguments(parser)
    ((_, (found,)),) = selection.selected(parser.parse_args([typed]))
    (expected,) = kinds.parse(plain)
    assert replace(found, name="") == replace(expected, name="")

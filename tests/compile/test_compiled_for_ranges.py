"""Models that are compiled for ranges, called from C at many shapes, under the sanitizers."""

import io
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from compiled_models import MORE, SANITIZE, WRAP_ALLOCATIONS, compile_model, make_again
from onnx.reference import ReferenceEvaluator

from drupe_gen.library import compiler
from support.detectors import proposals, two_stage
from support.graphs import assert_same
from support.onnx_support import model, noise, onnxruntime_session
from support.programs import run
from support.varying_graphs import VaryingGraph


class Outcome(NamedTuple):
    status: int
    allocations: int
    outputs: list | str  # or the error


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each model is compiled over the last one, so that `make` builds only what differs."""
    return tmp_path_factory.mktemp("ranges")


def outcomes(folder, calls, output_count):
    make_again(folder / "net", SANITIZE, "libnet.a")
    flags = *SANITIZE.split(), WRAP_ALLOCATIONS, f"-I{folder / 'net'}", "-o", folder / "calls"
    source = Path(__file__).with_name("calls.c")
    run(*compiler(), *flags, source, folder / "net/libnet.a", "-lm", "-pthread")
    given = b"".join(
        np.int64([x.ndim, *x.shape, *[0] * (12 - x.ndim)]).tobytes() + x.tobytes()
        for inputs in calls
        for x in inputs
    )
    done = subprocess.run(folder / "calls", input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    written = io.BytesIO(done.stdout)

    def tensor():
        rank, *dims = np.frombuffer(written.read(13 * 8), np.int64).tolist()
        data = written.read(4 * int(np.prod(dims[:rank])))
        return np.frombuffer(data, np.float32).reshape(dims[:rank]).copy()

    for _ in calls:
        status, allocations = np.frombuffer(written.read(16), np.int64)
        if status:
            yield Outcome(status, allocations, written.read(512).rstrip(b"\0").decode())
        else:
            yield Outcome(0, allocations, [tensor() for _ in range(output_count)])


# Between them these two have a loop, a branch, a computed size, and sizes of 0.
@pytest.mark.parametrize("seed", [2, 37, *range(100, 100 + MORE)])
def test_random_graphs(folder, seed):
    graph, rng = VaryingGraph(seed, fallbacks=False), np.random.default_rng(seed)
    assert compile_model(graph.proto, folder, "net", "-i", "0..3x4x0..9x0..9") == 0
    sizes = [(1, 1, 1), (3, 9, 9), (0, 3, 2), (2, 0, 4), (2, 3, 0)]
    sizes += [(rng.integers(1, 4), *rng.integers(1, 10, 2)) for _ in range(20)]
    order = [*rng.permutation(len(sizes)), *rng.permutation(len(sizes))]
    calls = [graph.feeds(*sizes[index]) for index in order]
    first, compared = {}, 0
    for index, feeds, got in zip(
        order, calls, outcomes(folder, calls, len(graph.outputs)), strict=True
    ):
        expected = graph.expected(feeds)
        if got.status:
            assert "(input 'v0' has shape" in got.outputs
            assert expected is None
            continue
        if first.setdefault(index, got) is not got:
            assert got.allocations == 0, sizes[index]
            assert [y.tobytes() for y in got.outputs] == [y.tobytes() for y in first[index].outputs]
        elif expected is not None:
            assert_same(got.outputs, expected)
            compared += 1
    assert any(each.allocations for each in first.values())
    assert compared > 10 or seed >= 100


def test_a_detector_finds_any_count_of_boxes(folder):
    made, calls = two_stage(), [*proposals()]
    assert (
        compile_model(made, folder, "net", "-i", "x=1x8x1..9x1..20", "-i", "boxes=1x1..30x4") == 0
    )
    peer = onnxruntime_session(made)
    for feeds, got in zip(
        calls, outcomes(folder, [each.values() for each in calls], 2), strict=True
    ):
        assert not got.status, got.outputs
        assert_same(got.outputs, peer.run(None, feeds))


def test_attention(folder):
    made = model(
        """(float[b,n,16] x, float[b,s,8] memory) => (float[] y) {
            y = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1>(x, memory, memory)
        }""",
        opset=23,
    )
    ranges = "-i", "x=1..2x1..60x16", "-i", "memory=1..2x1..600x8"
    assert compile_model(made, folder, "net", *ranges) == 0
    assert (folder / "net/driver/ops/attention").exists()
    assert not (folder / "net/driver/ops/matmul/matmul.c").exists()
    calls = [(noise(b, n, 16), noise(b, s, 8)) for b, n, s in [(1, 1, 1), (2, 1, 30), (2, 60, 600)]]
    for (x, memory), got in zip(calls, outcomes(folder, calls, 1), strict=True):
        assert_same(got.outputs, ReferenceEvaluator(made).run(None, {"x": x, "memory": memory}))


def test_errors_name_the_input(folder, capsys):
    made = model(
        """(float[n,w] x, float[n] scale) => (float[] y) {
            size = Shape(x)
            huge = Concat<axis = 0>(size, size, size, size)
            wide = Unsqueeze(scale, one)
            scaled = Mul(x, wide)
            pairs = Reshape(scaled, halves)
            total = ReduceSum<keepdims = 0>(pairs)
            y = Expand(total, huge)
        }""",
        one=np.int64([1]),
        halves=np.int64([-1, 2]),
    )
    assert compile_model(made, folder, "net", "-i", "x=1..3x2..200000") == 0
    assert "does not take all shapes in range: at x=1x" in capsys.readouterr().out
    errors = {
        ((4, 2), (4,)): "input 'x' has shape 4x2, but the model was compiled for 1..3x2..200000",
        ((2, 1), (2,)): "input 'x' has shape 2x1, but",
        ((2,), (2,)): "input 'x' has shape 2, but",
        (
            (2, 2),
            (3,),
        ): "input 'scale' has shape 3, but its axis 0 is a dim of input 'x', where it is 2",
        (
            (1, 3),
            (1,),
        ): "Reshape 'pairs' cannot run on these sizes (input 'x' has shape 1x3, 'scale'",
        ((1, 200000), (1,)): "overflows 64 bits (input 'x' has shape 1x200000",
    }
    good = np.float32([[1, 2]]), np.float32([3])
    calls = [[noise(*shape) for shape in shapes] for shapes in errors]
    *refused, last = outcomes(folder, [*calls, good], 1)
    for got, message in zip(refused, errors.values(), strict=True):
        assert got.status == 1 and message in got.outputs
    assert_same(last.outputs, [np.full((1, 2) * 4, 9, np.float32)])

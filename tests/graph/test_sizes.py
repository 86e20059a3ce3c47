"""A model is planned once: sizes, branches and loops are then the executor's business."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import drupe
from drupe.model import call, executable
from support.graphs import Builder, assert_same


@pytest.fixture
def b():
    return Builder()


@pytest.fixture
def stays_in_c(monkeypatch):
    """Calling it makes any further planning or fallback an error."""

    def forbid():
        monkeypatch.delattr(executable, "make_plan")
        monkeypatch.delattr(call, "fall_back")

    return forbid


def test_a_new_shape_needs_no_planning(b, stays_in_c):
    x = b.input(b.normal(2, 8, 9, 12), ["n", 8, "h", "w"])
    y = b.Relu(b.Conv(x, b.normal(16, 8, 3, 3), strides=(2, 2), pads=(1, 1, 1, 1)))
    y = b.Resize(y, "", "", b.Concat(b.Shape(y, end=2), b.Shape(x, start=2), axis=0))
    y = b.Softmax(b.MatMul(b.Transpose(b.Reshape(y, [0, 16, -1]), perm=(0, 2, 1)), b.normal(16, 5)))
    model = b.model(y)
    model.run(b.feeds)
    stays_in_c()
    for n, h, w in [(3, 4, 4), (2, 10, 7), (4, 5, 16)]:
        given = b.normal(n, 8, h, w)
        assert_same([model(given)], b.expected(y, feeds={x: given}))


def test_a_loop_that_slices_by_its_counter_needs_no_planning(b, stays_in_c):
    rows, count, body = b.input(b.normal(3, 4)), b.input(np.array(3)), Builder(prefix="l")
    turn, goes_on, total = (body.input(np.array(each)) for each in (0, True, b.normal(1, 4)))
    first = body.Unsqueeze(turn, [0])
    added = body.Add(total, body.Slice(rows, first, body.Add(first, [1]), [0]))
    graph = body.graph(body.Identity(goes_on), added, body.Neg(added))
    model = b.model(*b.Loop(count, "", np.zeros((1, 4), np.float32), body=graph, outputs=2))
    model.run(b.feeds)
    stays_in_c()
    given = b.normal(5000, 4)
    sums = np.cumsum(given, 0, np.float64).astype(np.float32)[:, None]
    assert_same(model(given, np.array(5000)), [sums[-1], -sums])


def test_a_scan_along_a_later_axis_needs_no_planning(b, stays_in_c):
    x, body = b.input(b.normal(2, 3, 4)), Builder(prefix="s")
    graph = body.graph(body.Neg(body.input(b.normal(2, 3))))
    axes = {"scan_input_axes": [2], "scan_output_axes": [-2]}
    model = b.model(b.Scan(x, body=graph, num_scan_inputs=1, **axes))
    model.run(b.feeds)
    stays_in_c()
    given = b.normal(3, 5, 7)
    assert_same([model(given)], [-given.transpose(0, 2, 1)])


def test_a_size_that_the_model_computes_needs_no_planning(b, stays_in_c):
    x = b.input(np.float32([1.5, 2.5]))
    length = b.Cast(b.ReduceSum(b.Ceil(x), keepdims=1), to=7)
    model = b.model(b.Mul(b.Cast(b.Range(0, b.Squeeze(length), 1), to=1), 2.0))
    model.run(b.feeds)
    stays_in_c()
    assert_same([model(np.float32([0.5, 7, 90.1]))], [2 * np.arange(99, dtype=np.float32)])


def test_threads_bind_and_plan_at_once(b, monkeypatch):
    monkeypatch.setattr(executable, "BINDING_BYTES", 1)  # so each call binds
    x, kernel = b.input(b.normal(1, 8, 5, 5)), b.normal(8, 8, 3, 3)
    y = b.Asinh(b.Conv(x, kernel, pads=(1, 1, 1, 1)))
    y = b.Mul(y, b.ReduceMean(x, [2]))
    inputs = [b.normal(n % 3, 8, 1 + n % 7, 1 + n % 11) for n in range(120)]
    alone, shared, start = b.model(y), b.model(y), threading.Barrier(6)

    def work(first):
        start.wait()
        return [shared(each).tobytes() for each in inputs[first::6]]

    with ThreadPoolExecutor(6) as pool:
        for first, found in enumerate(pool.map(work, range(6))):
            assert found == [alone(each).tobytes() for each in inputs[first::6]]


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("size", [2**24, 2**31, 2**40, 2**62, -3])
def test_a_size_that_overflows_names_the_input(b, size, has_run):
    x, shape = b.input(b.normal(1)), b.fixed_input(np.array([2, 2, 2]))
    model = b.model(b.Relu(b.Expand(x, shape)))
    if has_run:
        model.run(b.feeds)
    with pytest.raises((drupe.InvalidArgument, MemoryError), match=f"input .*'{shape}'"):
        model(b.normal(1), np.array([size] * 3))
    assert model.run(b.feeds).popitem()[1].shape == (2, 2, 2)


@pytest.mark.parametrize("has_run", [False, True])
def test_an_empty_input_with_huge_dims_is_refused(b, has_run):
    x = b.input(b.normal(1, 2, 3))
    model = b.model(b.Concat(x, x, axis=1))
    if has_run:
        model.run(b.feeds)
    with pytest.raises(drupe.InvalidArgument, match=rf"'{x}' has shape \(0, {2**41}, 1\)"):
        model(np.empty((0, 2**41, 1), np.float32))


def test_planning_takes_no_more_work_for_each_of_many_fallbacks(b):
    """Each program holds only what is alive, so the total is linear in their number."""
    y = b.input(b.normal(5))
    for _ in range(60):
        y = b.Relu(b.Det(b.Reshape(b.Expand(y, [5]), [5, 1, 1])))
    model = b.model(y)
    model.run(b.feeds)
    plans = [each.plan for each in model.engine.executable.programs]
    assert len(plans) == 61 and max(len(plan.program.words()) for plan in plans) < 200

"""A call that names some outputs computes only those, and FallbackWarning."""

import warnings

import numpy as np
import pytest

import drupe
from drupe.graph.ir import Graph, Node, Value
from drupe.model import fallbacks
from drupe.model.call import Call
from drupe.program.fusions import depthwise
from support.graphs import Builder, RandomGraph, assert_same


def assert_parts_have_the_wholes_bits(model, feeds):
    for name, whole in model.run(feeds).items():
        assert model.run(feeds, [name])[name].tobytes() == whole.tobytes(), name


@pytest.mark.parametrize("seed", [200, 314, 374, 381, 430, 484])  # these differ, if fused freely
def test_a_part_of_a_random_graph_has_the_wholes_bits(seed, monkeypatch):
    monkeypatch.setattr(depthwise, "LEAST_BANDED", 0)
    graph = RandomGraph(seed)
    assert_parts_have_the_wholes_bits(graph.b.model(*graph.outputs), graph.b.feeds)


def test_what_other_outputs_read_or_fall_back_on_changes_no_bit(isa):
    b = Builder()
    x, k = b.input(b.normal(40, 600)), b.input(b.normal(40, 600))
    product = b.Mul(x, k)
    aside = b.Det(b.input(b.normal(3, 3)))  # a fallback, between the two halves of an FMA
    trunk = b.Add(product, x)
    residual = b.Add(b.MatMul(k, b.normal(600, 600)), trunk)  # which may overwrite the trunk
    assert_parts_have_the_wholes_bits(b.model(aside, residual, b.Neg(trunk)), b.feeds)


def test_only_what_is_named_is_computed_from_the_inputs_that_it_needs():
    b = Builder()
    x, picks = b.input(b.normal(2, 256)), b.input(np.int64([1]))
    trunk = b.MatMul(x, b.normal(256, 256))
    first, second = b.Relu(trunk), b.Gather(trunk, picks)
    model, alone = b.model(first, second), {x: b.feeds[x]}
    assert_same(model.run(alone, [first]).values(), b.expected(first))
    assert list(model.run(alone | {picks: np.int64([99])}, iter([first]))) == [first]
    assert "Gather" in model.explain(b.feeds) and "Gather" not in model.explain(alone, [first])
    assert model.run({}, []) == {}
    for feeds, names, words in (
        (alone, [second], f"input '{picks}' is missing"),
        (alone | {"other": 1}, [first], "no input 'other'"),
        (alone, first, "must be a list"),
    ):
        with pytest.raises(drupe.InvalidArgument, match=words):
            model.run(feeds, names)

    def packed(names):
        model.run(b.feeds, names)
        (loaded,) = model.route(b.feeds, names)[0].engine.executable.programs
        return [held for held in loaded.plan.program.constants if held.array is None]

    assert packed([first]) == packed(None) != []


class Clock:
    """Stands for the module `time`. Only a fallback moves it."""

    now = 0.0

    def perf_counter(self):
        return self.now

    thread_time = perf_counter


@pytest.fixture
def timed_model(monkeypatch):
    """Makes a model whose two fallbacks, and whose other work, take so many seconds a call."""
    clock = Clock()
    monkeypatch.setattr(fallbacks, "time", clock)
    monkeypatch.setattr("drupe.model.call.time", clock)

    def make(first, second, others):
        def reading():  # at the start of a call, and at its end
            clock.now += others
            return clock.now

        def node(op, seconds, x):
            def fallback(array):
                clock.now += seconds
                return [array]

            return Node(op, [x], [Value(op, x.dtype)], fallback=fallback)

        monkeypatch.setattr("drupe.model.engine.perf_counter", reading)
        x = Value("x", np.dtype(np.float32), (2,))
        nodes = [node("quick", first, x), node("slow", second, x)]
        return drupe.Model(Graph([x], [each.output for each in nodes], nodes))

    return make


FEEDS = {"x": np.float32([1, 2])}


def test_a_model_that_spends_a_call_on_fallbacks_warns_once(timed_model):
    for model in timed_model(0.01, 0.07, 0.02), timed_model(0.01, 0.07, 0.02):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.explain(FEEDS)
            assert not caught
            model.run(FEEDS), model.run(FEEDS), model.run(FEEDS, ["slow"])
        (warning,) = caught
        assert (warning.category, warning.filename) == (drupe.FallbackWarning, __file__)
        assert "80% of a call of 100 ms" in str(warning.message)
        assert ": slow, quick." in str(warning.message)


@pytest.mark.parametrize("method", ["_give_room", "_outputs"])
def test_copying_a_fallbacks_result_does_not_hide_it(timed_model, monkeypatch, method):
    quick = getattr(Call, method)

    def slow(*arguments):
        fallbacks.time.now += 1
        return quick(*arguments)

    monkeypatch.setattr(Call, method, slow)
    with pytest.warns(drupe.FallbackWarning, match="100% of a call of 80 ms"):
        timed_model(0.01, 0.07, 0).run(FEEDS)


@pytest.mark.parametrize("seconds", [(0.01, 0.03, 0.06), (0.0005, 0.001, 0)], ids=["less", "tiny"])
def test_other_calls_give_no_warning(timed_model, seconds):
    with warnings.catch_warnings(action="error"):
        timed_model(*seconds).run(FEEDS)


def test_time_spent_waiting_gives_no_warning(timed_model, monkeypatch):
    monkeypatch.setattr(Clock, "thread_time", lambda self: 0.0)
    with warnings.catch_warnings(action="error"):
        timed_model(1, 1, 0).run(FEEDS)

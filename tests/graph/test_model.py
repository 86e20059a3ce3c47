"""The Model class: its calls, its errors, its branches and its memory."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import drupe
from drupe.graph.ir import Graph, Node, Value, constant
from drupe.model.engine import Engine
from drupe.model.options import Options, WeightStore
from support.back_ends import environment
from support.graphs import Builder, assert_same

F32 = np.dtype(np.float32)


@pytest.fixture
def b():
    return Builder()


def linear(weights, scale=None):
    """x (n, rows) to y."""
    graph = Graph([Value("x", F32, ("n", len(weights)))])
    y = graph.add("MatMul", graph.inputs[0], constant(weights), name="y")
    graph.outputs = [y if scale is None else graph.add("Mul", y, constant(scale, dtype=F32))]
    return graph


def test_outputs_are_the_callers_own(b):
    x = b.input(b.normal(2, 3))
    y, fixed = b.Relu(x), b.constant(b.normal(4))
    model = b.model(y, b.Identity(y), b.Identity(x), b.Identity(fixed), b.Shape(x), b.Asinh(y))
    given = b.feeds[x]
    arrays = [given, *model(given), *model(given)]
    for index, array in enumerate(arrays):
        assert not any(np.shares_memory(array, other) for other in arrays[:index])
    assert_same(arrays[1:4], [np.maximum(given, 0), np.maximum(given, 0), given])


def test_inputs_may_have_any_strides_and_alignment(b):
    x = b.input(b.normal(1, 4, 5, 6))
    y = b.Conv(x, b.normal(8, 4, 3, 3))
    model, whole = b.model(y), b.normal(2, 8, 10, 12)
    unaligned = np.frombuffer(b"." + whole.tobytes(), np.float32, offset=1).reshape(whole.shape)
    repeated = np.broadcast_to(whole[0, 0], (1, 4, 10, 12))
    for given in (whole[:, ::2, 1:, ::3], whole[:, :4, ::-1], unaligned[:, :4], repeated):
        assert_same([model(given)], b.expected(y, feeds={x: given}))
    assert model(whole[:0, :4]).shape == (0, 8, 8, 10)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "input 'x' is missing"),
        ({"x": np.ones((2, 3))}, "input 'x' has dtype float64, but the model takes float32"),
        ({"x": np.ones((2, 4), F32)}, r"'x' has shape \(2, 4\), but the model takes \('n', 3\)"),
        ({"x": None}, "input 'x' must be an array"),
        ({"x": np.ones((2, 3), F32), "z": 1}, "no input 'z'"),
        ([np.ones((2, 3), F32)], "must be a dict"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    model = drupe.Model(linear(np.ones((3, 5), F32)))
    assert model([[1, 2, 3]]).tolist() == [[6] * 5]
    with pytest.raises(drupe.InvalidArgument, match=message):
        model.run(inputs)


def test_bad_options_are_named():
    with pytest.raises(drupe.InvalidArgument, match="algorithm is 'fft'"):
        drupe.Model(Graph(), algorithm="fft")
    with pytest.raises(drupe.InvalidArgument, match="no pass 'magic'"):
        drupe.Model(Graph(), without=["magic"])


def test_errors_name_the_node(b):
    x, indices = b.input(b.normal(4, 3)), b.input(np.array([0, 3]))
    rows = b.Gather(x, indices)
    total = b.Add(rows, b.normal(3))
    model = b.model(total)
    with pytest.raises(drupe.InvalidArgument, match=f"Add '{total}'.*do not broadcast"):
        model(b.normal(4, 2), np.array([0]))
    for index in (4, -5, 2**32):
        with pytest.raises(drupe.InvalidArgument, match=f"Gather '{rows}'"):
            model(b.normal(4, 3), np.array([index]))


def test_an_input_with_a_default_may_be_given():
    graph = Graph([Value("x", F32), Value("gain", F32, data=np.float32([2]))])
    graph.outputs = [graph.add("Mul", *graph.inputs, name="y")]
    model, x = drupe.Model(graph), np.float32([1, 2])
    assert [port.name for port in model.inputs] == ["x"]
    assert model.run({"x": x, "gain": np.float32([5])})["y"].tolist() == [5, 10]
    assert model(x).tolist() == [2, 4]


def test_fallbacks_are_listed_explained_and_timed(b):
    x = b.input(b.normal(8, 16))
    y = b.Relu(b.MatMul(b.Asinh(b.Neg(x)), b.normal(16, 16)))
    model = b.model(y)
    assert b.check(y) == ["Neg", "Asinh", "MatMul Relu"]
    assert model.fallbacks(b.feeds) == ["Asinh"]
    assert "MatMul + Relu [matmul" in model.explain(b.feeds)
    assert "the library has no such operator" in model.explain(b.feeds)
    profile = model.profile(b.feeds, repeats=1)
    assert [step.flops for step in profile.steps] == [0, 0, 2 * 8 * 16 * 16]
    assert all(step.seconds > 0 for step in profile.steps) and "GFLOP/s" in str(profile)


def test_an_impure_node_runs_at_each_call():
    count = iter(np.arange(9, dtype=F32))
    graph = Graph(outputs=[Value("y", F32)])
    graph.nodes = [Node("count", [], [*graph.outputs], fallback=lambda: [next(count)], pure=False)]
    model = drupe.Model(graph)
    assert [model(), model()] == [0, 1]


def branch(b, prefix, build):
    inner = Builder(prefix=prefix)
    return inner.graph(build(inner))


def test_a_branch_on_an_input_is_part_of_one_program(b):
    x, rate = b.input(b.normal(3, 4)), b.input(np.array(16))
    wide = b.MatMul(x, b.normal(4, 8))
    then = branch(b, "t", lambda t: t.Relu(wide))
    otherwise = branch(b, "e", lambda e: e.Concat(wide, x, axis=1))
    y = b.Neg(b.If(b.Equal(rate, 16), then_branch=then, else_branch=otherwise))
    model = b.model(y)
    for number in (16, 8, 16):
        feeds = {**b.feeds, rate: np.array(number)}
        assert_same(model.run(feeds).values(), b.expected(y, feeds=feeds))
    assert len(model.engine.executable.programs) == 2


def test_branches_and_shapes_may_depend_on_activations(b):
    x = b.input(b.normal(6))
    top = b.ReduceMax(x)
    head = branch(b, "t", lambda t: t.Slice(x, [0], t.Cast(top, to=7)))
    y = b.If(b.Greater(top, 1.0), then_branch=head, else_branch=branch(b, "e", lambda e: e.Neg(x)))
    model = b.model(y)
    for most in (0.5, 2, 5, 0.7):
        feeds = {x: np.linspace(0, most, 6, dtype=F32)}
        assert_same(model.run(feeds).values(), b.expected(y, feeds=feeds))
        assert model.fallbacks(feeds) == []


@pytest.mark.parametrize("turns", [0, 1, 5])
def test_a_loop_carries_captures_and_stacks(b, turns):
    rows, start = b.input(b.normal(5, 4)), b.input(b.normal(4))
    body, weights = Builder(prefix="l"), b.normal(4, 4)
    turn, goes_on, state = (body.input(np.array(each)) for each in (0, True, b.normal(4)))
    following = body.Tanh(body.Add(body.MatMul(state, weights), body.Gather(rows, turn)))
    graph = body.graph(body.Identity(goes_on), following, body.Neg(following))
    model = b.model(*b.Loop(turns, "", start, body=graph, outputs=2))
    states = [b.feeds[start]]
    for row in b.feeds[rows][:turns]:
        states.append(np.tanh(states[-1] @ weights + row))
    last, stacked = model.run(b.feeds).values()
    assert_same([last, stacked.reshape(-1, 4)], [states[-1], -np.array(states)[1:]])
    assert model.fallbacks(b.feeds) == []


def test_many_threads_run_one_model_on_many_shapes(b):
    weights = b.normal(64, 64)
    model = drupe.Model(linear(weights))
    inputs = [b.normal(1 + index % 17, 64) for index in range(200)]
    with ThreadPoolExecutor(6) as pool:
        assert_same(list(pool.map(model, inputs)), [x @ weights for x in inputs])


def test_weights_are_held_once_and_can_be_packed_again(b, isa):
    weights, x = b.normal(128, 96), b.normal(2, 128)
    model, expected, original = drupe.Model(linear(weights)), x @ weights, weakref.ref(weights)
    del weights
    assert_same([model(x)], [expected])
    gc.collect()
    assert original() is None
    with environment(DRUPE_ISA="portable", DRUPE_TEST_TILES="avx512"):
        assert_same([model(x)], [expected])


def test_engines_share_the_weights_of_one_store(b):
    weights, x, options = b.normal(96, 128), b.normal(2, 128), Options(store=WeightStore())
    packed = []
    for scale in (2, 2, 3):
        engine = Engine(linear(weights.T, scale), options)
        assert_same(engine.run([x]), [x @ weights.T * scale])
        (step,) = engine.executable.programs[0].plan.steps
        packed.append(step.weights.constant)
    assert packed[0] is packed[1] is not packed[2]


def test_an_output_may_be_asked_for_in_another_order(b):
    weights, x = b.normal(3, 5), b.normal(4, 3)
    (y,) = Engine(linear(weights), Options(output_orders=[(1, 0)])).run([x])
    assert y.flags.f_contiguous and np.allclose(y, x @ weights, atol=1e-5)


def test_integers_are_compared_and_cast_exactly(b):
    x = b.input(np.array([0, 7, 2**24 + 1, 2**32 + 7, -(2**40)]))
    real = b.input(np.float32([-2.7, 2.7, 3e9]))
    small = b.Equal(x, 7), b.Less(x, 2**24 - 1), b.Cast(x, to=9), b.Cast(real, to=7)
    outputs = *small, b.Equal(x, 2**24), b.Concat(x, x, axis=0)
    results = b.model(*outputs).run(b.feeds).values()
    for result, wanted in zip(results, b.expected(*outputs), strict=True):
        assert result.dtype == wanted.dtype and (result == wanted).all()
    assert b.model(*small).fallbacks(b.feeds) == []


@pytest.mark.parametrize("algorithm", ["direct", "winograd", "paired"])
def test_an_algorithm_is_for_the_layers_that_can_take_it(b, algorithm):
    x = b.Conv(b.input(b.normal(1, 16, 8, 8)), b.normal(16, 16, 3, 3, scale=0.1))
    y = b.Conv(b.Conv(x, b.normal(16, 16, 1, 1)), b.normal(8, 16, 2, 2))
    b.check(y, algorithm=algorithm)
    model = b.model(y, algorithm=algorithm)
    assert ("winograd" in model.explain(b.feeds)) == (algorithm == "winograd")
    assert model.fallbacks(b.feeds) == []

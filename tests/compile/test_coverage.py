"""The programs that are planned for ranges serve all shapes in them, with a loaded model's bits.

They run on libdrupe's executor here, which spares a C compiler and so allows many graphs.
"""

import itertools
import math

import numpy as np
import pytest
from compiled_models import MORE, repeated

import drupe
from drupe._library import ffi, lib
from drupe.compile.conditions import Condition, Undecided, Variable, find, value_at
from drupe.compile.coverage import cover
from drupe.compile.inputs import read_inputs
from drupe.model.arrays import pointer
from drupe.model.call import Call
from drupe.model.executable import Executable
from support.detectors import masked_inputs, masking
from support.graphs import assert_same
from support.onnx_support import model, onnxruntime_session
from support.varying_graphs import VaryingGraph

SEEDS = 16 + 10 * MORE


class Covered(Executable):
    """It has the programs of a coverage, and plans no others."""

    def __init__(self, loaded, *words):
        engine = loaded.engine
        super().__init__(engine.subject, engine.inputs, frozenset())
        self.coverage, self.flow = (
            cover(engine, read_inputs(loaded.inputs, words)),
            engine.subject.flow,
        )
        for state, attempts in self.coverage.attempts.items():
            for each in attempts:
                if each.plan:
                    self._load(self._point(state), each.plan)
        self.first = self._point(next(iter(self.coverage.attempts))).handle

    def plan(self, runner, refused=None):
        raise LookupError("no program")

    def run(self, sizes, inputs):
        runner, listed = self.take_runner(), ffi.new("int64_t[]", list(sizes))
        entry = ffi.new("drupe_entry *", (self.first, len(sizes), len(inputs), listed, -1))
        pause = lib.drupe_runner_call(runner, entry, [*map(pointer, inputs)])
        return Call(self, self.flow, runner, inputs, None, len(self.programs)).finish(pause)


def compared_shapes(seed):
    graph = VaryingGraph(seed, fallbacks=False)
    loaded = drupe.load(graph.proto.SerializeToString())
    covered = Covered(loaded, "0..3x4x0..9x0..9")
    shapes = [*itertools.product(range(4), range(10), range(10))]
    compared = 0
    for sizes in [
        (1, 1, 1),
        (3, 9, 9),
        *np.random.default_rng(seed).permutation(shapes)[:14].tolist(),
    ]:
        feeds = graph.feeds(*sizes)
        try:
            got = covered.run(sizes, feeds)
        except LookupError:
            with pytest.raises(drupe.InvalidArgument):
                loaded.engine.run(feeds)
            continue
        for ours, theirs in zip(got, loaded.engine.run(feeds), strict=True):
            np.testing.assert_array_equal(ours, theirs, f"seed {seed}, {sizes}", strict=True)
        if (expected := graph.expected(feeds)) is not None:
            assert_same(got, expected)
            compared += 1
    return compared


def test_random_graphs():
    assert sum(map(compared_shapes, range(SEEDS))) > 10 * SEEDS


def test_a_lone_size_is_found_in_a_wide_range():
    loaded = drupe.load(
        model("""(float[n] x) => (float[] y) {
            size = Size(x)
            odd = Constant<value = int64 {70001}>()
            is_odd = Equal(size, odd)
            y = If(is_odd) <
                then_branch = t () => (float[] r) { r = Neg(x) },
                else_branch = e () => (float[] s) { s = Relu(x) }>
        }""").SerializeToString()
    )
    covered = Covered(loaded, "1..999999999")
    assert len(covered.programs) == 2 and not covered.coverage.notes
    for size, expected in ((70000, 1), (70001, -1), (70002, 1)):
        assert (covered.run([size], [np.ones(size, np.float32)])[0] == expected).all()


def test_a_loop_of_any_count_is_proved_to_be_covered():
    covered = Covered(drupe.load(repeated().SerializeToString()))
    assert not covered.coverage.notes
    x = np.float32([1, 2, 3])
    for count in (0, 1, 40):
        rows = -x * np.float32(2.0 ** np.arange(1, count + 1))[:, None]
        assert_same(covered.run([], [x, np.array(count)]), [x * 2.0**count, rows])


def test_the_search_agrees_with_a_trial_of_every_point():
    rng = np.random.default_rng(0)
    a, b = Variable.integer("a", -20, 40, 3), Variable.integer("b", 1, 30, 30)
    grid = dict(zip((a, b), np.meshgrid(np.arange(-20, 41), np.arange(1, 31)), strict=True))
    forms = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}

    def made_up(depth):
        """An expression, and its value at every point."""
        if depth == 0:
            leaf = (a, b, int(rng.integers(-5, 6)))[rng.integers(3)]
            return leaf, grid.get(leaf, leaf)
        (x, xs), (y, ys) = made_up(depth - 1), made_up(rng.integers(depth))
        op = str(rng.choice([*forms, "div"]))
        return (("div", x, b), xs // grid[b]) if op == "div" else ((op, x, y), forms[op](xs, ys))

    outcomes = []
    for _ in range(150):
        conditions, holds = [], np.ones(grid[a].shape, bool)
        for (expression, values), bound in ((made_up(3), int(rng.integers(-9, 9))) for _ in "abc"):
            high, is_within = (bound, math.inf)[rng.integers(2)], rng.random() < 0.7
            conditions.append(Condition(expression, bound, high, is_within))
            holds &= ((bound <= values) & (values <= high)) == is_within
        outcomes.append((sample := find(conditions)) is not None)
        assert outcomes[-1] == holds.any()
        assert sample is None or holds[int(value_at(b, sample)) - 1, int(value_at(a, sample)) + 20]
    assert 15 < sum(outcomes) < 135


def test_the_search_takes_reals_and_says_when_it_gives_up():
    scale, n = Variable.real("scale"), Variable.integer("n", 0, 2**40, 1)
    size = "to_integer", ("real_mul", scale, 7.0)
    assert 100 <= 7 * value_at(scale, find([Condition(size, 100, 100)])) < 101
    remainder = "add", n, ("mul", ("div", n, 2), -2)
    with pytest.raises(Undecided):
        find([Condition(remainder, 0, 1, is_within=False)])


def test_counts_of_0_1_and_all_are_covered():
    made = masking()
    covered = Covered(drupe.load(made.SerializeToString()), "1..3x1..40")
    assert not covered.coverage.notes
    peer = onnxruntime_session(made)
    for x in masked_inputs():
        wanted = peer.run(None, {"x": x})
        assert_same(covered.run(x.shape, [x]), wanted)

"""A step says which algorithms it allows, and the library chooses among those."""

import numpy as np
import pytest

import drupe
from drupe import MemoryDesc
from drupe.graph.operators import products
from support.back_ends import BACK_ENDS, MACHINES, environment
from support.graphs import Builder, assert_same

TWINS = ("portable", "portable512")


def impl_of(model, *inputs):
    (kind,) = (e.kind for e in model.engine.trace([*inputs]) if e.kind.startswith("conv"))
    return kind.split()[1]


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


@pytest.mark.parametrize("back_end", TWINS)
def test_a_layer_is_denied_no_algorithm_that_it_would_take(back_end):
    """Algorithms differ in their order of sums, so the bits show which one ran."""
    rng, seen = np.random.default_rng(0), set()
    for seed in range(60):
        b = Builder(seed)
        kernel = [(1, 1), (3, 3), (3, 3), (1, 5), (7,), (2, 3)][seed % 6]
        groups = int(rng.choice([1, 1, 1, 3, 24]))
        ic, oc = rng.choice([1, 2, 24, 48] if groups < 24 else [1, 1, 2], 2).tolist()
        stride = [int(rng.choice([1, 1, 1, 2]))] * len(kernel)
        x = channels_last(b.normal(1, groups * ic, *rng.integers(7, 24, len(kernel))))
        w = b.normal(groups * oc, ic, *kernel)
        with environment(**BACK_ENDS[back_end], DRUPE_TEST_MACHINE=[*MACHINES.values()][seed % 2]):
            y = b.Conv(b.input(x, x.shape), w, group=groups, strides=stride)
            got = (model := b.model(y))(x)
            w = w.reshape(groups, oc, ic, *kernel) if groups > 1 else w
            free = drupe.ConvForward(
                MemoryDesc(x.shape), MemoryDesc(w.shape), stride=stride, algorithm="inference"
            )
            packed = drupe.reorder(w, free.query_md("weights"))
            assert got.tobytes() == free.execute(src=x, weights=packed)["dst"].numpy().tobytes()
            assert impl_of(model, x) == free.impl
            seen.update(*(step.algorithms for step in conv_steps(model)))
    assert seen >= {"lanewise", "strips", "dots", "taps", "rows", "squares", "lines"}


def conv_steps(model):
    steps = (step for each in model.engine.executable.programs for step in each.plan.steps)
    return [step for step in steps if step.KIND == "conv"]


@pytest.mark.parametrize(
    ("weights", "attributes", "expected"),
    [
        ((32, 32, 1, 1), {}, "tiles planes dots rows"),
        ((32, 32, 3, 3), {}, "tiles rows squares any_tile"),
        ((32, 32, 3, 3), {"strides": (2, 2)}, "tiles rows"),
        ((32, 32, 1, 7), {}, "tiles rows lines any_tile"),
        ((2, 32, 5, 5), {"strides": (2, 2)}, "tiles taps rows"),
        ((32, 1, 3, 3), {"group": 32}, "tiles lanewise strips"),
    ],
)
def test_fixed_facts_rule_algorithms_out(weights, attributes, expected):
    b = Builder()
    x = b.normal(1, 32, 8, 8)
    model = b.model(b.Conv(b.input(x, x.shape), b.normal(*weights), **attributes))
    model(x)
    assert [step.algorithms for step in conv_steps(model)] == [tuple(expected.split())]


@pytest.mark.parametrize("group", [1, 32])
def test_the_library_keeps_to_what_is_allowed(group, monkeypatch):
    monkeypatch.setattr(products, "allowed", lambda *_: ("tiles",))
    b = Builder()
    x = b.normal(1, 32, 24, 24)
    y = b.Conv(b.input(x), b.normal(32, 32 // group, 3, 3), group=group)
    model = b.model(y)
    assert_same([model(x)], b.expected(y))
    assert "winograd" not in impl_of(model, x)


@pytest.mark.parametrize("back_end", TWINS)
@pytest.mark.parametrize("kernel", [(3, 3), (1, 3)])
def test_all_sizes_together_pack_a_weight_twice_at_most(back_end, kernel):
    """Each implementation has one layout. At fixed sizes, the same layer takes more of them."""
    images = [(1, 2, 2), (2, 2, 2), (1, 4, 4), (1, 6, 6), (1, 10, 10), (1, 20, 4), (1, 12, 42)]
    inputs = [channels_last(Builder().normal(n, 64, h, w)) for n, h, w in images]

    def model(dims):
        b = Builder()
        pads = [taps // 2 for taps in kernel] * 2
        return b.model(b.Conv(b.input(inputs[0], dims), b.normal(64, 64, *kernel), pads=pads))

    with environment(**BACK_ENDS[back_end], DRUPE_TEST_MACHINE="32,1024,32768,1a"):
        assert len({impl_of(model(x.shape), x) for x in inputs}) > 2
        varying = model(["n", 64, "h", "w"])
        impls = [impl_of(varying, x) for x in inputs]
        assert len({*impls}) == 2
        backwards = model(["n", 64, "h", "w"])
        assert [impl_of(backwards, x) for x in inputs[::-1]] == impls[::-1]


@pytest.mark.parametrize(("side", "tiles"), [(2, {""}), (7, {"2x2", "4x4"})])
def test_where_only_the_batch_varies_two_tiles_may_be_the_two_packings(side, tiles):
    b = Builder()
    x = b.input(b.normal(1, 64, side, side), ["n", 64, side, side])
    y = b.Conv(x, b.normal(64, 64, 3, 3), pads=[1] * 4)
    with environment(**BACK_ENDS["portable512"], DRUPE_TEST_MACHINE="32,1024,32768,1a"):
        model = b.model(y)
        impls = [impl_of(model, b.normal(n, 64, side, side)) for n in (1, 2, 3, 16)]
    assert {impl.partition("winograd")[2] for impl in impls} == tiles

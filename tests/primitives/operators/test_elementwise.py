"""Programs of elementwise steps. Each kind's accuracy is tested with the post-ops."""

import numpy as np
import pytest

from drupe import Elementwise, InvalidArgument, MemoryDesc, Step, Unsupported
from support.views import (
    COMPUTED,
    assert_same_on_any_threads,
    channels_last,
    integers,
    md_of,
    random_dims,
    random_view,
    run_into_view,
    seeds,
    stored,
)

EXACT = {
    "constant": (0, lambda: np.float32(2)),
    "relu": (1, lambda x: np.maximum(x, 0)),
    "neg": (1, np.negative),
    "sign": (1, np.sign),
    "add": (2, np.add),
    "sub": (2, np.subtract),
    "mul": (2, np.multiply),
    "max": (2, np.maximum),
    "gt": (2, lambda x, y: np.float32(x > y)),
    "select": (3, lambda x, y, z: np.where(x != 0, y, z)),
    "fma": (3, lambda x, y, z: np.float32(np.float64(x) * y + z)),
}


def named(arrays):
    return {f"src{index or ''}": array for index, array in enumerate(arrays)}


def apply(steps, *arrays, **options):
    primitive = Elementwise([md_of(array) for array in arrays], steps, **options)
    return primitive.execute(**named(arrays))["dst"].numpy()


@pytest.mark.parametrize("dtypes", [["f32"], COMPUTED], ids=["f32", "mixed"])
def test_random_programs_on_random_views(isa, dtypes):
    for seed in seeds(isa, 40):
        rng = np.random.default_rng(seed)
        dims, sources = random_dims(rng, rng.integers(1, 6), 30000 if seed % 5 == 0 else 2000), []
        for _ in range(rng.integers(1, 5)):
            share = rng.choice([0, 0.5])
            own = [1 if rng.random() < share else n for n in dims][int(share and len(dims) > 1) :]
            sources.append(random_view(rng, integers(rng, own, rng.choice(dtypes))))
        values, steps = [source.astype(np.float32) for source in sources], []
        for kind in rng.choice(list(EXACT), rng.integers(0, 7)).tolist():
            arity, function = EXACT[kind]
            operands = rng.integers(0, len(values), arity).tolist()
            steps.append(Step(kind, *operands, alpha=None if arity else 2))
            values.append(function(*(values[i] for i in operands)))
        dtype = str(rng.choice(dtypes))
        got = run_into_view(rng, Elementwise, dims, dtype, {"steps": steps}, **named(sources))
        expected = stored(np.broadcast_to(values[-1 if steps else 0], dims), dtype)
        np.testing.assert_array_equal(np.float32(got), np.float32(expected), f"seed {seed}")


def test_in_place_with_a_source_that_is_read_again(isa):
    rng = np.random.default_rng(0)
    x, gain = channels_last(integers(rng, (2, 19, 30, 30))), integers(rng, (19, 1, 1))
    expected = np.maximum(x * gain, 0) - x
    steps = [Step("mul", 0, 1), Step("relu", 2), Step("sub", 3, 0)]
    Elementwise([md_of(x), md_of(gain)], steps).execute(src=x, src1=gain, dst=x)
    np.testing.assert_array_equal(x, expected)


def test_any_other_overlap_is_refused():
    x = np.arange(16, dtype=np.float32).reshape(4, 4)
    with pytest.raises(InvalidArgument, match="dst overlaps src"):
        Elementwise(md_of(x), [Step("neg", 0)], dst_md=md_of(x.T)).execute(src=x, dst=x.T)
    with pytest.raises(InvalidArgument, match="dst overlaps src"):
        Elementwise(md_of(x[1:]), [Step("neg", 0)]).execute(src=x[1:], dst=x[:-1])


def test_a_quantised_addition(isa):
    a, b = np.random.default_rng(0).integers(0, 256, (2, 5000), np.uint8)
    steps = [
        Step("dequantize", 0, alpha=0.11, beta=120),
        Step("dequantize", 1, alpha=0.07, beta=3),
        Step("add", 2, 3),
        Step("quantize", 4, alpha=0.09, beta=100),
    ]
    real = (np.float32(a) - 120) * np.float32(0.11) + (np.float32(b) - 3) * np.float32(0.07)
    expected = stored(np.rint(real / np.float32(0.09)) + 100, "u8")
    np.testing.assert_array_equal(apply(steps, a, b), expected)


def test_fmod_and_pow_over_all_magnitudes(isa):
    rng = np.random.default_rng(0)
    x, y = np.float32(rng.standard_normal((2, 4000)) * 10 ** rng.uniform(-25, 35, (2, 4000)))
    np.testing.assert_array_equal(apply([Step("fmod", 0, 1)], x, y), np.fmod(x, y))
    x, y = np.float32(rng.uniform(0, 9, 4000)), np.float32(rng.uniform(-9, 9, 4000))
    np.testing.assert_allclose(apply([Step("pow", 0, 1)], x, y), np.float64(x) ** y, 7e-8)


def test_threads_change_no_bits(isa):
    x = channels_last(np.random.default_rng(0).standard_normal((1, 24, 50, 50), np.float32))
    assert_same_on_any_threads(Elementwise(md_of(x), [Step("gelu_erf", 0)]), src=x)


def test_dst_follows_the_source_that_is_not_broadcast():
    image = MemoryDesc((2, 3, 4, 5), format="nhwc")
    primitive = Elementwise([MemoryDesc((3, 1, 1)), image], [Step("sub", 0, 1)])
    assert primitive.query_md("dst") == image
    assert primitive.args == ("src", "src1", "dst")
    assert "steps on each tile" in primitive.explain()


def test_empty_tensors():
    x, y = np.zeros((3, 0, 2), np.float32), np.ones(2, np.float32)
    assert apply([Step("add", 0, 1)], x, y).shape == apply([], x).shape == (3, 0, 2)


PLAIN = MemoryDesc((2, 16))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Elementwise([PLAIN, MemoryDesc((3,))]), "src1: axis 0 has size 3"),
        (lambda: Elementwise(PLAIN, dst_md=MemoryDesc((16,))), "src has 2 dims"),
        (lambda: Elementwise(PLAIN, [Step("add", 0, 1)]), r"steps\[0\] reads value 1"),
        (lambda: Elementwise(PLAIN, [Step("abs", -1)]), "reads value -1"),
        (lambda: Elementwise(PLAIN, [Step("quantize", 0, alpha=-1)]), r"steps\[0\].*positive"),
        (lambda: Elementwise(PLAIN, [Step("abs", 0)] * 33), "the limit is 32"),
        (lambda: Elementwise([PLAIN] * 9), "the limit is 1 to 8"),
        (lambda: Elementwise(np.zeros(3)), "must be a MemoryDesc"),
        (lambda: Elementwise(PLAIN, ["relu"]), "must be a Step"),
        (lambda: Step("add", 0), "1 operand has no kind 'add'"),
        (lambda: Step("add", 0, 0, alpha=2), "takes no alpha"),
        (lambda: Step("constant"), "alpha must be a number"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(InvalidArgument, match=message):
        make()


def test_blocked_layouts_are_refused():
    with pytest.raises(Unsupported, match="src has a blocked"):
        Elementwise(MemoryDesc((2, 16), format="aB8b"))

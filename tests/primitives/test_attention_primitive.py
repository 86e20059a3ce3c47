"""Attention, against its formula in float64."""

import numpy as np
import pytest

from drupe import Attention, InvalidArgument, MemoryDesc
from support.attention import attend, formula, normal, primitive_for
from support.views import GAP, assert_same_on_any_threads, random_view, seeds


def random_problem(rng):
    batch, groups, each = rng.integers(1, 3, 3)
    queries, keys = rng.choice([1, 1, 2, 5, 17, 50, 100]), rng.choice([1, 3, 16, 37, 70, 530])
    depth, width = rng.choice([1, 8, 15, 32, 70], 2)
    if rng.random() < 0.1:  # several blocks, and several groups of queries
        batch, queries, keys, depth, width = 1, 110, 150, 300, 260
    leading = [batch, groups * each], [rng.choice([1, batch]), groups]
    first = rng.choice([0, 0, 1, 2])  # how many of the leading axes they lack
    shapes = (*leading[0], queries, depth), *((*leading[1], keys, n) for n in (depth, width))
    tensors = [
        rng.standard_normal(shape[first:]).astype(rng.choice(["f4"] * 5 + ["f2"]))
        for shape in shapes
    ]
    options = {"scale": float(rng.normal() / depth**0.5)} if rng.random() < 0.5 else {}
    if rng.random() < 0.4:
        options |= {"causal": True, "causal_offset": int(rng.choice([0, -2, keys - queries]))}
    if rng.random() < 0.6:
        dims = [rng.choice([1, n, n]) for n in (*shapes[0][first:-1], keys)][rng.integers(2) :]
        kept = rng.random(dims) < rng.choice([0.05, 0.7])
        added = np.where(kept, rng.standard_normal(dims), -np.inf).astype(rng.choice(["f4", "f2"]))
        options["mask"] = random_view(rng, added) if rng.random() < 0.5 else kept
    return [random_view(rng, each) for each in tensors], options


def test_random_problems(isa):
    for seed in seeds(isa, 40):
        rng = np.random.default_rng(seed)
        tensors, options = random_problem(rng)
        expected = formula(*tensors, **options)
        dst = random_view(rng, np.zeros(expected.shape, rng.choice(["f4", "f4", "f2"])))
        attend(*tensors, dst=dst, **options)
        close = 2e-5 if dst.dtype == np.float32 else 2e-3
        np.testing.assert_allclose(dst, expected, close, close, err_msg=f"seed {seed}")
        dst[...] = GAP
        assert (dst.base == GAP).all()


def test_short_heads_in_bundles(isa):
    for seed in seeds(isa, 12):
        rng = np.random.default_rng(seed)
        heads, (queries, keys, depth, width) = (
            rng.choice([3, 21]),
            rng.choice([2, 9, 15, 32, 64], 4),
        )
        tensors = [
            normal(2, length, heads, size).swapaxes(1, 2)
            for length, size in ((queries, depth), (keys, depth), (keys, width))
        ]
        mask = rng.random([rng.choice([1, n]) for n in (2, heads, queries, keys)]) < 0.6
        primitive = primitive_for(*tensors, mask)
        assert "bundle" in primitive.explain() or queries == 2
        named = dict(zip(("query", "key", "value"), tensors, strict=True))
        got = assert_same_on_any_threads(primitive, **named, mask=mask)
        np.testing.assert_allclose(got, formula(*tensors, mask), 2e-5, 2e-5, err_msg=f"seed {seed}")


@pytest.mark.parametrize("causal", [False, True])
def test_threads_change_no_bit(isa, causal):
    query, key, value = normal(3, 250, 24), normal(1, 600, 24), normal(1, 600, 20)
    primitive = primitive_for(query, key, value, causal=causal, causal_offset=350 * causal)
    assert_same_on_any_threads(primitive, query=query, key=key, value=value)


def test_scratch_does_not_grow_with_the_sequences():
    def scratch(length):
        md = MemoryDesc((6, length, 64), "f32", "abc")
        return Attention(md, md, md).explain().rpartition("with")[2]

    assert scratch(1 << 12) == scratch(1 << 20)


def test_scores_far_apart_in_different_blocks(isa):
    key = np.linspace(-3000, 3000, 1200, dtype=np.float32)[:, None]
    query, value = np.float32([[1], [-1], [0.001]]), normal(1200, 5)
    np.testing.assert_allclose(attend(query, key, value), formula(query, key, value), 1e-4, 1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(("queries", "keys"), [(2, 600), (60, 600), (9, 20)])
def test_what_is_not_finite_reaches_only_the_outputs_that_read_it(isa, bad, queries, keys):
    clean = {"query": normal(2, queries, 9), "key": normal(2, keys, 9), "value": normal(2, keys, 7)}
    offset = keys - queries
    for name, place, options, reached in [
        ("query", (1, 1, 0), {}, np.s_[1, 1]),
        ("value", (0, 5, 3), {}, np.s_[0, :, 3]),
        ("key", (0, 5), {}, np.s_[0]),
        ("key", (0, 5), {"mask": np.arange(keys) != 5}, np.s_[:0]),
        ("key", (1, -1), {"causal": True, "causal_offset": offset}, np.s_[1, -1]),
        ("value", (1, -1, 2), {"causal": True, "causal_offset": offset}, np.s_[1, -1, 2]),
    ]:
        spoilt = clean[name].copy()
        spoilt[place] = bad
        got, expected = attend(**clean | {name: spoilt}, **options), attend(**clean, **options)
        assert not np.isfinite(got[reached]).any()
        got[reached] = expected[reached]
        np.testing.assert_array_equal(got, expected)


def test_a_query_with_no_keys_gives_zeros_whatever_it_holds(isa):
    query, key, value = np.full((3, 4), np.nan, np.float32), normal(5, 4), normal(5, 6)
    for mask in (np.zeros(5, bool), np.full(5, -np.inf, np.float32)):
        assert not attend(query, key, value, mask).any()
    assert not attend(query, key, value, causal=True, causal_offset=-(2**62)).any()
    assert not attend(query, key[:0], value[:0]).any()


def test_empty_tensors(isa):
    assert attend(normal(0, 3, 4), normal(0, 5, 4), normal(0, 5, 2)).shape == (0, 3, 2)
    assert attend(normal(0, 4), normal(5, 4), normal(5, 2)).shape == (0, 2)
    value = normal(5, 2)
    for queries in (1, 9):
        got = attend(normal(queries, 0), normal(5, 0), value)
        np.testing.assert_allclose(got, value.mean(0)[None].repeat(queries, 0), 1e-5)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"query_md": (8,)}, "query has 1 dims"),
        ({"key_md": (2, 2, 7, 9)}, "8 elements in a head, but key has 9"),
        ({"value_md": (2, 2, 6, 3)}, "sequence of 7, but value has one of 6"),
        ({"value_md": (2, 4, 7, 3)}, "key has 2 heads, but value has 4"),
        ({"query_md": (2, 3, 5, 8)}, "3 heads, which is no multiple of the 2"),
        ({"key_md": (3, 2, 7, 8)}, "key: axis 0 has size 3"),
        ({"mask_md": (5, 6)}, "mask: axis 1 has size 6"),
        ({"mask_md": (1, 2, 4, 5, 7)}, "mask has 5 dims"),
        ({"mask_md": MemoryDesc((7,), "i32", "a")}, "mask is of i32"),
        ({"dst_md": (2, 4, 5, 8)}, r"the result has \(2, 4, 5, 3\)"),
        ({"scale": float("inf")}, "scale"),
        ({"causal_offset": 2}, "without causal"),
        ({"precision": "bf16"}, "but must be one of"),
    ],
)
def test_refusals(changed, message):
    given = {"query_md": (2, 4, 5, 8), "key_md": (2, 2, 7, 8), "value_md": (2, 2, 7, 3)} | changed
    given = {n: MemoryDesc(x, "f32", "any") if type(x) is tuple else x for n, x in given.items()}
    with pytest.raises(InvalidArgument, match=message):
        Attention(**given)

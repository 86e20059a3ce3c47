"""Attention with precision "int16", against its formula in float64."""

import numpy as np
import pytest

import drupe
from support.attention import attend, formula, normal, primitive_for
from support.back_ends import MACHINES, environment
from support.views import assert_same_on_any_threads, random_view, seeds

CLOSE = 1.5e-3  # of the length of a query's result


@pytest.fixture(autouse=True)
def _on_a_cpu_that_gains(_own_settings):
    with environment(DRUPE_TEST_MACHINE=MACHINES["zen3"]):
        yield


def rounded(query, key, value, **options):
    assert primitive_for(query, key, value, precision="int16", **options).impl.endswith(":int16")
    return attend(query, key, value, precision="int16", **options)


def assert_right(query, key, value, **options):
    got, expected = rounded(query, key, value, **options), formula(query, key, value, **options)
    errors, lengths = (np.linalg.norm(x, axis=-1) for x in (got - expected, expected))
    assert (errors <= CLOSE * lengths).all()
    return got


def head(queries=640, keys=70):
    return {"query": normal(queries, 130), "key": normal(keys, 130), "value": normal(keys, 129)}


def test_random_problems(isa):
    for seed in seeds(isa, 3):
        rng = np.random.default_rng(seed)
        keys, (depth, width) = rng.choice([65, 96, 301]), rng.choice([127, 128, 150], 2)
        groups = 2 if keys == 65 else 1
        dims = (2 * groups, 630, depth), (groups, keys, depth), (groups, keys, width)
        tensors = [random_view(rng, normal(*x).astype(rng.choice(["f4", "f2"]))) for x in dims]
        kept = rng.random((2 * groups, rng.choice([1, 630]), keys)) < rng.choice([0.03, 0.7])
        mask = [None, kept, np.where(kept, np.float32(1), np.float32(-np.inf))][seed % 3]
        causal = {"causal": True, "causal_offset": int(rng.choice([-2, 20]))}
        assert_right(*tensors, mask=mask, **causal if rng.random() < 0.5 else {})


def test_a_key_of_one_element_has_room_for_its_scale(isa):
    assert_right(normal(512, 1), normal(64, 1), normal(64, 256))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_any_scale_keeps_its_accuracy(isa, scale):
    query, key, value = head().values()
    assert_right(query * np.float32(scale), key / np.float32(scale), value * np.float32(scale))


def test_sums_that_are_as_large_as_they_may_be(isa):
    query, key, value = (np.ones_like(x) for x in head(keys=256).values())
    value[:, ::2] = -1
    assert_right(query, key, value)


def test_rows_of_zeros_and_values_of_all_sizes(isa):
    query, key, value = head().values()
    query[3], key[4], value[5] = 0, 0, 0
    value[10:40] *= 1e-6
    mask = np.ones((640, 70), bool)
    mask[0], mask[1] = np.arange(70) == 5, np.arange(70) // 10 == 2
    assert not assert_right(query, key, value, mask=mask)[0].any()


@pytest.mark.parametrize("options", [{"mask": np.arange(70) < 50}, {"causal": True}])
def test_hidden_keys_and_other_queries_change_no_bit(isa, options):
    tensors = head()
    expected = rounded(**tensors, **options)
    for x in tensors.values():
        x[50:] *= 1e10
    np.testing.assert_array_equal(rounded(**tensors, **options)[:50], expected[:50])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_reaches_only_the_outputs_that_read_it(isa, bad):
    clean, options = head(), {"causal": True, "mask": np.arange(70) != 9}
    clean["value"][60, 3] = 0  # so that the rest of this value is rounded alike
    expected = rounded(**clean, **options)
    for name, place, reached in [
        ("query", (1, 0), np.s_[1]),
        ("key", (60, 5), np.s_[60:]),
        ("key", (9, 5), np.s_[:0]),
        ("value", (60, 3), np.s_[60:, 3]),
    ]:
        spoilt, wanted = clean[name].copy(), expected.copy()
        spoilt[place], wanted[reached] = bad, np.nan
        np.testing.assert_array_equal(rounded(**clean | {name: spoilt}, **options), wanted)


@pytest.mark.parametrize("causal", [False, True])
def test_threads_change_no_bit(causal):
    tensors = head(640, 401)
    primitive = primitive_for(**tensors, causal=causal, precision="int16")
    assert primitive.impl.endswith(":int16")
    assert_same_on_any_threads(primitive, **tensors)


def test_errors_do_not_grow_with_the_keys():
    query, key, value = head(200, 3000).values()
    assert_right(query * 4, key, value + 1)


def test_f32_is_kept_where_it_is_faster():
    for queries, keys, size in (1, 2000, 128), (60, 60, 128), (500, 500, 8), (128, 128, 32):
        tensors = normal(queries, size), normal(keys, size), normal(keys, size)
        assert primitive_for(*tensors, precision="int16").impl == drupe.isa()

"""Seeded random graphs agree with ONNX Runtime at many sizes, whatever sizes came before."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import drupe
from support.graphs import assert_same
from support.varying_graphs import VaryingGraph

SEEDS = int(os.environ.get("DRUPE_TEST_GRAPHS", "96"))
GROUPS = 4


def outcome(model, feeds):
    try:
        return model.engine.run(feeds)
    except drupe.InvalidArgument as error:
        return error


def agree(seed):
    graph, rng = VaryingGraph(seed), np.random.default_rng(seed)
    source = graph.proto.SerializeToString()
    sizes = [(1, 1, 1), (0, 3, 2), (2, 0, 4), (2, 3, 0)]
    sizes += [(rng.integers(1, 4), *rng.integers(1, 10, 2)) for _ in range(8)]
    feeds = [graph.feeds(*each) for each in sizes]
    outcomes = []
    for _ in range(2):
        model, order = drupe.load(source), rng.permutation(len(feeds)).tolist()
        found = {index: outcome(model, feeds[index]) for index in order * 2}
        outcomes.append([found[index] for index in range(len(feeds))])
    compared = 0
    for size, given, first, second in zip(sizes, feeds, *outcomes, strict=True):
        try:
            if isinstance(first, Exception):
                assert str(first) == str(second)
                assert graph.expected(given) is None, first
                continue
            assert [each.tobytes() for each in first] == [each.tobytes() for each in second]
            if (expected := graph.expected(given)) is not None:
                assert_same(first, expected)
                compared += 1
        except AssertionError as error:
            error.add_note(f"seed {seed}, sizes {size}")
            raise
    return compared


@pytest.mark.parametrize("first", range(GROUPS))
def test_at_many_sizes_in_any_order(first):
    seeds = range(first, SEEDS, GROUPS)
    assert sum(map(agree, seeds)) > 6 * len(seeds)


def bits(model, feeds):
    found = outcome(model, feeds)
    return str(found) if isinstance(found, Exception) else [each.tobytes() for each in found]


def test_threads_plan_and_bind_at_once():
    for seed in range(SEEDS // 24):
        graph, rng = VaryingGraph(seed), np.random.default_rng(seed)
        feeds = [graph.feeds(*size) for size in rng.integers(0, 10, (40, 3))]
        shared, alone = (drupe.load(graph.proto.SerializeToString()) for _ in range(2))
        with ThreadPoolExecutor(4) as pool:
            found = [*pool.map(partial(bits, shared), feeds)]
        assert found == [bits(alone, each) for each in feeds], seed

"""Seeded random graphs agree with onnx.reference, with each pass on and off."""

import os

import pytest

from drupe.model.options import NAMES
from drupe.program.fusions import depthwise
from support.graphs import RandomGraph, assert_same

SEEDS = int(os.environ.get("DRUPE_TEST_GRAPHS", "96"))


@pytest.fixture(autouse=True)
def _bands_at_any_size(monkeypatch):
    monkeypatch.setattr(depthwise, "LEAST_BANDED", 0)


def agree(seed, choices):
    graph = RandomGraph(seed)
    expected, feeds = graph.b.expected(*graph.outputs), graph.b.feeds
    originals = [array.copy() for array in feeds.values()]
    for without in choices:
        model = graph.b.model(*graph.outputs, without=without)
        try:
            assert_same(model.engine.run(list(feeds.values())), expected)
            assert set(model.fallbacks(feeds)) <= {"Asinh"}
        except AssertionError as error:
            error.add_note(f"seed {seed}, without {without}\n{model.explain(feeds)}")
            raise
    for array, original in zip(feeds.values(), originals, strict=True):
        assert (array == original).all()


@pytest.mark.parametrize("first", range(len(NAMES)), ids=NAMES)
def test_with_all_passes_with_none_and_with_all_but_one(first):
    for seed in range(first, SEEDS, len(NAMES)):
        agree(seed, [(), NAMES, (NAMES[first],)])


def test_on_each_back_end(isa):
    for seed in range(1000, 1008):
        agree(seed, [()])

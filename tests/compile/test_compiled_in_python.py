"""`drupe.load` of a compiled library."""

import copy
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from compiled_models import AWKWARD, compile_model, make, varied

import drupe
from drupe._library import LIBRARY
from support.onnx_support import assert_same, noise, onnxruntime_session
from support.programs import python

FEEDS = {AWKWARD[0]: noise(2, 16, 12, 12), "ids": np.int64([7, 0, -2])}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    assert compile_model(varied(), folder, "varied", "-i", f"{AWKWARD[0]}=1..3x16x12x12") == 0
    return make(folder / "varied")


@pytest.fixture(scope="module")
def expected():
    return onnxruntime_session(varied()).run(None, FEEDS)


@pytest.mark.parametrize("machine", ["icelake", "zen5"], indirect=True)
def test_agrees_with_onnx_runtime_wherever_it_runs(library, expected, isa, machine, tmp_path):
    """A copy is a new library, which reads the settings afresh."""
    outputs = drupe.load(shutil.copy(library, tmp_path / "renamed")).run(FEEDS)
    assert list(outputs) == [AWKWARD[1], "z", "where", "same"]
    assert_same(list(outputs.values()), expected, atol=1e-4)


def test_is_a_model_like_any_other(library, expected):
    model, (x, ids) = drupe.load(library), FEEDS.values()
    assert model.inputs[0] == (AWKWARD[0], np.float32, ("1..3", 16, 12, 12))
    assert model.fallbacks(FEEDS) == []
    assert "LSTM" in model.explain(FEEDS)
    source = drupe.load(varied().SerializeToString())
    for feeds in (FEEDS, FEEDS | {AWKWARD[0]: x[:1]}):
        assert_same([*model.run(feeds).values()], [*source.run(feeds).values()], atol=1e-4)
    ours, theirs = (each.profile(FEEDS, repeats=1) for each in (model, source))
    assert ours.seconds > 0
    assert [(s.tensors, s.flops) for s in ours.steps] == [
        (s.tensors, s.flops) for s in theirs.steps
    ]
    with ThreadPoolExecutor(3) as threads:
        for outputs in threads.map(model, [x, np.asfortranarray(x)] * 4, [ids] * 8):
            assert_same(list(outputs), expected, atol=1e-4)
    with pytest.raises(drupe.InvalidArgument, match=r"shape 4x16x12x12, .* for 1\.\.3x16x12x12"):
        model(np.concatenate([x, x]), ids)
    with pytest.raises(drupe.InvalidArgument, match="Gather"):
        model(x, np.int64([0, 1, 10]))
    with pytest.raises(drupe.InvalidArgument, match="compiled"):
        drupe.load(library, precision="bf16")


def test_a_pickle_holds_the_library(library, expected, tmp_path):
    stored = pickle.dumps(drupe.load(copied := shutil.copy(library, tmp_path / "gone.so")))
    copied.unlink()
    first = pickle.loads(stored)
    second = pickle.loads(pickle.dumps(copy.deepcopy(first)))
    assert second.recipe.file is first.recipe.file  # it is loaded only once
    assert_same(list(second.run(FEEDS).values()), expected, atol=1e-4)
    assert_same(second.run(FEEDS, ["z"])["z"], expected[1], atol=1e-4)


def test_needs_no_onnx(library):
    modules = python(f"import sys; drupe.load({str(library)!r}); print(*sys.modules)").stdout
    assert not {"onnx", "torch", "jinja2"} & set(modules.split())


def test_other_libraries_are_refused(library, tmp_path):
    data, path = library.read_bytes(), tmp_path / "lib.so"
    for content, cause in (
        (Path(LIBRARY).read_bytes(), "not one that drupe compile wrote"),
        (data[:-5000], "cut short"),
        (data.replace(b'"version": 2', b'"version": 3'), "version 3"),
    ):
        path.write_bytes(content)
        with pytest.raises(drupe.Error, match=cause):
            drupe.load(path)

"""Pickles and copies of models and sessions."""

import copy
import pickle
import tracemalloc
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import drupe
from drupe.model import sources
from drupe.model.precision import PRECISIONS
from drupe.onnx import InferenceSession, SessionOptions
from support.back_ends import BACK_ENDS, environment
from support.graphs import Builder
from support.onnx_support import assert_same, model, network, noise

X, IMAGE = noise(3, 256), noise(2, 3, 12, 12)


def again(given):
    return pickle.loads(pickle.dumps(given))


def layers(seed=0):
    """The second's weights are changed by loading, which folds the factor into them."""
    return model(
        """(float[n, 256] x) => (float[n, 256] y) {
            a = Gemm <transB = 1> (x, v)  b = MatMul(a, w)  y = Mul(b, k) }""",
        v=noise(256, 256, seed=seed) / 16,
        w=noise(256, 256, seed=seed + 1) / 16,
        k=np.float32(3),
    )


@pytest.fixture(params=[False, True], ids=["one file", "external data"])
def save(request, tmp_path, monkeypatch):
    monkeypatch.setattr(sources.SourceFile, "_may_change_unseen", lambda self: False)

    def save(made):
        (tmp_path / "data").unlink(missing_ok=True)
        onnx.save(made, tmp_path / "m.onnx", save_as_external_data=request.param, location="data")
        return tmp_path / "m.onnx"

    return save


def remove_files(folder):
    for path in folder.iterdir():
        path.unlink()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_files_bytes_are_read_back_from_packed_weights(precision, isa):
    b = Builder()
    x, image = b.input(b.normal(4, 2, 128)), b.input(b.normal(1, 64, 12, 12))
    awkward = b.normal(128, 300)
    awkward[0, :3] = -0.0, 1e-42, 3e38
    outputs = [
        b.MatMul(x, awkward),
        b.Conv(image, b.normal(64, 64, 3, 3)),
        b.ConvTranspose(image, b.normal(64, 160, 2, 2), strides=(2, 2)),
        b.LSTM(x, b.normal(1, 512, 128), b.normal(1, 512, 128), hidden_size=128),
        b.GRU(x, b.normal(1, 384, 128), b.normal(1, 384, 128), hidden_size=128),
    ]
    data = b.proto(*outputs).SerializeToString()
    calibration = [b.feeds] if precision == "int8" else None
    with warnings.catch_warnings(action="ignore"):  # some CPUs narrow nothing
        loaded = drupe.load(data, precision=precision, calibration=calibration)
    assert loaded.__getstate__()["file"] == data
    loaded.run(b.feeds)
    assert loaded.__getstate__()["file"] == data


def test_weights_are_not_held_twice():
    made = model("(float[n, 1024] x) => (y) { y = MatMul(x, w) }", w=noise(1024, 1024))
    again(drupe.load(made.SerializeToString()))  # which imports what is needed
    tracemalloc.start()
    try:
        first = drupe.load(made.SerializeToString())
        second = again(first)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1 << 20
    assert np.array_equal(first(noise(1, 1024)), second(noise(1, 1024)))


def test_a_model_outlives_its_files(save, tmp_path):
    loaded = drupe.load(save(layers()))
    save(layers(seed=5))
    assert np.array_equal(again(loaded)(X), loaded(X))
    remove_files(tmp_path)
    assert np.array_equal(again(again(loaded))(X), loaded(X))


def test_a_file_that_is_needed_must_not_have_changed(save, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MOST_KEPT_BYTES", 100_000)
    monkeypatch.chdir(tmp_path)
    loaded = drupe.load(save(layers()).name)
    monkeypatch.chdir("/")
    stored, before = pickle.dumps(loaded), (tmp_path / "m.onnx").stat().st_ctime_ns
    while save(layers(seed=5)).stat().st_ctime_ns == before:  # a file system's clock may be coarse
        pass
    with pytest.raises(drupe.Error, match=r"(m\.onnx|data) has changed since it was loaded"):
        pickle.dumps(loaded)
    remove_files(tmp_path)
    with pytest.raises(drupe.Error, match="can no longer be read"):
        pickle.dumps(loaded)
    for other in pickle.loads(stored), copy.deepcopy(loaded), copy.copy(loaded):
        assert np.array_equal(other(X), loaded(X))


def test_a_file_that_could_change_within_its_clocks_tick_is_kept(tmp_path, monkeypatch):
    onnx.save(layers(), path := tmp_path / "m.onnx")
    monkeypatch.setattr(sources, "MOST_KEPT_BYTES", 0)
    monkeypatch.setattr(sources.time, "time_ns", lambda: path.stat().st_ctime_ns)
    loaded = drupe.load(path)
    onnx.save(layers(seed=5), path)
    assert np.array_equal(again(loaded)(X), loaded(X))


def test_bytes_that_are_overwritten_change_nothing():
    data = bytearray(layers().SerializeToString())
    loaded = drupe.load(memoryview(data))
    data[:] = bytes(len(data))
    assert np.array_equal(again(loaded)(X), loaded(X))


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "winograd", "outputs": ["c1", "scores"]},
        {"precision": "bf16"},
        {"precision": "int8", "calibration": iter([IMAGE]), "outputs": ["sum"]},
    ],
    ids=lambda options: " ".join(options),
)
def test_options_are_kept_here_and_on_another_cpu(options):
    with environment(**BACK_ENDS["portable512"], DRUPE_TEST_FEATURES="vnni,bf16"):
        loaded = drupe.load(network().SerializeToString(), **options)
        stored, expected = pickle.dumps(loaded), loaded.run({"x": IMAGE})
        copied = pickle.loads(stored)
        assert copied.explain({"x": IMAGE}) == loaded.explain({"x": IMAGE})
        assert copied.calibration == loaded.calibration
        assert_same([*copied.run({"x": IMAGE}).values()], [*expected.values()], 0, 0)
    with environment(**BACK_ENDS["portable"]):
        got = pickle.loads(stored).run({"x": IMAGE})
    assert_same([*got.values()], [*expected.values()], atol=0.1)


def test_a_deep_copy_of_a_random_model_has_its_own_stream():
    text = "(float[4] x) => (y) { y = RandomNormalLike <seed = 1.0> (x) }"
    loaded = drupe.load(model(text).SerializeToString())
    copied = copy.deepcopy(loaded)
    assert np.array_equal(copied(X[0, :4]), loaded(X[0, :4]))


@pytest.mark.parametrize("duplicate", [again, copy.deepcopy])
def test_a_session(save, tmp_path, duplicate):
    made, options = layers(), onnxruntime.SessionOptions()
    onnx.helper.set_model_props(made, {"labels": "a b"})
    options.intra_op_num_threads, options.logid = 1, "mine"
    session = InferenceSession(save(made), options, outputs=["a"])
    session.note = [1]
    remove_files(tmp_path)
    copied = duplicate(session)
    for name in ("get_inputs", "get_outputs", "get_modelmeta"):
        assert getattr(copied, name)() == getattr(session, name)()
    kept = copied.get_session_options()
    assert (kept.intra_op_num_threads, kept.logid, copied.note) == (1, "mine", [1])
    assert_same(copied.run(None, {"x": X}), session.run(["a"], {"x": X}), 0, 0)


def test_what_a_sessions_options_changed_is_kept():
    options = SessionOptions()
    options.add_initializer("k", factor := np.array(0, np.float32))
    options.add_free_dimension_override_by_name("n", 3)
    session = InferenceSession(layers().SerializeToString(), options)
    factor[...] = 7
    copied = again(session.model)
    assert copied.inputs[0].shape == (3, 256) and not copied(X).any()


def test_a_later_version_is_refused():
    session = InferenceSession(layers().SerializeToString())
    for each in session, session.model:
        with pytest.raises(drupe.Unsupported, match=r"newer|upgrade"):
            type(each).__new__(type(each)).__setstate__(each.__getstate__() | {"version": 2})

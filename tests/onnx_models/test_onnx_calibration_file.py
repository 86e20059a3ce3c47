"""A calibration that is saved, and loaded again."""

import hashlib
import json
import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import drupe
from drupe.cli import main
from drupe.model.engine import Engine
from support.back_ends import environment
from support.onnx_support import model, network, noise

SAMPLES = [noise(2, 3, 12, 12, seed=n) for n in range(2)]
X = SAMPLES[0] * np.float32(0.9)
NETWORK = network().SerializeToString()
VERSION_1 = Path(__file__).parents[1] / "released/calibration-1"


def int8(source, calibration):
    return drupe.load(source, precision="int8", calibration=calibration)


def bits(outputs):
    return [each.tobytes() for each in outputs]


@pytest.fixture(scope="module", autouse=True)
def vnni():
    with environment(DRUPE_ISA="portable", DRUPE_TEST_FEATURES="vnni"):
        yield


@pytest.fixture(scope="module")
def calibrated(vnni):
    return int8(NETWORK, SAMPLES)


@pytest.fixture
def saved(calibrated, tmp_path):
    calibrated.calibration.save(tmp_path / "ranges.json")
    return tmp_path / "ranges.json"


def test_gives_the_same_model_without_running_it(calibrated, saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(Engine, "run")
        models = [int8(NETWORK, given) for given in (saved, str(saved), calibrated.calibration)]
        session = drupe.onnx.InferenceSession(NETWORK, precision="int8", calibration=saved)
    for each in *models, session.model:
        assert bits(each(X)) == bits(calibrated(X)) != bits(drupe.load(NETWORK)(X))
        assert each.layer_errors == calibrated.layer_errors
        assert each.calibration == calibrated.calibration
    assert json.loads(saved.read_text())["model"] == hashlib.sha256(NETWORK).hexdigest()


def test_the_file_settles_which_layers_are_narrow(calibrated, saved):
    with environment(DRUPE_DISABLE="vnni"):
        assert int8(NETWORK, saved).layer_errors == calibrated.layer_errors
    saved.write_text(saved.read_text().replace('"int8"', '"f32"'))
    with pytest.warns(UserWarning, match="narrowed nothing"):
        wide = int8(NETWORK, saved)
    assert "u8" not in wide.explain({"x": X})


def test_layers_that_share_a_name(tmp_path):
    gain, w = np.float32([3000] + [1] * 63), noise(64, 64) / 8
    text = "(float[n, 64] x) => (y) { a = MatMul(x, u)  r = Relu(a)  y = MatMul(r, v) }"
    made = model(text, u=w * gain, v=w / gain[:, None])
    for node in made.graph.node:
        node.name = 'the "sämé"'
    data, x = made.SerializeToString(), noise(50, 64)
    first = int8(data, [x])
    first.calibration.save(tmp_path / "ranges")
    again = int8(data, tmp_path / "ranges")
    assert [each.dtype for each in again.layer_errors.layers] == ["int8", "f32"]
    assert again(x).tobytes() == first(x).tobytes()


def test_a_layer_does_not_get_the_range_of_a_namesake_that_is_gone(saved):
    found = json.loads(saved.read_text())
    found["layers"].insert(0, found["layers"][0] | {"scale": 100})
    saved.write_text(json.dumps(found))
    with pytest.raises(drupe.InvalidArgument, match="more layers named 'c1'"):
        int8(NETWORK, saved)


def test_it_holds_only_for_the_outputs_that_it_was_made_with(tmp_path):
    """Unless `a` is an output, the pool runs first, and the layer's range is far smaller."""
    text = "(float[1, 64, 4, 4] x) => (y) { a = Conv(x, w)  y = GlobalAveragePool(a) }"
    data = model(text, w=noise(64, 64, 1, 1)).SerializeToString()
    x, path = noise(1, 64, 4, 4), tmp_path / "ranges.json"

    def load(outputs, calibration=path):
        return drupe.load(data, precision="int8", calibration=calibration, outputs=outputs)

    load(None, [x]).calibration.save(path)
    assert load(["y"]).calibration == load(None).calibration
    with pytest.raises(drupe.InvalidArgument, match=r"outputs \('y',\), not \('a', 'y'\)"):
        load(["y", "a"])
    (both := load(["y", "a"], [x])).calibration.save(path)
    assert bits(load(["a", "y"])(x)[::-1]) == bits(both(x))
    assert bits(pickle.loads(pickle.dumps(both))(x)) == bits(both(x))
    with pytest.raises(drupe.InvalidArgument, match="made for the outputs"):
        load(None)


def test_it_matters_which_initializer_a_session_replaces():
    text = "(float[n, 64] x) => (y) { a = MatMul(x, u)  r = Relu(a)  y = MatMul(r, v) }"
    data = model(text, u=noise(64, 64), v=noise(64, 64, seed=1)).SerializeToString()

    def replacing(name, calibration):
        options = drupe.onnx.SessionOptions()
        options.add_initializer(name, noise(64, 64, seed=2) * np.float32(100))
        session = drupe.onnx.InferenceSession(
            data, options, precision="int8", calibration=calibration
        )
        return session.model.calibration

    found = replacing("v", [noise(9, 64)])
    assert replacing("v", found) == found
    with pytest.raises(drupe.InvalidArgument, match="with other weights"):
        replacing("u", found)


def test_version_1_opens():
    narrow = int8(VERSION_1 / "model.onnx", VERSION_1 / "ranges.json")
    assert [each.dtype for each in narrow.layer_errors.layers].count("int8") == 5
    with np.load(VERSION_1 / "call.npz") as call:
        for name, got in narrow.run({"x": call["x"]}).items():  # f32's differ by 1%
            assert np.linalg.norm(got - call[name]) < 1e-3 * np.linalg.norm(call[name])


def test_another_model_is_refused(saved):
    other_weights = network(b6=noise(10, seed=9)).SerializeToString()
    for other in other_weights, NETWORK.replace(b"Relu", b"Tanh"):
        with pytest.raises(drupe.InvalidArgument, match=r"ranges\.json belongs to another model"):
            int8(other, saved)


def test_external_data_is_part_of_the_model(tmp_path):
    path, data = tmp_path / "model.onnx", tmp_path / "weights"
    onnx.save(network(), path, save_as_external_data=True, location=data.name)
    calibration = int8(path, SAMPLES).calibration
    assert int8(path, calibration).calibration == calibration
    data.write_bytes(data.read_bytes()[:-4] + bytes(4))
    with pytest.raises(drupe.InvalidArgument, match="with other weights"):
        int8(path, calibration)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_editors_and_tools_save_it(calibrated, saved, encoding):
    found = json.loads(saved.read_text(), parse_int=float)
    for layer in found["layers"]:
        if "scale" in layer:
            layer["scale"] = float(f"{layer['scale']:.9g}")
    text = json.dumps(found | {"note": "mine"}, indent="\t", sort_keys=True)
    saved.write_text(text, encoding, newline="\r\n")
    assert int8(NETWORK, saved).calibration == calibrated.calibration


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("{", "", r"not JSON \(.*line 2"),
        ("drupe-calibration", "other", 'lacks "format"'),
        ('"version": 1', '"version": 2', "has version 2, and this Drupe reads 1"),
        ('"version": 1', '"version": true', '"version" is true'),
        ('"model": "', '"model": "x', "64 hexadecimal digits"),
        ('"outputs": [', '"outputs": [1, ', "a list of names"),
        ('"layers": [', '"layers": [3, ', r"layers\[0\]: it must be an object"),
        ('"scale": ', '"scale": -', r'layers\[0\]: "scale" is -0\.'),
        ('"scale": ', '"scale": NaN, "x": ', '"scale" is NaN'),
        ('"scale": ', '"scale": 1, "scale": ', '"scale" is given twice'),
        ('"scale"', '"Scale"', '"scale" is missing'),
        ('"zero_point": ', '"zero_point": 256, "x": ', "0 to 255"),
        ('"int8"', '"int4"', '"dtype" is "int4"'),
        ('"c2"', '"c9"', "lacks the layer Conv 'c2'"),
    ],
)
def test_bad_content_is_named(saved, old, new, words):
    saved.write_text(saved.read_text().replace(old, new, 1))
    with pytest.raises(drupe.Error, match=words):
        int8(NETWORK, saved)


@pytest.mark.parametrize(
    ("data", "words"),
    [(b"", "empty"), (NETWORK, "not JSON"), (b"[" * 10**5, "not JSON"), (b"\x93NUMPY", "arrays")],
    ids=["empty", "model", "deep", "arrays"],
)
def test_other_files_are_named(saved, data, words):
    saved.write_bytes(data)
    with pytest.raises(drupe.InvalidArgument, match=rf"ranges\.json: .*{words}"):
        int8(NETWORK, saved)


def test_saving_is_atomic_and_keeps_links_and_modes(calibrated, saved, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    text, link = saved.read_text(), saved.with_name("link")
    link.symlink_to(saved)
    saved.write_text("before")
    saved.chmod(0o640)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*link"):
        patch.setattr(os, "fsync", full)
        calibrated.calibration.save(link)
    assert saved.read_text() == "before" and len(list(saved.parent.iterdir())) == 2
    calibrated.calibration.save(link)
    assert (saved.read_text(), saved.stat().st_mode & 0o777) == (text, 0o640) and link.is_symlink()


def test_the_command_line(calibrated, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(NETWORK)
    for name, array in zip(("a.npy", "b.data", "x.npy"), (*SAMPLES, X), strict=True):
        with open(name, "wb") as file:
            np.save(file, array)

    def command(words, files):
        return main(f"{words} --precision int8 --calibration {files}".split())

    assert command("explain m.onnx --save-calibration r.json", "a.npy b.data") == 0
    assert command("run m.onnx x.npy -o y.npz", "r.json") == 0
    with np.load("y.npz") as outputs:
        assert bits(outputs.values()) == bits(calibrated(X))
    assert command("run m.onnx x.npy", "a.npy r.json") == 2
    assert "must be given alone" in capsys.readouterr().err

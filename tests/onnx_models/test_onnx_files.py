"""Stored tensors, external data, and files that are damaged or claim too much."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import drupe
from drupe.onnx import limits
from support.onnx_support import assert_same, model, noise

ADD = "(float[3] x) => (float[3] y) { y = Add(x, w) }"
W = noise(3)


def refused(made, words, kind=drupe.InvalidArgument):
    with pytest.raises(kind, match=re.escape(words)):
        drupe.load(made.SerializeToString() if isinstance(made, onnx.ModelProto) else made)


def external(folder, **entries):
    made = model(ADD)
    tensor = made.graph.initializer.add(name="w", dims=[3], data_type=TensorProto.FLOAT)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(made.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_from_the_models_folder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(b"12345" + W.tobytes() + b"6")
    path = external(tmp_path, location="data/w.bin", offset=5, length=12)
    assert_same(drupe.load(path)(W), 2 * W)
    refused(path.read_bytes(), "must be loaded by its path")


def test_external_data_elsewhere_is_refused(tmp_path):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path / "w.bin")
    for location in ("../w.bin", tmp_path / "w.bin", "link"):
        refused(external(folder, location=location), "outside the model's folder")


def test_a_linked_model_finds_its_linked_data(tmp_path):
    """As in Hugging Face's cache, where both are links into one folder."""
    external(tmp_path / "blobs", location="w.bin")
    (tmp_path / "blobs/123").write_bytes(W.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to("../blobs/model.onnx")
    (tmp_path / "snapshot/w.bin").symlink_to("../blobs/123")
    assert_same(drupe.load(tmp_path / "snapshot/model.onnx")(W), 2 * W)


@pytest.mark.parametrize(
    ("target", "is_read"),
    [
        ("hub/blobs/cd/data", True),
        ("hub/models--a--other/blobs/data", True),
        ("hub/notes", False),
        ("hub/private/blobs/data", False),
        ("blobs/data", False),
    ],
)
def test_links_may_lead_to_any_blob_of_the_models_cache(tmp_path, target, is_read):
    folder, data = tmp_path / "hub/models--a--b/snapshots/1/onnx", tmp_path / target
    for each in (folder, data.parent, tmp_path / "hub/blobs"):
        each.mkdir(parents=True, exist_ok=True)
    data.write_bytes(W.tobytes())
    (folder / "model.onnx").symlink_to(external(tmp_path / "hub/blobs/ab", location="w.bin"))
    (folder / "w.bin").symlink_to(data)
    if is_read:
        assert_same(drupe.load(folder / "model.onnx")(W), 2 * W)
    else:
        refused(folder / "model.onnx", "outside the model's folder")
    external(tmp_path / "hub/blobs/ab", location=f"../../../../../{target}")
    refused(folder / "model.onnx", "outside the model's folder")


def test_external_data_without_a_length_is_as_long_as_its_tensor(tmp_path):
    (tmp_path / "w.bin").write_bytes(b"1234" + W.tobytes() + b"another tensor")
    assert_same(drupe.load(external(tmp_path, location="w.bin", offset=4))(W), 2 * W)
    made = model("(float[3] x) => (y) { t = Cast <to = 1> (w)  y = Add(x, t) }", opset=21)
    tensor = made.graph.initializer.add(name="w", dims=[3], data_type=TensorProto.UINT4)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="w.bin")
    (tmp_path / "model.onnx").write_bytes(made.SerializeToString())
    assert_same(drupe.load(tmp_path / "model.onnx")(W), W + np.float32([1, 3, 2]))


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "absent"}, "'absent' is not in"),
        ({"location": "."}, "'.' is not in"),
        ({}, "not the name of a file"),
        ({"location": "w.bin", "length": 2**60}, "w.bin has 12 bytes"),
        ({"location": "w.bin", "offset": -4}, "w.bin has 12 bytes"),
        ({"location": "w.bin", "offset": 4}, "12 bytes from 4 on, but w.bin has 12 bytes"),
        ({"location": "w.bin", "length": 8}, "takes 12 bytes, not 8"),
        ({"location": "w.bin", "offset": "four"}, "not a number"),
    ],
)
def test_wrong_external_data_names_the_tensor(tmp_path, entries, words):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    with pytest.raises(drupe.InvalidArgument, match=f"initializer 'w': .*{re.escape(words)}"):
        drupe.load(external(tmp_path, **entries))


def test_weights_in_every_form():
    typed, sparse = model(ADD), model(ADD)
    typed.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, [3], W))
    values = helper.make_tensor("w", TensorProto.FLOAT, [1], [5])
    indices = helper.make_tensor("i", TensorProto.INT64, [1], [2])
    sparse.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    assert_same(drupe.load(typed.SerializeToString())(W), 2 * W)
    assert_same(drupe.load(sparse.SerializeToString())(W), W + np.float32([0, 0, 5]))
    sparse.graph.sparse_initializer[0].dims[0] = 2**33
    refused(sparse, f"limit of {limits.SPARSE_BYTES} bytes")


def test_a_large_file_gives_the_same_tensors(tmp_path):
    """Its tensors are read straight from the file."""
    big = {name: noise(600, 600, seed=n) for n, name in enumerate("ab")}
    made = model("(float[600] x) => (y) { t = Add(a, x)  y = Sub(t, b) }", **big)
    data = made.SerializeToString()
    (tmp_path / "m.onnx").write_bytes(data)
    for source in (tmp_path / "m.onnx", data):
        assert_same(drupe.load(source)(noise(600)), big["a"] + noise(600) - big["b"])
    for cut in (100, len(data) // 3, len(data) - 20):
        refused(data[:cut], "damaged")


def test_an_initializer_that_is_an_input_may_be_given():
    made = model("(float[3] x, float[3] w) => (float[3] y) { y = Add(x, w) }", w=W)
    loaded = drupe.load(made.SerializeToString())
    assert [port.name for port in loaded.inputs] == ["x"]
    assert_same(loaded(W), 2 * W)
    assert_same(loaded.run({"x": W, "w": -W})["y"], 0 * W)
    made.ir_version = 3  # which had to list them all
    assert not drupe.load(made.SerializeToString()).optional_inputs


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = Add(x, absent)", "Add 'y': nothing gives 'absent' a value"),
        ("y = Add(x)", "Add 'y': it cannot have 1 inputs"),
        ("y = Add(x, i)", "Add 'y': its input 'i' is int64, but another is float32"),
        ("y = Sigmoid(i)", "its input 'i' cannot be int64"),
        ("y = Concat(x, x)", "its attribute 'axis' is missing"),
        ("y = Concat <axis = 0.5> (x, x)", "'axis' must be of type int"),
        ("y = Relu <alpha = 0.5> (x)", "it has no attribute 'alpha'"),
        ("y = Cast <to = 99> (x)", "99 is not an element type"),
        ("y = Relu(x)  y = Neg(x)", "'y' is given a value twice"),
        ("y = Relu(t)  t = Neg(y)", "depends on its own output"),
        ("t = Relu(x)", "output 'y': nothing gives 'y' a value"),
        ("y = Neg(i)", "output 'y': it is declared as float32, but is int64"),
        ("y = other.Relu(x)", "no opset for its domain 'other'"),
    ],
)
def test_a_wrong_node_is_named(body, words):
    refused(model(f"(float[3] x, int64[3] i) => (float[3] y) {{ {body} }}"), words)


def test_what_is_not_offered():
    text = "(float[3] x) => (float[3] y) {{ y = {}(x, x) }}".format
    refused(model(text("Blend")), "Blend 'y': no such operator", drupe.Unsupported)
    refused(model(text("Add"), opset=6), "Add 'y': its form before opset 7", drupe.Unsupported)
    refused(model(text("Add"), opset=999), "opset 999 is newer", drupe.Unsupported)


def test_all_missing_operators_are_listed():
    made = model(
        """(float[3] x, bool c) => (float[3] y) {
            a = Blend(x)  b = own.Twice(a)
            y = If(c) <then_branch = t () => (p) { p = own.Stir(b) },
                       else_branch = e () => (q) { q = Blend(b) }>
        }""",
        functions='<domain: "own", opset_import: ["": 17]> Twice (u) => (v) { v = Shake(u) }',
        domains=["own"],
    )
    refused(made, "These operators are missing: Blend, Shake, own.Stir", drupe.Unsupported)


def test_what_is_no_model(tmp_path):
    refused(b"", "it has no graph")
    refused(b"version https://git-lfs.github.com/spec/v1\n", "not an ONNX model")
    refused(3, "a path or bytes, not int")
    with pytest.raises(FileNotFoundError):
        drupe.load(tmp_path / "absent.onnx")
    with open(tmp_path / "huge.onnx", "wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    refused(tmp_path / "huge.onnx", "larger than the limit")


@pytest.mark.parametrize(
    ("dims", "words"),
    [
        ([2**40, 2**40], f"limit of {limits.ELEMENTS} elements"),
        ([2**33], "takes 34359738368 bytes, not 12"),
        ([-3, -1], "negative size"),
        ([1] * 40 + [3], f"the limit is {limits.RANK}"),
    ],
)
def test_absurd_dims(dims, words):
    made = model(ADD, w=W)
    made.graph.initializer[0].dims[:] = dims
    refused(made, words)


def test_absurd_nesting():
    def nested(depth):
        text = "y0 = Neg(x)"
        for n in range(depth):
            branches = f"then_branch = a () => (y{n}) {{ {text} }}, else_branch = b () => (x) {{}}"
            text = f"y{n + 1} = If <{branches}> (c)"
        return model(f"(bool c, float[3] x) => (float[3] y{depth}) {{ {text} }}")

    assert_same(drupe.load(nested(limits.NESTING).SerializeToString())(True, W), -W)
    refused(nested(limits.NESTING + 1), f"deeper than the limit of {limits.NESTING}")


def test_functions_that_stand_for_too_much():
    def calling(bodies):
        header = '<domain: "own", opset_import: ["": 17, "own": 1]>'
        functions = "".join(f"{header} f{n} (x) => (y) {{ {b} }}" for n, b in enumerate(bodies))
        return model("(float[3] x) => (float[3] y) { y = own.f0(x) }", 17, functions, ["own"])

    doubling = [f"t = own.f{n + 1}(x)  y = own.f{n + 1}(t)" for n in range(22)]
    refused(calling([*doubling, "y = Neg(x)"]), f"limit of {limits.NODES} nodes")
    refused(calling(["y = own.f0(x)"]), f"deeper than the limit of {limits.NESTING}")


def test_what_a_model_does_not_need_is_not_imported(tmp_path):
    onnx.save(model(ADD, w=W), tmp_path / "m.onnx")
    program = """if True:
        import sys, drupe
        assert "onnx" not in sys.modules
        drupe.onnx.InferenceSession(sys.argv[1]).run(None, {"x": [1, 2, 3]})
        unused = {"torch", "onnxruntime", "onnx.reference", "drupe.graph.operators.numpy_only"}
        assert not unused & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "m.onnx"], check=True)

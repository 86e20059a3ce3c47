"""Drupe's decoder reads what the protobuf package reads."""

import errno
import gzip
import io
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from onnx import helper

import drupe
from drupe.onnx import messages, wire
from support.onnx_support import model, noise

KINDS = {
    FieldDescriptor.TYPE_FLOAT: "float",
    FieldDescriptor.TYPE_DOUBLE: "double",
    FieldDescriptor.TYPE_STRING: "text",
    FieldDescriptor.TYPE_BYTES: "bytes",
}


def read(kind, data):
    return wire.Reader(io.BytesIO(data), lambda *_: None).merge(kind(), 0, len(data))


def test_the_fields_are_those_of_the_package():
    pending, seen = [(messages.ModelProto, onnx.ModelProto.DESCRIPTOR)], set()
    while pending:
        kind, descriptor = pending.pop()
        seen.add(kind)
        for name, field in kind.FIELDS.items():
            own = descriptor.fields_by_name[name]
            assert (field.number, field.is_repeated) == (own.number, own.is_repeated), name
            if not own.message_type:
                assert field.kind == KINDS.get(own.type, "int"), name
            elif (inner := getattr(messages, field.kind)) not in seen:
                pending.append((inner, own.message_type))
    assert seen == set(wire.Message.__subclasses__())
    codes = {name: code for name, code in vars(messages.AttributeType).items() if name.isupper()}
    assert codes | {"UNDEFINED": 0} == dict(onnx.AttributeProto.AttributeType.items())


@pytest.mark.parametrize("count", [0, 3, 100, 30_000])  # the last makes fields longer than a window
def test_a_message_decodes_to_what_was_encoded(count):
    rng = np.random.default_rng(count)
    ints = (rng.integers(-(2**63), 2**63, count) >> rng.integers(0, 64, count)).tolist()
    reals = noise(count).tolist()
    tensor = onnx.TensorProto(
        dims=[count, -1],
        float_data=reals,
        double_data=reals,
        int64_data=ints,
        int32_data=[each >> 32 for each in ints],
        raw_data=rng.bytes(4 * count),
        string_data=[b"", b"\xff" * 4 * count],
    )
    attributes = [
        onnx.AttributeProto(name="é" * 2 * count, ints=ints, floats=reals, i=-3, f=0.25, type=7),
        onnx.AttributeProto(t=tensor),
    ]
    node = onnx.NodeProto(input=["", "x"], attribute=attributes)
    graph = onnx.GraphProto(node=[node], initializer=[tensor])
    unread = onnx.GraphProto(value_info=[onnx.ValueInfoProto(name="v" * 4 * count)])
    data = unread.SerializeToString() + graph.SerializeToString()
    for decoded in read(messages.GraphProto, data), wire.decode(messages.GraphProto, data):
        assert onnx.GraphProto(**decoded.keywords()) == graph


def test_any_list_of_numbers_may_be_packed_or_not():
    packed_dims, float_of_1 = b"\x0a\x02\x01\x03", b"\x25\x00\x00\x80\x3f"
    rest = onnx.TensorProto(name="w", data_type=1, float_data=[2, 3]).SerializeToString()
    tensor = packed_dims + float_of_1 + rest
    graph = b"\x2a" + bytes([len(tensor)]) + tensor
    # A message that is given twice has the fields of both, as the graph has here.
    data = model("(float[3] x) => (y) { y = Add(x, w) }").SerializeToString()
    data += b"\x3a" + bytes([len(graph)]) + graph
    assert drupe.load(data)(np.zeros(3, np.float32)).tolist() == [[1, 2, 3]]


def test_damaged_bytes_are_read_or_refused_as_the_package_does():
    tensor = helper.make_tensor("w", onnx.TensorProto.INT64, [3], [-1, 300, 5])
    tensor.float_data.extend([1, 2])
    whole, rng = tensor.SerializeToString(), np.random.default_rng(0)
    for _ in range(2000):
        data = bytearray(whole[: rng.integers(len(whole) - 3, len(whole) + 8)])
        data[rng.integers(len(data))] = rng.integers(256)
        try:
            wanted = onnx.TensorProto.FromString(data)
        except DecodeError:
            wanted = None
        try:
            got = read(messages.TensorProto, bytes(data))
        except wire.DecodeError:
            assert wanted is None, data
        else:  # a fault in a field that Drupe steps over goes unseen
            listed = got.keywords().get("int64_data", [])
            assert wanted is None or (listed, [*got.dims]) == (wanted.int64_data, wanted.dims), data


def test_a_file_that_shrinks_while_it_is_read_is_refused(tmp_path):
    data = onnx.TensorProto(raw_data=bytes(1 << 20)).SerializeToString()
    (path := tmp_path / "tensor").write_bytes(data[:-1])
    with path.open("rb") as file, pytest.raises(wire.DecodeError):
        wire.Reader(file, lambda *_: None).merge(messages.TensorProto(), 0, len(data))


def test_messages_nest_only_so_deeply():
    kind = inner = onnx.TypeProto()
    for _ in range(60):
        inner = inner.sequence_type.elem_type
    inner.tensor_type.elem_type = 1
    with pytest.raises(wire.DecodeError):
        read(messages.TypeProto, kind.SerializeToString())


def test_a_tensor_that_finds_no_room_is_a_memory_error(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr(wire.mmap, "mmap", refuse)
    with pytest.raises(MemoryError):
        read(messages.TensorProto, onnx.TensorProto(raw_data=bytes(1 << 17)).SerializeToString())


def test_files_that_are_taken_for_models_are_named(tmp_path):
    made = model("(float[2] x) => (y) { y = Relu(x) }")
    for suffix in "json", "textproto", "onnxtxt":
        onnx.save(made, path := tmp_path / f"model.{suffix}")
        with pytest.raises(drupe.InvalidArgument, match="it is text"):
            drupe.load(path)
    for kind, data in {
        "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
        "a web page": b"\n<!DOCTYPE html><html></html>",
        "an archive": gzip.compress(made.SerializeToString()),
        "a library": Path(sys.executable).read_bytes()[:64],
    }.items():
        with pytest.raises(drupe.InvalidArgument, match=f"it is {kind}"):
            drupe.load(data)

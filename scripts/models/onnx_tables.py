"""Rewrites runtime/drupe/onnx/tables from the onnx package: what the importer needs to know of it.

Run it when limits.NEWEST_OPSETS grows, or when the importer reads another field.
"""

import json
from pathlib import Path

import onnx
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto

from drupe.onnx import limits, package

TABLES = Path(__file__).resolve().parents[2] / "runtime/drupe/onnx/tables"
# Protobuf steps over the other fields, and keeps their bytes.
FIELDS = {
    "AttributeProto": "name ref_attr_name type f i s t g sparse_tensor tp floats ints strings",
    "FunctionProto": "name input output attribute_proto node opset_import domain overload",
    "GraphProto": "node name initializer sparse_initializer doc_string input output",
    "ModelProto": """ir_version opset_import producer_name domain model_version doc_string graph
        metadata_props functions""",
    "NodeProto": "input output name op_type domain overload attribute",
    "OperatorSetIdProto": "domain version",
    "SparseTensorProto": "values indices dims",
    "StringStringEntryProto": "key value",
    "TensorProto": """dims data_type segment float_data int32_data string_data int64_data name
        raw_data external_data data_location double_data uint64_data""",
    "TensorShapeProto": "dim",
    "TypeProto": "tensor_type sequence_type map_type optional_type sparse_tensor_type opaque_type",
    "ValueInfoProto": "name type",
}


def messages() -> bytes:
    """A serialised FileDescriptorProto."""
    whole = FileDescriptorProto.FromString(onnx.ModelProto.DESCRIPTOR.file.serialized_pb)
    kept = [
        DescriptorProto(
            name=message.name,
            field=[each for each in message.field if each.name in FIELDS[message.name].split()],
            nested_type=message.nested_type,
            enum_type=[each for each in message.enum_type if each.name != "DataType"],
            oneof_decl=message.oneof_decl,
        )
        for message in whole.message_type
        if message.name in FIELDS
    ]
    file = FileDescriptorProto(name="onnx.proto", package="onnx", message_type=kept)
    return file.SerializeToString()


def schemas() -> bytes:
    """A line for each form of an operator, the oldest first: its domain, its name and its entry."""
    every = onnx.defs.get_all_schemas_with_history()
    return "".join(
        f"{each.domain}\t{each.name}\t{json.dumps(package.entry_of(each), separators=(',', ':'))}\n"
        for each in sorted(every, key=lambda each: (each.domain, each.name, each.since_version))
        if each.since_version <= limits.newest_opset(each.domain)
    ).encode()


if __name__ == "__main__":
    (TABLES / "messages.binpb").write_bytes(messages())
    (TABLES / "schemas.tsv").write_bytes(schemas())

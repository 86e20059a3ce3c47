"""The messages of onnx.proto, with only the fields that Drupe reads.

A message that is left out is None where that tells something. Elsewhere it is an empty one, which
all share, so that must not be changed.
"""

from collections.abc import Sequence
from typing import Any

from .wire import Message, repeated, single

EXTERNAL = 1  # a tensor's `data_location`


class AttributeType:
    FLOAT, INT, STRING, TENSOR, GRAPH = 1, 2, 3, 4, 5
    FLOATS, INTS, STRINGS, TENSORS, GRAPHS = 6, 7, 8, 9, 10
    SPARSE_TENSOR, SPARSE_TENSORS, TYPE_PROTO, TYPE_PROTOS = 11, 12, 13, 14


class StringStringEntryProto(Message):
    key: str = single(1, "text", "")
    value: str = single(2, "text", "")


class OperatorSetIdProto(Message):
    domain: str = single(1, "text", "")
    version: int = single(2, "int", 0)


# Tensors.


class TensorProto(Message):
    dims: Sequence[int] = repeated(1, "int")
    data_type: int = single(2, "int", 0)
    segment: "Unread | None" = single(3, "Unread")
    float_data: Sequence[Any] = repeated(4, "float", bulky=True)
    int32_data: Sequence[Any] = repeated(5, "int", bulky=True)
    string_data: Sequence[bytes] = repeated(6, "bytes")
    int64_data: Sequence[Any] = repeated(7, "int", bulky=True)
    name: str = single(8, "text", "")
    raw_data: Any = single(9, "bytes", bulky=True)
    double_data: Sequence[Any] = repeated(10, "double", bulky=True)
    uint64_data: Sequence[Any] = repeated(11, "int", bulky=True)
    external_data: Sequence[StringStringEntryProto] = repeated(13, "StringStringEntryProto")
    data_location: int = single(14, "int", 0)


class SparseTensorProto(Message):
    values: TensorProto = single(1, "TensorProto", TensorProto())
    indices: TensorProto = single(2, "TensorProto", TensorProto())
    dims: Sequence[int] = repeated(3, "int")


# Types.


class Unread(Message):
    """Stands for a message of which it matters only whether it is there."""


class Dimension(Message):
    dim_value: int | None = single(1, "int")
    dim_param: str = single(2, "text", "")
    denotation: str = single(3, "text", "")


class TensorShapeProto(Message):
    dim: Sequence[Dimension] = repeated(1, "Dimension")


class TensorType(Message):
    elem_type: int = single(1, "int", 0)
    shape: TensorShapeProto | None = single(2, "TensorShapeProto")


class TypeProto(Message):
    tensor_type: TensorType | None = single(1, "TensorType")
    sequence_type: "ContainerType | None" = single(4, "ContainerType")
    map_type: "MapType | None" = single(5, "MapType")
    opaque_type: Unread | None = single(7, "Unread")
    sparse_tensor_type: Unread | None = single(8, "Unread")
    optional_type: "ContainerType | None" = single(9, "ContainerType")


class ContainerType(Message):
    elem_type: TypeProto = single(1, "TypeProto", TypeProto())


class MapType(Message):
    key_type: int = single(1, "int", 0)
    value_type: TypeProto = single(2, "TypeProto", TypeProto())


class ValueInfoProto(Message):
    name: str = single(1, "text", "")
    type: TypeProto = single(2, "TypeProto", TypeProto())


# Graphs.


class AttributeProto(Message):
    IS_SHARED = True  # a model has few different ones

    name: str = single(1, "text", "")
    f: float = single(2, "float", 0.0)
    i: int = single(3, "int", 0)
    s: bytes = single(4, "bytes", b"")
    t: TensorProto = single(5, "TensorProto", TensorProto())
    g: "GraphProto | None" = single(6, "GraphProto")
    floats: Sequence[float] = repeated(7, "float")
    ints: Sequence[int] = repeated(8, "int")
    strings: Sequence[bytes] = repeated(9, "bytes")
    tp: TypeProto = single(14, "TypeProto", TypeProto())
    type: int = single(20, "int", 0)
    ref_attr_name: str = single(21, "text", "")
    sparse_tensor: SparseTensorProto = single(22, "SparseTensorProto", SparseTensorProto())


class NodeProto(Message):
    input: Sequence[str] = repeated(1, "text")
    output: Sequence[str] = repeated(2, "text")
    name: str = single(3, "text", "")
    op_type: str = single(4, "text", "")
    attribute: Sequence[AttributeProto] = repeated(5, "AttributeProto")
    domain: str = single(7, "text", "")
    overload: str = single(8, "text", "")


class GraphProto(Message):
    node: Sequence[NodeProto] = repeated(1, "NodeProto")
    name: str = single(2, "text", "")
    initializer: Sequence[TensorProto] = repeated(5, "TensorProto")
    doc_string: str = single(10, "text", "")
    input: Sequence[ValueInfoProto] = repeated(11, "ValueInfoProto")
    output: Sequence[ValueInfoProto] = repeated(12, "ValueInfoProto")
    sparse_initializer: Sequence[SparseTensorProto] = repeated(15, "SparseTensorProto")


class FunctionProto(Message):
    name: str = single(1, "text", "")
    input: Sequence[str] = repeated(4, "text")
    output: Sequence[str] = repeated(5, "text")
    node: Sequence[NodeProto] = repeated(7, "NodeProto")
    opset_import: Sequence[OperatorSetIdProto] = repeated(9, "OperatorSetIdProto")
    domain: str = single(10, "text", "")
    attribute_proto: Sequence[AttributeProto] = repeated(11, "AttributeProto")
    overload: str = single(13, "text", "")


class ModelProto(Message):
    ir_version: int = single(1, "int", 0)
    producer_name: str = single(2, "text", "")
    domain: str = single(4, "text", "")
    model_version: int | None = single(5, "int")
    doc_string: str = single(6, "text", "")
    graph: GraphProto = single(7, "GraphProto", GraphProto())
    opset_import: Sequence[OperatorSetIdProto] = repeated(8, "OperatorSetIdProto")
    metadata_props: Sequence[StringStringEntryProto] = repeated(14, "StringStringEntryProto")
    functions: Sequence[FunctionProto] = repeated(25, "FunctionProto")

"""Operators that the specification defines by others. The onnx package writes those out."""

from ..graph.ir import Value
from . import package, wire
from .dtypes import CODES
from .messages import AttributeProto, FunctionProto, NodeProto


def definition(
    proto: NodeProto,
    since: int,
    version: int,
    inputs: list[Value | None],
    given: dict[str, AttributeProto],
) -> FunctionProto | None:
    """The specification's function for this node, with its attributes' defaults."""
    onnx = package.onnx_for(proto.op_type)
    source = package.require_schema(proto.op_type, since, "")
    node = onnx.NodeProto(op_type=proto.op_type, output=proto.output)
    node.input.extend(
        name if value else "" for name, value in zip(proto.input, inputs, strict=True)
    )
    types = [
        onnx.helper.make_tensor_type_proto(CODES[value.dtype], None)
        if value and value.dtype is not None
        else onnx.TypeProto(sequence_type={}) if value else onnx.TypeProto()
        for value in inputs
    ]  # fmt: skip
    try:
        for name, attribute in given.items():
            node.attribute.add(**attribute.keywords() | {"name": name})
        if source.has_function:
            opset = max(n for n in source.function_opset_versions if n <= version)
            body = source.get_function_with_opset_version(opset)
        else:
            opset = max(n for n in source.context_dependent_function_opset_versions if n <= version)
            body = source.get_context_dependent_function_with_opset_version(
                opset, node.SerializeToString(), [each.SerializeToString() for each in types]
            )
    except (ValueError, RuntimeError, onnx.defs.SchemaError):
        return None
    function = wire.decode(FunctionProto, body)
    defaults = [formal.default_value for formal in source.attributes.values()]
    function.attribute_proto = [
        *function.attribute_proto,
        *(wire.decode(AttributeProto, each.SerializeToString()) for each in defaults if each.type),
    ]
    return function if function.node else None

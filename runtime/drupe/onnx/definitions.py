"""Operators that the specification defines by others. The onnx package writes those out."""

from ..graph.ir import Value
from . import messages, package
from .dtypes import CODES
from .messages import Proto


def definition(
    proto: Proto, since: int, version: int, inputs: list[Value | None], given: dict[str, Proto]
) -> Proto | None:
    """The specification's function for this node, with its attributes' defaults."""
    onnx = package.onnx_for(proto.op_type)
    source = package.require_schema(proto.op_type, since, "")
    node = onnx.NodeProto(op_type=proto.op_type, output=proto.output)
    node.input.extend(
        name if value else "" for name, value in zip(proto.input, inputs, strict=True)
    )
    for name, attribute in given.items():
        _append(node.attribute, name, attribute)
    types = [
        onnx.helper.make_tensor_type_proto(CODES[value.dtype], None)
        if value and value.dtype is not None
        else onnx.TypeProto(sequence_type={}) if value else onnx.TypeProto()
        for value in inputs
    ]  # fmt: skip
    try:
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
    function = messages.Function.FromString(body)
    for name, formal in source.attributes.items():
        if formal.default_value.type:
            _append(function.attribute_proto, name, formal.default_value)
    return function if function.node else None


def _append(attributes: Proto, name: str, attribute: Proto) -> None:
    """By way of bytes, as the package's messages and Drupe's are of different classes."""
    added = attributes.add()
    added.MergeFromString(attribute.SerializeToString())
    added.name = name

"""Says older opsets' operators in the latest one's terms, and spells out those that have a cheap
form in other operators.

A rule takes a node that has passed its own opset's check. It changes the node and returns None, or
adds other nodes and returns the values that stand for the node's outputs.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..errors import InvalidArgument, Unsupported
from ..graph.ir import Node, Value, constant
from ..graph.operators import OPAQUE
from .builder import Builder, integers

Replacement: TypeAlias = Sequence[Value | None] | None
Rule: TypeAlias = Callable[[Builder, Node, int], Replacement]
RULES: dict[str, Rule] = {}


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def operand(node: Node, index: int = 0) -> Value:
    value = node.input(index)
    if value is None:
        raise InvalidArgument(f"its input {index} is missing")
    return value


def _to_inputs(node: Node, *names: str, dtype: Any = np.int64) -> None:
    """Attributes that later opsets take as inputs."""
    for name in names:
        given = node.attributes.pop(name, None)
        node.inputs.append(None if given is None else constant(given, name, dtype))
    while node.inputs[-1] is None:
        node.inputs.pop()


@rule("ReduceL1", "ReduceL2", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin")
@rule("ReduceProd", "ReduceSum", "ReduceSumSquare", "Squeeze", "Unsqueeze")
def _axes(add: Builder, node: Node, version: int) -> None:
    if node.attributes.get("axes") == () and node.op != "Unsqueeze":
        del node.attributes["axes"]  # none meant all
    _to_inputs(node, "axes")


@rule("ReduceLogSum")
def _log_sum(add: Builder, node: Node, version: int) -> Replacement:
    if (dtype := operand(node).dtype) is None or dtype.kind in "iu":
        return None
    _axes(add, node, version)
    return [add("Log", add("ReduceSum", *node.inputs, **node.attributes))]


@rule("Split")
def _split(add: Builder, node: Node, version: int) -> None:
    _to_inputs(node, "split")
    sizes = node.input(1)
    if sizes is None or (sizes.data is not None and sizes.data.size == 0):
        del node.inputs[1:]
        if node.attributes.setdefault("num_outputs", len(node.outputs)) != len(node.outputs):
            raise InvalidArgument(f"num_outputs is not its {len(node.outputs)} outputs")
    node.attributes["num_outputs"] = len(node.outputs)


@rule("TopK")
def _top_k(add: Builder, node: Node, version: int) -> Replacement:
    if version < 10:
        node.inputs.append(integers(node.attributes.pop("k")))
    return add.several(2, "TopK", *node.inputs, **node.attributes)


@rule("Slice")
def _slice(add: Builder, node: Node, version: int) -> None:
    if version < 10:
        _to_inputs(node, "starts", "ends", "axes")


@rule("Pad")
def _pad(add: Builder, node: Node, version: int) -> None:
    if version < 11:
        _to_inputs(node, "pads")
        _to_inputs(node, "value", dtype=operand(node).dtype)


@rule("Clip")
def _clip(add: Builder, node: Node, version: int) -> None:
    if version < 11:
        _to_inputs(node, "min", "max", dtype=operand(node).dtype)


@rule("Softmax", "LogSoftmax", "Hardmax")
def _softmax(add: Builder, node: Node, version: int) -> Replacement:
    """Before opset 13 it works on all axes from `axis` on, together."""
    axis, x = node.attributes.get("axis", 1), operand(node)
    if version >= 13 or axis == -1:
        return None
    return [add.like(add(node.op, add("Flatten", x, axis=axis), axis=-1), x)]


@rule("Resize", "Upsample")
def _resize(add: Builder, node: Node, version: int) -> Replacement:
    if version < 11:
        _to_inputs(node, "scales", dtype=np.float32)
        x, scales, one = operand(node), operand(node, 1), constant(1, dtype=np.float32)
        mode = node.attributes.get("mode", "nearest").removeprefix("bi")
        how = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
        grows = node.op == "Upsample" or (scales.data is not None and np.all(scales.data >= 1))
        if mode == "nearest" and not grows:  # it rounds up on the axes that shrink
            x = add("Resize", x, None, add("Min", scales, one), nearest_mode="ceil", **how)
            scales = add("Max", scales, one)
        return [add("Resize", x, None, scales, nearest_mode="floor", **how)]
    if node.op == "Upsample":
        raise InvalidArgument("Resize replaced it in opset 10")
    # Opset 11 could leave an input out only by making it empty.
    node.inputs[1:] = [
        None if value and value.data is not None and value.data.size == 0 else value
        for value in node.inputs[1:]
    ]
    if node.attributes.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        add.keep(node)
        node.op = OPAQUE + "Resize"  # opset 13 dropped that mode
        return node.outputs
    return None


@rule("RoiAlign")
def _roi_align(add: Builder, node: Node, version: int) -> Replacement:
    if version >= 16:
        return None
    how = {**node.attributes, "coordinate_transformation_mode": "output_half_pixel"}
    return [add("RoiAlign", *node.inputs, **how)]


@rule("GridSample")
def _grid_sample(add: Builder, node: Node, version: int) -> Replacement:
    """Until opset 20 the modes were bilinear and bicubic."""
    mode = node.attributes.pop("mode", "linear").removeprefix("bi")
    return [add("GridSample", *node.inputs, mode=mode, **node.attributes)]


@rule("DFT")
def _fourier(add: Builder, node: Node, version: int) -> None:
    if version < 20:
        node.attributes.setdefault("axis", 1)


@rule("HammingWindow")
def _hamming(add: Builder, node: Node, version: int) -> None:
    if version < 29:
        node.attributes.update(alpha=25 / 46, beta=21 / 46)


def check_attention(node: Node) -> None:
    # The schema lets the mask be of integers, but does not say what they mean.
    if (mask := node.input(3)) and mask.dtype is not None and mask.dtype.kind in "iu":
        raise Unsupported(f"a mask of {mask.dtype} is not offered")
    # It is then not inlined, and onnx.reference gives a wrong fourth output.
    if any(node.outputs[3:]) and any(value.dtype is None for value in node.reads()):
        raise Unsupported("its fourth output is not offered for inputs out of a sequence")


@rule("Scatter")
def _scatter(add: Builder, node: Node, version: int) -> Replacement:
    return [add("ScatterElements", *node.inputs, **node.attributes)]


@rule("BatchNormalization")
def _batch_normalization(add: Builder, node: Node, version: int) -> Replacement:
    """In training, its further outputs get nodes of their own, as mostly nothing reads them."""
    x, scale, bias, *running = (operand(node, index) for index in range(5))
    how = node.attributes
    trains = how.get("training_mode") if version >= 14 else any(node.outputs[1:])
    epsilon, is_spatial = how.get("epsilon", 1e-5), how.pop("spatial", 1)
    if not is_spatial:  # each element of a sample is a channel
        given = (add("Reshape", each, integers(-1)) for each in node.inputs[1:])
        whole, x, (scale, bias, *running) = x, add("Flatten", x), given
        if len(operand(node, 1).shape or ()) == 1:  # as MXNet's exporter wrote it, for any layer
            x = whole
    elif not trains:
        return None
    y = add(node.op, x, scale, bias, *running, epsilon=epsilon, training_mode=int(bool(trains)))
    results = [y if is_spatial else add.like(y, whole)]
    if not any(node.outputs[1:]):
        return results
    stash = np.float64 if x.dtype == np.float64 else np.float32
    rows, axes = add("Reshape", add("Unsqueeze", x, integers(-1)), integers(0, 0, -1)), (0, 2)
    mean = add("ReduceMean", rows := add.cast(rows, stash), integers(*axes))
    squares = add("Pow", add("Sub", rows, mean), constant(2, dtype=stash))
    variance = add("ReduceMean", squares, integers(*axes), keepdims=0)
    mean, momentum = add("Squeeze", mean, integers(*axes)), how.get("momentum", 0.9)
    for old, new in zip(running, (mean, variance), strict=True):
        kept = add("Mul", add.cast(old, stash), add.number(momentum, new))
        results.append(add("Add", kept, add("Mul", new, add.number(1 - momentum, new))))
    # As in ONNX Runtime and cuDNN, `saved_var` is the inverse of the deviation.
    deviation = add("Sqrt", add("Add", variance, add.number(epsilon, variance)))
    results += [mean, add("Reciprocal", deviation)]
    like = operand(node, 3)
    return results[:1] + [add.like(add("CastLike", each, like), like) for each in results[1:]]


@rule("GroupNormalization")
def _group_normalization(add: Builder, node: Node, version: int) -> Replacement:
    """Before opset 21 its scale and bias are for each group, not each channel."""
    if version >= 21:
        return None
    x, groups = operand(node), node.attributes.pop("num_groups")
    grouped = add("Reshape", x, integers(0, groups, -1))
    return [add.like(add("InstanceNormalization", grouped, *node.inputs[1:], **node.attributes), x)]


@rule("MeanVarianceNormalization")
def _standardise(add: Builder, node: Node, version: int) -> Replacement:
    """The specification's function subtracts two squares, which loses the variance's digits."""
    x, axes = operand(node), integers(*node.attributes.get("axes", (0, 2, 3)))
    centred = add("Sub", x, add("ReduceMean", x, axes))
    deviation = add("Sqrt", add("ReduceMean", add("Mul", centred, centred), axes))
    epsilon = add.number(node.attributes.get("epsilon", 1e-9), x)
    return [add("Div", centred, add("Add", deviation, epsilon))]


@rule("Dropout")
def _dropout(add: Builder, node: Node, version: int) -> Replacement:
    x, training = operand(node), node.input(2)
    if training and (training.data is None or training.data.any()):
        return None
    if not any(node.outputs[1:]):
        return [x]
    kept = np.ones(1, bool if version >= 10 else x.dtype)
    return [x, add("ConstantOfShape", add("Shape", x), value=kept)]


@rule("CastLike")
def _cast_like(add: Builder, node: Node, version: int) -> Replacement:
    to = operand(node, 1).dtype
    return None if to is None else [add("Cast", operand(node), to=to, **node.attributes)]

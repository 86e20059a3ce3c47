"""Rewrites a captured graph so that each convolution takes in the operations around it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..errors import InvalidArgument
from ..primitives.post_ops import Eltwise
from ._capture import Seen, arguments, aten, pick, seen
from ._conv import Geometry, conv
from ._pooling import split_pooling

_MOST_STEPS = 12  # two layers' steps are then well within one chain of post-ops
_MOST_POOLED = 256  # pixels; with more, reading a weight for each costs more than it saves
_ONE = torch.ones((), dtype=torch.float32, device="cpu")

_ACTIVATIONS = {
    aten.abs.default: "abs",
    aten.exp.default: "exp",
    aten.hardsigmoid.default: "hardsigmoid",
    aten.hardswish.default: "hardswish",
    aten.mish.default: "mish",
    aten.relu.default: "relu",
    aten.sigmoid.default: "logistic",
    aten.silu.default: "swish",
    aten.tanh.default: "tanh",
}
_BINARIES: dict[Any, str] = {
    aten.add.Tensor: "add",
    aten.div.Tensor: "div",
    aten.mul.Tensor: "mul",
    aten.sub.Tensor: "sub",
}


@dataclass
class Layer:
    """A convolution, with the scale and shift of each output channel folded in, in float64."""

    weights: Tensor
    geometry: Geometry
    scale: Tensor
    shift: Tensor

    @classmethod
    def of(cls, weights: Tensor, bias: Any, geometry: Geometry) -> "Layer":
        ones = torch.ones(len(weights), dtype=torch.float64, device="cpu")
        return cls(weights, geometry, ones, ones * (0 if bias is None else bias))

    def then(self, scale: Any, shift: Any) -> "Layer":
        return replace(self, scale=self.scale * scale, shift=self.shift * scale + shift)

    @property
    def is_pointwise(self) -> bool:
        plain = self.geometry.groups == 1 and not any((*self.geometry.before, *self.geometry.after))
        return plain and self.weights.shape[2:] == (1, 1)

    @property
    def is_depthwise(self) -> bool:
        """Of the kind that the Depthwise post-op is."""
        stride, _, _, dilation, groups = self.geometry
        taps = self.weights.shape[-1]
        square = len(set(stride)) == 1 and set(dilation) == {1}
        return square and self.weights.shape == (groups, 1, taps, taps)


@dataclass(eq=False)
class Fused:
    """The target of a node that is one primitive.

    Its steps are the post-ops: an Eltwise, a depthwise Layer, or the kind of a Binary. The node's
    arguments are the source, then an operand for each Binary.
    """

    layer: Layer
    steps: list[Eltwise | Layer | str] = field(default_factory=list)

    def __call__(self, *tensors: Tensor) -> Tensor:
        raise NotImplementedError("a program runs it")


def fuse(graph: Graph) -> None:
    prune(graph)
    for node in list(graph.nodes):
        if node.target is aten.constant_pad_nd.default and not any(arguments(node)["pad"]):
            _substitute(node, node.args[0])
        elif node.target is aten.clone.default:  # in a graph that changes nothing, it does nothing
            node.target, node.kwargs = aten.alias.default, {}
    for node in list(graph.nodes):
        growing = _as_fused(node)
        while growing:
            growing = _take_next(growing)
    prune(graph)
    for node in list(graph.nodes):
        if isinstance(node.target, Fused):
            _take_pointwise_before(node)
        else:
            split_pooling(node)
    prune(graph)


def prune(graph: Graph) -> None:
    for node in reversed(graph.nodes):
        if node.op == "call_function" and not node.users:
            graph.erase_node(node)


def _substitute(node: Node, other: Any) -> None:
    node.replace_all_uses_with(other)
    node.graph.erase_node(node)


def _as_fused(node: Node) -> Node | None:
    """Makes a primitive compute the node, if one can, and returns that primitive's node."""
    if node.target is aten.mean.dim:
        found = _as_pooling(node)
    elif node.target in (aten.addmm.default, aten.mm.default):
        found = _as_linear(node)
    else:
        found = _as_convolution(node)
    if not found:
        return None
    source, layer = found
    was = seen(node)
    if len(was.shape) == layer.weights.dim():
        node.target, node.args, node.kwargs = Fused(layer), (source,), {}
        return node
    ones = (1,) * (layer.weights.dim() - 2)  # a convolution's result has axes for its one pixel
    with node.graph.inserting_before(node):
        pixel = node.graph.create_node("call_function", Fused(layer), (source,), name="pixel")
    pixel.meta["seen"] = Seen((*was.shape, *ones), (was.shape[1], 1, *ones), was.dtype)
    node.target, node.args, node.kwargs = aten.reshape.default, (pixel, was.shape), {}
    return pixel


def _is_f32(value: Any) -> bool:
    return isinstance(value, Node | Tensor) and seen(value).dtype is torch.float32


def _as_convolution(node: Node) -> tuple[Any, Layer] | None:
    """A convolution with constant weights, whether a layer's or torch.nn.functional's."""
    options: Any
    if node.target is conv.registered:
        source, weights, bias, *options = node.args
        geometry = Geometry(*options)
    elif node.target is aten.convolution.default and not arguments(node)["transposed"]:
        source, weights, bias, *options, _, _, groups = node.args
        axes = len(seen(node).shape) - 2
        stride, padding, dilation = (list(each) * (axes // len(each)) for each in options)
        geometry = Geometry(stride, padding, padding, dilation, groups)  # type: ignore[arg-type]
    else:
        return None
    if not (isinstance(weights, Tensor) and _is_f32(node)) or isinstance(bias, Node):
        return None
    if 0 in seen(node).shape or 0 in seen(source).shape:  # type: ignore[arg-type]
        return None
    return _fold_padding(source, Layer.of(weights, bias, geometry))


def _is_fused(value: Any) -> bool:
    return isinstance(value, Node) and isinstance(value.target, Fused)


def _as_pooling(node: Node) -> tuple[Node, Layer] | None:
    """The mean over a convolution's few pixels is a depthwise convolution."""
    given = arguments(node)
    if not (_is_fused(source := given["self"]) and _is_f32(node)):
        return None
    _, channels, *pixels = shape = seen(source).shape
    axes = sorted(axis % len(shape) for axis in given["dim"] or ())
    if axes == list(range(2, len(shape))) and math.prod(pixels) <= _MOST_POOLED:
        layer = Layer.of(_ONE.expand(channels, 1, *pixels), None, _unpadded(pixels, channels))
        return source, layer.then(1 / math.prod(pixels), 0)
    return None


def _as_linear(node: Node) -> tuple[Node, Layer] | None:
    """A linear layer on a convolution's one pixel is a 1x1 convolution."""
    *biases, flat, weights = node.args
    bias = biases[0] if biases else None
    if node.kwargs or not isinstance(flat, Node) or not isinstance(weights, Tensor):
        return None
    if bias is not None and not (isinstance(bias, Tensor) and bias.shape == weights.shape[1:]):
        return None
    source: Any = flat
    while source.target in (aten.reshape.default, aten.alias.default):
        source = source.args[0]
    if _is_fused(source) and seen(source).shape[:2] == seen(flat).shape and weights.numel():
        pixels = seen(source).shape[2:]
        filters = weights.t().view(*weights.shape[::-1], *pixels)
        return source, Layer.of(filters, bias, _unpadded(pixels, groups=1))
    return None


def _unpadded(pixels: Sequence[int], groups: int) -> Geometry:
    ones, zeros = [1] * len(pixels), [0] * len(pixels)
    return Geometry(ones, zeros, zeros, ones, groups)


def _fold_padding(source: Any, layer: Layer) -> tuple[Any, Layer]:
    while isinstance(source, Node) and source.target is aten.constant_pad_nd.default:
        given, geometry = arguments(source), layer.geometry
        count = 2 * len(geometry.stride)
        pads = [*given["pad"], *[0] * count]
        if given["value"] != 0 or min(pads) < 0 or any(pads[count:]):
            break
        before = [a + b for a, b in zip(geometry.before, pads[count - 2 :: -2], strict=True)]
        after = [a + b for a, b in zip(geometry.after, pads[count - 1 :: -2], strict=True)]
        layer = replace(layer, geometry=geometry._replace(before=before, after=after))
        source = given["self"]
    return source, layer


def _take_next(node: Node) -> Node | None:
    """Makes the node's only user compute both, and returns it."""
    fused = node.target
    assert isinstance(fused, Fused)
    if len(node.users) != 1 or len(fused.steps) == _MOST_STEPS:
        return None
    user = result = next(iter(node.users))
    if user.target is aten.native_batch_norm.default:
        result = next(iter(user.users))
        if len(user.users) != 1 or result.target is not pick or result.args[1] != 0:
            return None
    if "seen" not in result.meta or not _is_f32(result) or seen(result).shape != seen(node).shape:
        return None

    operands = node.args
    if not fused.steps and (folded := _fold(fused.layer, user, node)):
        fused.layer = folded
    elif activation := _as_activation(user, node):
        fused.steps.append(activation)
    elif (operand := _operand(user, node)) is not None and _fits_binary(operand, node):
        fused.steps.append(_BINARIES[user.target])
        operands += (operand,)
    elif user.target is not aten.alias.default:
        return None
    result.target, result.args, result.kwargs = fused, operands, {}
    if user is not result:
        node.graph.erase_node(user)
    node.graph.erase_node(node)
    return result


def _operand(user: Node, node: Node) -> Any:
    """The x of `node <kind> x`, if that is what the user is."""
    if user.target not in _BINARIES or user.kwargs.get("alpha", 1) != 1:
        return None
    left, right = user.args
    if right is node and _BINARIES[user.target] in ("add", "mul"):
        left, right = right, left
    return right if left is node and right is not node else None


def _fits_binary(operand: Any, node: Node) -> bool:
    return _is_f32(operand) and len(seen(operand).shape) == len(seen(node).shape)


def _fold(layer: Layer, user: Node, node: Node) -> Layer | None:
    """The layer with the user folded in, if that scales and shifts each channel by constants."""
    if user.target is aten.native_batch_norm.default:
        given = arguments(user)
        if given["training"] or user.all_input_nodes != [node] or given["input"] is not node:
            return None
        deviation = (given["running_var"].double() + given["eps"]).sqrt()
        folded = layer.then(1 / deviation, -given["running_mean"] / deviation)
        weight, bias = given["weight"], given["bias"]
        folded = folded.then(1 if weight is None else weight, 0 if bias is None else bias)
    elif (value := _per_channel(_operand(user, node), len(seen(node).shape))) is not None:
        steps = {"add": (1, value), "sub": (1, -value), "mul": (value, 0), "div": (1 / value, 0)}
        folded = layer.then(*steps[_BINARIES[user.target]])
    else:
        return None
    return folded if (folded.scale + folded.shift).float().isfinite().all() else None


def _per_channel(constant: Any, ndims: int) -> Tensor | None:
    if not isinstance(constant, Tensor | int | float):
        return None
    value = torch.as_tensor(constant, dtype=torch.float64, device="cpu")
    channels = (1,) * (ndims - value.dim()) + value.shape
    return value.flatten() if channels[1] == value.numel() else None


def _as_activation(user: Node, node: Node) -> Eltwise | None:
    op = user.target
    if not hasattr(op, "_schema") or user.all_input_nodes != [node]:
        return None
    given = arguments(user)
    try:
        if op in _ACTIVATIONS:
            return Eltwise(_ACTIVATIONS[op])
        if op is aten.hardtanh.default:
            return Eltwise("clip", given["min_val"], given["max_val"])
        if op in (aten.clamp.default, aten.clamp_min.default, aten.clamp_max.default):
            low, high = given.get("min"), given.get("max")
            return Eltwise(
                "clip", -math.inf if low is None else low, math.inf if high is None else high
            )
        if op is aten.leaky_relu.default:
            return Eltwise("relu", given["negative_slope"])
        if op is aten.gelu.default:
            return Eltwise("gelu_tanh" if given["approximate"] == "tanh" else "gelu_erf")
        if op is aten.elu.default and given["scale"] == given["input_scale"] == 1:
            return Eltwise("elu", given["alpha"])
    except InvalidArgument:  # such as a clip whose bounds cross
        pass
    return None


def _take_pointwise_before(node: Node) -> None:
    """Makes a depthwise convolution a post-op of the 1x1 that only it reads."""
    second, (source, *operands) = node.target, node.args
    assert isinstance(second, Fused)
    if not (isinstance(source, Node) and isinstance(first := source.target, Fused)):
        return
    alone = len(source.users) == 1 and not any(operand is source for operand in operands)
    is_single = not any(isinstance(step, Layer) for step in first.steps)
    has_rows = seen(node).shape[2] > 1  # with one, there are no rows to take turns in the cache
    if alone and is_single and has_rows and first.layer.is_pointwise and second.layer.is_depthwise:
        node.target = Fused(first.layer, [*first.steps, second.layer, *second.steps])
        node.args = (*source.args, *operands)

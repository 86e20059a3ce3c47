"""A fused graph, planned for one shape: its primitives, and a place for each activation.

Whatever a primitive reads or writes lies channels-last in an arena, so its call is bound once.
PyTorch's operations read the arena in place; their results are copied in when a primitive needs
them, and the model's outputs are copied out.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from ..convolution import ConvForward
from ..descriptor import MemoryDesc
from ..memory import Memory
from ..post_ops import Binary, Depthwise, Eltwise, PostOp, Sum
from ._capture import Seen, aten, seen
from ._fusion import Fused, Layer
from ._liveness import last_uses, place
from ._tensors import activation_tag, copy_to, copy_with_strides
from ._weights import WeightStore

Values = dict[Node, Any]

# Operations that take any strides. The others are given those that they had in the recorded call.
_TAGS_OF_ANY_STRIDES = {"pointwise", "reduction"}
_TAKE_ANY_STRIDES = {
    getattr(aten, name)
    for name in """_adaptive_avg_pool2d _adaptive_avg_pool3d _log_softmax _softmax _to_copy addmm
    avg_pool2d avg_pool3d bmm cat constant_pad_nd convolution max_pool2d_with_indices
    max_pool3d_with_indices mean mm native_batch_norm pixel_shuffle reflection_pad2d
    replication_pad2d upsample_bicubic2d upsample_bilinear2d upsample_nearest2d""".split()  # noqa: SIM905
}


def _channels_last(shape: Sequence[int]) -> MemoryDesc:
    return MemoryDesc(shape, format=activation_tag(len(shape), channels_last=True))


def _copy_in(tensor: Tensor, place: Memory) -> None:
    """The operation that brings a tensor into the arena."""
    copy_to(tensor.resolve_neg(), place.desc, place._pointer)


def _restride(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    return tensor if tensor.stride() == strides else copy_with_strides(tensor, strides)


def _in_arena(value: Any) -> bool:
    return isinstance(value, Node) and (isinstance(value.target, Fused) or value.target is _copy_in)


def _takes_any_strides(op: Any) -> bool:
    if not hasattr(op, "_schema") or op.is_view or op.overloadpacket in _TAKE_ANY_STRIDES:
        return True
    return any(tag.name in _TAGS_OF_ANY_STRIDES for tag in op.tags)


def _insert_copies(graph: Graph) -> None:
    """Adds the nodes that take tensors to the layouts that their users need."""
    copies: dict[Any, Node] = {}

    def copy(value: Any, function: Callable[..., Any]) -> Node:
        if (value, function) not in copies:
            was: Seen = seen(value)
            options = () if function is _copy_in else (was.strides,)
            copies[value, function] = node = graph.call_function(function, (value, *options))
            node.meta["seen"] = was
        return copies[value, function]

    for node in list(graph.nodes):
        with graph.inserting_before(node):
            if isinstance(node.target, Fused):
                node.args = tuple(x if _in_arena(x) else copy(x, _copy_in) for x in node.args)
            elif node.op == "output":  # never a buffer that a later call writes, nor a constant
                own = partial(copy, function=copy_with_strides)
                node.args = ([own(x) if isinstance(x, Node | Tensor) else x for x in node.args[0]],)
            elif not _takes_any_strides(node.target):
                restride = partial(copy, function=_restride)
                node.args, node.kwargs = map_arg((node.args, node.kwargs), restride)


@dataclass
class _Convolution:
    primitive: ConvForward
    activations: dict[str, Node]
    layers: dict[str, Layer]  # by the prefix of their arguments' names
    overwrites: Node | None  # the operand that it adds its result to


def _plan(node: Node, last_use: dict[Node, Node], algorithm: str) -> _Convolution:
    fused: Any = node.target
    source, *operands = args = [arg for arg in node.args if isinstance(arg, Node)]
    activations, layers, overwrites = {"src": source, "dst": node}, {"": fused.layer}, None
    post_ops: list[PostOp] = []
    for index, step in enumerate(fused.steps):
        if isinstance(step, Eltwise):
            post_ops.append(step)
        elif isinstance(step, Layer):
            stride, padding = step.geometry.stride[0], step.geometry.padding
            post_ops.append(Depthwise(step.weights.shape[-1], stride, padding))
            layers[f"post{index}_"] = step
        else:
            operand = operands.pop(0)
            is_spent = last_use[operand] is node and args.count(operand) == 1
            is_whole = seen(operand).shape == seen(node).shape
            is_last = not operands and not any(isinstance(s, Layer) for s in fused.steps[index:])
            if step == "add" and is_spent and is_whole and is_last:
                post_ops.append(Sum())  # in place, it takes half the cache
                overwrites = operand
            else:
                post_ops.append(Binary(step, _channels_last(seen(operand).shape)))
                activations[f"post{index}_src"] = operand
    geometry, shape = fused.layer.geometry, seen(source).shape
    primitive = ConvForward(
        _channels_last(shape),
        MemoryDesc(geometry.grouped(fused.layer.weights).shape),
        bias=True,
        dst_format=activation_tag(len(shape), channels_last=True),
        post_ops=post_ops,
        algorithm=algorithm,
        **geometry.options,
    )
    return _Convolution(primitive, activations, layers, overwrites)


class Program:
    """It is immutable. Each concurrent caller binds it to an arena of its own."""

    def __init__(self, graph: Graph, store: WeightStore, algorithm: str) -> None:
        _insert_copies(graph)
        self._nodes = nodes = list(graph.nodes)
        held = last_uses(nodes, owns_memory=_owns_memory)
        self._convolutions = {
            node: _plan(node, held, algorithm) for node in nodes if isinstance(node.target, Fused)
        }
        sizes = {node: 4 * math.prod(seen(node).shape) for node in nodes if _in_arena(node)}
        heirs = {node: c.overwrites for node, c in self._convolutions.items() if c.overwrites}
        self._offsets, self.arena_size = place(nodes, sizes, held, heirs)

        wanted = {
            (node, prefix): (layer, each.primitive.query_md(f"{prefix}weights"))
            for node, each in self._convolutions.items()
            for prefix, layer in each.layers.items()
        }
        self._packed = dict(zip(wanted, store.pack(list(wanted.values())), strict=True))
        self._spent: dict[Node, list[Node]] = {node: [] for node in nodes}
        for node, user in last_uses(nodes, owns_memory=lambda node: True).items():
            self._spent[user].append(node)

    def bind(self, arena: NDArray[np.float32]) -> Callable[[Sequence[Tensor]], list[Any]]:
        """A function from the inputs to the outputs. It does not keep the program alive."""
        places = {
            node: Memory(_channels_last(seen(node).shape), arena[offset // arena.itemsize :])
            for node, offset in self._offsets.items()
        }
        values = {node: torch.from_numpy(memory.numpy()) for node, memory in places.items()}
        fixed = set(places)  # the nodes whose tensor is the same one in every call
        steps: list[Callable[[], object]] = []
        *nodes, output = self._nodes
        for node in nodes:
            if node in self._convolutions:
                steps.append(self._bind_convolution(node, places))
            elif node in places:
                copy_in = partial(_copy_in, place=places[node])
                steps.append(partial(_evaluate, copy_in, node, values, {}))
            elif (view := _fixed_view(node, values, fixed)) is not None:
                values[node] = view
                fixed.add(node)
            elif node.op == "call_function":
                steps.append(partial(_evaluate, node.target, node, values, values))
            if spent := [other for other in self._spent[node] if other not in fixed]:
                steps.append(partial(_forget, spent, values))
        inputs = [node for node in nodes if node.op == "placeholder"]

        def run(tensors: Sequence[Tensor]) -> list[Any]:
            values.update(zip(inputs, tensors, strict=True))
            for step in steps:
                step()
            results = [values[x] if isinstance(x, Node) else x for x in output.args[0]]
            _forget(output.all_input_nodes, values)
            return results

        return run

    def _bind_convolution(self, node: Node, places: dict[Node, Memory]) -> Callable[[], object]:
        convolution = self._convolutions[node]
        args: dict[str, Any] = {name: places[x] for name, x in convolution.activations.items()}
        for prefix in convolution.layers:
            packed = self._packed[node, prefix]
            args |= {f"{prefix}weights": packed.weights, f"{prefix}bias": packed.bias}
        return convolution.primitive.bind(**args)

    def explain(self) -> str:
        lines = []
        for node in self._nodes:
            if convolution := self._convolutions.get(node):
                steps = [_name_of(step) for step in node.target.steps]
                what = " + ".join(["conv", *steps]) + f" [{convolution.primitive.impl}]"
            elif node.target in (_copy_in, _restride, copy_with_strides):
                what = "copy"
            elif hasattr(node.target, "_schema"):
                what = str(node.target)
            else:
                continue
            results = [node] if "seen" in node.meta else node.users
            lines.append(f"{what} -> {', '.join(str(seen(result).shape) for result in results)}")
        return "\n".join([*lines, f"arena: {self.arena_size} bytes"])


def _evaluate(function: Any, node: Node, values: Values, results: Values) -> None:
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    results[node] = function(*args, **kwargs)


def _forget(nodes: list[Node], values: Values) -> None:
    for node in nodes:
        del values[node]


def _fixed_view(node: Node, values: Values, fixed: set[Node]) -> Tensor | None:
    """The node's result if it is a view of the arena, which need be taken only once."""
    if not (getattr(node.target, "is_view", False) and fixed.issuperset(node.all_input_nodes)):
        return None
    results: Values = {}
    _evaluate(node.target, node, values, results)
    view, base = results[node], values[node.all_input_nodes[0]]
    is_view = isinstance(view, Tensor) and view.untyped_storage() is base.untyped_storage()
    return view if is_view else None  # reshape may have copied


def _owns_memory(node: Node) -> bool:
    """Whether its result is sure not to be a view of an argument."""
    op: Any = node.target
    if _in_arena(node) or op is copy_with_strides:
        return True
    if not hasattr(op, "_schema") or op.is_view:
        return False
    return _takes_any_strides(op) and op.namespace == "aten"


def _name_of(step: Eltwise | Layer | str) -> str:
    return (
        step.kind if isinstance(step, Eltwise) else step if isinstance(step, str) else "depthwise"
    )

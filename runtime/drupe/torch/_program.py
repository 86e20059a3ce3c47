"""A fused graph, planned for one shape: its primitives, and a place for each activation.

Whatever a primitive reads or writes lies channels-last in an arena, so its call is bound once.
PyTorch's operations read the arena in place; their results are copied in when a primitive needs
them, and the model's outputs are copied out.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from ..memory import Memory
from ._capture import Seen, aten, seen
from ._fusion import Fused
from ._liveness import last_uses, place
from ._pooling import MaxAlong
from ._steps import Binding, Call, Values, channels_last, evaluate, plan_step
from ._tensors import copy_to, copy_with_strides
from ._weights import WeightStore

# Operations that take any strides. The others are given those that they had in the recorded call.
_TAGS_OF_ANY_STRIDES = {"pointwise", "reduction"}
_TAKE_ANY_STRIDES = {
    getattr(aten, name)
    for name in """_adaptive_avg_pool2d _adaptive_avg_pool3d _log_softmax _softmax _to_copy addmm
    avg_pool2d avg_pool3d bmm cat constant_pad_nd convolution max_pool2d_with_indices
    max_pool3d_with_indices mean mm native_batch_norm pixel_shuffle reflection_pad2d
    replication_pad2d upsample_bicubic2d upsample_bilinear2d upsample_nearest2d""".split()  # noqa: SIM905
}


def _copy_in(tensor: Tensor, place: Memory) -> None:
    """The operation that brings a tensor into the arena."""
    copy_to(tensor.resolve_neg(), place.desc, place._pointer)


def _restride(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    return tensor if tensor.stride() == strides else copy_with_strides(tensor, strides)


def _works_in_arena(node: Node) -> bool:
    return isinstance(node.target, Fused | MaxAlong)


def _in_arena(value: Any) -> bool:
    return isinstance(value, Node) and (_works_in_arena(value) or value.target is _copy_in)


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
            if _works_in_arena(node):
                node.args = tuple(x if _in_arena(x) else copy(x, _copy_in) for x in node.args)
            elif node.op == "output":  # never a buffer that a later call writes, nor a constant
                own = partial(copy, function=copy_with_strides)
                node.args = ([own(x) if isinstance(x, Node | Tensor) else x for x in node.args[0]],)
            elif not _takes_any_strides(node.target):
                restride = partial(copy, function=_restride)
                node.args, node.kwargs = map_arg((node.args, node.kwargs), restride)


class Program:
    """It is immutable. Each concurrent caller binds it to an arena of its own."""

    def __init__(self, graph: Graph, store: WeightStore, algorithm: str) -> None:
        _insert_copies(graph)
        self._nodes = nodes = list(graph.nodes)
        held = last_uses(nodes, owns_memory=_owns_memory)
        self._steps = {node: step for node in nodes if (step := plan_step(node, held, algorithm))}
        sizes = {node: 4 * math.prod(seen(node).shape) for node in nodes if _in_arena(node)}
        heirs = {node: step.overwrites for node, step in self._steps.items() if step.overwrites}
        self._offsets, self.arena_size = place(nodes, sizes, held, heirs)

        steps = self._steps.values()
        packed = iter(store.pack([each for step in steps for each in step.weights.values()]))
        self._packed = {step: {name: next(packed) for name in step.weights} for step in steps}
        self._spent: dict[Node, list[Node]] = {node: [] for node in nodes}
        for node, user in last_uses(nodes, owns_memory=lambda node: True).items():
            self._spent[user].append(node)

    def bind(self, arena: NDArray[np.float32]) -> Callable[[Sequence[Tensor]], list[Any]]:
        """A function from the inputs to the outputs. It does not keep the program alive."""
        places = {
            node: Memory(channels_last(seen(node).shape), arena[offset // arena.itemsize :])
            for node, offset in self._offsets.items()
        }
        values = {node: torch.from_numpy(memory.numpy()) for node, memory in places.items()}
        fixed = set(places)  # the nodes whose tensor is the same one in every call
        calls: list[Call] = []
        *nodes, output = self._nodes
        for node in nodes:
            if step := self._steps.get(node):
                weights = {name: packed.memory for name, packed in self._packed[step].items()}
                calls += step.bind(Binding(places, values), weights)
            elif node in places:
                copy_in = partial(_copy_in, place=places[node])
                calls.append(partial(evaluate, copy_in, node, values, {}))
            elif (view := _fixed_view(node, values, fixed)) is not None:
                values[node] = view
                fixed.add(node)
            elif node.op == "call_function":
                calls.append(partial(evaluate, node.target, node, values, values))
            if spent := [other for other in self._spent[node] if other not in fixed]:
                calls.append(partial(_forget, spent, values))
        inputs = [node for node in nodes if node.op == "placeholder"]

        def run(tensors: Sequence[Tensor]) -> list[Any]:
            values.update(zip(inputs, tensors, strict=True))
            for call in calls:
                call()
            results = [values[x] if isinstance(x, Node) else x for x in output.args[0]]
            _forget(output.all_input_nodes, values)
            return results

        return run

    def explain(self) -> str:
        lines = []
        for node in self._nodes:
            if step := self._steps.get(node):
                what = step.name
            elif node.target in (_copy_in, _restride, copy_with_strides):
                what = "copy"
            elif hasattr(node.target, "_schema"):
                what = str(node.target)
            else:
                continue
            results = [node] if "seen" in node.meta else node.users
            lines.append(f"{what} -> {', '.join(str(seen(result).shape) for result in results)}")
        return "\n".join([*lines, f"arena: {self.arena_size} bytes"])


def _forget(nodes: list[Node], values: Values) -> None:
    for node in nodes:
        del values[node]


def _fixed_view(node: Node, values: Values, fixed: set[Node]) -> Tensor | None:
    """The node's result if it is a view of the arena, which need be taken only once."""
    if not (getattr(node.target, "is_view", False) and fixed.issuperset(node.all_input_nodes)):
        return None
    results: Values = {}
    evaluate(node.target, node, values, results)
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

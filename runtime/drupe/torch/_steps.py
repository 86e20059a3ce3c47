"""The nodes of a fused graph that are planned ahead, and bound once to their memory."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from ..descriptor import MemoryDesc
from ..memory import Memory
from ..primitives.convolution import ConvForward
from ..primitives.post_ops import Binary, Depthwise, Eltwise, PostOp, Sum
from ._capture import arguments, seen
from ._fusion import Fused, Layer
from ._lstm import logical_weights, lstm, plan_lstm
from ._pooling import MaxAlong
from ._tensors import activation_tag
from ._weights import Wanted

Values = dict[Node, Any]
Call = Callable[[], object]


class Binding(NamedTuple):
    """One caller's memory."""

    places: dict[Node, Memory]  # in the arena
    values: Values  # tensors: those places, and the results of other nodes during a call


def channels_last(shape: Sequence[int]) -> MemoryDesc:
    return MemoryDesc(shape, format=activation_tag(len(shape), channels_last=True))


def evaluate(function: Any, node: Node, values: Values, results: Values) -> None:
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    results[node] = function(*args, **kwargs)


class Step:
    def __init__(self, node: Node, name: str) -> None:
        self.node, self.name = node, name
        self.weights: dict[str, Wanted] = {}  # to be packed, by argument
        self.overwrites: Node | None = None  # the node whose place it takes

    def bind(self, memory: Binding, packed: dict[str, Memory]) -> list[Call]:
        raise NotImplementedError


class Convolution(Step):
    def __init__(self, node: Node, last_use: dict[Node, Node], algorithm: str) -> None:
        super().__init__(node, "conv")
        fused: Any = node.target
        source, *_ = self._args = [arg for arg in node.args if isinstance(arg, Node)]
        self._activations = {"src": source, "dst": node}
        self._layers: dict[str, Layer] = {"": fused.layer}  # by the prefix of their arguments
        geometry, shape = fused.layer.geometry, seen(source).shape
        self._primitive = ConvForward(
            channels_last(shape),
            MemoryDesc(geometry.grouped(fused.layer.weights).shape),
            bias=True,
            dst_format=activation_tag(len(shape), channels_last=True),
            post_ops=self._post_ops(fused, last_use),
            algorithm=algorithm,
            **geometry.options,
        )
        self.name += f" [{self._primitive.impl}]"
        for prefix, layer in self._layers.items():
            md = self._primitive.query_md(f"{prefix}weights")
            self.weights[f"{prefix}weights"] = Wanted(layer.weights, md, layer.scale.float())

    def _post_ops(self, fused: Fused, last_use: dict[Node, Node]) -> list[PostOp]:
        post_ops: list[PostOp] = []
        operands = self._args[1:]
        for index, step in enumerate(fused.steps):
            if isinstance(step, Eltwise):
                post_ops.append(step)
                self.name += f" + {step.kind}"
            elif isinstance(step, Layer):
                stride, padding = step.geometry.stride[0], step.geometry.padding
                post_ops.append(Depthwise(step.weights.shape[-1], stride, padding))
                self._layers[f"post{index}_"] = step
                self.name += " + depthwise"
            else:
                operand = operands.pop(0)
                is_last = not (operands or any(isinstance(s, Layer) for s in fused.steps[index:]))
                if step == "add" and is_last and self._may_overwrite(operand, last_use):
                    post_ops.append(Sum())  # in place, it takes half the cache
                    self.overwrites = operand
                else:
                    post_ops.append(Binary(step, channels_last(seen(operand).shape)))
                    self._activations[f"post{index}_src"] = operand
                self.name += f" + {step}"
        return post_ops

    def _may_overwrite(self, operand: Node, last_use: dict[Node, Node]) -> bool:
        is_spent = last_use[operand] is self.node and self._args.count(operand) == 1
        return is_spent and seen(operand).shape == seen(self.node).shape

    def bind(self, memory: Binding, packed: dict[str, Memory]) -> list[Call]:
        activations = {name: memory.places[node] for name, node in self._activations.items()}
        biases = {f"{prefix}bias": layer.shift.float() for prefix, layer in self._layers.items()}
        return [self._primitive.bind(**activations, **packed, **biases)]


class Pooling(Step):
    def __init__(self, node: Node, along: MaxAlong) -> None:
        super().__init__(node, f"max along axis {along.axis}")
        self._along = along

    def bind(self, memory: Binding, packed: dict[str, Memory]) -> list[Call]:
        (source,) = self.node.all_input_nodes
        return self._along.bind(memory.values[source], memory.values[self.node])


class Recurrence(Step):
    """An LSTM with constant weights. Its other tensors are PyTorch's, and differ at each call."""

    def __init__(self, node: Node) -> None:
        super().__init__(node, "lstm")
        self._primitive = plan_lstm(*self._examples(), packed=True)
        self.name += f" [{self._primitive.impl}]"
        for name, values in logical_weights(*node.args[1:4]).items():
            self.weights[name] = Wanted(values, self._primitive.query_md(name))

    @staticmethod
    def takes(node: Node) -> bool:
        if node.target is not lstm.registered:
            return False
        given = arguments(node).items()
        return not any(isinstance(value, Node) for name, value in given if "weights" in name)

    def _examples(self) -> Any:
        def example(node: Node) -> Tensor:
            shape, strides, dtype = seen(node)
            return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")

        return map_arg(self.node.args, example)

    def bind(self, memory: Binding, packed: dict[str, Memory]) -> list[Call]:
        launch = lstm.launch(self._primitive, self._examples(), packed)
        return [partial(evaluate, launch, self.node, memory.values, memory.values)]


def plan_step(node: Node, last_use: dict[Node, Node], algorithm: str) -> Step | None:
    if isinstance(node.target, Fused):
        return Convolution(node, last_use, algorithm)
    if isinstance(node.target, MaxAlong):
        return Pooling(node, node.target)
    return Recurrence(node) if Recurrence.takes(node) else None

# mypy: allow-untyped-calls
"""The graph of one recorded call, and other inputs with which to check it."""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ...graph.ir import Graph, Value
from .._rules import Unrecordable, Weights
from .._tensors import axis_order, dense_strides
from .memory import View
from .run import Run, copy_with_strides
from .state import equal

PLAIN_VALUES = (
    *(type(None), bool, int, float, str, enum.Enum, np.generic),
    *(torch.dtype, torch.device, torch.Size),
)


class CallRaised(Unrecordable):
    """The model raised an exception, which may or may not be the recorder's doing."""


class Recording:
    """A run's graph, and the layouts of its results. Raises Unrecordable if it has no graph."""

    def __init__(self, run: Run, weights: Weights) -> None:
        recorder = run.recorder
        if run.error:
            raise CallRaised(f"recording it raised {run.error!r}")
        if recorder.reason:
            raise Unrecordable(recorder.reason)
        if not run.given.is_intact():
            raise Unrecordable("it changes its arguments")
        self.memory, self.ops = recorder.memory, tuple(recorder.ops)

        leaves, self.nesting = pytree.tree_flatten(run.result)
        for leaf in leaves:
            if not isinstance(leaf, (Tensor, *PLAIN_VALUES)):
                raise Unrecordable(f"it returns a {type(leaf).__name__}")
        self.results = list({id(x): x for x in leaves if isinstance(x, Tensor)}.values())
        numbers = {id(tensor): index for index, tensor in enumerate(self.results)}
        # For each leaf: which result it is, or else the leaf itself.
        self.leaves = [(numbers[id(x)], None) if id(x) in numbers else (None, x) for x in leaves]
        views = [recorder.result(tensor) for tensor in self.results]
        self.strides = [dense_strides(view.shape, view.strides) for view in views]
        self.orders = tuple(axis_order(view.shape, view.strides) for view in views)
        self.shares_memory = _shares_memory(views)

        self.graph = recorder.builder.graph
        self.graph.outputs = [view.value for view in views]
        _drop_unused(self.graph)
        self.is_random = not all(node.pure for node in self.graph.nodes)
        self.form, self.constants = _form_and_constants(self.graph, weights)
        self.arrays: list[Any] = [value.data for value in self.constants]

    @property
    def is_repeatable(self) -> bool:
        """Whether this call alone can check a known graph: it is finite, and draws nothing."""
        if self.is_random or self.memory.unknown_storages:
            return False
        return all(bool(each.isfinite().all()) for each in self.results)

    def differs_from(self, other: "Recording") -> bool:
        if (self.form, self.nesting) != (other.form, other.nesting):
            return True
        return not equal([self.leaves, self.arrays], [other.leaves, other.arrays])


def _shares_memory(results: list[View]) -> bool:
    """Whether a write to a result would show in another, in an input or in the model."""
    blocks = [view.block for view in results]
    return len(set(blocks)) < len(blocks) or any(x.is_input or not x.is_new for x in blocks)


def _drop_unused(graph: Graph) -> None:
    needed: set[Value | None] = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if not (node.pure and needed.isdisjoint(node.outputs)):
            needed.update(node.inputs)
            kept.append(node)
    graph.nodes = kept[::-1]


def _form_and_constants(graph: Graph, weights: Weights) -> tuple[object, list[Value]]:
    """A graph's form, which is the same for all graphs that one engine can run, and the constants
    in which those may differ: all but the model's weights."""
    numbers: dict[Value | None, object] = {None: None}
    constants = []

    def number(value: Any) -> object:
        if value not in numbers:
            if value.data is None:
                numbers[value] = len(numbers)
            elif weights.holds(value.data):
                numbers[value] = "weights", id(value.data)
            else:
                numbers[value] = len(numbers), value.data.dtype, value.data.ndim
                constants.append(value)
        return numbers[value]

    inputs = tuple((number(value), value.dtype, value.shape) for value in graph.inputs)
    nodes = tuple(
        (node.op, *map(number, node.inputs), *node.attributes.items(), *map(number, node.outputs))
        for node in graph.nodes
    )
    return (inputs, nodes, tuple(map(number, graph.outputs))), constants


def other_values(inputs: Sequence[Tensor]) -> list[Tensor]:
    """Copies of the inputs with other values, in the same range so that they suit the model."""
    generator = torch.Generator().manual_seed(0)
    others = {}
    for tensor in inputs:
        others[id(tensor)] = other = copy_with_strides(tensor)
        if not other.numel():
            continue
        flat = torch.empty(0, dtype=other.dtype).set_(other.untyped_storage())
        flat = torch.view_as_real(flat) if flat.is_complex() else flat
        if not flat.is_floating_point():
            flat.copy_(flat[torch.randperm(len(flat), generator=generator)])
            continue
        values = tensor.real if tensor.is_complex() else tensor
        low, high = map(float, values.detach().nan_to_num(0, 0, 0).aminmax())
        noise = torch.rand(flat.shape, generator=generator, dtype=torch.float64)
        flat.copy_(flat.nan_to_num(0, np.inf, -np.inf) / 2 + (low + noise * (high - low or 1)) / 2)
    return [others[id(tensor)] for tensor in inputs]

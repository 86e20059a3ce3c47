"""What a rule is given, and what it builds with."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from ...graph.ir import Array, Graph, Node, Value
from .._tensors import as_array

Rule = Callable[..., Value | Sequence[Value | None]]
_Rule = TypeVar("_Rule", bound=Rule)
_LARGEST = float(np.finfo(np.float32).max)
_RULES: dict[str, Rule] = {}


class Unrecordable(Exception):
    """The call is not a fixed function of its inputs' values. The message says why."""


class Declined(Exception):
    """The rule does not cover these arguments."""


class Operand:
    """A tensor of the recorded call: its layout there, and the graph's value for it."""

    __slots__ = ("dtype", "offset", "shape", "strides", "value")
    value: Value

    def __init__(
        self, shape: tuple[int, ...], strides: tuple[int, ...], offset: int, dtype: torch.dtype
    ) -> None:
        self.shape, self.strides, self.offset, self.dtype = shape, strides, offset, dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.value.data is not None

    def axis(self, dim: int) -> int:
        need(self.shape)
        return dim % len(self.shape)


class Call(NamedTuple):
    """An ATen call, with an Operand for each tensor."""

    op: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: Sequence[Operand]


def rule(names: str) -> Callable[[_Rule], _Rule]:
    """Registers a function for operators ("add") or for single overloads ("add.Tensor").

    It takes a Builder and the operator's arguments, and returns a value for each result, or None
    for one that PyTorch must compute. It also serves the operator's in-place form.
    """

    def register(function: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


@cache
def rule_for(op: Any) -> Rule | None:
    if op.namespace != "aten" or any(argument.is_out for argument in op._schema.arguments):
        return None
    name = op.overloadpacket.__name__.removesuffix("_")
    return _RULES.get(f"{name}.{op._overloadname}") or _RULES.get(name)


def need(condition: object) -> None:
    """Leaves the operator to PyTorch unless the condition holds."""
    if not condition:
        raise Declined


def per_axis(values: int | Sequence[int], axes: int) -> tuple[int, ...]:
    """ATen lets one number stand for all the spatial axes."""
    given = (values,) if isinstance(values, int) else tuple(values)
    return given * axes if len(given) == 1 else given


class Weights:
    """The model's tensors, and forms of them, as the very same arrays in each of its graphs."""

    def __init__(self, storages: Mapping[UntypedStorage, str]) -> None:
        self._storages = storages  # with their names
        self._arrays: dict[object, Array] = {}
        self.names: dict[int, str] = {}  # by the id of each of those arrays

    def holds(self, array: Array) -> bool:
        return id(array) in self.names

    def array(self, tensor: Tensor, layout: object) -> Array:
        """A tensor as an array. Whole weights are kept; a slice may differ for each shape."""
        storage = tensor.untyped_storage()
        if (array := self._arrays.get((storage, layout))) is None:
            array = as_array(tensor)
            if storage in self._storages and array.nbytes == storage.nbytes():
                self._keep((storage, layout), array, self._storages[storage])
        return array

    def rearranged(self, function: Callable[..., Array], arrays: list[Any]) -> Array:
        key = function, *map(id, arrays)
        if (array := self._arrays.get(key)) is None:
            array = function(*arrays)
            if all(map(self.holds, arrays)):
                self._keep(key, array, self.names[id(arrays[0])])
        return array

    def _keep(self, key: object, array: Array, name: str) -> None:
        self._arrays[key] = array
        self.names[id(array)] = name


class Builder:
    def __init__(self, weights: Weights) -> None:
        self.graph, self.weights = Graph(), weights
        self.results: Sequence[Operand] = ()  # of the call in hand

    @property
    def result(self) -> Operand:
        return self.results[0]

    def need_floats(self, *operands: Any) -> None:
        """Declines unless the result is float32, and so is each operand that is a tensor."""
        need(self.result.dtype is torch.float32)
        for each in operands:
            if isinstance(each, Operand):
                need(each.dtype is torch.float32)

    def add(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        return self.add_node(op, inputs, 1, **attributes)[0]

    def add_node(
        self, op: str, inputs: Sequence[Any], count: int, **attributes: Any
    ) -> list[Value]:
        """Adds a node of `count` outputs. Among its inputs, numbers are float32 and lists int64."""
        outputs = [Value(op) for _ in range(count)]
        node = Node(op, [*map(_value, inputs)], [*outputs], attributes)
        if weights := node.input(1):  # a layer is named after its weights
            node.name = self.weights.names.get(id(weights.data), "")
        self.graph.nodes.append(node)
        return outputs

    def rearranged(self, function: Callable[..., Array], *constants: Operand) -> Value:
        """A function of constants, worked out only once if they are the model's weights."""
        need(all(each.is_constant for each in constants))
        return constant(self.weights.rearranged(function, [each.value.data for each in constants]))


def constant(array: Array) -> Value:
    return Value("constant", array.dtype, array.shape, array)


def _value(given: Any) -> Value | None:
    if isinstance(given, Operand):
        return given.value
    if given is None or isinstance(given, Value):
        return given
    if isinstance(given, np.ndarray):
        return constant(given)
    if isinstance(given, list | tuple):
        return constant(np.array(given, np.int64))
    need(not isinstance(given, complex))
    return constant(np.array(given if abs(given) <= _LARGEST else given * np.inf, np.float32))

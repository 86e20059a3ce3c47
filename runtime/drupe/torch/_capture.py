# mypy: allow-untyped-calls
"""Records what a model does to inputs of one shape, as a graph of ATen operations.

torch.export takes seconds for each shape, and torch.fx's tracer patches classes that other threads
are using. Watching one real call costs about as much as the call.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

aten = torch.ops.aten

PLAIN_VALUES = (type(None), bool, int, float, str, torch.dtype, torch.device)
_READERS = {Tensor.numpy, Tensor.tolist, Tensor.data_ptr, Tensor.__array__, Tensor.__dlpack__}
# What these do depends on strides, which a frozen model does not keep.
_RESHAPES = {aten.view.default, aten._unsafe_view.default, aten._reshape_alias.default}
_RESTRIDES = {aten.as_strided, aten.as_strided_scatter}


class NotCaptured(Exception):
    """The call is not a fixed function of its inputs' values."""


class Seen(NamedTuple):
    """A tensor as it was in the recorded call. `strides` is its order of axes, made dense."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Seen":
        return cls(tuple(tensor.shape), torch.empty_like(tensor).stride(), tensor.dtype)


def seen(value: Node | Tensor) -> Seen:
    return value.meta["seen"] if isinstance(value, Node) else Seen.of(value)


def arguments(node: Node) -> dict[str, Any]:
    """All of an ATen operation's arguments, by name."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    given = dict(zip((arg.name for arg in schema), node.args, strict=False))
    return {arg.name: arg.default_value for arg in schema} | given | dict(node.kwargs)


def pick(results: Sequence[Tensor], index: int) -> Tensor:
    """The operation that takes one of several results."""
    return results[index]


class _Recorder(TorchDispatchMode):
    """Adds a node for each operation that depends on an input, or on chance.

    The others are run now, once: their results stand in the graph as tensors, as weights do.
    """

    def __init__(self) -> None:
        super().__init__()
        self.graph = Graph()
        self.nodes = WeakTensorKeyDictionary()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # it never runs under the compiler, which takes seconds to import

    def name(self, tensor: Tensor, node: Node) -> None:
        node.meta["seen"] = Seen.of(tensor)
        self.nodes[tensor] = node

    def as_nodes(self, values: Any) -> Any:
        return pytree.tree_map_only(Tensor, self._as_node, values)

    def _as_node(self, tensor: Tensor) -> Any:
        return self.nodes.get(tensor, tensor.detach() if tensor.requires_grad else tensor)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.overloadpacket in (aten.as_strided, aten.as_strided_) and _moves_nothing(*args):
            result = op(*args, **kwargs)
            if args[0] in self.nodes:
                self.nodes[result] = self.nodes[args[0]]
            return result
        if op._schema.is_mutable:
            raise NotCaptured(f"it changes an input or its own state, with {op}")
        operands = self.as_nodes((args, kwargs))
        varies = any(isinstance(leaf, Node) for leaf in pytree.tree_leaves(operands))
        if not (varies or torch.Tag.nondeterministic_seeded in op.tags):
            return op(*args, **kwargs)
        if _shape_depends_on_values(op, args) or op.overloadpacket in _RESTRIDES:
            raise NotCaptured(f"what {op} gives depends on more than its inputs' shapes")

        result = op(*args, **kwargs)
        if op in _RESHAPES:
            node = self.graph.call_function(aten.reshape.default, operands[0][:2])
        else:
            node = self.graph.call_function(op, *operands)
        if isinstance(result, Tensor):
            self.name(result, node)
        elif isinstance(result, tuple | list):
            for index, part in enumerate(result):
                if isinstance(part, Tensor):
                    self.name(part, self.graph.call_function(pick, (node, index)))
                elif part is not None:
                    raise NotCaptured(f"it reads a tensor's values, with {op}")
        else:
            raise NotCaptured(f"it reads a tensor's values, with {op}")
        return result


def _moves_nothing(
    tensor: Tensor, shape: list[int], strides: list[int], offset: Any = None
) -> bool:
    """Whether as_strided changes only axes of size 1, as average pooling has it do."""
    same = offset is None and list(tensor.shape) == list(shape)
    axes = zip(shape, strides, tensor.stride(), strict=True)
    return same and all(size == 1 or new == old for size, new, old in axes)


def _shape_depends_on_values(op: Any, args: tuple[Any, ...]) -> bool:
    if op is aten.index.Tensor:
        return any(at is not None and at.dtype in (torch.bool, torch.uint8) for at in args[1])
    return torch.Tag.dynamic_output_shape in op.tags or op is aten._pack_padded_sequence.default


class _NoReading(TorchFunctionMode):
    """Catches the ways to a tensor's values that pass by the dispatcher."""

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function in _READERS and torch._is_functional_tensor(args[0]):
            raise NotCaptured(f"it reads a tensor's values, with {function.__name__}")
        return function(*args, **(kwargs or {}))


def capture(
    function: Callable[..., Any], inputs: Sequence[Tensor]
) -> tuple[Graph, pytree.TreeSpec]:
    """A graph that changes nothing in place, and how its outputs nest in the function's result."""
    recorder = _Recorder()
    inputs = [tensor.detach().clone() for tensor in inputs]
    for tensor in inputs:
        recorder.name(tensor, recorder.graph.placeholder("input"))
    nestings = []

    def flattened(*tensors: Tensor) -> list[Any]:
        with _NoReading():
            leaves, nesting = pytree.tree_flatten(function(*tensors))
        for leaf in leaves:
            if not isinstance(leaf, (Tensor, *PLAIN_VALUES)):
                raise NotCaptured(f"it returns a {type(leaf).__name__}")
        nestings.append(nesting)
        return leaves

    with recorder:
        outputs = torch.func.functionalize(flattened)(*inputs)
    recorder.graph.output(recorder.as_nodes(outputs))
    return recorder.graph, nestings[0]

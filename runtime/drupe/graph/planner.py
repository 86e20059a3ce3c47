"""Turns nodes into steps, for inputs of given shapes, for as far as the library can go.

What follows from shapes and constants alone is worked out here, and is no step.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..errors import InvalidArgument, Unsupported
from .constants import Constant
from .evaluate import evaluate
from .flow import DECIDING, Flow, Point, deciding_inputs
from .ir import Array, Node, Value
from .options import Options
from .steps import DTYPE_NAMES, F32, Refusal, Step
from .tensors import (
    ABSOLUTE,
    FIRST_ARRAY,
    Buffer,
    Shape,
    Tensor,
    dense_strides,
    reshape_groups,
    same_strides,
)

Operand: TypeAlias = Tensor | Constant
# Takes the planner, the node, and an operand or None for each input. It returns the outputs'
# operands, or raises Unsupported with the reason for a fallback.
Lowering: TypeAlias = Callable[..., Operand | Sequence[Operand | None]]
LOWERINGS: dict[str, Lowering] = {}
_Function = TypeVar("_Function", bound=Lowering)

_NOT_A_TENSOR = np.dtype(object)


def lowers(*ops: str) -> Callable[[_Function], _Function]:
    def register(lowering: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(ops, lowering))
        return lowering

    return register


class Result(NamedTuple):
    """An array that a stretch fills."""

    shape: Shape
    dtype: np.dtype[Any]
    order: Shape | None


class _Operands(dict[Value | None, Any]):
    """What each value is so far. An input that is left out is None."""

    def __init__(self, constants: Mapping[Value, Constant]) -> None:
        self._constants = constants

    def __missing__(self, value: Value | None) -> Constant | None:
        return self._constants[value] if value else None


class Planner:
    """`regions` are the stretch's arrays: first those alive at its start, then its `results`."""

    def __init__(
        self,
        flow: Flow,
        constants: Mapping[Value, Constant],
        options: Options,
        refused: Mapping[Node, str | None],
    ) -> None:
        self.options = options
        self.steps: list[Step] = []
        self.results: list[Result] = []
        self.operands = _Operands(constants)
        self.parts: dict[Operand, list[Operand]] = {}  # of a concatenation that is read apart
        self._flow, self._constants = flow, constants
        self._refused = refused  # why a node must fall back; or None, if it must only not be fused
        self._first_result = FIRST_ARRAY
        self._node = Node("", [], [])
        self._extended: Node | None = None  # the last that was fused into an earlier step

    def begin(self, point: Point, arrays: list[Any], known: Sequence[int]) -> None:
        """Takes the arrays that are alive. Those that `known` indexes are planned by value."""
        for index, (value, array) in enumerate(zip(point.live, arrays, strict=True)):
            buffer = Buffer(0, FIRST_ARRAY + index)
            if index in known:
                self.operands[value] = Constant(array.copy())
            elif isinstance(array, np.ndarray):
                strides = tuple([max(step, 0) // (array.itemsize or 1) for step in array.strides])
                self.operands[value] = Tensor(array.shape, array.dtype, strides, buffer)
            else:
                self.operands[value] = Tensor((), _NOT_A_TENSOR, (), buffer)
        self._first_result += len(arrays)

    def advance(self, first: Node | None) -> tuple[Node | None, str | None]:
        """Returns the node that it stopped before, and the reason if that must fall back."""
        node, following, operand = first, self._flow.following, self.operands.__getitem__
        while node:
            self._node = node
            given = [*map(operand, node.inputs)]
            is_known = Tensor not in map(type, given)
            try:
                if not is_known and node.op in DECIDING and self._waits(node):
                    return node, "its shape is not an array" if node is first else None
                if node.op == "If":
                    assert isinstance(given[0], Constant)
                    node = self._flow.branches[node][bool(given[0].array.item())]
                    continue
                self._bind(node, self._lower(node, given, is_known))
            except Unsupported as reason:
                if self._extended is node:  # its inputs are no longer what a fallback needs
                    raise Refusal((self._node,), str(reason)) from None
                return node, str(reason)
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                raise blame(self._node, given, error) from error
            node = following[node]
        return None, None

    def operand(self, value: Value) -> Operand:
        operand: Operand = self.operands[value]
        return operand

    def _waits(self, node: Node) -> bool:
        """Whether its shape depends on values that the steps so far have yet to compute."""
        return any(type(self.operand(value)) is Tensor for value in deciding_inputs(node))

    def _lower(self, node: Node, given: list[Any], is_known: bool) -> Any:
        if not node.pure:
            raise Unsupported("it may give another result each time")
        if node.op not in ("Shape", "Size", "Identity", "Output", "Loop"):
            if is_known:
                return self._fold(node, given)
            for each in given:
                if each and not DTYPE_NAMES[each.dtype]:
                    raise Unsupported(f"the library has no dtype {each.dtype}")
        if reason := self._refused.get(node):
            raise Unsupported(reason)
        if node.op not in LOWERINGS:
            raise Unsupported("the library has no such operator")
        return LOWERINGS[node.op](self, node, *given)

    def _fold(self, node: Node, given: list[Constant | None]) -> list[Constant]:
        results = evaluate(node, [each and each.array for each in given])
        if {*map(type, results)} != {np.ndarray}:
            raise Unsupported("its result is not a tensor")
        return [*map(Constant, results)]

    def _bind(self, node: Node, results: Any) -> None:
        if type(results) is not list:
            results = [results]
        if any(node.outputs[len(results) :]):
            raise Unsupported("the library does not give its further outputs")
        for value, operand in zip(node.outputs, results):  # noqa: B905
            if value:
                self.operands[value] = operand
                if type(operand) is Tensor and len(self._flow.readers[value]) != 1:
                    operand.shared = True

    # What lowerings build with.

    def allows(self, name: str) -> bool:
        """Whether that pass may work on the present node."""
        return name not in self.options.without and self._node not in self._refused

    @property
    def exact(self) -> bool:
        """Whether the present node must round as it is written."""
        return self._node.exact

    def readers(self, value: Value) -> list[Node]:
        return self._flow.readers[value]

    def constant(self, value: Value | None) -> Constant | None:
        """One of the model's own."""
        return self._constants.get(value) if value else None

    def emit(self, step: Step, node: Node | None = None) -> None:
        """`node` is the one that it stands for, if that is not the present one."""
        written = step.written()
        for tensor in step.arguments.values():
            if 0 in tensor.shape:
                if all(0 in each.shape for each in written):
                    return
                raise Unsupported("one of its tensors is empty")
        for tensor in written:
            tensor.step = step
        if (node := node or self._node) not in step.nodes:
            step.nodes.append(node)
        self.steps.append(step)

    def writer(self, operand: Operand | None) -> Step | None:
        """The step that writes it, if no other node reads it."""
        if type(operand) is not Tensor or operand.shared or operand.parent:
            return None
        return operand.step

    def extend(self, step: Step) -> None:
        """Notes that a step now computes the present node too, and so runs in its place."""
        self._extended = self._node
        if self.steps[-1] is not step:
            self.steps.remove(step)
            self.steps.append(step)
        if step.nodes[-1] is not self._node:
            step.nodes.append(self._node)

    def tensor(self, operand: Operand, order: Shape | None = None) -> Tensor:
        """A constant is laid out in that order, with axes of size 1 in front if it has fewer."""
        if isinstance(operand, Tensor):
            return operand
        shape = (1,) * (len(order or ()) - len(operand.shape)) + operand.shape
        strides = dense_strides(shape, order)
        return Tensor(shape, operand.dtype, strides, Buffer(0, ABSOLUTE, operand))

    def weights(self, operand: Operand, shape: Shape) -> Tensor:
        """Reshaped. A constant is packed in whichever layout the primitive wants."""
        if isinstance(operand, Tensor):
            return self.reshape(operand, shape)
        return Tensor(shape, operand.dtype, (), Buffer(0, ABSOLUTE, operand))

    def copy(self, src: Tensor, dst: Tensor) -> Tensor:
        self.emit(Step("drupe_reorder_create", (src, dst), {"src": src, "dst": dst}))
        return dst

    def arranged(self, operand: Operand, order: Shape | None = None) -> Tensor:
        """Dense, in that order of axes or else row-major, and to stay so."""
        tensor = self.tensor(operand, order)
        if not same_strides(tensor.shape, tensor.strides, dense_strides(tensor.shape, order)):
            tensor = self.copy(tensor, Tensor.dense(tensor.shape, tensor.dtype, order))
        tensor.buffer.pinned = True
        return tensor

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        """A view, of a copy if need be. That keeps the order of the axes as far as it can."""
        if view := tensor.reshape(shape):
            return view
        groups = [merged for merged, _ in reshape_groups(tensor.shape, shape)]
        if 0 not in tensor.strides:
            groups.sort(key=lambda axes: -min(tensor.strides[axis] for axis in axes))
        ones = [axis for axis, size in enumerate(tensor.shape) if size == 1]
        order = (*ones, *(axis for axes in groups for axis in axes))
        view = self.copy(tensor, Tensor.dense(tensor.shape, tensor.dtype, order)).reshape(shape)
        assert view is not None
        return view

    def put(self, operand: Operand, target: Tensor) -> None:
        """Has it end up in `target`: written there in the first place, or else copied."""
        tensor = self.tensor(operand, target.order)
        if not (self.allows("relocate") and tensor.relocate(target)):
            self.copy(tensor, target)

    def export(self, operand: Operand, order: Shape | None) -> Tensor:
        """Puts it in an array of its own, which outlives the stretch."""
        shape, dtype = operand.shape, operand.dtype
        region = self._first_result + len(self.results)
        buffer = Buffer(math.prod(shape) * dtype.itemsize, region)
        target = Tensor(shape, dtype, dense_strides(shape, order), buffer)
        self.results.append(Result(shape, dtype, order))
        self.put(operand, target)
        return target


def require_f32(*operands: Operand | None) -> None:
    for operand in operands:
        if operand and operand.dtype != F32:
            raise Unsupported(f"the library does not compute it in {operand.dtype}")


def known(operand: Operand | None, what: str = "input") -> Array | None:
    """The values of an optional input that must be a constant."""
    if isinstance(operand, Tensor):
        raise Unsupported(f"its {what} is not a constant")
    return None if operand is None else operand.array


def blame(node: Node, given: Sequence[Any], error: Exception) -> InvalidArgument:
    shapes = ", ".join(str(each.shape) for each in given if hasattr(each, "shape"))
    return InvalidArgument(f"{node} cannot run on inputs of shapes {shapes}: {error}")

"""What to do from one point of a graph, for arrays of given shapes: a stretch, then a fallback."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._library import ffi, lib
from ..errors import InvalidArgument
from .arena import Arena
from .constants import Constant
from .flow import Flow, Point
from .ir import Array, Node, Value
from .options import Options
from .planner import Operand, Planner
from .report import Event
from .schedule import schedule
from .steps import Refusal
from .stretch import Primitives, Stretch
from .tensors import FIRST_ARRAY, Tensor, inverse

_BYTES = ffi.typeof("char[]")
_PLAN_BYTES, _STEP_BYTES = 4096, 400  # about what they take, their primitives aside


class Plan:
    """It works on a list: the arrays alive at its start, its results, then the values it knows.

    `reads` index that list for the fallback, whose outputs are appended. Then `keeps` index it for
    the arrays that are alive at `following`.
    """

    def __init__(
        self,
        flow: Flow,
        constants: Mapping[Value, Constant],
        options: Options,
        point: Point,
        arrays: list[Any],
        known: Sequence[int],
        primitives: Primitives,
    ) -> None:
        refused: dict[Node, str | None] = {}
        while True:
            planner = Planner(flow, constants, options, refused)
            planner.begin(point, arrays, known)
            try:
                stop, self.reason = planner.advance(point.node)
                self.fallback = stop if self.reason else None
                self.following = flow.point(flow.following[stop] if stop and self.reason else stop)
                self._connect(planner, point)
                steps, self.arena_size = schedule(planner.steps, "in_place" not in options.without)
                self.stretch = Stretch(steps, primitives) if steps else None
                break
            except Refusal as refusal:
                _give_way(refused, refusal)

        used = {each.region - FIRST_ARRAY for step in steps for each in step.arguments}
        self._is_used = [index in used for index in range(len(arrays))]
        self.results = planner.results
        self._allocations = [_allocation(*result) for result in planner.results]
        own = {each.constant for step in steps for each in step.arguments if each.constant}
        own.intersection_update(planner.operands.values())
        computed = sum(math.prod(each.shape) * each.dtype.itemsize for each in own)
        self.size = _PLAN_BYTES + _STEP_BYTES * len(steps) + 2 * computed  # what keeping it costs
        self.size += sum(array.nbytes for array in self.known)

    def _connect(self, planner: Planner, point: Point) -> None:
        """Has all that is needed afterwards put in arrays."""
        node = self.fallback
        written = node.outputs if node else []
        reads = [*node.inputs, *node.reads()[len([*filter(None, node.inputs)]) :]] if node else []
        needed = [v for v in dict.fromkeys(reads + self.following.live) if v and v not in written]
        places: dict[Value | None, int] = {v: index for index, v in enumerate(point.live)}
        exported: dict[Operand, int] = {}
        constants: dict[Value, Constant] = {}
        for value in needed:
            if value in places:
                continue
            operand = planner.operand(value)
            if isinstance(operand, Constant):
                constants[value] = operand
                continue
            if operand not in exported:
                exported[operand] = _array_of(planner, operand).buffer.region - FIRST_ARRAY
            places[value] = exported[operand]
        self.known = [constant.array for constant in constants.values()]
        after = enumerate([*constants, *written], len(point.live) + len(planner.results))
        places.update((value, index) for index, value in after)
        self.reads = [places[value] if value else None for value in reads]
        self.keeps = [places[value] for value in self.following.live]

    def run(self, arrays: list[Any], arena: Arena, events: list[Event] | None) -> list[Any]:
        """Runs the stretch, and returns the whole list."""
        if arena.size < self.arena_size:
            arena.reserve(self.arena_size)
        regions = [ffi.NULL, arena.pointer]
        for array, is_used in zip(arrays, self._is_used):  # noqa: B905
            regions.append(_pointer(array) if is_used else ffi.NULL)
        arrays = arrays.copy()
        for shape, dtype, axes in self._allocations:
            result = np.empty(shape, dtype)
            regions.append(_pointer(result))
            arrays.append(result.transpose(axes) if axes else result)
        if stretch := self.stretch:
            seconds = ffi.NULL if events is None else ffi.new("double[]", len(stretch))
            if status := lib.drupe_sequence_run(stretch.handle, regions, seconds):
                stretch.fail(status)
            if events is not None:
                events += stretch.events(seconds)
        return arrays + self.known


def _give_way(refused: dict[Node, str | None], refusal: Refusal) -> None:
    """First the nodes are kept apart, and then the one to blame falls back."""
    first = refusal.nodes[0]
    if any(node not in refused for node in refusal.nodes):
        refused.update((node, refused.get(node)) for node in refusal.nodes)
    elif refused[first] is None:
        refused[first] = refusal.reason
    else:
        raise InvalidArgument(f"{first}: {refusal.reason}") from None


def _array_of(planner: Planner, tensor: Tensor) -> Tensor:
    """The tensor as the whole of one of the stretch's arrays."""
    if tensor.buffer.region >= FIRST_ARRAY and not tensor.parent:
        return tensor
    return planner.export(tensor, tensor.order)


def _allocation(shape: Any, dtype: Any, order: Any) -> tuple[Any, Any, Any]:
    """What to allocate, and how to transpose it."""
    if order is None or order == tuple(range(len(shape))):
        return shape, dtype, None
    return tuple(shape[axis] for axis in order), dtype, inverse(order)


def _pointer(array: Array) -> Any:
    try:
        return ffi.from_buffer(_BYTES, array)
    except ValueError:  # the buffer protocol takes only what is dense, and of NumPy's own dtypes
        return ffi.cast("char *", array.__array_interface__["data"][0])

"""Runs a graph: plans for each call's shapes, keeps the plans, and runs what falls back."""

import gc
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import settings
from ..errors import Error
from . import lowering  # noqa: F401  (it registers them)
from .arena import Arena
from .cache import PlanCache
from .constants import Constant
from .evaluate import evaluate
from .flow import Flow, Point, is_bookkeeping
from .ir import Array, Graph, Node, Value
from .options import Options
from .passes import simplify
from .plan import Plan
from .planner import blame
from .report import Event, tensors_text

__all__ = ["Options", "Program"]

_TAKEN = np.empty(0)  # stands for a constant's data, once a Constant holds that
_planning_lock = threading.RLock()  # programs may share constants, which planning packs
os.register_at_fork(  # a child would wait for ever for a thread that it does not have
    before=_planning_lock.acquire,
    after_in_parent=_planning_lock.release,
    after_in_child=_planning_lock.release,
)


@contextmanager
def _planning() -> Iterator[None]:
    """The collector waits, or it would age a planner's many objects just before they all die."""
    with _planning_lock, np.errstate(all="ignore"):
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


class Program:
    """Any number of threads may run it at once. It trusts its inputs' count and dtypes."""

    def __init__(self, graph: Graph, options: Options) -> None:
        graph = graph.copy()
        simplify(graph, options.without)
        self._options = options
        self._constants = _take_constants(graph, options)
        self._flow = Flow(graph, graph.inputs, options.output_orders)
        self._bodies: dict[Node, Flow] = {}
        self._plans = PlanCache()
        self._idle: list[Arena] = []

    def run(self, inputs: list[Any], events: list[Event] | None = None) -> list[Any]:
        """Returns new arrays. It adds each step to `events`, if that is given."""
        try:
            arena = self._idle.pop()
        except IndexError:
            arena = Arena()
        try:
            return self._run(self._flow, inputs, arena, events)
        finally:
            self._idle.append(arena)

    def trace(self, inputs: list[Any]) -> list[Event]:
        events: list[Event] = []
        self.run(inputs, events)
        return events

    @property
    def deciding_inputs(self) -> list[int]:
        """Those whose values may decide a shape or a branch."""
        return self._flow.start.deciding

    def first_plan(self, inputs: list[Any], known: Sequence[int]) -> Plan:
        """For the values of the inputs that `known` indexes, and the shapes of the others.

        It is all that a call does, if it has no `fallback` and no node is `following`.
        """
        with _planning():
            flow = self._flow
            return Plan(flow, self._constants, self._options, flow.start, inputs, known, {})

    def _run(self, flow: Flow, inputs: Any, arena: Arena, events: list[Event] | None) -> list[Any]:
        point, arrays = flow.start, list(inputs)
        while point.node:
            plan = self._plan(flow, point, arrays)
            arrays = plan.run(arrays, arena, events)
            if node := plan.fallback:
                given = [None if index is None else arrays[index] for index in plan.reads]
                if node.op == "Loop":
                    arrays += self._loop(node, given, arena, events)
                else:
                    arrays += _fall_back(node, given, plan.reason, events)
            point, arrays = plan.following, [arrays[index] for index in plan.keeps]
        return arrays if point is not flow.start else []

    def _plan(self, flow: Flow, point: Point, arrays: list[Any]) -> Plan:
        """It replaces any array that no descriptor can express with a copy."""
        key: list[Any] = [point, settings.generation]
        for array in arrays:
            if type(array) is np.ndarray:
                key += array.shape, array.strides, array.dtype, array.flags.aligned
            else:
                key.append(None)
        known = []
        for index in point.deciding:
            array = arrays[index]
            if is_bookkeeping(array) or (index in point.needed and type(array) is np.ndarray):
                known.append(index)
                key.append(array.tobytes())
        if plan := self._plans.get(tuple(key)):
            return plan
        if awkward := [index for index, array in enumerate(arrays) if _is_awkward(array)]:
            for index in awkward:
                arrays[index] = np.array(arrays[index], order="C")
            return self._plan(flow, point, arrays)
        with _planning():
            if not (plan := self._plans.get(tuple(key))):
                shared = self._plans.primitives()
                plan = Plan(flow, self._constants, self._options, point, arrays, known, shared)
                self._plans.keep(tuple(key), plan)
            return plan

    def _loop(self, node: Node, given: list[Any], arena: Arena, events: Any) -> list[Any]:
        body: Graph = node.attributes["body"]
        with _planning():
            if node not in self._bodies:
                self._bodies[node] = Flow(body, body.inputs + body.captured())
        count, condition, *carried = given[: len(node.inputs)]
        captured, results = given[len(node.inputs) :], len(carried)
        scans: list[list[Array]] = [[] for _ in body.outputs[1 + results :]]
        goes_on, turn = np.asarray(True) if condition is None else condition, 0
        # As in ONNX Runtime, the body may end it even if the node has no condition.
        while (count is None or turn < count.item()) and goes_on.item():
            inputs = [np.asarray(turn, np.int64), goes_on, *carried, *captured]
            goes_on, *outputs = self._run(self._bodies[node], inputs, arena, events)
            carried, turn = outputs[:results], turn + 1
            for scan, output in zip(scans, outputs[results:], strict=True):
                scan.append(output)
        declared = body.outputs[1 + results :]
        return [*carried, *map(_stack, scans, declared)][: len(node.outputs)]


def _take_constants(graph: Graph, options: Options) -> dict[Value, Constant]:
    """The graph lets go of the arrays, so that they can be freed once they are packed."""
    constants: dict[Value, Constant] = {}
    for each in graph.walk():
        for value in (*each.outputs, *(value for node in each.nodes for value in node.inputs)):
            if value and value.data is not None and value not in constants:
                store = options.store
                constants[value] = store.constant(value) if store else Constant(value.data)
                value.data, value.origin = _TAKEN, None
    return constants


def _is_awkward(array: Any) -> bool:
    if not isinstance(array, np.ndarray):
        return False
    is_backwards = any(n > 1 and s < 0 for n, s in zip(array.shape, array.strides, strict=True))
    is_plain = type(array) is np.ndarray and array.flags.aligned
    return not is_plain or (is_backwards and array.size > 0)


def _stack(scan: list[Array], declared: Value) -> Array:
    if scan:
        return np.stack(scan)
    shape = [dim if isinstance(dim, int) else 0 for dim in declared.shape or ()]
    return np.empty((0, *shape), declared.dtype or np.float32)


def _fall_back(node: Node, given: list[Any], reason: str | None, events: Any) -> Sequence[Any]:
    began = time.perf_counter()
    try:
        with np.errstate(all="ignore"):
            results = evaluate(node, given)
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise blame(node, given, error) from error
    if events is not None:
        took = time.perf_counter() - began
        read, written = (
            [each for each in arrays if type(each) is np.ndarray] for arrays in (given, results)
        )
        tensors = tensors_text(*([(a.dtype.name, a.shape) for a in s] for s in (read, written)))
        if node.op == "Output" or (written and all(map(is_bookkeeping, read + written))):
            events.append(Event(node.name, (node.op,), "bookkeeping", tensors, took))
        else:
            events.append(Event(node.name, (node.op,), "fallback", tensors, took, 0, reason))
    return results

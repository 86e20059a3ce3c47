"""Runs a graph on arrays. Each part is planned once, and the executor binds it to sizes."""

import copy
import operator
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from .._library import ffi, lib
from ..errors import InvalidArgument
from ..graph.ir import Graph, Value
from ..graph.parts import attention_weights, group_by_outputs, part_of
from ..graph.passes import simplify
from ..graph.planning.flow import flow_of
from ..graph.planning.planner import Subject
from ..program.constants import Constant
from .arrays import Allocation, admitted, allocated, pointer, varying_dims
from .call import Call
from .executable import Executable
from .options import Options
from .report import Event

_TAKEN = np.empty(0)  # stands for a constant's data, once a Constant holds that
_MOST_ENTRIES = 512
_FILLED = lib.DRUPE_PAUSE_FILLED
_INT64S, _ENTRY = ffi.typeof("int64_t[]"), ffi.typeof("drupe_entry *")


class _Entry(NamedTuple):
    """How to start a call on inputs of some shapes, and what its results were like last time."""

    handle: Any  # a drupe_entry
    allocations: list[Allocation]
    point: Any
    sizes: Any
    dims: Any = None


class Engine:
    """Runs one graph, from many threads at once. The caller checks the inputs' count, dtypes and
    fixed dims."""

    def __init__(self, graph: Graph, options: Options) -> None:
        graph = graph.copy()
        simplify(graph, options.without)
        shared = group_by_outputs(graph) if options.has_parts else frozenset[Value]()
        constants = _take_constants(graph, options)
        self.graph, self.inputs, self.options = graph, graph.inputs, options
        self.subject = Subject(
            flow_of(graph),
            constants,
            options.algorithm,
            varying_dims(graph.inputs),
            options.output_orders,
            shared,
            options.precision,
        )
        self.executable = Executable(self.subject, self.inputs, options.without)

    def part(self, outputs: Sequence[int]) -> "Engine":
        """An engine for those outputs alone, with this one's weights and only the inputs needed."""
        part = copy.copy(self)
        part.graph = part_of(self.graph, outputs)
        part.inputs = part.graph.inputs
        shared = self.subject.shared - attention_weights(part.graph)
        part.subject = replace(self.subject, flow=flow_of(part.graph), shared=shared)
        part.executable = Executable(part.subject, part.inputs, self.options.without)
        return part

    def run(self, inputs: list[Any], events: list[Event] | None = None) -> list[Any]:
        """Returns new arrays. It adds each step to `events`, if that is given."""
        executable = self.executable
        if executable.is_spent:
            executable = Executable(self.subject, self.inputs, self.options.without)
            self.executable = executable
        key: Any = tuple(
            [
                (x.shape, x.strides, x.dtype, x.flags.aligned) if type(x) is np.ndarray else None
                for x in inputs
            ]
        )
        entry = executable.entries.get(key) if events is None else None
        runner = executable.take_runner()
        try:
            if entry is None:
                given, (inputs, entry) = inputs, self._entered(executable, inputs)
                if None in key or any(map(operator.is_not, given, inputs)):
                    key = None  # the next call must admit its inputs too
            data, outputs = [*map(pointer, inputs)], []
            for allocation in entry.allocations:
                array, address = allocated(allocation)
                outputs.append(array)
                data.append(address)
            runner.tracing = events is not None
            seen, began = len(executable.programs), perf_counter()
            pause = lib.drupe_runner_call(runner, entry.handle, data)
            if pause == _FILLED:
                return outputs
            call = Call(executable, self.subject.flow, runner, inputs, events, seen)
            outputs = call.finish(pause)
            if key is not None:
                _remember(executable, key, entry, runner, call.allocations)
            if call.fallbacks and events is None and self.options.watch:
                self.options.watch.see(call.fallbacks, perf_counter() - began - call.uncounted_time)
            return outputs
        except (InvalidArgument, MemoryError, OverflowError) as error:
            raise self._with_inputs(error, inputs) from error.__cause__
        finally:
            executable.give_back(runner)

    def trace(self, inputs: list[Any]) -> list[Event]:
        events: list[Event] = []
        self.run(inputs, events)
        return events

    def _entered(self, executable: Executable, inputs: list[Any]) -> tuple[list[Any], _Entry]:
        arrays, kinds = [], []
        for given in inputs:
            array, kind = admitted(given)
            arrays.append(array)
            kinds.append(kind)
        point, varying = executable.start(tuple(kinds))
        sizes = ffi.new(_INT64S, [arrays[index].shape[axis] for index, axis in varying])
        handle = ffi.new(_ENTRY, (point, len(varying), len(inputs), sizes, -1, ffi.NULL))
        return arrays, _Entry(handle, [], point, sizes)

    def _with_inputs(self, error: Exception, inputs: list[Any]) -> Exception:
        """The error with the inputs' shapes added, since a bad size follows from those."""
        shapes = ", ".join(
            f"{value.name!r} has shape {array.shape}"
            for value, array in zip(self.inputs, inputs, strict=True)
            if isinstance(array, np.ndarray)
        )
        kind = MemoryError if isinstance(error, MemoryError) else InvalidArgument
        return kind(f"{error} (input {shapes})" if shapes else str(error))


def _remember(
    executable: Executable,
    key: Any,
    entry: _Entry,
    runner: Any,
    allocations: list[Allocation] | None,
) -> None:
    """Caches the results' shapes, so that the next such call allocates them before it starts."""
    if allocations:
        dims = ffi.new(_INT64S, [size for each in allocations for size in each.dims])
        entry = _Entry(
            ffi.new(_ENTRY, entry.handle[0]), allocations, entry.point, entry.sizes, dims
        )
        entry.handle.offered_program, entry.handle.offered_dims = runner.program, dims
    if len(executable.entries) >= _MOST_ENTRIES:
        executable.entries.clear()
    executable.entries[key] = entry


def _take_constants(graph: Graph, options: Options) -> dict[Value, Constant]:
    """Moves the graph's arrays into Constants, which free them once they are packed."""
    constants: dict[Value, Constant] = {}
    for each in graph.walk():
        for value in (*each.outputs, *(value for node in each.nodes for value in node.inputs)):
            if value and value.data is not None and value not in constants:
                store = options.store
                constants[value] = store.constant(value) if store else Constant(value.data)
                value.data, value.origin = _TAKEN, None
    return constants

"""Runs a graph."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import Unsupported
from .ir import Graph, Value
from .report import Event


@dataclass(frozen=True)
class Options:
    algorithm: str = "auto"
    without: frozenset[str] = frozenset()
    output_orders: Sequence[Sequence[int] | None] | None = None


class Program:
    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph = graph.copy()

    def run(self, inputs: list[Any], events: list[Event] | None = None) -> list[Any]:
        outputs = _run(self._graph, inputs, {}, [] if events is None else events)
        return [each.copy() if isinstance(each, np.ndarray) else each for each in outputs]

    def trace(self, inputs: list[Any]) -> list[Event]:
        events: list[Event] = []
        self.run(inputs, events)
        return events


def _run(graph: Graph, inputs: list[Any], held: dict[Value, Any], events: list[Event]) -> list[Any]:
    held.update(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        given = [value and held.get(value, value.data) for value in node.inputs]
        results: Sequence[Any]
        if node.op == "If":
            branch = node.attributes["then_branch" if given[0] else "else_branch"]
            results = _run(branch, [], held, events)
        elif node.fallback is None:
            raise Unsupported(f"{node} has no fallback")
        else:
            began = time.perf_counter()
            results = node.fallback(*given)
            took = time.perf_counter() - began
            events.append(Event(node.name, (node.op,), "fallback", "", took, 0, "no lowering"))
        held.update((v, r) for v, r in zip(node.outputs, results, strict=False) if v)
    return [held.get(value, value.data) for value in graph.outputs]

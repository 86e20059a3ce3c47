"""Replaces a chain of functions from one 8-bit tensor to another with a table of its 256 results.

Quantised files spell GELU and SiLU in many steps, and round after each.
"""

from typing import Any, NamedTuple

import numpy as np

from ...program.dtypes import I8, U8
from ..evaluate import evaluate
from ..ir import Array, Graph, Node, Value, constant
from ..operators import Trait, has
from ..passes.prune import prune

_LEAST_STEPS = 4  # with the two conversions. One function alone is as fast on vectors


class _Function(NamedTuple):
    source: Value
    results: Array  # for each of the source's bytes
    steps: int
    rank: int  # the least that the constants' axes give it


def tabulate(graph: Graph) -> None:
    functions: dict[Value | None, _Function] = {}
    for index, node in enumerate(graph.nodes):
        if not has(node, Trait.ELEMENTWISE):
            continue
        x = node.reads()[0]
        if node.op == "Widen" and x not in functions and x.dtype in (U8, I8):
            functions[x] = _Function(x, np.arange(256, dtype=U8).view(x.dtype), 0, 0)
        if function := _applied(node, functions):
            functions[node.output] = function
            if node.op == "Narrow" and function.steps >= _LEAST_STEPS:
                graph.nodes[index] = _translation(node, function)
    prune(graph)


def _applied(node: Node, functions: dict[Value | None, _Function]) -> _Function | None:
    inner = [functions[value] for value in node.reads() if value in functions]
    numbers: list[Any] = [value.data for value in node.reads() if value not in functions]
    if len({each.source for each in inner}) != 1 or any(n is None or n.size != 1 for n in numbers):
        return None
    if node.op in ("Clip", "PRelu") and node.inputs[0] not in functions:
        return None
    if node.op == "Clip" and len(inner) > 1:
        return None
    given = [
        functions[value].results
        if value in functions
        else value and np.asarray(value.data).reshape(())
        for value in node.inputs
    ]
    rank = max([each.rank for each in inner] + [n.ndim for n in numbers if node.op != "Clip"])
    steps = 1 + max(each.steps for each in inner)
    return _Function(inner[0].source, evaluate(node, given)[0], steps, rank)


def _translation(node: Node, function: _Function) -> Node:
    inputs: list[Value | None] = [function.source, constant(function.results.ravel(), "table")]
    return Node("Translate", inputs, node.outputs, {"rank": function.rank}, node.name)

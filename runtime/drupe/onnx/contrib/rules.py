"""The table of rules, and the spellings that several of them share."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ...errors import Unsupported
from ...graph.ir import Array, Graph, Node, Value, constant
from ..builder import Builder, integers
from ..opsets import operand

# Returns the values that stand for the node's outputs.
Rule: TypeAlias = Callable[[Builder, Node], Sequence[Value | None]]
Spelling: TypeAlias = Callable[[Builder], list[Value]]
RULES: dict[tuple[str, str], Rule] = {}


def rule(*ops: str, domain: str = "com.microsoft") -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update({(domain, op): function for op in ops})
        return function

    return register


def index(number: int) -> Value:
    return constant(number, dtype=np.int64)


def size_of(add: Builder, x: Value, axis: int) -> Value:
    return add("Gather", add("Shape", x), index(axis))


def plus(add: Builder, x: Value, addend: Value | None) -> Value:
    return add("Add", x, addend) if addend else x


def with_rank(x: Value, rank: int) -> Value:
    """Notes its rank for `by_rank`."""
    x.shape = (None,) * rank
    return x


def by_rank(add: Builder, x: Value, rank: int, then: Spelling, otherwise: Spelling) -> list[Value]:
    """For an input whose meaning depends on its rank. Unless that is declared, planning chooses."""
    if x.shape is not None:
        return (then if len(x.shape) == rank else otherwise)(add)
    branches = {"then_branch": Graph(), "else_branch": Graph()}
    for graph, spelling in zip(branches.values(), (then, otherwise), strict=True):
        inner = Builder(graph)
        inner.name = add.name
        graph.outputs = spelling(inner)
    has_rank = add("Equal", add("Shape", add("Shape", x)), integers(rank))
    results = add.several(len(graph.outputs), "If", has_rank, **branches)
    for result, source in zip(results, graph.outputs, strict=True):
        result.dtype = source.dtype
    return results


def stored(add: Builder, node: Node, place: int) -> Array:
    """An input that is unpacked at loading, and so can no longer be given in a call."""
    value = operand(node, place)
    if value.data is None:
        raise Unsupported(f"its input {value.name!r} is not a constant")
    if value in add.graph.inputs:
        add.graph.inputs.remove(value)
    return value.data


def refuse(node: Node, *attributes: str, **inputs: int) -> None:
    """Refuses those attributes if they are set, and those inputs, by place, if they are given."""
    given = [name for name in attributes if node.attributes.get(name)]
    for name in given + [name for name, place in inputs.items() if node.input(place)]:
        raise Unsupported(f"{name} is not offered")

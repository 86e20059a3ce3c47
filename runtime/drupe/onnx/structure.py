"""What is worked out from a file's nodes before any is imported: their order and their number."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from .._forks import no_fork
from ..errors import InvalidArgument
from . import limits
from .messages import FunctionProto, GraphProto, NodeProto

FunctionKey: TypeAlias = tuple[str, str, str]  # a domain, a name and an overload


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.g]


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from walk(graph.node)


def free_names(node: NodeProto) -> Sequence[str]:
    """The names that a node reads, and that its subgraphs take from outside."""
    names = node.input
    for attribute in node.attribute:
        if graph := attribute.g:
            own = {port.name for port in graph.input} | {each.name for each in graph.initializer}
            own.update(name for inner in graph.node for name in inner.output)
            read = [name for inner in graph.node for name in free_names(inner)]
            read += [port.name for port in graph.output]
            names = [*names, *(name for name in read if name not in own)]
    return names


def in_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """ONNX asks for sorted nodes, but ONNX Runtime does not, so some files have them unsorted."""
    unwritten = {name for node in nodes for name in node.output if name}
    for node in nodes:
        if not unwritten.isdisjoint(free_names(node)):
            return _sorted(nodes)
        unwritten.difference_update(node.output)
    return nodes


def _sorted(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    with no_fork:
        from graphlib import CycleError, TopologicalSorter

    writers = {name: n for n, node in enumerate(nodes) for name in node.output if name}
    needs = {
        n: [writers[name] for name in free_names(node) if name in writers]
        for n, node in enumerate(nodes)
    }
    try:
        return [nodes[n] for n in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        node = nodes[error.args[1][0]]
        name = node.name or node.output[0]
        raise InvalidArgument(f"{node.op_type} {name!r} depends on its own output") from None


def check_depth(depth: int) -> None:
    if depth > limits.NESTING:
        raise InvalidArgument(
            f"subgraphs and functions nest deeper than the limit of {limits.NESTING}"
        )


def check_count(count: int) -> None:
    if count > limits.NODES:
        raise InvalidArgument(f"the model has more than the limit of {limits.NODES} nodes")


def check_inlined_size(
    nodes: Sequence[NodeProto], functions: dict[FunctionKey, FunctionProto]
) -> None:
    """A few functions that each call the next twice stand for any number of nodes."""
    sizes: dict[FunctionKey, int] = {}

    def size(nodes: Iterable[NodeProto], depth: int) -> int:
        check_depth(depth)
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            if key in functions and key not in sizes:
                sizes[key] = size(functions[key].node, depth + 1)
            total += 1 + sizes.get(key, 0) + sum(size(g.node, depth + 1) for g in _subgraphs(node))
            check_count(total)
        return total

    check_count(size(nodes, 0) if functions else len(nodes))

"""Works out the nodes that read only constants."""

import numpy as np

from ..evaluate import evaluate
from ..ir import Array, Graph, Node
from ..operators import Trait, has, record_of
from ..operators.record import broadcast_size
from .prune import prune

# What folding may add to a model's constants, in elements. The planner folds the rest.
_MOST_GROWTH = 1 << 24


def fold_constants(graph: Graph) -> None:
    room, kept = _MOST_GROWTH, []
    for node in graph.nodes:
        if _reads_constants(node) and node.pure and not node.subgraphs:
            given = [value.data if value else None for value in node.inputs]
            arrays = [each for each in given if each is not None]
            try:
                if _bound(node, arrays) <= room + _size(arrays):
                    results = evaluate(node, given)
                    if all(type(each) is np.ndarray for each in results):
                        room -= max(_size(results) - _size(arrays), 0)
                        _settle(node, results)
                        continue
            except Exception:  # it may be in a branch that never runs; if not, a call will tell
                pass
        kept.append(node)
    graph.nodes = kept
    prune(graph)


def _reads_constants(node: Node) -> bool:
    for value in node.inputs:  # noqa: SIM110, as all() takes three times as long
        if value and value.data is None:
            return False
    return True


def _size(arrays: list[Array]) -> int:
    return sum(each.size for each in arrays)


def _settle(node: Node, results: list[Array]) -> None:
    for value, result in zip(node.outputs, results, strict=True):
        if value:
            value.data, value.dtype, value.shape = result, result.dtype, result.shape


def _bound(node: Node, arrays: list[Array]) -> float:
    """About the most elements that its result can have."""
    default = broadcast_size if has(node, Trait.ELEMENTWISE) else None
    result_size = record_of(node).result_size or default
    return result_size(node, arrays) if result_size else _size(arrays)

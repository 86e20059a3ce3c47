"""Works out the nodes that read only constants."""

import math

import numpy as np

from ..evaluate import evaluate
from ..ir import Array, Graph, Node
from ..operators import Trait, has
from .prune import prune

# What folding may add to a model's constants, in elements. The planner folds the rest.
_MOST_GROWTH = 1 << 24


def fold_constants(graph: Graph) -> None:
    room, kept = _MOST_GROWTH, []
    for node in graph.nodes:
        is_constant = all(value is None or value.data is not None for value in node.inputs)
        if is_constant and node.pure and not node.subgraphs:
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


def _size(arrays: list[Array]) -> int:
    return sum(each.size for each in arrays)


def _settle(node: Node, results: list[Array]) -> None:
    for value, result in zip(node.outputs, results, strict=True):
        if value:
            value.data, value.dtype, value.shape = result, result.dtype, result.shape


def _bound(node: Node, arrays: list[Array]) -> float:
    """About the most elements that its result can have."""
    if node.op == "Range":
        return float(abs((arrays[1].item() - arrays[0].item()) / arrays[2].item()))
    if node.op == "Pad":
        return float(math.prod(n + 2 * int(arrays[1].max()) for n in arrays[0].shape))
    if node.op in ("ConstantOfShape", "Expand", "Resize", "Tile"):
        counts = math.prod(abs(count) or 1 for count in arrays[-1].ravel().tolist())
        return float(counts * (arrays[0].size if len(arrays) > 1 else 1))
    if node.op in ("Concat", "Reshape", "Slice", "Split", "Transpose"):
        return _size(arrays)
    if node.op == "Gather":
        rows = arrays[0].shape[node.attributes.get("axis", 0)]
        return float(arrays[0].size * arrays[1].size / max(rows, 1))
    if not has(node.op, Trait.ELEMENTWISE) and node.op != "MatMul":
        return _size(arrays)
    rank = max(each.ndim for each in arrays)
    shapes = [(1,) * (rank - each.ndim) + each.shape for each in arrays]
    return float(math.prod(map(max, zip(*shapes, strict=True))))

"""Keeps a convolution direct if it reads raw inputs whose channels are in unlike units.

Winograd's guard compares magnitudes over all channels at once, so a channel of pascals would hide
the no-data pixels of one of degrees. Such a channel shows in its faint weights. Past the first
layer the channels are mixed, and faint weights are only those of dead channels.
"""

import numpy as np

from ..ir import Graph, Node
from ..operators import Trait, has

_MOST_RATIO = 32  # between the largest weights of two input channels


def mark_unlike_units(graph: Graph) -> None:
    raw = set(graph.inputs)
    for each in graph.walk():
        for node in each.nodes:
            if node.op == "Conv" and node.inputs[0] in raw:
                node.exact |= _has_faint_channel(node)
            elif not has(node, Trait.SUMS | Trait.OF_SHAPE) and not raw.isdisjoint(node.reads()):
                raw.update(node.writes())
                raw.update(value for body in node.subgraphs for value in body.inputs)


def _has_faint_channel(conv: Node) -> bool:
    weights = value.data if (value := conv.input(1)) else None
    if weights is None or weights.dtype != np.float32 or weights.ndim < 3 or not weights.size:
        return False
    groups = conv.attributes.get("group", 1)
    if weights[0, 0].size == 1 or groups < 1 or len(weights) % groups:
        return False
    largest = abs(weights).reshape(groups, -1, weights.shape[1], weights[0, 0].size).max((1, 3))
    return bool((largest.max(1) > _MOST_RATIO * largest.min(1)).any())

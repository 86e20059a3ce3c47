"""Puts a graph on 8 and 16 bits: a file that is quantised already, or chosen layers."""

from ..ir import Graph
from ..operators import Trait, has


def is_quantised(graph: Graph) -> bool:
    return any(has(node, Trait.OF_QUANTISED_FILE) for each in graph.walk() for node in each.nodes)

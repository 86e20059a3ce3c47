"""Rewrites of a graph that hold for any shapes, and so are made once, at loading.

Each is a function that changes one graph in place, in a file of its own.
"""

from collections.abc import Callable, Set

import numpy as np

from ..ir import Graph
from .activations import recognise_activations
from .canonical import make_canonical
from .commute import commute
from .counts import split_counted
from .decisions import mark_decisions, mark_quantisers
from .fold_constants import fold_constants
from .fold_scales import fold_scales
from .merge import merge_repeats
from .norms import recognise_norms
from .phases import define_phases
from .prune import prune
from .scans import stack_on_host

PASSES: dict[str, Callable[[Graph], None]] = {
    "fold_constants": fold_constants,
    "merge": merge_repeats,
    "activations": recognise_activations,
    "norms": recognise_norms,
    "fold_scales": fold_scales,
    "commute": commute,
}


def simplify(graph: Graph, without: Set[str]) -> None:
    with np.errstate(all="ignore"):
        for each in graph.walk():
            prune(each)
            make_canonical(each)
            stack_on_host(each)
            define_phases(each)
        mark_decisions(graph)
        for each in graph.walk():  # the outer ones first, as their constants reach inside
            for name, rewrite in PASSES.items():
                if rewrite is fold_scales:  # activations and norms are recognised by now
                    mark_quantisers(each)
                if name not in without:
                    rewrite(each)
            split_counted(each)

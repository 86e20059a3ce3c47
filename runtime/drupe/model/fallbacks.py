"""Runs a node outside the library."""

import time
from typing import Any

import numpy as np

from ..errors import Error
from ..graph.evaluate import evaluate
from ..graph.ir import Node
from ..graph.planning.planner import blame
from .report import Event, tensors_text

_FEW = 32  # integers


def fall_back(
    node: Node, given: list[Any], reason: str | None, events: list[Event] | None
) -> list[Any]:
    """Returns a result for each output that the node has. Without a reason, it is bookkeeping."""
    began = time.perf_counter()
    try:
        results = evaluate(node, given)
    except Error:
        raise
    except ValueError as error:
        raise blame(node, given, error) from error
    if events is not None:
        took = time.perf_counter() - began
        read, written = ([x for x in side if type(x) is np.ndarray] for side in (given, results))
        tensors = tensors_text(*([(x.dtype.name, x.shape) for x in s] for s in (read, written)))
        if written and all(x.dtype.kind in "biu" and x.size <= _FEW for x in read + written):
            reason = None
        kind = "fallback" if reason else "bookkeeping"
        events.append(Event(node.name, (node.op,), kind, tensors, took, 0, reason))
    return [result for result, value in zip(results, node.outputs, strict=True) if value]

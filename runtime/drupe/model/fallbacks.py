"""Runs a node outside the library, and warns of a model that spends its time there."""

import sys
import time
import warnings
from typing import Any

import numpy as np

from ..errors import Error, FallbackWarning
from ..graph.evaluate import evaluate
from ..graph.ir import Node
from ..graph.operators import OPAQUE
from ..graph.planning.planner import blame
from .report import Event, tensors_text

_FEW = 32  # integers
LEAST_SECONDS = 0.002  # that a call's fallbacks must have computed for, to be worth a warning
_IMPORT_SECONDS = 0.5  # that are not counted, if a fallback has had to import something


class FallbackTimes:
    """Of one call."""

    def __init__(self) -> None:
        self.by_operator: dict[str, float] = {}
        self.computing = 0.0  # the thread's own time, which a busy machine does not lengthen


class FallbackWatch:
    """One model's, which it warns of once."""

    def __init__(self) -> None:
        self._warnings_left = [None]  # a list, since only one thread can pop it

    def see(self, times: FallbackTimes, call_seconds: float) -> None:
        seconds = times.by_operator
        if times.computing < LEAST_SECONDS or (total := sum(seconds.values())) < call_seconds / 2:
            return
        try:
            self._warnings_left.pop()
        except IndexError:
            return
        slowest = sorted(seconds, key=seconds.__getitem__, reverse=True)
        warnings.warn(
            f"{total / call_seconds:.0%} of a call of {call_seconds * 1e3:,.0f} ms went to "
            f"operators that run on NumPy, outside Drupe's library: {', '.join(slowest)}. "
            "model.explain(inputs) gives the reasons",
            FallbackWarning,
            stacklevel=_users_level(),
        )


def _users_level() -> int:
    """For the caller to give to `warnings.warn`: the first frame outside Drupe."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("drupe."):
        frame, level = frame.f_back, level + 1
    return level


def fall_back(
    node: Node,
    given: list[Any],
    reason: str | None,
    events: list[Event] | None,
    times: FallbackTimes,
) -> list[Any]:
    """Returns a result for each output that the node has. Without a reason, it is bookkeeping."""
    modules, used, began = len(sys.modules), time.thread_time(), time.perf_counter()
    try:
        results = evaluate(node, given)
    except Error:
        raise
    except ValueError as error:
        raise blame(node, given, error) from error
    took = time.perf_counter() - began
    if reason:
        spared = _IMPORT_SECONDS if len(sys.modules) > modules else 0
        times.computing += max(time.thread_time() - used - spared, 0)
        op = node.op.removeprefix(OPAQUE)
        times.by_operator[op] = times.by_operator.get(op, 0) + max(took - spared, 0)
    if events is not None:
        read, written = ([x for x in side if type(x) is np.ndarray] for side in (given, results))
        tensors = tensors_text(*([(x.dtype.name, x.shape) for x in s] for s in (read, written)))
        if written and all(x.dtype.kind in "biu" and x.size <= _FEW for x in read + written):
            reason = None
        kind = "fallback" if reason else "bookkeeping"
        events.append(Event(node.name, (node.op,), kind, tensors, took, 0, reason))
    return [result for result, value in zip(results, node.outputs, strict=True) if value]

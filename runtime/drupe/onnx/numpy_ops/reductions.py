"""Operators that work along axes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...graph.ir import Array
from .table import OPERATORS, computes


def _extreme(function: Callable[..., Any], end: int, x: Array, **where: Any) -> Any:
    """Of no elements it is the other end of the dtype's range."""
    ends: Any = (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)
    if x.dtype.kind in "iu":
        ends = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return function(x, initial=ends[end], **where)


def _real(x: Array) -> Array:
    """A long double holds any integer exactly, and their sums do not overflow."""
    return x if x.dtype.kind == "f" else x.astype(np.longdouble)


def log_sum_exp(x: Array, *, axis: Any, keepdims: bool) -> Any:
    x = _real(x)
    most = np.max(x, axis, keepdims=True, initial=-np.inf)
    most = np.where(np.isfinite(most), most, 0)
    total = np.log(np.sum(np.exp(x - most), axis, keepdims=True)) + most
    return total if keepdims else np.squeeze(total, axis)


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceL1": lambda x, **where: np.sum(abs(x), **where),
    "ReduceL2": lambda x, **where: np.sqrt(np.sum(np.square(_real(x)), **where)),
    "ReduceLogSum": lambda x, **where: np.log(np.sum(_real(x), **where)),
    "ReduceLogSumExp": log_sum_exp,
    "ReduceMax": partial(_extreme, np.max, 0),
    "ReduceMean": lambda x, **where: np.mean(_real(x), **where),
    "ReduceMin": partial(_extreme, np.min, 1),
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
    "ReduceSumSquare": lambda x, **where: np.sum(x * x, **where),
}


def _reduce(
    function: Callable[..., Any],
    x: Array,
    axes: Any = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    listed = () if axes is None else tuple(np.ravel(axes).tolist())
    every = () if noop_with_empty_axes else tuple(range(x.ndim))
    return function(x, axis=listed or every, keepdims=bool(keepdims))


def _position(
    function: Callable[..., Any],
    x: Array,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Any:
    if select_last_index:
        return x.shape[axis] - 1 - function(np.flip(x, axis), axis, keepdims=bool(keepdims))
    return function(x, axis, keepdims=bool(keepdims))


def _running(
    function: np.ufunc, x: Array, given: Array, *, exclusive: int = 0, reverse: int = 0
) -> Any:
    order = slice(None, None, -1 if reverse else 1)
    y = function.accumulate(np.moveaxis(x, given.item(), 0)[order], dtype=x.dtype)
    if exclusive:
        y = np.roll(y, 1, 0)
        y[:1] = function.identity
    return np.moveaxis(y[order], 0, given.item())


OPERATORS.update({op: partial(_reduce, function) for op, function in _REDUCTIONS.items()})
OPERATORS.update(
    ArgMax=partial(_position, np.argmax),
    ArgMin=partial(_position, np.argmin),
    CumProd=partial(_running, np.multiply),
    CumSum=partial(_running, np.add),
    LogCumSumExp=lambda x, axis=0: np.logaddexp.accumulate(x, axis),
)


@computes("LogSoftmax")
def log_softmax(x: Array, *, axis: int = -1) -> Any:
    x = x - x.max(axis, keepdims=True, initial=-np.inf)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


@computes("Softmax")
def softmax(x: Array, *, axis: int = -1) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


@computes("Hardmax")
def hardmax(x: Array, *, axis: int = -1) -> Any:
    y = np.zeros_like(x)
    if x.size:
        np.put_along_axis(y, x.argmax(axis, keepdims=True), 1, axis)
    return y


@computes("NegativeLogLikelihoodLoss")
def likelihood_loss(
    x: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
) -> Any:
    counts = np.ones(labels.shape, bool) if ignore_index is None else labels != ignore_index
    labels = np.where(counts, labels, 0)
    shares = (counts if weights is None else counts * weights[labels]).astype(x.dtype)
    losses = np.where(counts, -np.take_along_axis(x, labels[:, None], 1)[:, 0] * shares, 0)
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / shares.sum()}[reduction]


@computes("SoftmaxCrossEntropyLoss")
def entropy_loss(x: Array, *given: Any, **how: Any) -> Any:
    logs = log_softmax(x, axis=1)
    return likelihood_loss(logs, *given, **how), logs

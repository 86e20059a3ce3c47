"""Operators that work along axes."""

from functools import partial
from typing import Any

import numpy as np

from ...ir import Array
from ..norms import numpy_log_softmax
from ..record import Trait, add_forms, computes
from ..reductions import as_real, numpy_reduce, numpy_running


def log_sum_exp(x: Array, *, axis: Any, keepdims: bool) -> Any:
    x = as_real(x)
    most = np.max(x, axis, keepdims=True, initial=-np.inf)
    most = np.where(np.isfinite(most), most, 0)
    total = np.log(np.sum(np.exp(x - most), axis, keepdims=True)) + most
    return total if keepdims else np.squeeze(total, axis)


add_forms(
    CumProd=partial(numpy_running, np.multiply),
    Det=np.linalg.det,
    LogCumSumExp=lambda x, axis=0: np.logaddexp.accumulate(x, axis),
    ReduceLogSum=partial(numpy_reduce, lambda x, **where: np.log(np.sum(as_real(x), **where))),
    ReduceLogSumExp=partial(numpy_reduce, log_sum_exp),
)


@computes("Hardmax", Trait.DECIDES)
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
    logs = numpy_log_softmax(x, axis=1)
    return likelihood_loss(logs, *given, **how), logs

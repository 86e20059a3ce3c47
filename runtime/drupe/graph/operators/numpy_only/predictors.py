"""The linear models and support vector machines of ai.onnx.ml.

The specification says little of these, so they follow ONNX Runtime, which converters write for.
"""

import itertools
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from ...ir import Array
from ..norms import numpy_softmax
from ..record import Trait, computes

_LEAST_SHARE = 1e-7


def _probit(share: float) -> float:
    if 0 < share < 1:
        return NormalDist().inv_cdf(share)
    return -np.inf if share == 0 else np.inf if share == 1 else np.nan


def transformed(scores: Array, post_transform: str) -> Any:
    if post_transform.startswith("SOFTMAX") and scores.shape[1] == 1:
        raise NotImplementedError(f"{post_transform} of a single score is not offered")
    match post_transform:
        case "NONE":
            return scores
        case "LOGISTIC":
            return 1 / (1 + np.exp(-scores))
        case "SOFTMAX":
            return numpy_softmax(scores)
        case "SOFTMAX_ZERO":
            return numpy_softmax(np.where(abs(scores) > _LEAST_SHARE, scores, -np.inf))
        case "PROBIT":
            return np.vectorize(_probit, otypes=[float])(scores)
    raise ValueError(f"{post_transform} is not a post_transform")


def two_classes(score: Array, post_transform: str, is_share: bool) -> Any:
    """Both classes' scores, from a column of the second's. `is_share` if that is out of 1."""
    if post_transform not in ("NONE", "LOGISTIC"):
        raise NotImplementedError(f"{post_transform} of a single score is not offered")
    first = 1 - score if is_share and post_transform == "NONE" else -score
    return transformed(np.hstack([first, score]), post_transform)


def labels_of(integers: Sequence[int], strings: Sequence[str]) -> Array:
    return np.array(strings, object) if strings else np.array(integers, np.int64)


def _rows(x: Array) -> Array:
    return np.atleast_2d(x).astype(float)


def _linear(x: Array, coefficients: Any, intercepts: Any) -> Any:
    rows = _rows(x)
    return rows @ np.reshape(coefficients, (-1, rows.shape[1])).T + (intercepts or 0)


@computes("ai.onnx.ml.LinearRegressor", Trait.DECIDES)
def linear_regressor(
    x: Array,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Any:
    return transformed(_linear(x, coefficients, intercepts), post_transform)


@computes("ai.onnx.ml.LinearClassifier", Trait.DECIDES)
def linear_classifier(
    x: Array,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> Any:
    scores = _linear(x, coefficients, intercepts)
    labels = labels_of(classlabels_ints, classlabels_strings)
    if scores.shape[1] > 1:
        return labels[scores.argmax(1)], transformed(scores, post_transform)
    return labels[(scores[:, 0] > 0).astype(int)], two_classes(scores, post_transform, True)


def _kernel(x: Array, vectors: Any, kernel_type: str = "LINEAR", kernel_params: Any = ()) -> Any:
    """Between each row and each support vector."""
    rows, (gamma, shift, degree) = _rows(x), kernel_params or (0, 0, 0)
    vectors = np.reshape(vectors, (-1, rows.shape[1]))
    dots = rows @ vectors.T
    match kernel_type:
        case "LINEAR":
            return dots
        case "POLY":
            return (gamma * dots + shift) ** degree
        case "SIGMOID":
            return np.tanh(gamma * dots + shift)
        case "RBF":
            return np.exp(-gamma * ((rows**2).sum(1)[:, None] - 2 * dots + (vectors**2).sum(1)))
    raise ValueError(f"{kernel_type} is not a kernel_type")


@computes("ai.onnx.ml.SVMRegressor", Trait.DECIDES)
def svm_regressor(
    x: Array,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    **kernel: Any,
) -> Any:
    features = _kernel(x, support_vectors, **kernel) if n_supports else x
    scores = _linear(features, coefficients, rho[:1])
    return transformed(np.where(scores > 0, 1, -1) if one_class else scores, post_transform)


def _coupled(wins: Array) -> Array:
    """Each class's probability, from that of its beating each other.

    It is the iteration of Wu, Lin and Weng (2004), stopped where LIBSVM stops it.
    """
    count = len(wins)
    q = np.diag(np.square(wins).sum(0)) - wins * wins.T
    p = np.full(count, 1 / count)
    for _ in range(max(100, count)):
        if abs(q @ p - p @ q @ p).max() < 0.005 / count:
            break
        for k in range(count):
            p[k] += (p @ q @ p - q[k] @ p) / q[k, k]
            p /= p.sum()
    return p


@computes("ai.onnx.ml.SVMClassifier", Trait.DECIDES)
def svm_classifier(
    x: Array,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **kernel: Any,
) -> Any:
    labels = labels_of(classlabels_ints, classlabels_strings)
    if not any(vectors_per_class):
        if len(labels) == 2:
            raise NotImplementedError("two classes without support vectors are not offered")
        scores = _linear(x, coefficients, rho[:1])
        return labels[scores.argmax(1)], transformed(scores, post_transform)

    # A score for each pair of classes, which votes for the first if it is above 0.
    first, second = np.array([*itertools.combinations(range(len(labels)), 2)]).T
    owners = np.repeat(np.arange(len(labels)), vectors_per_class)
    duals = np.reshape(coefficients, (len(labels) - 1, -1))
    weights = duals[second - 1] * (owners == first[:, None])
    weights += duals[first] * (owners == second[:, None])
    scores = _kernel(x, support_vectors, **kernel) @ weights.T + rho
    winners: Any = np.where(scores > 0, first, second)
    votes = (winners[..., None] == np.arange(len(labels))).sum(1)
    if prob_a:
        shares = 1 / (1 + np.exp(scores * prob_a + prob_b))
        shares = shares.clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
        wins = np.zeros((len(scores), len(labels), len(labels)))
        wins[:, first, second], wins[:, second, first] = shares, 1 - shares
        scores = np.reshape([*map(_coupled, wins)], votes.shape)
    elif len(labels) == 2:
        return labels[votes.argmax(1)], two_classes(scores, post_transform, False)
    return labels[votes.argmax(1)], transformed(scores, post_transform)

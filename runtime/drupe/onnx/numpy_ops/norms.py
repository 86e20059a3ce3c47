"""Normalisations. They compute in their input's dtype, f32 at least, whatever stash_type says."""

from typing import Any

import numpy as np

from ...graph.indexing import axis_of
from ...graph.ir import Array
from .table import computes


def _moments(x: Array, axes: Any) -> tuple[Array, Array]:
    return x.mean(axes, keepdims=True), x.var(axes, keepdims=True)


def _by_channel(x: Array, given: Array) -> Array:
    return given.reshape(-1, *[1] * (x.ndim - 2))


def _axes_from(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(range(axis_of(axis, x.ndim), x.ndim))


@computes("LayerNormalization")
def layer_norm(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    mean, variance = _moments(x, _axes_from(x, axis))
    inverse = 1 / np.sqrt(variance + epsilon)
    y = (x - mean) * inverse * scale
    return y if bias is None else y + bias, mean, inverse


@computes("RMSNormalization")
def rms_norm(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    return x / np.sqrt(np.square(x).mean(_axes_from(x, axis), keepdims=True) + epsilon) * scale


@computes("GroupNormalization", "InstanceNormalization")
def group_norm(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int | None = None,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    if not x.size:
        return x
    groups = x.reshape(len(x), num_groups or x.shape[1], -1)
    mean, variance = _moments(groups, 2)
    normal = ((groups - mean) / np.sqrt(variance + epsilon)).reshape(x.shape)
    return normal * _by_channel(x, scale) + _by_channel(x, bias)


@computes("BatchNormalization")
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    *running: Array,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Any:
    used = _moments(x, (0, *range(2, x.ndim))) if training_mode else running
    scale, bias, mean, variance = (_by_channel(x, each) for each in (scale, bias, *used))
    pairs = zip(running, used, strict=True)
    updated = (old * momentum + new.ravel() * (1 - momentum) for old, new in pairs)
    return (x - mean) / np.sqrt(variance + epsilon) * scale + bias, *updated


@computes("LpNormalization")
def unit_length(x: Array, *, axis: int = -1, p: int = 2) -> Any:
    length = np.linalg.norm(x, p, axis, keepdims=True)
    return x / np.where(length == 0, 1, length)

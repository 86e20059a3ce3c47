"""Random operators. With a seed, each node has a stream that goes on from call to call."""

from typing import Any

import numpy as np

from ...graph.ir import Array


def stream(seed: float | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else int(np.float32(seed).view(np.uint32)))


def normal(
    like: Array | None,
    *,
    seed: np.random.Generator,
    shape: Any = None,
    mean: float = 0.0,
    scale: float = 1.0,
    dtype: int = 0,
) -> Any:
    return seed.normal(mean, scale, shape if like is None else like.shape)


def uniform(
    like: Array | None,
    *,
    seed: np.random.Generator,
    shape: Any = None,
    low: float = 0.0,
    high: float = 1.0,
    dtype: int = 0,
) -> Any:
    return low + (high - low) * seed.random(shape if like is None else like.shape, np.float32)


def multinomial(
    logits: Array, *, seed: np.random.Generator, sample_size: int = 1, dtype: int = 0
) -> Any:
    """The largest logit, after Gumbel's noise, is distributed as their softmax."""
    batch, classes = logits.shape
    return (logits[:, None] + seed.gumbel(size=(batch, sample_size, classes))).argmax(2)

"""Random operators. With a seed, each node has a stream that goes on from call to call.

Voices have them, so they are not in `numpy_only`, which is slow to import.
"""

from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..ir import Array
from .record import Trait, add_forms, computes

Stream: TypeAlias = "np.random.Generator"  # as text, which does not import numpy.random


@computes("RandomNormalLike", Trait.RANDOM)
def normal(
    like: Array | None,
    *,
    seed: Stream,
    shape: Any = None,
    mean: float = 0.0,
    scale: float = 1.0,
    dtype: int = 0,
) -> Any:
    return seed.normal(mean, scale, shape if like is None else like.shape)


@computes("RandomUniformLike", Trait.RANDOM)
def uniform(
    like: Array | None,
    *,
    seed: Stream,
    shape: Any = None,
    low: float = 0.0,
    high: float = 1.0,
    dtype: int = 0,
) -> Any:
    return low + (high - low) * seed.random(shape if like is None else like.shape, np.float32)


add_forms(Trait.RANDOM, RandomNormal=partial(normal, None), RandomUniform=partial(uniform, None))


@computes("Bernoulli", Trait.RANDOM)
def bernoulli(shares: Array, *, seed: Stream, dtype: int = 0) -> Any:
    return seed.random(shares.shape) < shares


@computes("Dropout", Trait.RANDOM)
def dropout(x: Array, ratio: Any = None, training: Any = None, *, seed: Stream) -> Any:
    share = 0.0 if not training else 0.5 if ratio is None else float(ratio.item())
    kept = seed.random(x.shape) >= share
    return x * kept / (1 - share), kept


@computes("Multinomial", Trait.RANDOM)
def multinomial(logits: Array, *, seed: Stream, sample_size: int = 1, dtype: int = 0) -> Any:
    """The largest logit, after Gumbel's noise, is distributed as their softmax."""
    batch, classes = logits.shape
    return (logits[:, None] + seed.gumbel(size=(batch, sample_size, classes))).argmax(2)

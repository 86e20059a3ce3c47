"""Random operators. With a seed, each node has a stream that goes on from call to call."""

from functools import partial
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Known
from ...program.dtypes import BOOL, F32, LIBRARY_NAMES
from ...program.layouts import Shape
from ...program.steps import Random
from ...program.streams import Stream
from ...program.tensors import Operand, Tensor
from ..ir import Array, Node
from .casts import cast
from .record import Trait, operator, require_f32
from .reductions import position

_PARAMETERS = {"normal": ("mean", "scale"), "uniform": ("low", "high")}


def _drawn(
    b: Builder, node: Node, kind: str, shape: Shape, alpha: float = 0.0, beta: float = 1.0
) -> Tensor:
    y = Tensor.dense(shape, F32)
    b.emit(Random(b.state_of(node.attributes["seed"]), y, kind, alpha, beta))
    return y


def _as_output(b: Builder, node: Node, y: Tensor) -> Operand:
    if (dtype := node.output.dtype) is None or not LIBRARY_NAMES[dtype]:
        raise Unsupported(f"the library does not draw {dtype}")
    return cast(b, Node("Cast", [], [], {"to": dtype}), y)


def numpy_normal(
    like: Array | None,
    *,
    seed: Stream,
    shape: Any = None,
    mean: float = 0.0,
    scale: float = 1.0,
    dtype: int = 0,
) -> Any:
    return mean + scale * seed.generator().standard_normal(shape if like is None else like.shape)


def numpy_uniform(
    like: Array | None,
    *,
    seed: Stream,
    shape: Any = None,
    low: float = 0.0,
    high: float = 1.0,
    dtype: int = 0,
) -> Any:
    shares = seed.generator().random(shape if like is None else like.shape, np.float32)
    return low + (high - low) * shares


@operator("RandomNormal", partial(numpy_normal, None), traits=Trait.RANDOM)
@operator("RandomNormalLike", numpy_normal, traits=Trait.RANDOM)
@operator("RandomUniform", partial(numpy_uniform, None), traits=Trait.RANDOM)
@operator("RandomUniformLike", numpy_uniform, traits=Trait.RANDOM)
def noise(b: Builder, node: Node, like: Operand | None = None) -> Operand:
    kind, given = "normal" if "Normal" in node.op else "uniform", node.attributes
    shape = tuple(given["shape"]) if like is None else like.shape
    if any(size < 0 for size in shape):
        raise ValueError(f"its shape is {shape}")
    alpha, beta = _PARAMETERS[kind]
    y = _drawn(b, node, kind, shape, given.get(alpha, 0.0), given.get(beta, 1.0))
    return _as_output(b, node, y)


def numpy_bernoulli(shares: Array, *, seed: Stream, dtype: int = 0) -> Any:
    return seed.generator().random(shares.shape) < shares


@operator("Bernoulli", numpy_bernoulli, traits=Trait.RANDOM)
def bernoulli(b: Builder, node: Node, shares: Operand) -> Operand:
    require_f32(shares)
    return _as_output(b, node, b.apply("lt", _drawn(b, node, "uniform", shares.shape), shares))


def numpy_dropout(x: Array, ratio: Any = None, training: Any = None, *, seed: Stream) -> Any:
    share = 0.0 if not training else 0.5 if ratio is None else float(ratio.item())
    kept = seed.generator().random(x.shape) >= share
    return x * kept / (1 - share), kept


@operator("Dropout", numpy_dropout, traits=Trait.RANDOM, deciding=(2,))
def dropout(
    b: Builder, node: Node, x: Operand, ratio: Operand | None = None, training: Known | None = None
) -> list[Operand]:
    if not (training and training.numbers[0]):
        return [x, b.filled(1, x.shape, BOOL)]
    if node.attributes["seed"].legacy:
        raise Unsupported("with a seed, it draws NumPy's numbers")
    require_f32(x, ratio)
    share = b.reshape(b.tensor(ratio or b.constant(0.5)), ())
    kept = b.apply("ge", _drawn(b, node, "uniform", x.shape), share, dtype=BOOL)
    rest = b.apply("sub", b.constant(1), share)
    return [b.apply("div", b.apply("mul", x, kept), rest), kept]


def numpy_multinomial(logits: Array, *, seed: Stream, sample_size: int = 1, dtype: int = 0) -> Any:
    batch, classes = logits.shape
    return (logits[:, None] + seed.generator().gumbel(size=(batch, sample_size, classes))).argmax(2)


@operator("Multinomial", numpy_multinomial, traits=Trait.RANDOM)
def multinomial(b: Builder, node: Node, logits: Operand) -> Operand:
    """The largest logit, after Gumbel's noise, is distributed as their softmax."""
    require_f32(logits)
    (batch, classes), count = logits.shape, node.attributes.get("sample_size", 1)
    if count < 0:
        raise ValueError(f"its sample_size is {count}")
    least = float(np.finfo(F32).tiny)  # as 0 would give -inf, which ties with an impossible class
    shares = _drawn(b, node, "uniform", (batch, count, classes), least)
    gumbel = b.apply("log", b.apply("neg", b.apply("log", shares)))
    scores = b.apply("sub", b.reshape(b.tensor(logits), (batch, 1, classes)), gumbel)
    best = position(b, Node("ArgMax", [], [], {"axis": 2, "keepdims": 0}), scores)
    return _as_output(b, node, best)

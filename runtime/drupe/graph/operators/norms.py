"""Softmax and normalisations. They compute in f32 at least, whatever `stash_type` says."""

from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Constant
from ...program.dims import all_same
from ...program.dtypes import F32, Array
from ...program.steps import Normalize, Pool, Softmax
from ...program.tensors import Operand, Tensor, broadcast
from ..indexing import axis_of
from ..ir import Node
from .arithmetic import binary
from .moves import unreshaped
from .record import Trait, operator, require_f32
from .reductions import reduce


def numpy_log_softmax(x: Array, *, axis: int = -1) -> Any:
    x = x - x.max(axis, keepdims=True, initial=-np.inf)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def numpy_softmax(x: Array, *, axis: int = -1) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


@operator("LogSoftmax", numpy_log_softmax, traits=Trait.SUMS)
@operator("Softmax", numpy_softmax, traits=Trait.SUMS)
def softmax(b: Builder, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    axis = axis_of(node.attributes.get("axis", -1), len(x.shape))
    b.emit(Softmax(x, y := x.like(), axis, log=node.op == "LogSoftmax"))
    return y


def _normalize(b: Builder, node: Node, x: Tensor, scale: Any, bias: Any, **how: Any) -> Tensor:
    require_f32(x, scale, bias)
    if not all_same(broadcast(x.shape, *[each.shape for each in (scale, bias) if each]), x.shape):
        raise Unsupported("its scale or bias is larger than its input")
    scale, bias = (each and b.tensor(each, x.order) for each in (scale, bias))
    epsilon = node.attributes.get("epsilon", 1e-5)
    b.emit(Normalize(x, y := x.like(), scale=scale, bias=bias, epsilon=epsilon, **how))
    return y


def numpy_normalize(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    axes: Any,
    epsilon: float = 1e-5,
    rms: bool = False,
) -> Any:
    centred = x if rms else x - x.mean(tuple(axes), keepdims=True)
    y = centred / np.sqrt(np.square(centred).mean(tuple(axes), keepdims=True) + epsilon)
    return (y if scale is None else y * scale) + (0 if bias is None else bias)


@operator("Normalize", numpy_normalize, traits=Trait.SUMS)
def normalize(b: Builder, node: Node, x: Operand, scale: Any = None, bias: Any = None) -> Tensor:
    """Drupe's own: (x - mean) / sqrt(variance + epsilon) over `axes`, times scale, plus bias.

    With `rms`, the mean counts as 0.
    """
    axes = tuple(sorted({axis_of(n, len(x.shape)) for n in node.attributes["axes"]}))
    rms = bool(node.attributes.get("rms"))
    return _normalize(b, node, b.tensor(x), scale, bias, axes=axes, rms=rms)


def _moments(x: Array, axes: Any) -> tuple[Array, Array]:
    return x.mean(axes, keepdims=True), x.var(axes, keepdims=True)


def _axes_from(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(range(axis_of(axis, x.ndim), x.ndim))


def numpy_layer_norm(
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


def numpy_rms_norm(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    return x / np.sqrt(np.square(x).mean(_axes_from(x, axis), keepdims=True) + epsilon) * scale


@operator("LayerNormalization", numpy_layer_norm, traits=Trait.SUMS)
@operator("RMSNormalization", numpy_rms_norm, traits=Trait.SUMS)
def layer_norm(b: Builder, node: Node, x: Operand, scale: Any = None, bias: Any = None) -> Tensor:
    rank, rms = len(x.shape), node.op == "RMSNormalization"
    axes = tuple(range(axis_of(node.attributes.get("axis", -1), rank), rank))
    return _normalize(b, node, b.tensor(x), scale, bias, axes=axes, rms=rms)


def _per_channel(b: Builder, given: Operand, x: Operand) -> Tensor:
    if given.shape != x.shape[1:2]:
        raise ValueError(f"{given.shape} is not one number for each channel")
    return b.reshape(b.tensor(given), given.shape + (1,) * (len(x.shape) - 2))


def _is_filled(operand: Operand, number: float) -> bool:
    return isinstance(operand, Constant) and bool((operand.array == number).all())


def _by_channel(x: Array, given: Array) -> Array:
    return given.reshape(-1, *[1] * (x.ndim - 2))


def numpy_group_norm(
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


@operator("GroupNormalization", numpy_group_norm, traits=Trait.SUMS)
@operator("InstanceNormalization", numpy_group_norm, traits=Trait.SUMS)
def group_norm(b: Builder, node: Node, operand: Operand, scale: Operand, bias: Operand) -> Tensor:
    x = b.tensor(operand)
    groups = int(node.attributes.get("num_groups", x.shape[1]))
    if _is_filled(scale, 1) and _is_filled(bias, 0) and groups == x.shape[1] == scale.shape[0]:
        # Exporters spell a group norm as this, between two reshapes that would each be a copy.
        source = unreshaped(x)
        if source.shape[:1] != x.shape[:1] or len(source.shape) < 3 or source.shape[1] % groups:
            source = x
        return b.reshape(_normalize(b, node, source, None, None, groups=groups), x.shape)
    affine = [_per_channel(b, each, x) for each in (scale, bias)]
    return _normalize(b, node, x, affine[0], affine[1], groups=groups)


def batch_norm_terms(epsilon: float, *given: Array) -> tuple[Array, Array]:
    """Its factor and its shift, in float64."""
    scale, bias, mean, variance = (each.astype(np.float64) for each in given)
    factor = scale / np.sqrt(variance + epsilon)
    return factor, bias - mean * factor


def numpy_batch_norm(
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


@operator("BatchNormalization", numpy_batch_norm)
def batch_norm(b: Builder, node: Node, x: Operand, *given: Any) -> Tensor:
    require_f32(x, *given)
    if len(x.shape) == 1:  # it has one channel
        column = b.reshape(b.tensor(x), (*x.shape, 1))
        return b.reshape(batch_norm(b, node, column, *given), x.shape)
    if node.attributes.get("training_mode"):
        scale, bias = (_per_channel(b, each, x) for each in given[:2])
        return _normalize(b, node, b.tensor(x), scale, bias, axes=(0, *range(2, len(x.shape))))
    epsilon = node.attributes.get("epsilon", 1e-5)
    if node.exact or Tensor in map(type, given):
        scale, bias, mean, variance = (_per_channel(b, each, x) for each in given)
        spread = b.apply("sqrt", b.apply("linear", variance, alpha=1.0, beta=epsilon))
        standard = binary(b, "div", binary(b, "sub", x, mean), spread)
        return binary(b, "add", binary(b, "mul", standard, scale), bias)

    def part(index: int) -> Tensor:
        def make(_: Any) -> Any:
            return batch_norm_terms(epsilon, *(each.array for each in given))[index].astype(F32)

        return _per_channel(b, given[0].derived((index, epsilon, *given[1:]), make), x)

    return b.apply("add", b.apply("mul", x, part(0)), part(1))


def numpy_unit_length(x: Array, *, axis: int = -1, p: int = 2) -> Any:
    length = np.linalg.norm(x, p, axis, keepdims=True)
    return x / np.where(length == 0, 1, length)


@operator("LpNormalization", numpy_unit_length, traits=Trait.SUMS)
def unit_length(b: Builder, node: Node, x: Tensor) -> Tensor:
    axis = axis_of(node.attributes.get("axis", -1), len(x.shape))
    length = reduce(b, "l1" if node.attributes.get("p", 2) == 1 else "l2", x, (axis,))
    return b.apply("div", x, b.apply("select", length, length, b.constant(1)))


def numpy_local_response(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    padding = [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2)
    squares = np.pad(np.square(x), padding)
    return (
        x / (bias + alpha / size * sum(squares[:, k : k + x.shape[1]] for k in range(size))) ** beta
    )


@operator("LRN", numpy_local_response, traits=Trait.SUMS)
def local_response(b: Builder, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    attributes, size = node.attributes, node.attributes["size"]
    # The channels are the last spatial axis of a pooling, and the last pixels its channels.
    axes = (0, len(x.shape) - 1, *range(2, len(x.shape) - 1), 1)
    if not 3 <= len(x.shape) <= 5:
        raise Unsupported("it has too few or too many axes")
    squares, means, others = b.apply("square", x), x.like(), len(axes) - 3
    b.emit(
        Pool(
            squares.transpose(axes),
            means.transpose(axes),
            "average",
            kernel=(1,) * others + (size,),
            stride=(1,) * (others + 1),
            before=(0,) * others + ((size - 1) // 2,),
            after=(0,) * others + (size // 2,),
            count_padding=True,
        )
    )
    alpha, bias = attributes.get("alpha", 1e-4), attributes.get("bias", 1.0)
    base = b.apply("linear", means, alpha=alpha, beta=bias)
    return b.apply("mul", b.apply("pow", base, alpha=1.0, beta=-attributes.get("beta", 0.75)), x)

"""Convolutions and matrix products. Their results are channels-last, and take post-ops."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...errors import Unsupported
from .. import indexing
from ..constants import Constant
from ..ir import Array, Node
from ..planner import Operand, Planner, lowers, require_f32
from ..steps import F32, Call, Step, Struct, struct
from ..tensors import Shape, Tensor, channels_last

_CONV = "drupe_conv_forward_create_into"
# Bands of rows pay where a 1x1 is bound by writing its result: an image of it outgrows L2, and it
# sums few channels. Elsewhere they only cost, as they read the weights again and split badly.
LEAST_BANDED, _MOST_BANDED_INPUTS = 1 << 20, 64  # bytes, and channels


class Types(NamedTuple):
    """What a product of narrow types has besides."""

    dst: np.dtype[Any] = F32
    options: Struct | None = None  # a drupe_narrow_options
    arguments: tuple[tuple[str, Tensor], ...] = ()  # such as the scale


_PLAIN = Types()
_FAINT = 1e-3  # a weight, beside its output's largest


def _is_selective(w: Operand) -> bool:
    """Whether an output ignores a whole tap, as under a causal mask, or most input channels, as in
    a filter bank. Winograd's guard takes an output to read its whole window, so it cannot see that.

    Where no weight is negative, a faint one counts as ignored too: a sum must not go below zero.
    """

    def find(array: Array) -> Array:
        least = array.min()
        if least < 0 and array.all():
            return np.array(False)
        sizes = abs(array).reshape(*array.shape[:2], -1)
        reads = sizes > (_FAINT * sizes.max((1, 2), keepdims=True) if least >= 0 else 0)
        reads = reads[reads.any((1, 2))]  # without pruned outputs
        taps, channels = reads.any(1), reads.any(2)
        return np.array(not taps.all() or (2 * channels.sum(1) < channels.any(0).sum()).any())

    has_taps = 0 not in w.shape and math.prod(w.shape[2:]) > 1
    return has_taps and isinstance(w, Constant) and bool(w.derived("selective", find).array)


def _algorithm(p: Planner, types: Types, filters: Operand | None, **able: bool) -> str:
    """`filters` are the weights of a convolution."""
    name = p.options.algorithm if types is _PLAIN else "auto"
    if name == "auto":
        is_direct = types is _PLAIN and (p.exact or (filters and _is_selective(filters)))
        name = "direct" if is_direct else "inference"
    return "DRUPE_ALGORITHM_" + (name if able.get(name, True) else "direct").upper()


def _grouped(p: Planner, w: Operand, groups: int) -> Tensor:
    if groups < 1 or w.shape[0] % groups:
        raise ValueError(f"{w.shape[0]} channels of weights are not {groups} groups")
    return p.weights(w, (groups, w.shape[0] // groups, *w.shape[1:]) if groups > 1 else w.shape)


def _learned(p: Planner, w: Tensor, bias: Operand | None, count: int) -> dict[str, Tensor]:
    if bias and bias.shape != (count,):
        raise ValueError(f"the bias is not one number for each of {count} channels")
    return {"weights": w, "bias": p.arranged(bias)} if bias else {"weights": w}


def _check(x: Operand, w: Operand, bias: Operand | None, channels: int, types: Types) -> None:
    if types is _PLAIN:
        require_f32(x, w, bias)
    if len(x.shape) != len(w.shape) or x.shape[1] != channels:
        raise ValueError(f"the weights take {len(w.shape)} axes, and {channels} channels")
    if not 3 <= len(x.shape) <= 5:
        raise Unsupported("the library convolves one to three spatial axes")


def _product(
    function: str, parameters: Any, learned: Any, post_ops: list[Call], types: Types, terms: int
) -> Step:
    """`parameters` start with src, weights and dst."""
    arguments = {"src": parameters[0], **learned, **dict(types.arguments), "dst": parameters[2]}
    sums = types.dst == F32
    return Step(function, parameters, arguments, post_ops=post_ops, flops=2 * terms, sums=sums)


def conv(p: Planner, node: Node, x: Any, w: Any, bias: Any = None, types: Types = _PLAIN) -> Tensor:
    groups, kernel = node.attributes.get("group", 1), w.shape[2:]
    _check(x, w, bias, groups * w.shape[1], types)
    window = indexing.window(node, x.shape[2:], kernel)
    order = channels_last(len(x.shape))
    x, window, padding = _unpadded(p, p.tensor(x, order), window)
    y = Tensor.dense((x.shape[0], w.shape[0], *window.output), types.dst, order)
    weights = _grouped(p, w, groups)
    learned = _learned(p, weights, bias, w.shape[0])
    terms = math.prod(y.shape) * math.prod(w.shape[1:])
    if types is _PLAIN and (step := _pointwise_before(p, x, weights, window)):
        sizes = kernel[0], window.stride[0], window.before, window.after, int(bool(bias))
        step.add_post_op("drupe_post_ops_add_depthwise_padded", *sizes, **learned)
        step.parameters = (*step.parameters[:2], y, *step.parameters[3:])
        step.arguments["dst"], y.step, step.in_place = y, step, ()
        step.flops += 2 * terms
        step.nodes += padding
        p.extend(step)
        return y

    is_dense = max(window.stride + window.dilation) == 1 and type(w) is Constant
    is_pointwise = groups == math.prod(kernel) == 1
    post_ops: list[Call] = []
    options = struct(
        "drupe_conv_options",
        stride=window.stride,
        dilation=window.dilation,
        padding_before=window.before,
        padding_after=window.after,
        bias=int(bool(bias)),
        post_ops=post_ops,
        algorithm=_algorithm(
            p, types, w, winograd=is_dense and kernel == (3, 3), paired=is_pointwise
        ),
    )
    parameters = x, weights, y, options, types.options
    step = _product(_CONV, parameters, learned, post_ops, types, terms)
    step.nodes += padding
    p.emit(step)
    return y


def _unpadded(p: Planner, x: Tensor, window: indexing.Window) -> Any:
    """Takes over the zeros that a step has put around the pixels, and that step's nodes."""
    step = p.writer(x)
    if step and step.function == "drupe_pad_create" and p.allows("fold_pads"):
        pad = dict(step.parameters[2].fields)
        before, after = pad["before"], pad["after"]
        is_zeros = pad["mode"] == "DRUPE_PAD_CONSTANT" and pad["value"] == 0
        is_around = min(before + after) == 0 and not any(before[:2] + after[:2])
        if is_zeros and is_around and x.dtype.itemsize > 1:  # 8 bits may have a zero point
            before, after = _sums(before[2:], window.before), _sums(after[2:], window.after)
            return step.arguments["src"], window._replace(before=before, after=after), step.nodes
    return x, window, []


def _sums(first: Shape, second: Shape) -> Shape:
    return tuple(a + b for a, b in zip(first, second, strict=True))


def _pointwise_before(p: Planner, x: Tensor, w: Tensor, window: indexing.Window) -> Step | None:
    """The 1x1 convolution that can take this depthwise as a post-op, and keep its rows cached."""
    step, taps = p.writer(x), w.shape[-1]
    joins = (
        step
        and step.function == _CONV
        and len(x.shape) == 4
        and w.shape == (x.shape[1], 1, 1, taps, taps)
        and not w.strides
        and window.stride[0] == window.stride[1]
        and window.dilation == (1, 1)
        and window.output[0] > 1
        and math.prod(x.shape[1:]) * x.dtype.itemsize >= LEAST_BANDED
        and step.arguments["weights"].shape[2:] == (1, 1)
        and step.arguments["src"].shape[1] <= min(_MOST_BANDED_INPUTS, x.shape[1])
        and step.parameters[4] is None
        and not any("depthwise" in call.function for call in step.post_ops or ())
        and p.allows("fuse_depthwise")
    )
    return step if joins else None


@lowers("ConvTranspose")
def conv_transpose(
    p: Planner, node: Node, x: Any, w: Operand, bias: Any = None, types: Types = _PLAIN
) -> Tensor:
    _check(x, w, bias, w.shape[0], types)
    groups, order = node.attributes.get("group", 1), channels_last(len(x.shape))
    window = indexing.transposed_window(node, x.shape[2:], w.shape[2:])
    x, weights = p.tensor(x, order), _grouped(p, w, groups)
    y = Tensor.dense((x.shape[0], groups * w.shape[1], *window.output), types.dst, order)
    post_ops: list[Call] = []
    options = struct(
        "drupe_conv_transpose_options",
        stride=window.stride,
        dilation=window.dilation,
        padding_before=window.before,
        padding_after=tuple(max(amount, 0) for amount in window.after),
        output_padding=tuple(max(-amount, 0) for amount in window.after),
        bias=int(bool(bias)),
        post_ops=post_ops,
        **({"narrow": types.options} if types.options else {}),
    )
    learned, terms = _learned(p, weights, bias, y.shape[1]), math.prod(x.shape + w.shape[1:])
    function = "drupe_conv_transpose_create_into"
    p.emit(_product(function, (x, weights, y, options), learned, post_ops, types, terms))
    return y


def matmul(
    p: Planner, node: Node, a: Operand, b: Operand, bias: Any = None, types: Types = _PLAIN
) -> Tensor:
    if types is _PLAIN:
        require_f32(a, b, bias)
    x = p.tensor(a).with_rank(2)
    w = p.weights(b, b.shape if len(b.shape) > 1 else (b.shape[0], 1))
    if not a.shape or x.shape[-1] != w.shape[-2]:
        raise ValueError("the rows of the first are not as long as the columns of the second")
    batch = indexing.broadcast(x.shape[:-2], w.shape[:-2])
    y = Tensor.dense((*batch, x.shape[-2], w.shape[-1]), types.dst)
    post_ops: list[Call] = []
    options = struct(
        "drupe_matmul_options",
        bias=int(bool(bias)),
        post_ops=post_ops,
        algorithm=_algorithm(p, types, None, winograd=False),
        narrow=types.options,
    )
    learned, terms = _learned(p, w, bias, y.shape[-1]), math.prod(y.shape) * x.shape[-1]
    p.emit(_product("drupe_matmul_create", (x, w, y, options), learned, post_ops, types, terms))
    return p.reshape(y, (*batch, *a.shape[-2:-1], *(b.shape[-1:] if len(b.shape) > 1 else ())))

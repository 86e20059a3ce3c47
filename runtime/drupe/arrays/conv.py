"""Convolution for people who want no descriptors: NumPy in, NumPy out, with PyTorch's shapes."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from .. import settings
from .._public import public
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument
from ..memory import Memory, reorder
from ..options import Padding, PerAxis, flag, integer, padding_pairs, per_axis
from ..primitives.arguments import check_training_algorithm, option_code
from ..primitives.post_ops import Eltwise
from .bare import Array, checked_array
from .conv_plan import ArrayPlan, Layer, plan_for

_eltwise = lru_cache(maxsize=None)(Eltwise)  # bounded by the number of kinds


@lru_cache(maxsize=512)
def _shared_plan(layer: Layer, w_strides: tuple[int, ...], *x_key: Any) -> ArrayPlan:
    return plan_for(layer, layer.weights_md(w_strides), (), *x_key)


@lru_cache(maxsize=512)
def _packing_plan(layer: Layer, *x_key: Any) -> tuple[MemoryDesc, ArrayPlan]:
    md = layer.packed_md()
    return md, plan_for(layer, md, (), *x_key)


def _weights(w: Any, channels_last: Any) -> tuple[Array, Array]:
    """`w` as (OC, IC/groups, *kernel), and the same storage as a C-contiguous array."""
    array = checked_array(w, "w")
    if not 3 <= array.ndim <= 5:
        raise InvalidArgument(
            f"w has shape {array.shape}, but needs two channel axes and one to three kernel axes"
        )
    if flag(channels_last, "channels_last"):
        array = array.transpose(-1, -2, *range(array.ndim - 2))
    if array.flags.c_contiguous:
        return array, array
    storage = array.transpose(sorted(range(array.ndim), key=array.strides.__getitem__)[::-1])
    if not storage.flags.c_contiguous:
        array = storage = np.ascontiguousarray(array)
    return array, storage


def _bias(b: Any, w: Array, channels: int) -> tuple[Array, ...]:
    """A tuple of the checked bias, which is empty if there is none."""
    if b is None:
        return ()
    array = checked_array(b, "b")
    if array.shape != (channels,) or array.dtype != w.dtype:
        raise InvalidArgument(
            f"b is {array.dtype} {array.shape}, but must be {w.dtype} {(channels,)}: "
            "a value of w's dtype for each output channel"
        )
    return (np.ascontiguousarray(array),)


def _named_padding(
    name: str, kernel: tuple[int, ...], stride: tuple[int, ...], dilation: tuple[int, ...]
) -> Padding:
    if name == "valid":
        return 0
    if name != "same":
        raise InvalidArgument(f"padding is {name!r}, but the only names are 'same' and 'valid'")
    if set(stride) != {1}:
        raise InvalidArgument("padding 'same' needs stride 1; give (before, after) pairs instead")
    totals = [max(0, (size - 1) * step) for size, step in zip(kernel, dilation, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def _layer(
    w: Array,
    bias: bool,
    stride: PerAxis,
    padding: Padding | str,
    dilation: PerAxis,
    groups: int,
    activation: str | Eltwise | None,
    channels_last: bool,
    role: str = "output",
) -> Layer:
    """`role` says, for errors, whether w's first axis has the input or the output channels."""
    axes, groups = w.ndim - 2, integer(groups, "groups")
    if groups < 1 or w.shape[0] % groups:
        raise InvalidArgument(
            f"groups is {groups}, but must be positive and divide w's {w.shape[0]} {role} channels"
        )
    strides, dilations = per_axis(stride, axes, "stride"), per_axis(dilation, axes, "dilation")
    if isinstance(padding, str):
        padding = _named_padding(padding, w.shape[2:], strides, dilations)
    if isinstance(activation, str):
        activation = _eltwise(activation)
    elif not (activation is None or isinstance(activation, Eltwise)):
        raise InvalidArgument(
            f"activation must be a kind such as 'relu', or an Eltwise, not {activation!r}"
        )
    pads, last = padding_pairs(padding, axes), bool(channels_last)
    return Layer(w.shape, w.dtype, bias, strides, pads, dilations, groups, activation, last)


def _with_algorithm(layer: Layer, algorithm: str) -> Layer:
    if type(algorithm) is str and algorithm == layer.algorithm:  # spares a tiny call the copy
        return layer
    return layer._replace(algorithm=check_training_algorithm(algorithm))


def _transposed_layer(
    w: Array, bias: bool, output_padding: PerAxis, stride: PerAxis, padding: Padding, *options: Any
) -> Layer:
    if isinstance(padding, str):
        raise InvalidArgument(f"padding is {padding!r}, but a transposed convolution takes numbers")
    dilation, groups, activation, channels_last = options
    layer = _layer(w, bias, stride, padding, dilation, groups, activation, channels_last, "input")
    return layer._replace(output_padding=per_axis(output_padding, w.ndim - 2, "output_padding"))


def _forward(
    layer: Layer, x: Any, weights: Array, storage: Array, bias: tuple[Array, ...], precision: str
) -> Array:
    x = checked_array(x, "x")
    if type(precision) is not str or precision != "f32":
        option_code("precision", precision)
        x_key = x.shape, x.strides, x.dtype, settings.generation
        md, plan = _packing_plan(layer._replace(precision=precision), *x_key)
        if not md.strides:  # an opaque layout: the library chose int16
            return plan.forward(x, reorder(weights.reshape(md.dims), md).data, *bias)
    plan = _shared_plan(layer, weights.strides, x.shape, x.strides, x.dtype, settings.generation)
    return plan.forward(x, storage, *bias)


def _backward(
    layer: Layer, x: Any, weights: Array, storage: Array, dy: Any
) -> tuple[Array, Array, Array]:
    x = checked_array(x, "x")
    plan = _shared_plan(layer, weights.strides, x.shape, x.strides, x.dtype, settings.generation)
    dx, dw_storage, db = plan.backward(x, storage, checked_array(dy, "dy"))
    dw: Array = np.ndarray(weights.shape, weights.dtype, dw_storage, strides=weights.strides)
    return dx, layer.as_given(dw), db


@public
def conv(
    x: Any,
    w: Any,
    b: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    activation: str | Eltwise | None = None,
    channels_last: bool = False,
    algorithm: str = "direct",
    precision: str = "f32",
) -> Array:
    """Convolves `x`, (N, C, *spatial), with `w`, (OC, C/groups, *kernel), and adds `b`, (OC,).

    With `channels_last`, `x` and the result are (N, *spatial, C) and `w` is
    (*kernel, C/groups, OC). N may be left out. `padding` is an int, an int or a (before, after)
    pair for each axis, "same" or "valid". To use the same weights again, `Conv` is faster.
    `algorithm="training"` takes Winograd's algorithm where it is faster. That rounds more.
    `precision="int16"` lets it multiply in fixed point, and rounds `w` in each call.
    """
    weights, storage = _weights(w, channels_last)
    bias = _bias(b, weights, len(weights))
    options = stride, padding, dilation, groups, activation, channels_last
    layer = _with_algorithm(_layer(weights, bool(bias), *options), algorithm)
    return _forward(layer, x, weights, storage, bias, precision)


@public
def conv_backward(
    x: Any,
    w: Any,
    dy: Any,
    *,
    stride: PerAxis = 1,
    padding: Padding | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
    algorithm: str = "direct",
) -> tuple[Array, Array, Array]:
    """The gradients (dx, dw, db) of `conv`, given `dy`, the gradient of its result."""
    weights, storage = _weights(w, channels_last)
    layer = _layer(weights, True, stride, padding, dilation, groups, None, channels_last)
    return _backward(_with_algorithm(layer, algorithm), x, weights, storage, dy)


@public
def conv_transpose(
    x: Any,
    w: Any,
    b: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    activation: str | Eltwise | None = None,
    channels_last: bool = False,
    precision: str = "f32",
) -> Array:
    """The transposed convolution of `x`, (N, C, *spatial), with `w`, (C, OC/groups, *kernel).

    `b` is (OC,). With `channels_last`, `x` and the result are (N, *spatial, C) and `w` is
    (*kernel, OC/groups, C). N may be left out. `padding` cuts outputs off, and `output_padding`
    adds some at the end. `precision` is as in `conv`.
    """
    weights, storage = _weights(w, channels_last)
    options = stride, padding, dilation, groups, activation, channels_last
    layer = _transposed_layer(weights, b is not None, output_padding, *options)
    bias = _bias(b, weights, weights.shape[1] * layer.groups)
    return _forward(layer, x, weights, storage, bias, precision)


@public
def conv_transpose_backward(
    x: Any,
    w: Any,
    dy: Any,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
) -> tuple[Array, Array, Array]:
    """The gradients (dx, dw, db) of `conv_transpose`, given `dy`, the gradient of its result."""
    weights, storage = _weights(w, channels_last)
    options = stride, padding, dilation, groups, None, channels_last
    layer = _transposed_layer(weights, True, output_padding, *options)
    return _backward(layer, x, weights, storage, dy)


@public
class Conv:
    """`conv` with its weights and bias copied and packed once: `layer(x)` gives the result."""

    def __init__(
        self,
        w: Any,
        b: Any = None,
        *,
        stride: PerAxis = 1,
        padding: Padding | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        activation: str | Eltwise | None = None,
        channels_last: bool = False,
        precision: str = "f32",
    ) -> None:
        weights, _ = _weights(w, channels_last)
        bias = _bias(b, weights, len(weights))
        options = stride, padding, dilation, groups, activation, channels_last
        option_code("precision", precision)
        self._layer = layer = _layer(weights, bool(bias), *options)._replace(precision=precision)
        packed_md = layer.packed_md()
        self._unrounded = None if packed_md.strides else weights.copy()  # for a pickle
        self._packed: Memory = reorder(weights.reshape(layer.grouped_dims), packed_md)
        self._bias = bias[0].copy() if bias else None
        parameters = tuple(a for a in (self._packed.data, self._bias) if a is not None)
        self._plan = lru_cache(maxsize=32)(partial(plan_for, layer, packed_md, parameters))

    def __call__(self, x: Any) -> Array:
        x = checked_array(x, "x")
        return self._plan(x.shape, x.strides, x.dtype, settings.generation).forward(x)

    def __getstate__(self) -> dict[str, Any]:
        """Plain weights, as the CPU that loads them may pack differently."""
        layer = self._layer
        names = ("stride", "padding", "dilation", "groups", "activation", "channels_last")
        plain = self._packed.numpy() if self._unrounded is None else self._unrounded
        w = layer.as_given(plain.reshape(layer.dims))
        options = {name: getattr(layer, name) for name in names}
        state = {"version": 1, "w": w, "b": self._bias, "options": options}
        if layer.precision != "f32":
            state["version"], options["precision"] = 2, layer.precision
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") not in (1, 2):
            raise InvalidArgument("this Conv was pickled by a newer Drupe")
        Conv.__init__(self, state["w"], state["b"], **state["options"])

    def __repr__(self) -> str:
        layer = self._layer
        return (
            f"<drupe.Conv: {layer.channels} to {layer.dims[0]} channels, kernel {layer.dims[2:]}>"
        )

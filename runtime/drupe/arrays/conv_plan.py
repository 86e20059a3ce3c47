"""Runs the convolution primitives on bare arrays, with all but their addresses settled in advance.

An input that is dense with its channels first or last runs where it lies, and the result is laid
out likewise. Any other is copied first.
"""

import math
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._library import ffi, lib
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument
from ..primitives.convolution import (
    ConvBackwardData,
    ConvBackwardWeights,
    ConvForward,
    ConvTranspose,
)
from ..primitives.post_ops import Eltwise
from .bare import DTYPE_NAMES, Array, Runner, address_of

_TAGS = {3: ("ncw", "nwc"), 4: ("nchw", "nhwc"), 5: ("ncdhw", "ndhwc")}
_ALIGNED_FROM = 16384  # bytes; a smaller result gains less from alignment than aligning costs


class Layer(NamedTuple):
    """A convolution without its data. Plans are looked up by it."""

    dims: tuple[int, ...]  # (OC, IC/groups, *kernel); if transposed, (IC, OC/groups, *kernel)
    dtype: np.dtype[Any]
    bias: bool
    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]
    groups: int
    activation: Eltwise | None
    channels_last: bool  # the order of the caller's axes, whatever their strides
    output_padding: tuple[int, ...] = ()  # only a transposed convolution has it
    algorithm: str = "direct"  # a transposed convolution has no other
    precision: str = "f32"

    @property
    def channels(self) -> int:
        """The input's channels."""
        return self.dims[0] if self.output_padding else self.dims[1] * self.groups

    @property
    def dtype_name(self) -> str:
        return DTYPE_NAMES[self.dtype]

    @property
    def grouped_dims(self) -> tuple[int, ...]:
        if self.groups == 1:
            return self.dims
        return (self.groups, self.dims[0] // self.groups, *self.dims[1:])

    def as_given(self, w: Array) -> Array:
        """Weights of shape `dims`, with their axes in the caller's order."""
        return w.transpose(*range(2, w.ndim), 1, 0) if self.channels_last else w

    def weights_md(self, byte_strides: tuple[int, ...]) -> MemoryDesc:
        strides = [abs(stride) // self.dtype.itemsize for stride in byte_strides]
        if self.groups > 1:
            strides.insert(0, strides[0] * self.grouped_dims[1])
        return MemoryDesc.from_strides(self.grouped_dims, strides, self.dtype_name)

    def primitive(
        self, src_dims: tuple[int, ...], is_channels_last: bool, weights: MemoryDesc
    ) -> ConvForward | ConvTranspose:
        tag = _TAGS[len(src_dims)][is_channels_last]
        create: Any = partial(ConvForward, algorithm=self.algorithm)
        if self.output_padding:
            create = partial(ConvTranspose, output_padding=self.output_padding)
        primitive: ConvForward | ConvTranspose = create(
            MemoryDesc(src_dims, self.dtype_name, tag),
            weights,
            bias=self.bias,
            dst_format=tag,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            post_ops=[self.activation] if self.activation else [],
            precision=self.precision,
        )
        return primitive

    def packed_md(self) -> MemoryDesc:
        """The packed weights' descriptor. It is the same for all inputs, so the smallest serves."""
        axes = zip(self.dims[2:], self.dilation, self.padding, strict=True)
        if self.output_padding:
            least = [1 + sum(pads) for _, _, pads in axes]
        else:
            least = [max(1, (size - 1) * step + 1 - sum(pads)) for size, step, pads in axes]
        unpacked = MemoryDesc(self.grouped_dims, self.dtype_name)
        return self.primitive((1, self.channels, *least), True, unpacked).query_md("weights")


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A C-contiguous array that starts on a cache line, so that no vector store straddles two."""
    block = np.empty(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    address = int(ffi.cast("uintptr_t", address_of(block)))
    return np.ndarray(shape, dtype, block, -address % 64)


def _permuted(values: tuple[int, ...], order: list[int]) -> tuple[int, ...]:
    return tuple(values[axis] for axis in order)


def _is_contiguous(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    dense = (4 * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True))


class ArrayPlan:
    """A layer's primitives for inputs of one shape and strides."""

    def __init__(
        self,
        layer: Layer,
        weights: MemoryDesc,
        parameters: tuple[Array, ...],
        shape: tuple[int, ...],
        strides: tuple[int, ...],
    ) -> None:
        lead = len(shape) - len(layer.dims) + 1  # 1 with a batch axis, 0 without
        batch, rest = list(range(lead)), list(range(lead, len(shape)))
        to_first, to_last = batch + rest[-1:] + rest[:-1], batch + rest[1:] + rest[:1]
        # The caller's axes have the channels at one end. Their memory may have them at the other.
        swap, unswap = (to_first, to_last) if layer.channels_last else (to_last, to_first)
        swapped = not _is_contiguous(shape, strides) and _is_contiguous(
            _permuted(shape, swap), _permuted(strides, swap)
        )
        self._swap: list[int] | None = swap if swapped else None
        self._unswap: list[int] | None = unswap if swapped else None
        last = layer.channels_last != swapped

        src_dims = _permuted(shape, to_first) if layer.channels_last else shape
        if src_dims[lead] != layer.channels:
            hint = "last" if layer.channels_last else "first"
            raise InvalidArgument(
                f"x of shape {shape} has {src_dims[lead]} channels (read as channels {hint}), "
                f"but w with groups={layer.groups} takes {layer.channels}"
            )
        self._primitive = layer.primitive((1,) * (1 - lead) + src_dims, last, weights)
        dst = self._primitive.query_md("dst")
        dst_dims = dst.dims[1 - lead :]
        self._y_shape = _permuted(dst_dims, to_last) if layer.channels_last else dst_dims
        self._y_storage = _permuted(dst_dims, to_last) if last else dst_dims
        self._allocate: Any = _empty if dst.size >= _ALIGNED_FROM else np.empty
        self._channels = dst.dims[1]
        arguments = lib.DRUPE_ARG_SRC, lib.DRUPE_ARG_DST, lib.DRUPE_ARG_WEIGHTS, lib.DRUPE_ARG_BIAS
        self._forward = Runner(self._primitive, *arguments, fixed=parameters)

    def _stored(self, array: Array) -> Array:
        """The array as the primitive reads it: contiguous, with its axes in storage order."""
        return np.ascontiguousarray(array.transpose(self._swap) if self._swap else array)

    def forward(self, x: Array, *parameters: Array) -> Array:
        """`parameters` are the weights' storage and any bias, unless the plan was given them."""
        y: Array = self._allocate(self._y_storage, x.dtype)
        self._forward(self._stored(x), y, *parameters)
        return y.transpose(self._unswap) if self._unswap else y

    @cached_property
    def _backward(self) -> tuple[Runner, Runner]:
        data = lib.DRUPE_ARG_DIFF_DST, lib.DRUPE_ARG_WEIGHTS, lib.DRUPE_ARG_DIFF_SRC
        gradients = lib.DRUPE_ARG_DIFF_WEIGHTS, lib.DRUPE_ARG_DIFF_BIAS
        weights = lib.DRUPE_ARG_DIFF_DST, lib.DRUPE_ARG_SRC, *gradients
        return (
            Runner(ConvBackwardData(self._primitive), *data),
            Runner(ConvBackwardWeights(self._primitive), *weights),
        )

    def backward(self, x: Array, w_storage: Array, dy: Array) -> tuple[Array, Array, Array]:
        """dx, dw laid out as `w_storage`, and db."""
        if dy.shape != self._y_shape or dy.dtype != x.dtype:
            raise InvalidArgument(
                f"dy is {dy.dtype} {dy.shape}, but the result of the convolution is "
                f"{x.dtype} {self._y_shape}"
            )
        data, weights = self._backward
        x, dy = self._stored(x), self._stored(dy)
        dx, dw = _empty(x.shape, x.dtype), _empty(w_storage.shape, x.dtype)
        db = np.empty(self._channels, x.dtype)
        data(dy, w_storage, dx)
        weights(dy, x, dw, db)
        return dx.transpose(self._unswap) if self._unswap else dx, dw, db


def plan_for(
    layer: Layer,
    weights: MemoryDesc,
    parameters: tuple[Array, ...],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: np.dtype[Any],
    generation: int,
) -> ArrayPlan:
    """The plan for an input. `generation` is unused: it only keys the callers' caches."""
    if dtype != layer.dtype:
        name = "w" if dtype.kind == "f" else "x"  # converting the other would drop its fractions
        raise InvalidArgument(
            f"x is {dtype} and w is {layer.dtype}; convert {name} with {name}.astype(np.float32)"
        )
    if len(layer.dims) - len(shape) not in (0, 1):
        raise InvalidArgument(
            f"x has shape {shape}, but w has {len(layer.dims) - 2} kernel axes, so x needs "
            f"{len(layer.dims)} axes, or {len(layer.dims) - 1} without a batch"
        )
    return ArrayPlan(layer, weights, parameters, shape, strides)

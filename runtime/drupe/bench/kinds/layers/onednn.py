"""oneDNN's side. It is offered every layout, whichever one Drupe is held to."""

import re
from collections.abc import Iterator
from dataclasses import astuple
from functools import partial
from typing import Any

from ....shapes import ConvShape
from ...cases import Contender, Tensors
from ...sides.onednn import Driver, contenders, layouts
from .case import LayerCase

_CONV = Driver(
    "conv",
    """
typedef struct {
    int64_t axes, groups, src[5], weights[6], dst[5];
    int64_t stride[3], dilation[3], before[3], after[3];
} conv_shape;
work *peer_conv(allocator, const conv_shape *, const char *layout, int automatic);
work *peer_conv_training(allocator, const conv_shape *, const char *layout);
work *peer_conv_pair(allocator, const conv_shape *, const conv_shape *, const char *, int fused);
int peer_conv_create(const conv_shape *, const char *layout);
""",
)
_LSTM = Driver(
    "lstm",
    """
typedef struct { int64_t steps, batch, inputs, cells, directions, layers, projection; } lstm_shape;
work *peer_lstm(allocator, const lstm_shape *, int pass);
""",
)
_INFERENCE, _OVERWRITING, _ZEROING = range(3)  # the driver's lstm_pass


def forward(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    shape, automatic = _conv_shape(case.conv), case.algorithm != "direct"
    works = (_CONV.work("peer_conv", shape, layout, automatic) for layout in layouts())
    return contenders(case, inputs, works)


def training(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    shape = _conv_shape(case.conv)
    works = (_CONV.work("peer_conv_training", shape, layout) for layout in layouts())
    return contenders(case, inputs, works)


def fused(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    pair = _conv_shape(case.conv), _conv_shape(case.depthwise)
    ways = ((layout, fuse) for layout in layouts() for fuse in (0, 1))
    return contenders(case, inputs, (_CONV.work("peer_conv_pair", *pair, *way) for way in ways))


def create(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    """Each call has a batch of its own, so that no cache can answer."""
    shape = _conv_shape(case.conv)

    def run(layout: bytes) -> None:
        shape.src[0] = shape.dst[0] = shape.src[0] + 1
        _CONV.require(_CONV.lib.peer_conv_create(shape, layout))

    works = {layout: _CONV.work("peer_conv", shape, layout, False) for layout in layouts()}
    for layout, work in works.items():
        # Its fallbacks have no kernel to generate, and nobody would choose them.
        if layout == b"any" or (work.label and not re.search("ref:|gemm:", work.label)):
            yield Contender(work.label, partial(run, layout), dict)


def lstm(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    return _lstms(case, inputs, _INFERENCE)


def lstm_training(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    return _lstms(case, inputs, _OVERWRITING, _ZEROING)


def _lstms(case: LayerCase, inputs: Tensors, *ways: int) -> Iterator[Contender]:
    shape = _LSTM.ffi.new("lstm_shape *", astuple(case.lstm))
    return contenders(case, inputs, (_LSTM.work("peer_lstm", shape, way) for way in ways))


def _conv_shape(shape: ConvShape) -> Any:
    dims = shape.src_dims, shape.weights_dims, shape.dst_dims
    before, after = zip(*shape.padding, strict=True)
    fields = (len(shape.size), shape.groups, *dims, shape.stride, shape.dilation, before, after)
    return _CONV.ffi.new("conv_shape *", fields)

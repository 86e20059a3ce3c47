"""How oneDNN does each kind of case. It is offered every layout, whichever one Drupe is held to."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import astuple, replace
from functools import partial, singledispatch
from typing import Any

import numpy as np

from drupe.bench.cases import LAYOUTS, Case, Contender, Tensors
from drupe.bench.kinds import narrow
from drupe.bench.kinds.layers import LayerCase, Task
from drupe.bench.kinds.matmul import MatMulCase
from drupe.bench.kinds.operators import cases as operators
from drupe.bench.kinds.recurrent import RecurrentCase
from drupe.bench.kinds.transposed import TransposedCase
from drupe.descriptor import NUMPY_DTYPES
from drupe.primitives.post_ops import eltwise_parameters
from drupe.shapes import ConvShape, GRUShape, LSTMShape

from .driver import Driver, Work, offered

CONV = Driver(
    "conv",
    """
    typedef struct {
        int64_t axes, groups, src[5], weights[6], dst[5];
        int64_t stride[3], dilation[3], before[3], after[3];
    } conv_shape;
    work *peer_conv(allocator, const conv_shape *, name layout, int automatic);
    work *peer_conv_training(allocator, const conv_shape *, name layout);
    work *peer_conv_pair(allocator, const conv_shape *, const conv_shape *, name, int fused);
    int peer_conv_create(const conv_shape *, name layout);
    """,
)
_TRANSPOSED = Driver(
    "transposed",
    "work *peer_transposed(allocator, int, int, list, list, list, list, list, list, list, name);",
)
_LSTM = Driver("lstm", "work *peer_lstm(allocator, list shape, int pass);")
_GRU = Driver("gru", "work *peer_gru(allocator, list shape, int pass);")
_MATMUL = Driver("matmul", "work *peer_matmul(allocator, int64_t, int64_t, int64_t, int64_t, int);")
_NARROW = Driver(
    "narrow",
    """
    work *peer_narrow_conv(allocator, name, name, list, list, int grouped, list, list, name layout);
    work *peer_narrow_matmul(allocator, name, name, int64_t, int64_t, int64_t, int layout);
    """,
)
_OPERATORS = Driver(
    "operators",
    """
    typedef struct { int count; int64_t sizes[5]; } shape;
    work *peer_pooling(allocator, name, shape, shape, int, shape, int64_t, int64_t);
    work *peer_reduction(allocator, name, shape, shape, name);
    work *peer_softmax(allocator, name, shape, int, int);
    work *peer_normalization(allocator, name, shape, int64_t);
    work *peer_resize(allocator, name, shape, shape, int);
    work *peer_elementwise(allocator, name, shape, name, shape, name, float, float);
    """,
)

# Of a convolution's activations. A first layer may read a plain one and write a blocked one.
_MIXED_LAYOUTS = (f"{plain} {blocked}" for plain in LAYOUTS[:2] for blocked in LAYOUTS[2:])
_CONV_LAYOUTS = [layout.encode() for layout in ("any", *LAYOUTS, *_MIXED_LAYOUTS)]
_MATRIX_LAYOUTS = range(3)
_INFERENCE, _OVERWRITING, _ZEROING = range(3)  # the drivers' lstm_pass and gru_pass


@singledispatch
def contenders(case: Case, inputs: Tensors) -> Iterable[Contender]:
    """A kind that is not in this file may have a method `onednn`."""
    return case.contenders("onednn", inputs)


@contenders.register
def _layer(case: LayerCase, inputs: Tensors) -> Iterable[Contender]:
    match case.task:
        case Task.FORWARD:
            shape, automatic = _conv_shape(case.conv), case.algorithm != "direct"
            works = (CONV.work("peer_conv", shape, layout, automatic) for layout in _CONV_LAYOUTS)
        case Task.TRAINING:
            shape = _conv_shape(case.conv)
            works = (CONV.work("peer_conv_training", shape, layout) for layout in _CONV_LAYOUTS)
        case Task.FUSED:
            pair = _conv_shape(case.conv), _conv_shape(case.depthwise)
            ways = ((layout, fuse) for layout in _CONV_LAYOUTS for fuse in (0, 1))
            works = (CONV.work("peer_conv_pair", *pair, *way) for way in ways)
        case Task.LSTM | Task.LSTM_TRAINING:
            training = case.task is Task.LSTM_TRAINING
            return offered(case, inputs, _recurrent_works(case.lstm, training))
        case _:
            return _creation(case.conv) if case.task is Task.CREATE else ()
    return offered(case, inputs, works)


def _conv_shape(shape: ConvShape) -> Any:
    dims = shape.src_dims, shape.weights_dims, shape.dst_dims
    before, after = zip(*shape.padding, strict=True)
    fields = (len(shape.size), shape.groups, *dims, shape.stride, shape.dilation, before, after)
    return CONV.ffi.new("conv_shape *", fields)


def _creation(conv: ConvShape) -> Iterator[Contender]:
    """Each call has a batch of its own, so that no cache can answer."""
    shape = _conv_shape(conv)

    def run(layout: bytes) -> None:
        shape.src[0] = shape.dst[0] = shape.src[0] + 1
        CONV.require(CONV.lib.peer_conv_create(shape, layout))

    works = {layout: CONV.work("peer_conv", shape, layout, False) for layout in _CONV_LAYOUTS}
    for layout, work in works.items():
        # oneDNN's fallbacks have no kernel to generate, and nobody would choose them.
        if layout == b"any" or (work.label and not re.search("ref:|gemm:", work.label)):
            yield Contender(work.label, partial(run, layout), dict)


@contenders.register
def _transposed(case: TransposedCase, inputs: Tensors) -> Iterable[Contender]:
    s, grouped = case.shape, int(case.shape.groups > 1)
    weights = inputs["weights"].swapaxes(grouped, grouped + 1)
    before = [pads[0] for pads in s.padding]
    after = [pads[1] - extra for pads, extra in zip(s.padding, s.output_padding, strict=True)]
    sizes = len(s.size), grouped, s.src_dims, weights.shape, s.dst_dims
    geometry = s.stride, [d - 1 for d in s.dilation], before, after
    works = (_TRANSPOSED.work("peer_transposed", *sizes, *geometry, way) for way in _CONV_LAYOUTS)
    return offered(case, {**inputs, "weights": weights}, works)


@contenders.register
def _recurrent(case: RecurrentCase, inputs: Tensors) -> Iterable[Contender]:
    return offered(case, inputs, _recurrent_works(case.shape, case.training))


def _recurrent_works(shape: LSTMShape, training: bool) -> Iterator[Work]:
    sizes, is_gru = astuple(shape), isinstance(shape, GRUShape)
    for way in (_OVERWRITING, _ZEROING) if training else (_INFERENCE,):
        if is_gru:  # it has no projection, and `reset_first` takes that place
            yield _GRU.work("peer_gru", (*sizes[:-2], sizes[-1]), way)
        else:
            yield _LSTM.work("peer_lstm", sizes, way)


@contenders.register
def _matmul(case: MatMulCase, inputs: Tensors) -> Iterable[Contender]:
    s = case.shape
    works = (_MATMUL.work("peer_matmul", s.count, s.m, s.k, s.n, way) for way in _MATRIX_LAYOUTS)
    return offered(case, {**inputs, "bias": inputs["bias"][None, None]}, works)


@contenders.register
def _narrow(case: narrow.NarrowCase, inputs: Tensors) -> Iterable[Contender]:
    rivals = _in_dtypes(case, inputs, *narrow.DTYPES[case.precision])
    if case.precision == "int8":
        wrong = _saturated_shares(case)
        return [replace(r, label=f"{r.label}, {wrong[r.label]:.0%} wrong") for r in rivals]
    if rivals and "ref:" not in rivals[0].label:
        return rivals
    # oneDNN has no such kernels for this CPU, so its users would run f32.
    return [replace(r, label=f"{r.label}, in f32") for r in _in_dtypes(case, inputs, "f32", "f32")]


def _in_dtypes(case: narrow.NarrowCase, inputs: Tensors, *dtypes: str) -> list[Contender]:
    s, names = case.shape, [NUMPY_DTYPES[dtype].name.encode() for dtype in dtypes]
    if isinstance(s, ConvShape):
        steps = (*s.stride, *s.dilation, *(p[side] for side in (0, 1) for p in s.padding))
        sizes = (s.src_dims, s.weights_dims, s.groups > 1, s.dst_dims, steps)
        works = (_NARROW.work("peer_narrow_conv", *names, *sizes, way) for way in _CONV_LAYOUTS)
    else:
        inputs, mkn = {**inputs, "bias": inputs["bias"][None]}, (s.m, s.k, s.n)
        works = (_NARROW.work("peer_narrow_matmul", *names, *mkn, way) for way in _MATRIX_LAYOUTS)
    return list(offered(case, inputs, works))


def _saturated_shares(case: narrow.NarrowCase) -> dict[str, float]:
    """Of each rival's results, the share that is off by more than 1 with weights of 8 bits."""
    inputs = case.inputs(weights_bits=8)
    exact = next(iter(case.own(inputs))).results()["dst"].astype(np.int16)
    return {
        rival.label: float(np.mean(abs(rival.results()["dst"] - exact) > 1))
        for rival in _in_dtypes(case, inputs, "u8", "i8")
    }


@contenders.register
def _operator(case: operators.OperatorCase, inputs: Tensors) -> Iterable[Contender]:
    def in_c(value: object) -> object:
        if isinstance(value, tuple):
            return len(value), value
        return value.encode() if isinstance(value, str) else value

    works = (
        _OPERATORS.work(function, *map(in_c, (layout, case.dims, *arguments)))
        for function, *arguments in _operator_calls(case)
        for layout in (LAYOUTS if case.image else ["plain"])
    )
    vectors = {name: inputs[name].ravel() for name in ("scale", "bias") if name in inputs}
    return offered(case, {**inputs, **vectors}, works)


def _operator_calls(case: operators.OperatorCase) -> Iterator[tuple[Any, ...]]:
    """Each function that can do the case, with its arguments after the layout and src's dims."""
    match case:
        case operators.PoolingCase():
            average = case.kind == "average"
            yield "peer_pooling", case.dst_dims, average, case.window, case.stride, case.padding
            if not case.kernel:
                yield "peer_reduction", case.dst_dims, "mean" if average else "max"
        case operators.ReductionCase():
            yield "peer_reduction", case.dst_dims, case.kind
        case operators.SoftmaxCase():
            yield "peer_softmax", case.axis, case.log
        case operators.NormalizationCase():
            yield "peer_normalization", case.groups
        case operators.ResizeCase():
            yield "peer_resize", case.dst_dims, case.kind == "linear"
        case operators.ElementwiseCase():
            parameters = eltwise_parameters(case.unary, None, None) if case.unary else (0.0, 0.0)
            yield "peer_elementwise", case.binary, case.other, case.unary, *parameters

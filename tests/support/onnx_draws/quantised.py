"""Recipes for the quantised operators, ONNX's and ONNX Runtime's own."""

import ml_dtypes
import numpy as np

from .draw import F32, converted, is_float, is_integer, recipe
from .forms import DTYPES
from .layers import recurrent_inputs
from .peers import like
from .windows import convolution, window

_MICROSOFT = "com.microsoft"
U8, I8 = DTYPES["uint8"], DTYPES["int8"]


def _scale(d, shape=(), around=0.05):
    return d.positive(shape, around / 2, around * 2)


def _coded(d, shape, index):
    """A tensor, its scale and its zero point, which may be left out where the form allows it."""
    is_optional = d.form.inputs[min(index + 2, len(d.form.inputs) - 1)].optional
    zero = d.data([], index, wide=True)
    return [d.data(shape, index, wide=True), _scale(d), d.optional(zero) if is_optional else zero]


def _weights(d, shape, index):
    """Of 7 bits: without VNNI, ONNX Runtime's sums of two products saturate at 16."""
    return d.data(shape, index, wide=True) // 2


def _granularity(d, shape):
    """The shape of the scales: one for all, one for each place on an axis, or for each block."""
    if not d.has("axis") or d.chance(0.3):
        return []
    axis = d.axis(len(shape))
    d.set(axis=axis) if axis != 1 else d.maybe("axis", 1)
    if not (block := d.maybe("block_size", d.number(2, 3))):
        return [shape[axis]]
    blocks = list(shape)
    blocks[axis] = -(-shape[axis] // block)
    return blocks


def _spread(d, given, shape):
    """Scales or zero points, as floats, in the tensor's shape."""
    given, axis = (
        np.asarray(0 if given is None else given).astype(float),
        d.attributes.get("axis", 1),
    )
    if block := d.attributes.get("block_size"):
        return given.take(np.arange(shape[axis]) // block, axis) if given.ndim else given
    return given.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape))) if given.ndim else given


def _is_in_onnxruntime(*dtypes):
    return not any(
        each.name.startswith(("float4", "float6_", "float8_e8", "bf")) for each in dtypes
    )


@recipe("QuantizeLinear", cases=5)
@recipe("QuantizeLinear", _MICROSOFT)
def quantize(d):
    shape, to = d.shape(1), d.types[d.form.outputs[0].variable]
    if d.dtype(1) != F32 or d.version < 23:
        d.tie(d.variable(0), d.variable(1))
    scales = _granularity(d, shape)
    d.stands_in = False
    d.option("saturate", 1, 0), d.option("precision", 0, 1)
    zero = d.data(scales, 2) if is_integer(to) else np.zeros(scales)
    if (to == U8 or d.has("output_dtype")) and d.chance():
        zero = None
        d.output_type("output_dtype", U8)
    # Powers of two, so that the quotient is exact in any precision. Some lie half-way.
    scale = 2.0 ** d.rng.integers(-7 * is_float(d.dtype(1)), 2, scales)
    x = converted(d.data(shape, ties=d.chance()).astype(F32) * d.pick(1, 8), d.dtype())
    if not _is_in_onnxruntime(to):
        most = float(ml_dtypes.finfo(to).max)
        d.results = [np.clip(x.astype(F32) / _spread(d, scale, shape), -most, most)]
    elif d.dtype() != d.dtype(1) or is_integer(x.dtype) or not _is_in_onnxruntime(x.dtype):
        d.results = like(d, [x, scale, zero], types={d.variable(0): F32, d.variable(1): F32})
    return x, scale, zero


@recipe("DequantizeLinear", cases=5)
@recipe("DequantizeLinear", _MICROSOFT)
def dequantize(d):
    shape = d.shape(1)
    scales, x = _granularity(d, shape), d.data(shape, wide=True)
    if d.has("output_dtype"):
        d.output_type("output_dtype", d.dtype(1))
    has_zero = is_integer(x.dtype) and x.itemsize < 4
    zero = d.optional(d.data(scales) if has_zero else np.zeros(scales))
    d.stands_in, result = False, d.types[d.form.outputs[0].variable]
    if result != d.dtype(1) or not _is_in_onnxruntime(*d.types.values()):
        d.peer = lambda x, scale, zero=None: [
            (x.astype(float) - _spread(d, zero, shape)) * _spread(d, scale, shape)
        ]
    return x, _scale(d, scales), zero


@recipe("DynamicQuantizeLinear", cases=8)
def dynamic(d):
    x = d.data(d.shape())
    d.steps = 1
    return [d.pick(x, x, abs(x), -abs(x), 0 * x)]


def _matrices(d):
    batch, (m, k, n) = d.shape(0, 2), d.shape(3, 3)
    return [*batch, m, k], [*d.pick([], d.broadcastable(batch)), k, n]


@recipe("MatMulInteger", cases=16)
def integer_matmul(d):
    a, b = _matrices(d)
    rows = d.pick([], [1], a[:1] if len(a) == 2 else [*a[:-1], 1])
    columns = d.pick([], [1], b[1:] if len(b) == 2 else [*b[:-2], 1, b[-1]])
    zeros = d.optional(d.data(rows, wide=True)), d.optional(_weights(d, columns, 1))
    if zeros[0] is not None and zeros[0].size > 1:  # ONNX Runtime has no zero point for each row
        by_row = zeros[0].reshape(*a[:-1], 1)
        d.peer = lambda a, b, _, zero=0: [((a.astype(int) - by_row) @ (b.astype(int) - zero))]
        d.asked.add("T3")
    return d.data(a, wide=True), _weights(d, b, 1), *zeros


@recipe("ConvInteger", cases=10)
def integer_conv(d):
    x, w = convolution(d)
    zeros = d.optional(d.data([], wide=True)), d.optional(_weights(d, d.pick([], w[:1]), 1))
    inputs = d.data(x, wide=True), _weights(d, w, 1), *zeros
    if zeros[1] is not None and zeros[1].size > 1:  # ONNX Runtime has one for all channels
        centred = inputs[1].astype(int) - zeros[1].reshape(-1, *[1] * (len(w) - 1))
        d.results = like(d, [inputs[0], centred, zeros[0]], types={"T2": I8})
    return inputs


def _signs(d, first, weights, result):
    """ONNX Runtime gives the input's dtype, and has no kernel for i8 by u8."""
    d.tie(first, result)
    if d.types[first] == I8 and d.types[weights] == U8:
        d.tie(first, weights, result)
    d.steps, d.stands_in = 1, False


@recipe("QLinearConv", cases=12)
def linear_conv(d):
    _signs(d, "T1", "T2", "T3")
    x, w = convolution(d)
    channels = d.pick([], w[:1])
    weights = _weights(d, w, 3), _scale(d, channels), np.full(channels, _weights(d, [], 3))
    bias = d.optional(d.indices(3000, w[:1]))
    return *_coded(d, x, 0), *weights, _scale(d, around=1), d.data([], 7), bias


@recipe("QLinearMatMul", cases=10)
def linear_matmul(d):
    if any(is_float(d.types[each]) for each in ("T1", "T2", "T3")):
        d.refused = True
    else:
        _signs(d, "T1", "T2", "T3")
    a, b = _matrices(d)
    columns = d.pick([], [1], b[1:] if len(b) == 2 else [*b[:-2], 1, b[-1]])
    weights = d.data(b, 3), _scale(d, columns), d.data(columns, 3)
    inputs = [*_coded(d, a, 0), *weights, _scale(d, around=0.1), d.data([], 7)]
    if d.dtype(1) != F32:  # ONNX Runtime has only scales of f32
        inputs = [converted(x, d.dtype(n)) for n, x in enumerate(inputs)]
        d.results = like(d, inputs, types={"TS": F32})
    return inputs


@recipe("QGemm", _MICROSOFT, cases=12)
def gemm(d):
    d.tie("TA", "TYZ", "TY")
    _signs(d, "TA", "TB", "TYZ")
    m, k, n = d.shape(3, 3)
    a = [k, m] if d.option("transA", 0, 1) else [m, k]
    b = [n, k] if d.option("transB", 0, 1) else [k, n]
    d.maybe("alpha", 0.5)
    columns = d.pick([], [n])
    weights = _weights(d, b, 3), _scale(d, columns), _weights(d, columns, 3)
    bias = d.optional(d.indices(3000, d.pick([n], [m, n], [1, n], [m, 1], [])))
    result = [_scale(d, around=1), d.data([], 8)] if d.chance() else []
    return *_coded(d, a, 0), *weights, bias, *result


@recipe("MatMulIntegerToFloat DynamicQuantizeMatMul", _MICROSOFT, cases=8)
def scaled_matmul(d):
    a, b = _matrices(d)
    b, columns = b[-2:], d.pick([], [1], b[-1:])
    zero, bias = d.optional(_weights(d, columns, 1)), d.optional(d.reals(b[-1]))
    if d.op == "DynamicQuantizeMatMul":
        return d.data(a), _weights(d, b, 1), _scale(d, columns), zero, bias
    scales = _scale(d), _scale(d, columns)
    return d.data(a, wide=True), _weights(d, b, 1), *scales, d.optional(d.data([])), zero, bias


@recipe("DynamicQuantizeLSTM", _MICROSOFT, cases=8)
def lstm(d):
    x, w, r, *others = recurrent_inputs(d)
    each = d.pick(w.shape[:1], w.shape[:2])
    zero = np.full(each, 64 * (d.dtype(1) == U8))
    stored = [np.clip(np.rint(m.swapaxes(1, 2) * 30), -63, 63) + zero.flat[0] for m in (w, r)]
    d.tolerance = 0.05  # ONNX Runtime rounds the activations to 8 bits, and Drupe does not
    return x, *stored, *others, _scale(d, each, 0.01), zero, _scale(d, each, 0.01), zero


def _result(d, index, around=0.05):
    d.steps = 1
    zero = d.data([], index + 1, wide=True)
    return _scale(d, around=around), d.optional(zero) if d.form.inputs[index + 1].optional else zero


@recipe("QLinearAdd QLinearMul", _MICROSOFT, cases=6)
def binary(d):
    shape = d.shape()
    a, b = (_coded(d, d.broadcastable(shape), index) for index in (0, 3))
    return *a, *b, *_result(d, 6, 0.2)


@recipe("QLinearLeakyRelu QLinearSigmoid", _MICROSOFT)
def unary(d):
    d.maybe("alpha", 0.3)
    inputs = [*_coded(d, d.shape(), 0), *_result(d, 3, 0.02)]
    # ONNX Runtime crashes if a zero point is left out.
    d.results = like(d, [0 if each is None else each for each in inputs])
    return inputs


@recipe("QLinearAveragePool QLinearGlobalAveragePool", _MICROSOFT, cases=8)
def pool(d):
    _, pixels = window(d, d.number(1, 3), is_pool=True)
    if not d.option("ceil_mode", 0, 1):  # with both, ONNX Runtime counts taps beyond the padding
        d.flags("count_include_pad")
    shape = [2, *pixels, 3] if d.option("channels_last", 0, 1) else [2, 3, *pixels]
    return *_coded(d, shape, 0), *_result(d, 3)


@recipe("QLinearSoftmax", _MICROSOFT, cases=8)
def softmax(d):
    shape = d.shape(2)
    d.option("opset", 13, 11), d.maybe("axis", d.axis(len(shape)))
    d.steps = 1
    return *_coded(d, shape, 0), 1 / 256, ml_dtypes.iinfo(d.dtype()).min


@recipe("QLinearWhere", _MICROSOFT)
def where(d):
    shape = d.shape(1)
    a, b = (_coded(d, d.broadcastable(shape), index) for index in (1, 4))
    return d.data(shape), *a, *b, *_result(d, 7)


@recipe("QLinearConcat", _MICROSOFT)
def concat(d):
    d.tie("T8", "TV")
    shape = d.shape(1)
    d.set(axis=d.axis(len(shape)))
    d.types["TV"], d.untyped = d.types["T8"], range(2, 99)
    parts = [x for _ in range(d.number(1, 3)) for x in _coded(d, shape, 2)]
    return *_result(d, 0), *parts

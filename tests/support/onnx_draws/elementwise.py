"""Recipes for functions of each element, casts, and random numbers."""

import ml_dtypes
import numpy as np

from .draw import F32, TEXT, converted, is_float, is_integer, recipe
from .forms import DTYPES
from .peers import like, pytorch

_NUMBERS = ("alpha", "beta", "gamma", "lambd", "bias")


def _finite(x):
    return np.where(np.isinf(x), 0, x).astype(x.dtype) if is_float(x.dtype) else x


@recipe("""Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu""")
@recipe("Gelu QuickGelu", "com.microsoft")
def unary(d):
    for name in _NUMBERS:
        d.maybe(name, d.real(0.1, 2) if is_float(d.dtype()) else float(d.number(1, 3)))
    d.refused = d.op == "ThresholdedRelu" and d.version < 10  # ONNX Runtime's own, before that
    d.option("approximate", "none", "tanh")
    d.option("detect_negative", 1, 0), d.option("detect_positive", 1, 0)
    is_exact = d.op in ("Abs", "BitwiseNot", "Neg", "Relu", "Sign")
    x = d.data(d.shape(empty=True), wide=is_exact and d.chance(), special=d.chance())
    if d.op in ("Gelu", "HardSwish", "Mish", "QuickGelu", "Softsign", "Swish"):
        return [_finite(x)]  # the library gives the limit, and ONNX Runtime NaN
    return [x * 7 if d.op == "Erf" and is_integer(x.dtype) else x]  # f32 and f64 agree on these


@recipe("Expm1 Log1p")
def near_zero(d):
    d.peer = pytorch(lambda torch, x: getattr(torch, d.op.lower())(x))
    return [d.data(d.shape(empty=True), special=True)]


def _operands(d, count=2, first=0, **how):
    shape = d.shape(empty=True)
    return [d.data(d.broadcastable(shape), first + n, **how) for n in range(count)]


@recipe("""Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul
    Or Sub Xor""")
def binary(d):
    a, b = _operands(d, wide=d.chance(), special=d.chance(), ties=d.chance())
    if is_integer(a.dtype) and d.chance(0.3):  # neighbours, which f32 cannot tell apart
        b = a ^ d.data(a.shape).astype(a.dtype) % 2
    return a, b


@recipe("Div Mod")
def division(d):
    a, b = _operands(d, wide=d.chance(), special=d.chance())
    if is_float(a.dtype) and d.version < 28:
        d.set(fmod=1)
    else:
        d.flags("fmod")
    return a, np.where(abs(b.astype(float)) < 2, 3, b) if is_integer(b.dtype) else b


@recipe("Pow", cases=6)
def power(d):
    if d.focus and d.chance():
        d.vary("T", DTYPES["int32"], DTYPES["int64"])
    a, b = _operands(d, special=is_float(d.dtype()) and d.chance(0.3), ties=d.chance())
    if is_integer(a.dtype):
        return a, d.indices(4, b.shape, False)
    return a, d.pick(0, 1, 2, 3, -1, 0.5, -0.5) if is_float(b.dtype) and d.chance() else b


@recipe("BitShift")
def shift(d):
    d.option("direction", "LEFT", "RIGHT")
    d.stands_in = False
    a, b = _operands(d, wide=True)
    return a, d.indices(8 * a.itemsize + 2 * (d.version >= 28), b.shape, d.version >= 28)


@recipe("Max Mean Min Sum")
def variadic(d):
    how = {"wide": d.chance(), "special": d.chance(0.3)}
    shape, count = d.shape(), d.number(1, 4)
    return _operands(d, count, **how) if d.version >= 8 else [d.data(shape) for _ in range(count)]


@recipe("PRelu")
def leaky(d):
    shape = d.shape()
    return d.data(shape, special=d.chance()), d.data(d.broadcastable(shape))


@recipe("GeGLU SwiGLU")
def gated(d):
    alpha = d.maybe("alpha", d.real(0.5, 2), 1)
    how = d.option("approximate", "none", "tanh")
    if d.op == "GeGLU":
        d.peer = pytorch(lambda torch, a, b: torch.nn.functional.gelu(a, approximate=how) * b)
    else:
        d.peer = pytorch(lambda torch, a, b: a * torch.sigmoid(alpha * a) * b)
    shape = d.shape()
    return d.data(shape), d.data(shape)


@recipe("BiasGelu FastGelu", "com.microsoft")
def biased(d):
    shape = d.shape(1)
    bias = d.data(shape[-1:])
    return d.data(shape), d.optional(bias) if d.op == "FastGelu" else bias


@recipe("Where")
def where(d):
    return _operands(d, 3, wide=True, special=True)


@recipe("Clip")
def clip(d):
    wide = d.chance()
    bounds = [d.optional(d.data([], wide=wide)) for _ in range(2)]
    if d.has("min"):
        low, high = sorted(d.reals(2))
        d.maybe("min", low), d.maybe("max", high)
        bounds = []
    x = d.data(d.shape(empty=True), wide=wide, special=d.chance())
    # Where a bound is left out, ONNX Runtime takes the largest finite number for it.
    return [_finite(x), *bounds]


def _castable(d, to):
    """Values for which the specification defines the result."""
    source, shape = d.dtype(), d.shape(1)
    if source == TEXT:
        words = ["0", "1", "7", "-3" if to.kind != "u" else "3", "100"]
        words += ["1.5", "-2e3", "1E-2", "NaN", "INF", "-inf", "+INF"] * is_float(to)
        return d.rng.choice(np.array(words, object), shape)
    if is_float(source) and is_integer(to):
        limits, reach = ml_dtypes.iinfo(to), d.pick(6, 2**62 if source.itemsize > 2 else 200)
        x = d.rng.uniform(max(limits.min, -reach) * 0.9, min(limits.max, reach) * 0.9, shape)
        return x if to.isbuiltin == 1 else x.round()
    if "e8m0" in to.name:
        return abs(d.data(shape).astype(F32)) + 1
    x = d.data(shape, wide=not is_float(to) or to.itemsize > 2, special=source.itemsize > 1)
    if is_float(to) and to.itemsize == 1 and source == F32:
        x = x * d.pick(1, 1000)
        x[abs(abs(x) - 488) < 9] = 1  # which overflow e4m3, though not in ONNX Runtime
    return x


@recipe("Cast CastLike", cases=8)
def cast(d):
    d.stands_in = False
    for variable in ("T1", "T2"):
        plain = [each for each in d.form.dtypes(variable) if each.isbuiltin == 1]
        is_exotic = d.focus and d.types[d.focus].isbuiltin != 1
        d.vary(variable, *[F32] if is_exotic or d.chance(0.3) else plain)
    if d.has("saturate") and not d.focus and d.chance(0.3):
        eights = [each for each in d.form.dtypes("T2") if each.name.startswith("float8")]
        d.types = {"T1": F32, "T2": d.pick(*eights)}
    to = d.output_type("to")
    if to.name.startswith("float8"):
        d.option("saturate", 1, 0)
    if (d.op == "Cast") == ("e8m0" in to.name):  # ONNX Runtime's CastLike ignores it
        d.option("round_mode", "up", "down", "nearest")
    x = converted(_castable(d, to), d.dtype())
    if to.name.startswith(("float4", "float6_")):  # which ONNX Runtime lacks
        x = converted(d.rng.uniform(-9, 9, x.shape), d.dtype())
        d.results = [_nearest(x.astype(float), to)]
    elif x.dtype.name.startswith(("float4", "float6_")):
        d.results = [x.astype(F32)]
    return [x] if d.op == "Cast" else [x, d.data([1], 1)]


def _nearest(x, dtype):
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)
    return codes[abs(x[..., None] - codes.astype(float)).argmin(-1)]


@recipe("BitCast")
def bit_cast(d):
    def bits(dtype):
        info = ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo
        return 8 * dtype.itemsize if dtype.isbuiltin == 1 else info(dtype).bits

    known = d.focus or "T1"
    other = "T2" if known == "T1" else "T1"
    alike = [each for each in d.form.dtypes(other) if bits(each) == bits(d.types[known])]
    d.types[other] = d.pick(*[each for each in alike if each.kind != "b"])
    to = d.output_type("to")
    raw = d.rng.integers(0, 2, (*d.shape(), to.itemsize), np.uint8)
    if any(each.isbuiltin != 1 or each.kind == "c" for each in d.types.values()):
        d.peer = lambda x: [raw.view(to)[..., 0]]
    d.stands_in = False
    return [raw.view(d.dtype())[..., 0]]


@recipe("Dropout")
def dropout(d):
    d.maybe("seed", 3), d.maybe("ratio", 0.3)
    if d.version < 12:
        x = d.data(d.shape())  # ONNX Runtime leaves the mask empty, unlike the specification
        d.results = [x, np.ones(x.shape, bool)][: d.outputs]
        return [x]
    d.is_random = not d.focus and d.chance()
    if d.is_random:
        return d.positive([4000]), d.optional(0.25), True
    return d.data(d.shape()), d.optional(0.25), d.optional(False)


@recipe("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial")
def noise(d):
    d.is_random, d.stands_in = True, False
    d.set(seed=float(d.number(1, 99)), shape=[50, 80], sample_size=2000)
    d.maybe("mean", 3.0), d.maybe("scale", 2.0), d.maybe("low", -3.0), d.maybe("high", 4.0)
    default = DTYPES["int32"] if d.op == "Multinomial" else d.dtype() if d.form.inputs else F32
    d.output_type("dtype", default)
    x = d.positive([2, 5] if d.op == "Multinomial" else [50, 80], 0.1, 0.6)
    inputs = [x][: len(d.form.inputs)]
    usual = {name: F32 if F32 in d.form.dtypes(name) else default for name in d.types}
    if d.op == "Bernoulli":  # ONNX Runtime gives 0 with that probability, and the specification 1
        d.results = [1 - like(d, inputs, types=usual, dtype=None)[0]]
    else:
        d.results = like(d, inputs, types=usual, dtype=None)
    return inputs

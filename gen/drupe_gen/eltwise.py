"""The elementwise functions of one argument, each declared once.

The public enum, the kernels' names, the portable twin, the defaults and the checks of alpha and
beta all come from here. `drupe.Eltwise` imports this too, so it imports nothing slow.
"""

from typing import Literal, NamedTuple

# An element's cost, where an exponential's is 1. It decides how many threads are worth waking.
_PLAIN, _IN_DOUBLES = 0.2, 4


class Kind(NamedTuple):
    """A function. Its assembly is the `@emits` of that name in emit/math/activations.py."""

    name: str
    twin: str = ""  # C in the doubles x, alpha and beta, with the functions of twins/maths.h
    ulps: float = 0  # its greatest error, which the checker holds it to and the manual states
    # The defaults, which give PyTorch's function. None: the caller must give it.
    alpha: float | None = 0.0
    beta: float | None = 0.0
    divisor: Literal["", "nonzero", "positive"] = ""  # what alpha must be, if it divides
    cost: float = 1

    @property
    def gradient(self) -> str:
        """Empty if it has no backward pass."""
        return _GRADIENTS.get(self.name.removesuffix("_coarse"), "")


_ELU = "x < 0 ? alpha * twin_expm1(x) : x"
_HARDSIGMOID = "twin_clip(alpha * x + beta, 0, 1)"
_SILU = "twin_gated(x, twin_logistic(x))"
_GELU_ERF = "twin_gated(x, x < 0 ? twin_normal_tail(-x) : 1 - twin_normal_tail(x))"
# The constant is sqrt(8 / pi).
_GELU_TANH = "twin_gated(x, twin_logistic(1.5957691216057308 * x * (1 + 0.044715 * x * x)))"

# A kind's place is its value in drupe.h: add to the end only.
_DECLARED = (
    Kind("relu", "!(x < 0) ? x : alpha == 0 ? 0 : alpha * x", ulps=0.5, cost=_PLAIN),
    Kind("tanh", "twin_tanh(x)", ulps=3),
    Kind("elu", _ELU, ulps=3, alpha=1.0),
    Kind("square", "x * x", ulps=0.5, cost=_PLAIN),
    Kind("abs", "__builtin_fabs(x)", cost=_PLAIN),
    Kind("sqrt", "__builtin_sqrt(x)", ulps=0.5),
    Kind("linear", "alpha * x + beta", ulps=0.5, alpha=None, beta=None, cost=_PLAIN),
    Kind("soft_relu", "twin_softplus(alpha * x) / alpha", ulps=4, alpha=1.0, divisor="nonzero"),
    Kind("hardsigmoid", _HARDSIGMOID, ulps=0.5, alpha=1 / 6, beta=0.5),
    Kind("logistic", "twin_logistic(x)", ulps=3),
    Kind("exp", "twin_exp(x)", ulps=1.5),
    Kind("gelu_tanh", _GELU_TANH, ulps=4),
    Kind("swish", "twin_gated(x, twin_logistic(alpha * x))", ulps=4, alpha=1.0),
    Kind("log", "twin_log(x)", ulps=1.5),
    Kind("clip", "twin_clip(x, alpha, beta)", alpha=None, beta=None, cost=_PLAIN),
    Kind("pow", "alpha * twin_pow(x, beta)", ulps=0.51, alpha=None, beta=None, cost=_IN_DOUBLES),
    Kind("gelu_erf", _GELU_ERF, ulps=5),
    Kind("round", "twin_round(x)"),
    Kind("mish", "twin_gated(x, twin_tanh(twin_softplus(x)))", ulps=5),
    Kind("hardswish", f"twin_gated(x, {_HARDSIGMOID})", ulps=1.5, alpha=1 / 6, beta=0.5),
    Kind("silu", _SILU, ulps=4),
    Kind("erf", "twin_erf(x)", ulps=3),
    Kind("sin", "twin_sine(x, 0)", ulps=2.5, cost=_IN_DOUBLES),
    Kind("cos", "twin_sine(x, 0.25)", ulps=2.5, cost=_IN_DOUBLES),
    Kind("floor", "twin_floor(x)"),
    Kind("ceil", "-twin_floor(-x)"),
    Kind("trunc", "__builtin_copysign(twin_floor(__builtin_fabs(x)), x)"),
    Kind("sign", "x > 0 ? 1 : x < 0 ? -1 : x"),
    Kind("neg", "-x", cost=_PLAIN),
    Kind("reciprocal", "1 / x", ulps=0.5),
    Kind("rsqrt", "1 / __builtin_sqrt(x)", ulps=1.5),
    Kind(
        "softsign",
        "twin_clip(x, -1e30, 1e30) / (1 + twin_clip(__builtin_fabs(x), 0, 1e30))",
        ulps=1.5,
    ),
    Kind("not", "x == 0"),
    Kind("selu", f"beta * ({_ELU})", ulps=4, alpha=1.6732632423543772, beta=1.0507009873554805),
    Kind(
        "celu", "x < 0 ? alpha * twin_expm1(x / alpha) : x", ulps=4, alpha=1.0, divisor="positive"
    ),
    Kind(
        "quantize",
        "twin_round((float)(x / alpha)) + beta",
        ulps=0.5,
        alpha=None,
        divisor="positive",
    ),
    Kind("dequantize", "(float)(x - beta) * alpha", ulps=1.5, alpha=None, cost=_PLAIN),
    Kind("silu_coarse", _SILU, ulps=8),
    Kind("gelu_erf_coarse", _GELU_ERF, ulps=8),
    Kind("gelu_tanh_coarse", _GELU_TANH, ulps=8),
    Kind("atan", "twin_atan(x)", ulps=2.5),
)

KINDS = {kind.name: kind for kind in _DECLARED}

_GATE, _SWISH_GATE = "linear(x, alpha, beta)", "logistic(x * alpha)"
_MISH_GATE = "tanh(soft_relu(x, 1))"
_NEAR = "clip(x, -20, 20)"  # GELU's gradient is flat beyond, where a square could overflow
_GELU_GATE = f"logistic({_NEAR} * linear(square({_NEAR}), 0.0713548163, 1.5957691216))"

# The gradient of x, given g, that of the result: Python in those two, alpha, beta and the kinds
# above. gradients.py makes steps of it. At a corner it is PyTorch's.
_GRADIENTS = {
    "relu": "(0 if alpha == 0 else g * alpha) if x <= 0 else g",
    "clip": "0 if x <= alpha or x >= beta else g",
    "tanh": "g * linear(square(tanh(x)), -1, 1)",
    "logistic": "g * logistic(x) * linear(logistic(x), -1, 1)",
    "elu": "g * exp(x) * alpha if x <= 0 else g",
    "selu": "(g * exp(x) * alpha if x <= 0 else g) * beta",
    "celu": "g * exp(x / alpha) if x <= 0 else g",
    "soft_relu": "g * logistic(x * alpha)",
    "softsign": "g / square(abs(x) + 1)",
    "hardsigmoid": f"0 if {_GATE} <= 0 or {_GATE} >= 1 else g * alpha",
    "hardswish": f"0 if {_GATE} <= 0 else g if {_GATE} >= 1 else g * linear(x, 2 * alpha, beta)",
    "swish": f"g * {_SWISH_GATE} * (x * linear({_SWISH_GATE}, -alpha, alpha) + 1)",
    "silu": "g * logistic(x) * (x * linear(logistic(x), -1, 1) + 1)",
    "mish": f"g * ({_MISH_GATE} + x * logistic(x) * linear(square({_MISH_GATE}), -1, 1))",
    "gelu_erf": "g * (linear(erf(x * 0.7071067812), 0.5, 0.5)"
    " + x * exp(linear(square(x), -0.5, -0.9189385332)))",  # the constant is -ln(2 pi) / 2
    "gelu_tanh": f"g * {_GELU_GATE} * ({_NEAR} * linear({_GELU_GATE}, -1, 1)"
    f" * linear(square({_NEAR}), 0.2140644488, 1.5957691216) + 1)",
    "erf": "g * exp(neg(square(x))) * 1.1283791671",
    "linear": "g * alpha",
    "neg": "neg(g)",
    "abs": "g * sign(x)",
    "square": "g * x * 2",
    "sqrt": "g * rsqrt(x) * 0.5",
    "rsqrt": "g * pow(x, -0.5, -1.5)",
    "reciprocal": "neg(g) / x / x",
    "pow": "0 if beta == 0 else g * pow(x, alpha * beta, beta - 1)",
    "exp": "g * exp(x)",
    "log": "g / x",
    "sin": "g * cos(x)",
    "cos": "neg(g) * sin(x)",
    "atan": "g / (square(x) + 1)",
}

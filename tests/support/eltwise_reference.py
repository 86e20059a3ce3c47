"""The eltwise kinds in float64, and the errors that docs/operators.md promises for them."""

import re
from pathlib import Path

import numpy as np
import torch

TINY, HUGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def _logistic(x):
    return 1 / (1 + np.exp(-x))


def _gated(x, share):
    """Infinity times a share of 0 is 0, the limit."""
    return np.where(share == 0, 0, x * share)


def _normal_cdf(x):
    return torch.erfc(torch.from_numpy(-x / np.sqrt(2))).numpy() / 2


FUNCTIONS = {
    "relu": lambda x, a, b: np.where(x < 0, _gated(x, a), x),
    "tanh": lambda x, a, b: np.tanh(x),
    "elu": lambda x, a, b: np.where(x < 0, a * np.expm1(x), x),
    "square": lambda x, a, b: x * x,
    "abs": lambda x, a, b: np.abs(x),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "linear": lambda x, a, b: a * x + b,
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "logistic": lambda x, a, b: _logistic(x),
    "exp": lambda x, a, b: np.exp(x),
    "gelu_tanh": lambda x, a, b: _gated(x, _logistic(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))),
    "swish": lambda x, a, b: _gated(x, _logistic(a * x)),
    "log": lambda x, a, b: np.log(x),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "pow": lambda x, a, b: a * np.power(x, np.full_like(x, b)),
    "gelu_erf": lambda x, a, b: _gated(x, _normal_cdf(x)),
    "round": lambda x, a, b: np.rint(x),
    "mish": lambda x, a, b: _gated(x, np.tanh(np.logaddexp(0, x))),
    "hardswish": lambda x, a, b: _gated(x, np.clip(a * x + b, 0, 1)),
    "silu": lambda x, a, b: _gated(x, _logistic(x)),
    "erf": lambda x, a, b: torch.erf(torch.from_numpy(x)).numpy(),
    "sin": lambda x, a, b: np.sin(x),
    "atan": lambda x, a, b: np.arctan(x),
    "cos": lambda x, a, b: np.cos(x),
    "floor": lambda x, a, b: np.floor(x),
    "ceil": lambda x, a, b: np.ceil(x),
    "trunc": lambda x, a, b: np.trunc(x),
    "sign": lambda x, a, b: np.sign(x),
    "neg": lambda x, a, b: -x,
    "reciprocal": lambda x, a, b: 1 / x,
    "rsqrt": lambda x, a, b: 1 / np.sqrt(x),
    "softsign": lambda x, a, b: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))),
    "not": lambda x, a, b: (x == 0).astype(np.float64),
    "selu": lambda x, a, b: b * np.where(x < 0, a * np.expm1(x), x),
    "celu": lambda x, a, b: np.where(x < 0, a * np.expm1(x / a), x),
    "quantize": lambda x, a, b: np.rint((x / a).astype(np.float32)).astype(np.float64) + b,
    "dequantize": lambda x, a, b: (x - b) * a,
}
FUNCTIONS |= {f"{kind}_coarse": FUNCTIONS[kind] for kind in ("silu", "gelu_erf", "gelu_tanh")}

_POWERS = (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1 / 3, 7.3, -41, 1000.5, 2**24 - 1, -3e9, 1e-20)
_PARAMETERS = {
    "relu": [(0, 0), (0.1, 0), (-3, 0)],
    "elu": [(1, 0), (1.6733, 0)],
    "linear": [(0.3, -7)],
    "soft_relu": [(1, 0), (-1, 0), (0.37, 0), (19.1, 0), (1e-6, 0)],
    "hardsigmoid": [(1 / 6, 0.5), (-0.2, 0.4)],
    "swish": [(1, 0), (1.702, 0), (-0.31, 0), (1e-6, 0)],
    "clip": [(0, 6), (-np.inf, -0.5)],
    "pow": [(1, beta) for beta in _POWERS] + [(-0.01, 2), (1e10, 2.5)],
    "hardswish": [(1 / 6, 0.5), (-0.2, 0.4)],
    "selu": [(1.6732632, 1.050701)],
    "celu": [(1, 0), (0.3, 0), (7, 0)],
    "quantize": [(0.037, 128)],
    "dequantize": [(0.037, -3)],
}
CASES = [(kind, *pair) for kind in FUNCTIONS for pair in _PARAMETERS.get(kind, [(0, 0)])]


def reference(kind, x, alpha, beta):
    alpha, beta = float(np.float32(alpha)), float(np.float32(beta))
    with np.errstate(all="ignore"):
        return FUNCTIONS[kind](x.astype(np.float64), alpha, beta)


def ulp_errors(got, exact, least=TINY):
    """Infinite for a wrong NaN or infinity. A result at or below the normal range may be 0.

    An ulp is never less than that of `least`.
    """
    with np.errstate(all="ignore"):
        # Infinity counts as the number after the greatest.
        got, exact = (np.clip(a.astype(np.float64), -(2.0**128), 2.0**128) for a in (got, exact))
        ulp = np.ldexp(1.0, np.frexp(np.clip(np.abs(exact), least, HUGE))[1] - 24)
        errors = np.abs(got - exact) / ulp
    errors[(got == 0) & (np.abs(exact) < TINY * (1 + 1e-6))] = 0
    errors[np.isnan(errors)] = np.inf
    errors[np.isnan(got) & np.isnan(exact)] = 0
    return errors


def promised_errors():
    """The last column of the table in the manual, by kind."""
    page = (Path(__file__).parents[2] / "docs/operators.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \|.*\| ([\d.]+) \|$", page, flags=re.MULTILINE)
    return {kind: float(bound) for kind, bound in rows}


def every_nth_float(n):
    """Spread evenly over the bit patterns, and so over all magnitudes. No denormals."""
    x = np.arange(0, 2**32, n, dtype=np.int64).astype(np.uint32).view(np.float32)
    return x[np.isfinite(x) & (np.abs(x) >= TINY)]

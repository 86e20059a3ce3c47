"""Functions of one float. `least_rank` is the rank of the scalars that one was spelled out with."""

import math
from functools import partial
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.dims import operate
from ...program.dtypes import LIBRARY_NAMES
from ...program.tensors import Operand, Tensor
from ..ir import Array, Node
from .folding import each_element, real_ceiling
from .record import NumPyForm, Operator, Trait, add, operator, require_f32

FLOATS = ("f32", "f16", "bf16")


def require_floats(*operands: Operand) -> None:
    for operand in operands:
        if LIBRARY_NAMES[operand.dtype] not in FLOATS:
            raise Unsupported(f"the library does not compute it in {operand.dtype}")


def _applied(b: Builder, node: Node, x: Tensor, kind: str, *numbers: float) -> Tensor:
    require_floats(x)
    alpha, beta, *_ = *numbers, 0.0, 0.0
    kind = kind.removesuffix("_coarse") if node.exact else kind
    result = b.apply(kind, x, alpha=alpha, beta=beta, dtype=x.dtype)
    return result.with_rank(node.attributes.get("least_rank", 0))


def _ranked(form: NumPyForm) -> NumPyForm:
    def ranked(x: Array, least_rank: int = 0, **attributes: Any) -> Any:
        y = np.asarray(form(x, **attributes))
        return y.reshape((1,) * (least_rank - y.ndim) + y.shape)

    return ranked


def _function(
    name: str,
    kind: str,
    form: NumPyForm,
    *fixed: float,
    traits: Trait = Trait.NONE,
    on_sizes: Any = None,
    **defaults: float,
) -> None:
    """The library's `kind` takes as alpha and beta the fixed numbers, or the attributes."""

    def lower(b: Builder, node: Node, x: Tensor) -> Tensor:
        numbers = [node.attributes.get(*each) for each in defaults.items()]
        return _applied(b, node, x, kind, *fixed, *numbers)

    numpy = _ranked(partial(form, **defaults))
    add(Operator(name, numpy, lower, Trait.ELEMENTWISE | traits, on_sizes=on_sizes))


def _on_reals(op: str) -> Any:
    return each_element(real=partial(operate, op))


def _elu(x: Array, alpha: float, gamma: float = 1.0) -> Any:
    return gamma * np.where(x < 0, alpha * np.expm1(x), x)


def _erf(x: Array) -> Any:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def _hard_sigmoid(x: Array, alpha: float, beta: float) -> Any:
    return np.clip(x * alpha + beta, 0, 1)


def _logistic(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


_function("Atan", "atan", np.arctan)
_function("Ceil", "ceil", np.ceil, traits=Trait.DECIDES, on_sizes=each_element(real=real_ceiling))
_function("Celu", "celu", lambda x, alpha: np.where(x < 0, _elu(x / alpha, alpha), x), alpha=1.0)
_function("Cos", "cos", np.cos)
_function("Elu", "elu", _elu, alpha=1.0)
_function("Erf", "erf", _erf)
_function("Exp", "exp", np.exp)
_function("Floor", "floor", np.floor, traits=Trait.DECIDES, on_sizes=_on_reals("real_floor"))
_function("HardSigmoid", "hardsigmoid", _hard_sigmoid, alpha=0.2, beta=0.5)
_function("HardSwish", "hardswish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1), 1 / 6, 0.5)
_function("LeakyRelu", "relu", lambda x, alpha: np.where(x < 0, alpha * x, x), alpha=0.01)
_function("Log", "log", np.log)
_function("Mish", "mish", lambda x: x * np.tanh(np.logaddexp(x, 0)))
_function("Reciprocal", "reciprocal", lambda x: 1 / x)
_function("Relu", "relu", lambda x: np.maximum(x, x.dtype.type(0)), traits=Trait.PLAIN)
_function("Round", "round", np.rint, traits=Trait.DECIDES)
_function("Rsqrt", "rsqrt", lambda x: 1 / np.sqrt(x))  # Drupe's own
_function("Selu", "selu", _elu, alpha=1.6732632423543772, gamma=1.0507009873554805)
_function("Sigmoid", "logistic", _logistic)
_function("Sign", "sign", np.sign, traits=Trait.DECIDES)
_function("Sin", "sin", np.sin)
_function("Softplus", "soft_relu", lambda x: np.logaddexp(x, 0), 1.0)
_function("Softsign", "softsign", lambda x: x / (1 + abs(x)))
_function("Sqrt", "sqrt", np.sqrt, on_sizes=_on_reals("real_sqrt"))
_function("Tanh", "tanh", np.tanh)


def numpy_gelu(x: Array, *, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


@operator("Gelu", _ranked(numpy_gelu), traits=Trait.ELEMENTWISE)
def gelu(b: Builder, node: Node, x: Tensor) -> Tensor:
    form = "tanh" if node.attributes.get("approximate") == "tanh" else "erf"
    return _applied(b, node, x, f"gelu_{form}_coarse")


@operator("Swish", _ranked(lambda x, alpha=1.0: x * _logistic(x * alpha)), traits=Trait.ELEMENTWISE)
def swish(b: Builder, node: Node, x: Tensor) -> Tensor:
    alpha = node.attributes.get("alpha", 1.0)
    return (
        _applied(b, node, x, "silu_coarse") if alpha == 1 else _applied(b, node, x, "swish", alpha)
    )


def numpy_log10(x: Array) -> Any:
    """NumPy's own in f32 may miss a power of ten."""
    return np.log10(x.astype(float)).astype(x.dtype)


@operator("Log10", numpy_log10, traits=Trait.ELEMENTWISE)  # Drupe's own
def log10(b: Builder, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    if node.exact:
        raise Unsupported("a decision reads it, and the library's is not exact at powers of ten")
    return b.apply("linear", b.apply("log", x), alpha=1 / math.log(10))

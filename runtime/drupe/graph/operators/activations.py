"""Functions of one float. `least_rank` is the rank of the scalars that one was spelled out with."""

import math
from functools import partial
from typing import Any

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.dims import operate
from ...program.dtypes import LIBRARY_NAMES
from ...program.tensors import Operand, Tensor
from ..ir import Node
from .folding import each_element, real_ceiling
from .record import Operator, Trait, add, operator, require_f32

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


def _function(name: str, kind: str, *given: Any, traits: Trait = Trait.NONE, **more: Any) -> None:
    """The library's kind, then alpha and beta: each a number, or an attribute and its default."""

    def lower(b: Builder, node: Node, x: Tensor) -> Tensor:
        numbers: list[Any] = [node.attributes.get(*n) if type(n) is tuple else n for n in given]
        return _applied(b, node, x, kind, *numbers)

    add(Operator(name, lower, Trait.ELEMENTWISE | traits, **more))


def _on_reals(op: str) -> Any:
    return each_element(real=partial(operate, op))


_function("Ceil", "ceil", traits=Trait.DECIDES, on_sizes=each_element(real=real_ceiling))
_function("Celu", "celu", ("alpha", 1.0))
_function("Cos", "cos")
_function("Elu", "elu", ("alpha", 1.0))
_function("Erf", "erf")
_function("Exp", "exp")
_function("Floor", "floor", traits=Trait.DECIDES, on_sizes=_on_reals("real_floor"))
_function("HardSigmoid", "hardsigmoid", ("alpha", 0.2), ("beta", 0.5))
_function("HardSwish", "hardswish", 1 / 6, 0.5)
_function("LeakyRelu", "relu", ("alpha", 0.01))
_function("Log", "log")
_function("Mish", "mish")
_function("Reciprocal", "reciprocal")
_function("Relu", "relu", traits=Trait.PLAIN)
_function("Round", "round", traits=Trait.DECIDES)
_function("Rsqrt", "rsqrt")  # Drupe's own
_function("Selu", "selu", ("alpha", 1.6732632423543772), ("gamma", 1.0507009873554805))
_function("Sigmoid", "logistic")
_function("Sign", "sign", traits=Trait.DECIDES)
_function("Sin", "sin")
_function("Softplus", "soft_relu", 1.0)
_function("Softsign", "softsign")
_function("Sqrt", "sqrt", on_sizes=_on_reals("real_sqrt"))
_function("Tanh", "tanh")


@operator("Gelu", traits=Trait.ELEMENTWISE)
def gelu(b: Builder, node: Node, x: Tensor) -> Tensor:
    form = "tanh" if node.attributes.get("approximate") == "tanh" else "erf"
    return _applied(b, node, x, f"gelu_{form}_coarse")


@operator("Swish", traits=Trait.ELEMENTWISE)
def swish(b: Builder, node: Node, x: Tensor) -> Tensor:
    alpha = node.attributes.get("alpha", 1.0)
    return (
        _applied(b, node, x, "silu_coarse") if alpha == 1 else _applied(b, node, x, "swish", alpha)
    )


@operator("Log10", traits=Trait.ELEMENTWISE)  # Drupe's own
def log10(b: Builder, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    if node.exact:
        raise Unsupported("a decision reads it, and the library's is not exact at powers of ten")
    return b.apply("linear", b.apply("log", x), alpha=1 / math.log(10))

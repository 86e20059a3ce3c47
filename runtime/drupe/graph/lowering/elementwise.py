"""Functions of each element, and casts."""

import math
from functools import reduce
from typing import Any

import numpy as np

from ...errors import Unsupported
from ..constants import Constant
from ..ir import Node
from ..planner import Operand, Planner, lowers, require_f32
from ..steps import BOOL, DTYPE_NAMES, F32, I32, I64, Step
from ..tensors import Tensor
from .fusion import apply

_FLOATS = ("f32", "f16", "bf16")
EXACT = 2**24  # f32 tells each integer below this from all others

_SAME_NAME = "Abs Ceil Cos Erf Exp Floor Log Mish Neg Reciprocal Relu Round Rsqrt Sign Sin Sqrt"
# The library's kind, then alpha and beta: each a number, or an attribute and its default.
_UNARY: dict[str, tuple[Any, ...]] = {
    **{op: (op.lower(),) for op in (*_SAME_NAME.split(), "Softsign", "Tanh")},
    "Celu": ("celu", ("alpha", 1.0)),
    "Elu": ("elu", ("alpha", 1.0)),
    "Gelu": ("gelu_erf_coarse",),
    "HardSigmoid": ("hardsigmoid", ("alpha", 0.2), ("beta", 0.5)),
    "HardSwish": ("hardswish", 1 / 6, 0.5),
    "LeakyRelu": ("relu", ("alpha", 0.01)),
    "Selu": ("selu", ("alpha", 1.6732632423543772), ("gamma", 1.0507009873554805)),
    "Sigmoid": ("logistic",),
    "Softplus": ("soft_relu", 1.0),
    "Swish": ("swish", ("alpha", 1.0)),
}
_ARITHMETIC = {
    **{op: op.lower() for op in ("Add", "Div", "Max", "Min", "Mul", "Pow", "PRelu", "Sub")},
    **{"Mean": "add", "Mod": "fmod", "Sum": "add"},
}
_COMPARISONS = {
    "Equal": "eq",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
}
_POWERS = {2.0: "square", -1.0: "reciprocal"}


def _require_floats(*operands: Operand) -> None:
    for operand in operands:
        if DTYPE_NAMES[operand.dtype] not in _FLOATS:
            raise Unsupported(f"the library does not compute it in {operand.dtype}")


def _scalar(operand: Operand) -> float | None:
    if type(operand) is Constant and math.prod(operand.shape) == 1:
        number = float(operand.array.item())
        return None if math.isnan(number) else number
    return None


@lowers(*_UNARY)
def unary(p: Planner, node: Node, x: Tensor) -> Tensor:
    _require_floats(x)
    kind, *given = _UNARY[node.op]
    attributes = node.attributes
    numbers: list[Any] = [attributes.get(*n) if type(n) is tuple else n for n in given]
    alpha, beta, *_ = *numbers, 0.0, 0.0
    if attributes.get("approximate") == "tanh":
        kind = "gelu_tanh_coarse"
    elif kind == "swish" and alpha == 1:
        kind, alpha = "silu_coarse", 0.0
    if node.exact:
        kind = kind.removesuffix("_coarse")
    result = apply(p, kind, x, alpha=alpha, beta=beta, dtype=x.dtype)
    return result.with_rank(attributes.get("least_rank", 0))


@lowers("Log10")
def log10(p: Planner, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    if node.exact:
        raise Unsupported("a decision reads it, and the library's is not exact at powers of ten")
    return apply(p, "linear", apply(p, "log", x), alpha=1 / math.log(10))


@lowers("Clip")
def clip(p: Planner, node: Node, x: Any, low: Any = None, high: Any = None) -> Operand:
    _require_floats(x)
    alpha, beta = _scalar(low) if low else -math.inf, _scalar(high) if high else math.inf
    if alpha is not None and beta is not None:
        return apply(p, "clip", x, alpha=min(alpha, beta), beta=beta, dtype=x.dtype)
    for kind, bound in (("max", low), ("min", high)):
        if bound:
            x = apply(p, kind, x, p.reshape(p.tensor(bound), ()), dtype=x.dtype)
    return p.tensor(x)


@lowers(*_ARITHMETIC)
def arithmetic(p: Planner, node: Node, *operands: Operand) -> Operand:
    if node.op == "Mod" and not node.attributes.get("fmod"):
        raise Unsupported("the library has only C's remainder")
    if node.op == "Pow":
        operands = operands[0], _as_f32(p, operands[1])
    _require_floats(*operands)
    kind = _ARITHMETIC[node.op]
    result = reduce(lambda a, b: binary(p, kind, a, b), operands)
    if node.op == "Mean":
        return binary(p, "div", result, Constant(np.array(len(operands), F32)))
    return result


def binary(p: Planner, kind: str, a: Operand, b: Operand) -> Tensor:
    for x, other, is_second in ((a, b, True), (b, a, False)):
        if type(x) is not Tensor or x.dtype != a.dtype or (number := _scalar(other)) is None:
            continue
        if found := _with_scalar(kind, number, is_second):
            if found != ("linear", 1, 0) or math.copysign(1, found[2]) > 0:
                x = apply(p, found[0], x, alpha=found[1], beta=found[2], dtype=a.dtype)
            return x.with_rank(len(other.shape))
    if kind == "mul" and a is b:
        return apply(p, "square", a, dtype=a.dtype)
    return apply(p, kind, a, b, dtype=a.dtype)


def _with_scalar(kind: str, number: float, is_second: bool) -> tuple[str, float, float] | None:
    """The function of one operand that gives the same bits, with its alpha and beta.

    Adding -0 changes nothing, while adding 0 would turn a -0 into 0.
    """
    if kind in ("max", "min"):
        return ("clip", number, math.inf) if kind == "max" else ("clip", -math.inf, number)
    if math.isinf(number) or (kind == "mul" and not number):  # 0 and -0 would share a primitive
        return None
    if kind == "add":
        return "linear", 1.0, number
    if kind == "mul":
        return ("neg", 0.0, 0.0) if number == -1 else ("linear", number, -0.0)
    if kind == "sub":
        return ("linear", 1.0, -number) if is_second else ("linear", -1.0, number)
    if kind == "div" and is_second and abs(math.frexp(number)[0]) == 0.5 and abs(number) > 1e-30:
        return _with_scalar("mul", 1 / number, True)
    if kind == "pow" and is_second:
        return (_POWERS[number], 0.0, 0.0) if number in _POWERS else ("pow", 1.0, number)
    if kind == "prelu" and is_second:
        return "relu", number, 0.0
    return None


def _as_f32(p: Planner, x: Operand) -> Operand:
    """Or in another dtype that the elementwise primitive reads."""
    if isinstance(x, Constant):
        return x if x.dtype == F32 else x.derived("f32", lambda array: array.astype(F32))
    return convert_index(p, x, F32) if x.dtype == I64 else x


def _is_exact(x: Operand) -> bool:
    if x.dtype not in (I32, I64):
        return True
    return isinstance(x, Constant) and bool(np.all(np.abs(x.array.astype(F32)) < EXACT))


@lowers(*_COMPARISONS)
def comparison(p: Planner, node: Node, a: Operand, b: Operand) -> Tensor:
    # Rounding keeps the order of any integer and a small one.
    if not (_is_exact(a) or _is_exact(b)):
        raise Unsupported(f"the library does not compare two tensors of {a.dtype}")
    return apply(p, _COMPARISONS[node.op], _as_f32(p, a), _as_f32(p, b), dtype=BOOL)


@lowers("And", "Not", "Or", "Xor")
def logic(p: Planner, node: Node, *operands: Operand) -> Tensor:
    return apply(p, node.op.lower(), *operands, dtype=BOOL)


@lowers("Where")
def where(p: Planner, node: Node, condition: Operand, a: Operand, b: Operand) -> Tensor:
    if a.dtype in (I32, I64):
        raise Unsupported(f"the library does not select among {a.dtype}")
    return apply(p, "select", condition, a, b, dtype=a.dtype)


@lowers("Cast")
def cast(p: Planner, node: Node, x: Tensor) -> Operand:
    to = np.dtype(node.attributes["to"])
    if to == x.dtype:
        return x
    if to == BOOL:
        return apply(p, "ne", _as_f32(p, x), Constant(np.zeros((), F32)), dtype=BOOL)
    if x.dtype == I64 and to == I32:
        return wrapped(p, x, to)
    if to in (I32, I64):
        return convert_index(p, x if x.dtype in (F32, I32, I64) else apply(p, None, x), to)
    if DTYPE_NAMES[to] in _FLOATS or (DTYPE_NAMES[to] and x.dtype == BOOL):
        wide = _as_f32(p, x)
        return wide if wide.dtype == to else apply(p, None, wide, dtype=to)
    raise Unsupported(f"the library does not cast {x.dtype} to {to}")


def convert_index(p: Planner, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """Between f32, i32 and i64. It saturates, so an index that is out of range stays so."""
    if x.dtype == dtype:
        return x
    y = Tensor.dense(x.shape, dtype, x.order)
    p.emit(Step("drupe_cast_create", (x, y), {"src": x, "dst": y}))
    return y


def wrapped(p: Planner, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """A result that was computed in i64, in its own dtype. An i32 is the low half."""
    if x.dtype == dtype:
        return x
    x.buffer.pinned = True  # the halves are no view, and would not follow it
    halves = Tensor(x.shape, I32, tuple(2 * stride for stride in x.strides), x.buffer)
    halves.offset = 2 * x.offset
    return p.copy(halves, Tensor.dense(x.shape, I32, x.order))

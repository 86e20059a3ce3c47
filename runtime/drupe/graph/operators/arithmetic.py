"""Arithmetic on floats, and exactly on integers of 32 and 64 bits."""

import math
import operator as python
from functools import partial, reduce
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Constant
from ...program.dims import operate
from ...program.dtypes import F32, I32, I64, DType
from ...program.steps import Integers
from ...program.tensors import Operand, Tensor, broadcast
from ..ir import Array, Node
from .activations import require_floats
from .folding import each_element, real_difference, real_negative, truncated_quotient
from .record import NumPyForm, Operator, Trait, add, operator

INTEGERS = (I32, I64)
_PLAIN = Trait.ELEMENTWISE | Trait.PLAIN
_POWERS = {2.0: "square", -1.0: "reciprocal"}


def scalar(operand: Operand) -> float | None:
    if type(operand) is Constant and math.prod(operand.shape) == 1:
        number = float(operand.array.item())
        return None if math.isnan(number) else number
    return None


def as_f32(b: Builder, x: Operand) -> Operand:
    """The operand in f32, or left in a dtype that a Map converts as it reads."""
    if isinstance(x, Constant):
        return x if x.dtype == F32 else x.derived(F32, lambda array: array.astype(F32))
    return b.cast(x, F32) if x.dtype == I64 else x


def on_integers(b: Builder, kind: str, first: Operand, second: Operand, to: DType = I64) -> Tensor:
    """Computes in 64 bits."""
    y = Tensor.dense(broadcast(first.shape, second.shape), to)
    left, right = (b.cast(each, I64).expand(y.shape) for each in (first, second))
    b.emit(Integers(left, y, right, kind))
    return y


def binary(b: Builder, kind: str, first: Operand, second: Operand) -> Tensor:
    """A function of two floats. With a constant scalar it becomes a function of one."""
    dtype = first.dtype
    for x, other, is_second in ((first, second, True), (second, first, False)):
        if type(x) is not Tensor or x.dtype != dtype or (number := scalar(other)) is None:
            continue
        if found := _with_scalar(kind, number, is_second):
            if found != ("linear", 1, 0) or math.copysign(1, found[2]) > 0:
                x = b.apply(found[0], x, alpha=found[1], beta=found[2], dtype=dtype)
            return x.with_rank(len(other.shape))
    if kind == "mul" and first is second:
        return b.apply("square", first, dtype=dtype)
    return b.apply(kind, first, second, dtype=dtype)


def _with_scalar(kind: str, number: float, is_second: bool) -> tuple[str, float, float] | None:
    """The function of one operand that gives the same bits, with its alpha and beta.

    Adding -0 changes nothing, while adding 0 would turn a -0 into 0.
    """
    if kind in ("max", "min"):
        return ("clip", number, math.inf) if kind == "max" else ("clip", -math.inf, number)
    if math.isinf(number):
        return None
    if kind == "add":
        return "linear", 1.0, number
    if kind == "mul":
        return "linear", number, -0.0
    if kind == "sub":
        return ("linear", 1.0, -number) if is_second else ("linear", -1.0, number)
    if kind == "div" and is_second and abs(math.frexp(number)[0]) == 0.5 and abs(number) > 1e-30:
        return "linear", 1 / number, -0.0
    if kind == "pow" and is_second:
        return (_POWERS[number], 0.0, 0.0) if number in _POWERS else ("pow", 1.0, number)
    if kind == "prelu" and is_second:
        return "relu", number, 0.0
    return None


def _combined(b: Builder, kind: str, operands: Any) -> Operand:
    if operands[0].dtype in INTEGERS:
        return b.cast(reduce(partial(on_integers, b, kind), operands), operands[0].dtype)
    require_floats(*operands)
    return reduce(partial(binary, b, kind), operands)  # type: ignore[no-any-return]


def _combining(name: str, kind: str, pair: NumPyForm, integer: Any, real: Any = None) -> None:
    """Declares an operator that folds any number of inputs with a function of two."""

    def lower(b: Builder, node: Node, *operands: Operand) -> Operand:
        return _combined(b, kind, operands)

    add(
        Operator(
            name,
            lambda *given: reduce(pair, given),
            lower,
            _PLAIN,
            on_sizes=each_element(integer, real),
        )
    )


def _quotient(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


_combining("Add", "add", np.add, python.add, partial(operate, "real_add"))
_combining("Sub", "sub", np.subtract, python.sub, real_difference)
_combining("Mul", "mul", np.multiply, python.mul, partial(operate, "real_mul"))
_combining("Div", "div", _quotient, truncated_quotient, partial(operate, "real_div"))
_combining("Max", "max", np.maximum, lambda *numbers: max(numbers))
_combining("Min", "min", np.minimum, lambda *numbers: min(numbers))
_combining("Sum", "add", np.add, None)


@operator("Mean", lambda *terms: reduce(np.add, terms) / len(terms), traits=Trait.ELEMENTWISE)
def mean(b: Builder, node: Node, *operands: Operand) -> Tensor:
    require_floats(*operands)
    return binary(b, "div", _combined(b, "add", operands), b.constant(len(operands)))


def _fold_remainder(node: Node, *given: Any) -> Any:
    if node.attributes.get("fmod"):
        return each_element(lambda a, b: a - truncated_quotient(a, b) * b)(node, *given)
    return each_element(python.mod)(node, *given)


def numpy_mod(a: Array, b: Array, *, fmod: int = 0) -> Any:
    return np.fmod(a, b) if fmod else np.mod(a, b)


@operator("Mod", numpy_mod, traits=Trait.ELEMENTWISE | Trait.DECIDES, on_sizes=_fold_remainder)
def remainder(b: Builder, node: Node, *operands: Operand) -> Operand:
    if operands[0].dtype in INTEGERS:
        return _combined(b, "rem" if node.attributes.get("fmod") else "mod", operands)
    if not node.attributes.get("fmod"):
        raise Unsupported("the library has only C's remainder")
    return _combined(b, "fmod", operands)


def numpy_power(x: Array, y: Array) -> Any:
    if x.dtype.kind != "i":
        # For 0.5 NumPy may take the square root, which differs at -inf and -0.
        return np.power(np.where((y == 0.5) & (np.isinf(x) | (x == 0)), abs(x), x), y)
    if y.dtype.kind in "iu" and not (y < 0).any():
        return np.power(x, y.astype(x.dtype))
    return np.power(x.astype(float), y)


@operator("Pow", numpy_power, traits=Trait.ELEMENTWISE)
def power(b: Builder, node: Node, x: Operand, exponent: Operand) -> Tensor:
    require_floats(x, exponent := as_f32(b, exponent))
    return binary(b, "pow", x, exponent)


@operator("PRelu", lambda x, slope: np.where(x < 0, slope * x, x), traits=Trait.ELEMENTWISE)
def prelu(b: Builder, node: Node, x: Operand, slope: Operand) -> Tensor:
    require_floats(x, slope)
    return binary(b, "prelu", x, slope)


@operator("Neg", np.negative, traits=_PLAIN, on_sizes=each_element(python.neg, real_negative))
def negative(b: Builder, node: Node, x: Tensor) -> Operand:
    if x.dtype in INTEGERS:
        return _combined(b, "sub", [b.constant(0, x.dtype), x])
    require_floats(x)
    return b.apply("neg", x, dtype=x.dtype)


@operator("Abs", np.abs, traits=_PLAIN, on_sizes=each_element(lambda a: -a if a < 0 else a))
def magnitude(b: Builder, node: Node, x: Tensor) -> Operand:
    if x.dtype in INTEGERS:
        return _combined(b, "max", [x, negative(b, node, x)])
    require_floats(x)
    return b.apply("abs", x, dtype=x.dtype)


def _fold_clip(node: Node, x: Any, *bounds: Any) -> Any:
    for function, bound in zip((max, min), bounds, strict=False):
        x = each_element(function)(node, x, bound) if x and bound and not bound.shape else x
        if bound and bound.shape:
            return None
    return x


def numpy_clip(x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    x = x if low is None else np.maximum(x, low.reshape(()))
    return x if high is None else np.minimum(x, high.reshape(()))


@operator("Clip", numpy_clip, traits=_PLAIN, on_sizes=_fold_clip)
def clip(b: Builder, node: Node, x: Operand, low: Any = None, high: Any = None) -> Operand:
    if x.dtype not in INTEGERS:
        require_floats(x)
        alpha, beta = scalar(low) if low else -math.inf, scalar(high) if high else math.inf
        if alpha is not None and beta is not None:
            return b.apply("clip", x, alpha=min(alpha, beta), beta=beta, dtype=x.dtype)
    for kind, bound in (("max", low), ("min", high)):
        if bound:
            if math.prod(bound.shape) != 1:
                raise ValueError("a bound is not one number")
            x = _combined(b, kind, [x, b.reshape(b.tensor(bound), ())])
    return x

"""Operators on 8 and 16 bits. All but the last two are Drupe's own: see `narrow/operators.py`."""

import math
from typing import Any

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Constant
from ...program.dtypes import F32, I8, I32, U8
from ...program.steps import Translate
from ...program.tensors import Operand, Tensor
from ..ir import Node
from . import products
from .record import Operator, Trait, add, operator, require_f32


def _product(name: str, compute: Any) -> None:
    def lower(b: Builder, node: Node, x: Operand, w: Operand, *more: Any) -> Any:
        bias, scale, zero = (*more, None, None, None)[:3]
        fields = {"src_zero": node.attributes["zero_point"], "scale": scale and b.tensor(scale)}
        if zero and math.prod(zero.shape) != 1:
            raise Unsupported("each of its rows has a zero point of its own")
        if isinstance(zero, Constant):
            fields["src_zero"] = zero.array.item()
        elif zero:
            fields["src_zero_point"] = b.reshape(b.cast(zero, I32), (1,))
        return compute(b, node, x, w, bias, node.attributes["to"], algorithm="inference", **fields)

    add(Operator(name, lower, Trait.SUMS))


_product("NarrowConv", products.convolve)
_product("NarrowConvTranspose", products.convolve_transposed)
_product("NarrowMatMul", products.multiply)


@operator("Narrow", traits=Trait.QUANTISES)
def narrow(b: Builder, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    code = node.attributes["code"]
    kind = "quantize" if code.is_integer else None
    return b.apply(kind, x, alpha=code.scale, beta=code.zero, dtype=code.dtype)


@operator("Widen")
def widen(b: Builder, node: Node, q: Operand) -> Tensor:
    code = node.attributes["code"]
    return b.apply("dequantize" if code.is_integer else None, q, alpha=code.scale, beta=code.zero)


@operator("Rounded", traits=Trait.QUANTISES)
def rounded(b: Builder, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    code = node.attributes["code"]
    low, high = code.bounds
    x = b.apply("quantize", x, alpha=code.scale, beta=code.zero)
    return widen(b, node, b.apply("clip", x, alpha=low, beta=high))


@operator("Translate")
def translate(b: Builder, node: Node, q: Tensor, table: Operand) -> Tensor:
    order, y = q.order, q.like(table.dtype)
    src, dst = (
        b.reshape(x.transpose(order), (math.prod(q.shape),)) for x in (b.arranged(q, order), y)
    )
    b.emit(Translate(src, dst, b.tensor(table)))
    return y.with_rank(node.attributes["rank"])


def _along_axis(b: Builder, node: Node, x: Operand, given: Operand) -> Tensor:
    if math.prod(given.shape) == 1:
        return b.reshape(b.tensor(given), ())
    if node.attributes.get("block_size"):
        raise Unsupported("it has a scale for each block")
    axis = range(len(x.shape))[node.attributes.get("axis", 1)]
    if given.shape != (x.shape[axis],):
        raise ValueError(f"{given.shape} is not one number for each place along axis {axis}")
    return b.reshape(b.tensor(given), (x.shape[axis], *[1] * (len(x.shape) - 1 - axis)))


@operator("QuantizeLinear", traits=Trait.QUANTISES)
def quantize(b: Builder, node: Node, x: Operand, scale: Operand, zero: Any = None) -> Tensor:
    """With scales that vary, from call to call or along an axis."""
    require_f32(x, scale)
    dtype = node.output.dtype
    if dtype is None or dtype not in (U8, I8):
        raise Unsupported(f"the library has no dtype {dtype}")
    y = b.apply("div", x, _along_axis(b, node, x, scale), dtype=F32 if zero else dtype)
    if not zero:
        return y
    return b.apply("add", b.apply("round", y), _along_axis(b, node, x, zero), dtype=dtype)


@operator("DequantizeLinear")
def dequantize(b: Builder, node: Node, q: Operand, scale: Operand, zero: Any = None) -> Tensor:
    require_f32(scale)
    if node.output.dtype != F32:
        raise Unsupported(f"the library does not compute it in {node.output.dtype}")
    centred = b.apply("sub", q, _along_axis(b, node, q, zero)) if zero else q
    return b.apply("mul", centred, _along_axis(b, node, q, scale))

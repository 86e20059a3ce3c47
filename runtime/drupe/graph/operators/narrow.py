"""Drupe's own operators on 8 and 16 bits, which `graph/narrow` puts in a graph.

- Narrow (x; code): f32 in a narrow dtype.
- Widen (q; code): the reverse.
- Rounded (x; code): both in turn.
- Translate (q, table; rank): each byte's entry in the table, with at least so many axes.
- NarrowConv, NarrowConvTranspose, NarrowMatMul (x, w, bias, scale, zero, x_scale, w_sums; to,
  zero_point): the product of x less its zero point, by the scale of each column, plus the bias.
  `to` is f32, or i32 for the bare sums. The zero point is the attribute, or the input if it varies.
  Then x may have a scale too, which multiplies the columns' scales, and the sums of a matrix's
  columns save time.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Constant
from ...program.dtypes import F32, I32, U8
from ...program.steps import Translate
from ...program.tensors import Operand, Tensor
from ..ir import Array, Node
from . import products
from .record import NumPyForm, Operator, Trait, add, operator, require_f32


class Code(NamedTuple):
    """How narrow numbers stand for real ones: (q - zero) * scale."""

    dtype: np.dtype[Any]
    scale: float = 1.0
    zero: int = 0

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def bounds(self) -> tuple[int, int]:
        return (0, 255) if self.dtype == U8 else (-128, 127)

    def narrow(self, x: Array) -> Array:
        if self.is_integer:
            x = np.nan_to_num(np.rint(x / np.float32(self.scale)) + self.zero).clip(*self.bounds)
        return np.asarray(x).astype(self.dtype)

    def widen(self, q: Array) -> Array:
        return np.asarray((q.astype(F32) - self.zero) * np.float32(self.scale))


def _product(name: str, plain: NumPyForm, compute: Any, small_input: Any) -> None:
    def numpy(x: Array, w: Array, *more: Any, to: Any, zero_point: Any, **attributes: Any) -> Any:
        bias, scale, zero, x_scale = (*more, None, None, None, None)[:4]
        if zero is not None:  # one for all, or one for each row
            zero_point = zero.item() if zero.size == 1 else zero.reshape(*zero.shape[:-2], -1, 1)
        scale = scale if x_scale is None else scale * x_scale
        y = plain(x.astype(float) - zero_point, w.astype(float), **attributes)
        along = (-1,) if plain is products.numpy_matmul else (-1, *[1] * (y.ndim - 2))
        y = y if scale is None else y * scale.reshape(along)
        return (y if bias is None else y + bias.reshape(along)).astype(to)

    def lower(b: Builder, node: Node, x: Operand, w: Operand, *more: Any) -> Any:
        bias, scale, zero, x_scale, w_sums = (*more, *[None] * 5)[:5]
        fields = {"src_zero": node.attributes["zero_point"], "scale": scale and b.tensor(scale)}
        if zero and math.prod(zero.shape) != 1:
            raise Unsupported("each of its rows has a zero point of its own")
        if isinstance(zero, Constant) and not x_scale:
            fields["src_zero"] = zero.array.item()
        elif zero:
            fields["src_zero_point"] = b.reshape(b.cast(zero, I32), (1,))
            fields["src_scale"] = x_scale and b.reshape(b.tensor(x_scale), (1,))
            fields["column_sums"] = w_sums and b.tensor(w_sums)
        return compute(b, node, x, w, bias, node.attributes["to"], **fields)

    add(Operator(name, numpy, lower, Trait.SUMS, small_input=small_input))


_product("NarrowConv", products.numpy_conv, products.convolve, products.small_image)
_product(
    "NarrowConvTranspose",
    products.numpy_conv_transpose,
    products.convolve_transposed,
    products.small_image,
)
_product("NarrowMatMul", products.numpy_matmul, products.multiply, products.one_row)


@operator("Narrow", lambda x, code: code.narrow(x), traits=Trait.ELEMENTWISE | Trait.QUANTISES)
def narrow(b: Builder, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    code = node.attributes["code"]
    kind = "quantize" if code.is_integer else None
    return b.apply(kind, x, alpha=code.scale, beta=code.zero, dtype=code.dtype)


@operator("Widen", lambda q, code: code.widen(q), traits=Trait.ELEMENTWISE)
def widen(b: Builder, node: Node, q: Operand) -> Tensor:
    code = node.attributes["code"]
    return b.apply("dequantize" if code.is_integer else None, q, alpha=code.scale, beta=code.zero)


@operator(
    "Rounded",
    lambda x, code: code.widen(code.narrow(x)),
    traits=Trait.ELEMENTWISE | Trait.QUANTISES,
)
def rounded(b: Builder, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    code = node.attributes["code"]
    low, high = code.bounds
    x = b.apply("quantize", x, alpha=code.scale, beta=code.zero)
    return widen(b, node, b.apply("clip", x, alpha=low, beta=high))


@operator("Translate", lambda q, table, rank: np.array(table[q.view(U8)], ndmin=rank))
def translate(b: Builder, node: Node, q: Tensor, table: Operand) -> Tensor:
    order, y = q.order, q.like(table.dtype)
    src, dst = (
        b.reshape(x.transpose(order), (math.prod(q.shape),)) for x in (b.arranged(q, order), y)
    )
    b.emit(Translate(src, dst, b.tensor(table)))
    return y.with_rank(node.attributes["rank"])

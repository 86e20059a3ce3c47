"""The operators on 8 and 16 bits that the passes here put in a graph, with their NumPy forms.

- Narrow (x; code): f32 in a narrow dtype.
- Widen (q; code): the reverse.
- Rounded (x; code): both in turn.
- Translate (q, table; rank): each byte's entry in the table, with at least so many axes.
- NarrowConv, NarrowConvTranspose, NarrowMatMul (x, w, bias, scale, zero; to, zero_point): the
  product of x less its zero point, by the scale of each column, plus the bias. The zero point is
  the attribute, or the input if it varies. `to` is f32, or i32 for the bare sums.
"""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ...program.dtypes import F32
from ..evaluate import evaluate
from ..ir import Array, Fallback, Node, Value

U8, I8, BF16 = map(np.dtype, (np.uint8, np.int8, ml_dtypes.bfloat16))
PRODUCTS = ("Conv", "ConvTranspose", "MatMul")
MOST_TERMS = 2**31 // (255 * 128)  # of a sum that cannot overflow i32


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


def conversion(op: str, code: Code, inputs: list[Any], output: Value, name: str = "") -> Node:
    """A node of one of the first three operators."""
    forms: dict[str, Fallback] = {
        "Narrow": lambda x: [code.narrow(x)],
        "Widen": lambda q: [code.widen(q)],
        "Rounded": lambda x: [code.widen(code.narrow(x))],
    }
    output.dtype = code.dtype if op == "Narrow" else F32
    return Node(op, inputs, [output], {"code": code}, name or output.name, forms[op])


def make_narrow(node: Node, op: str, inputs: list[Any], zero: int = 0, to: Any = F32) -> None:
    """Turns a node into the narrow form of that product."""
    plain = Node(op, [], [None], dict(node.attributes))

    def fallback(
        x: Array, w: Array, bias: Any = None, scale: Any = None, varying: Any = None
    ) -> Any:
        if varying is not None:  # one for all, or one for each row
            varying = (
                varying.item() if varying.size == 1 else varying.reshape(*varying.shape[:-2], -1, 1)
            )
        centred = x.astype(float) - (zero if varying is None else varying)
        (y,) = evaluate(plain, [centred, w.astype(float)])
        along = (-1,) if op == "MatMul" else (-1, *[1] * (y.ndim - 2))
        y = y if scale is None else y * scale.reshape(along)
        return [(y if bias is None else y + bias.reshape(along)).astype(to)]

    node.op, node.inputs, node.fallback = f"Narrow{op}", inputs, fallback
    node.attributes = {**node.attributes, "zero_point": zero, "to": to}
    node.output.dtype = to


def columns(node: Node, weights: Array) -> Array:
    """A view of a product's weights as (groups, a group's columns, the rest...)."""
    if "MatMul" in node.op:
        return weights.T[None]
    grouped = weights.reshape(node.attributes.get("group", 1), -1, *weights.shape[1:])
    return grouped.swapaxes(1, 2) if "Transpose" in node.op else grouped


def has_whole_weights(node: Node, weights: Array) -> bool:
    """Whether `columns` can take them. If not, the planner will say what is wrong."""
    if "MatMul" in node.op:
        return weights.ndim == 2 and weights.size > 0
    groups = node.attributes.get("group", 1)
    return weights.ndim > 2 and weights.size > 0 and groups > 0 and not len(weights) % groups

"""Makes nodes of the operators in `operators/narrow.py`, and reads a product's weights."""

from typing import Any

from ...program.dtypes import F32
from ..ir import Array, Node, Value
from ..operators.narrow import Code

PRODUCTS = ("Conv", "ConvTranspose", "MatMul")
MOST_TERMS = 2**31 // (255 * 128)  # of a sum that cannot overflow i32


def conversion(op: str, code: Code, inputs: list[Any], output: Value, name: str = "") -> Node:
    """A Narrow, a Widen or a Rounded."""
    output.dtype = code.dtype if op == "Narrow" else F32
    return Node(op, inputs, [output], {"code": code}, name or output.name)


def make_narrow(node: Node, op: str, inputs: list[Any], zero: int = 0, to: Any = F32) -> None:
    """Turns a node into the narrow form of that product."""
    node.op, node.inputs = f"Narrow{op}", inputs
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

"""Makes nodes of the operators in `operators/narrow.py`, and reads a product's weights."""

from typing import Any

import numpy as np

from ...program.dtypes import F32, I8, U8
from ..ir import Array, Graph, Node, Value, constant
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


def takes_bytes(node: Node, weights: Array) -> bool:
    """Whether a narrow product can sum these whole weights without overflow."""
    return weights.dtype in (U8, I8) and columns(node, weights)[0, 0].size <= MOST_TERMS


def make_narrow_bytes(
    graph: Graph, node: Node, inputs: list[Any], stored: Array, zeros: Array, **how: Any
) -> None:
    """Appends a node as a narrow product, whose weights are `stored` less their zero points.

    Those may take nine bits. They are then centred on their dtype's middle, and what that leaves
    out is each column's offset times the plain sum of the inputs, which a second product finds.
    """
    x, w, bias, scale, *of_x = inputs
    if (weights := as_i8(stored, zeros)) is not None:
        make_narrow(node, node.op, [x, constant(weights, w.name), bias, scale, *of_x], **how)
        graph.nodes.append(node)
        return
    middle, op, result = 128 * (stored.dtype == U8), node.op, node.output
    is_matrix, to = op == "MatMul", how.get("to", F32)
    count = stored.shape[1] if is_matrix else len(stored)
    offsets = (middle - zeros.ravel().astype(int)).astype(to)
    offsets = offsets if scale is None else offsets * scale.data
    if (offsets == offsets[0]).all() and node.attributes.get("group", 1) == 1:
        offsets = offsets[:1]
    width = count if node.attributes.get("group", 1) > 1 else 1
    ones = np.ones((len(stored), 1) if is_matrix else (width, *stored.shape[1:]), I8)

    sums = Node(op, [], [Value(result.name)], node.attributes, node.name)
    unit = constant(np.ones(width, F32)) if to == F32 else None
    make_narrow(sums, op, [x, constant(ones, "ones"), None, unit, *of_x], **how)
    graph.nodes.append(sums)
    offsets = offsets if is_matrix else along(offsets, 1, stored.ndim)
    rest = graph.add("Mul", sums.output, constant(offsets, "offsets"), name=node.name)

    node.outputs = [Value(result.name)]
    centred = constant((stored.view(U8) ^ np.uint8(middle)).view(I8), w.name)
    make_narrow(node, op, [x, centred, bias, scale, *of_x], **how)
    rest.dtype = result.dtype = to
    graph.nodes += [node, Node("Add", [node.output, rest], [result], {}, node.name)]


def as_i8(stored: Array, zeros: Array) -> Array | None:
    """The weights less their zero points, if i8 holds those."""
    if stored.dtype == I8 and not zeros.any():
        return stored
    others = tuple(axis for axis, size in enumerate(zeros.shape) if size == 1)
    ends = [end(others, keepdims=True) - zeros.astype(int) for end in (stored.min, stored.max)]
    if ends[0].min() < -128 or ends[1].max() > 127:
        return None
    return np.asarray(stored.view(U8) - zeros.astype(U8)).view(I8)


def along(values: Array, axis: int, rank: int) -> Array:
    return values.reshape([-1 if n == axis % rank else 1 for n in range(rank)])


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

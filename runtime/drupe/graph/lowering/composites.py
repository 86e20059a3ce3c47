"""Operators that the library has no primitive for, made of a few steps that it has."""

import math
from typing import Any

import numpy as np

from ...errors import Unsupported
from .. import indexing
from ..constants import Constant
from ..ir import Array, Node
from ..planner import Operand, Planner, known, lowers, require_f32
from ..steps import BOOL, F32, I64, Step, struct
from ..tensors import Tensor, dense_strides
from .elementwise import EXACT, convert_index
from .fusion import apply
from .products import matmul
from .reductions import reduce


def _number(value: float) -> Constant:
    return Constant(np.array(value, F32))


@lowers("IsNaN")
def is_nan(p: Planner, node: Node, x: Tensor) -> Tensor:
    x.shared = True
    return apply(p, "ne", x, x, dtype=BOOL)


@lowers("IsInf")
def is_inf(p: Planner, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    negative, positive = (node.attributes.get(f"detect_{s}", 1) for s in ("negative", "positive"))
    wanted = math.inf if positive else -math.inf if negative else math.nan
    compared = apply(p, "abs", x) if negative and positive else x
    return apply(p, "eq", compared, _number(wanted), dtype=BOOL)


@lowers("ArgMax", "ArgMin")
def position(p: Planner, node: Node, x: Tensor) -> Tensor:
    """The least, or greatest, index at which it has its extreme. As in NumPy, a NaN is one."""
    require_f32(x)
    axis = indexing.axis_of(node.attributes.get("axis", 0), len(x.shape))
    size, takes_last = x.shape[axis], node.attributes.get("select_last_index")
    if not 0 < size < EXACT:
        raise Unsupported("its axis is empty, or too long")
    x.shared = True
    extreme = reduce(p, node.op[3:].upper(), x, (axis,))
    hits = apply(p, "or", apply(p, "eq", x, extreme, dtype=BOOL), is_nan(p, node, x), dtype=BOOL)
    indices = np.arange(size, dtype=F32).reshape(size, *[1] * (len(x.shape) - axis - 1))
    marked = apply(p, "select", hits, Constant(indices), _number(-1 if takes_last else size))
    found = convert_index(p, reduce(p, "MAX" if takes_last else "MIN", marked, (axis,)), I64)
    keeps = node.attributes.get("keepdims", 1)
    return found if keeps else p.reshape(found, x.shape[:axis] + x.shape[axis + 1 :])


@lowers("LpNormalization")
def unit_length(p: Planner, node: Node, x: Tensor) -> Tensor:
    axis = indexing.axis_of(node.attributes.get("axis", -1), len(x.shape))
    x.shared = True
    length = reduce(p, "L1" if node.attributes.get("p", 2) == 1 else "L2", x, (axis,))
    length.shared = True
    return apply(p, "div", x, apply(p, "select", length, length, _number(1)))


@lowers("LRN")
def local_response(p: Planner, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    attributes, size = node.attributes, node.attributes["size"]
    x.shared = True
    squares = apply(p, "square", x)
    means = Tensor.dense(x.shape, F32, x.order)
    # The channels are the last spatial axis of a pooling, and the last pixels its channels.
    axes = (0, len(x.shape) - 1, *range(2, len(x.shape) - 1), 1)
    if not 3 <= len(axes) <= 5:
        raise Unsupported("it has too few or too many axes")
    src, dst, others = squares.transpose(axes), means.transpose(axes), len(axes) - 3
    options = struct(
        "drupe_pooling_options",
        kind="DRUPE_POOLING_AVERAGE",
        kernel=(1,) * others + (size,),
        stride=(1,) * (others + 1),
        padding_before=(0,) * others + ((size - 1) // 2,),
        padding_after=(0,) * others + (size // 2,),
        count_padding=1,
    )
    p.emit(Step("drupe_pooling_create", (src, dst, options), {"src": src, "dst": dst}))
    alpha, bias = attributes.get("alpha", 1e-4), attributes.get("bias", 1.0)
    base = apply(p, "linear", means, alpha=alpha, beta=bias)
    return apply(p, "mul", apply(p, "pow", base, alpha=1.0, beta=-attributes.get("beta", 0.75)), x)


@lowers("ScatterND")
def assign(p: Planner, node: Node, x: Operand, indices: Operand, updates: Operand) -> Tensor:
    """Exporters spell `x[a:b] = updates` as this, with every index listed."""
    listed: Any = known(indices, "list of indices")
    depth = listed.shape[-1]
    if updates.shape != listed.shape[:-1] + x.shape[depth:]:
        raise ValueError("the updates do not have the shape that the indices select")
    box = _box(listed.reshape(-1, depth), x.shape[:depth])
    if box is None or node.attributes.get("reduction", "none") != "none":
        raise Unsupported("it does more than assign to a slice")
    old = p.tensor(x)
    y = Tensor.dense(x.shape, x.dtype, old.order)
    part = y.slice([*box, *map(range, x.shape[depth:])])
    if part is not y:
        p.copy(old, y)
    p.copy(p.reshape(p.tensor(updates), part.shape), part)
    y.step = None  # two steps write it
    return y


def _box(listed: Array, sizes: tuple[int, ...]) -> list[range] | None:
    """The range along each axis, if the indices are all of a slice's, in row-major order."""
    if not listed.size or (listed < -np.array(sizes)).any() or (listed >= sizes).any():
        return None
    listed = listed % sizes
    box, flat = [], np.zeros((), I64)
    for column, stride in zip(listed.T, dense_strides(sizes, None), strict=True):
        first, *others = np.unique(column).tolist()
        box.append(range(first, max(first, *others, 0) + 1, others[0] - first if others else 1))
        if flat.size * len(box[-1]) > len(listed):
            return None
        flat = np.add.outer(flat, np.array(box[-1]) * stride)
    return box if np.array_equal(flat.ravel(), listed @ dense_strides(sizes, None)) else None


@lowers("Einsum")
def einsum(p: Planner, node: Node, *operands: Operand) -> Tensor:
    """Those that are one matrix product of transposed operands."""
    sides, arrow, result = node.attributes["equation"].replace(" ", "").partition("->")
    terms = sides.split(",")
    if not arrow or len(terms) != 2 or "." in sides or any(len({*t}) < len(t) for t in terms):
        raise Unsupported("it is not a plain product of two operands")
    left, right = terms
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        for letter, size in zip(term, operand.shape, strict=True):
            if sizes.setdefault(letter, size) != size:
                raise Unsupported("it broadcasts")
    batch = [each for each in result if each in left and each in right]
    rows = [each for each in result if each not in right]
    columns = [each for each in result if each not in left]
    summed = [each for each in left if each not in result]
    if {*summed} != {*right} - {*result}:
        raise Unsupported("it sums an axis of only one operand")

    def matrices(operand: Operand, term: str, first: list[str], second: list[str]) -> Operand:
        axes = tuple(term.index(each) for each in batch + first + second)
        shape = tuple(sizes[each] for each in batch)
        shape += tuple(math.prod(sizes[each] for each in side) for side in (first, second))
        if isinstance(operand, Constant):
            return operand.derived((axes, shape), lambda a: a.transpose(axes).reshape(shape))
        return p.reshape(operand.transpose(axes), shape)

    a, b = matrices(operands[0], left, rows, summed), matrices(operands[1], right, summed, columns)
    letters = batch + rows + columns
    product = p.reshape(matmul(p, node, a, b), tuple(sizes[each] for each in letters))
    return product.transpose(tuple(letters.index(each) for each in result))

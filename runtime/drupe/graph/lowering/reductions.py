"""Operators that work along axes: reductions, softmax and normalisations."""

from typing import Any

from ...errors import Unsupported
from .. import indexing
from ..constants import Constant
from ..ir import Node
from ..passes.fold_scales import batch_norm_terms
from ..planner import Operand, Planner, known, lowers, require_f32
from ..steps import F32, Call, Step, struct
from ..tensors import Shape, Tensor
from ..vocabulary import REDUCTIONS
from .elementwise import binary
from .fusion import apply
from .moves import unreshaped


def reduce(p: Planner, kind: str, x: Tensor, axes: Shape) -> Tensor:
    require_f32(x)
    if all(x.shape[axis] == 1 for axis in axes):
        of_one = {"SUM_SQUARE": "square", "L1": "abs", "L2": "abs"}.get(kind)
        return apply(p, of_one, x) if of_one else x
    shape = tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    y = Tensor.dense(shape, F32, x.order)
    kind = f"DRUPE_REDUCTION_{kind}"
    options = struct("drupe_reduction_options", kind=kind, axis_count=len(axes), axes=axes)
    p.emit(Step("drupe_reduction_create", (x, y, options), {"src": x, "dst": y}))
    return y


@lowers(*REDUCTIONS)
def reduction(p: Planner, node: Node, x: Tensor, given: Constant | None = None) -> Tensor:
    axes = indexing.reduced_axes(node, len(x.shape), known(given))
    y = reduce(p, node.op.removeprefix("Reduce").replace("Square", "_Square").upper(), x, axes)
    if node.attributes.get("keepdims", 1):
        return y
    return p.reshape(y, tuple([size for axis, size in enumerate(x.shape) if axis not in axes]))


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool(p: Planner, node: Node, x: Tensor) -> Tensor:
    return reduce(p, "MAX" if "Max" in node.op else "MEAN", x, tuple(range(2, len(x.shape))))


@lowers("LogSoftmax", "Softmax")
def softmax(p: Planner, node: Node, x: Tensor) -> Tensor:
    require_f32(x)
    axis = indexing.axis_of(node.attributes.get("axis", -1), len(x.shape))
    y = Tensor.dense(x.shape, F32, x.order)
    options = struct("drupe_softmax_options", axis=axis, log=int(node.op == "LogSoftmax"))
    p.emit(Step("drupe_softmax_create", (x, y, options), {"src": x, "dst": y}, in_place=("src",)))
    return y


def _normalize(p: Planner, node: Node, x: Tensor, scale: Any, bias: Any, **how: Any) -> Tensor:
    require_f32(x, scale, bias)
    y = Tensor.dense(x.shape, F32, x.order)
    given = {name: each for name, each in (("scale", scale), ("bias", bias)) if each}
    if indexing.broadcast(x.shape, *[each.shape for each in given.values()]) != x.shape:
        raise Unsupported("its scale or bias is larger than its input")
    affine = {name: p.tensor(each, x.order) for name, each in given.items()}
    post_ops: list[Call] = []
    epsilon = node.attributes.get("epsilon", 1e-5)
    options = struct(
        "drupe_normalization_options", epsilon=epsilon, post_ops=post_ops, **affine, **how
    )
    arguments = {"src": x, **affine, "dst": y}
    function = "drupe_normalization_create"
    p.emit(Step(function, (x, y, options), arguments, post_ops=post_ops, in_place=("src",)))
    return y


@lowers("LayerNormalization", "Normalize", "RMSNormalization")
def layer_norm(p: Planner, node: Node, x: Operand, scale: Any = None, bias: Any = None) -> Tensor:
    rank, attributes = len(x.shape), node.attributes
    if node.op == "Normalize":
        axes = tuple(sorted({indexing.axis_of(axis, rank) for axis in attributes["axes"]}))
    else:
        axes = tuple(range(indexing.axis_of(attributes.get("axis", -1), rank), rank))
    rms = int(node.op == "RMSNormalization" or attributes.get("rms", False))
    return _normalize(p, node, p.tensor(x), scale, bias, axis_count=len(axes), axes=axes, rms=rms)


def _per_channel(p: Planner, given: Operand, x: Operand) -> Tensor:
    if given.shape != x.shape[1:2]:
        raise ValueError(f"{given.shape} is not one number for each channel")
    return p.reshape(p.tensor(given), given.shape + (1,) * (len(x.shape) - 2))


@lowers("GroupNormalization", "InstanceNormalization")
def group_norm(p: Planner, node: Node, x: Any, scale: Operand, bias: Operand) -> Tensor:
    x, groups = p.tensor(x), node.attributes.get("num_groups", x.shape[1])
    if _is_filled(scale, 1) and _is_filled(bias, 0) and groups == x.shape[1] == scale.shape[0]:
        # Exporters spell a group norm as this, between two reshapes that would each be a copy.
        source = unreshaped(x)
        if source.shape[:1] != x.shape[:1] or len(source.shape) < 3 or source.shape[1] % groups:
            source = x
        return p.reshape(_normalize(p, node, source, None, None, groups=groups), x.shape)
    affine = [_per_channel(p, each, x) for each in (scale, bias)]
    return _normalize(p, node, x, *affine, groups=groups)


def _is_filled(operand: Operand, number: float) -> bool:
    return isinstance(operand, Constant) and bool((operand.array == number).all())


@lowers("BatchNormalization")
def batch_norm(p: Planner, node: Node, x: Operand, *given: Any) -> Tensor:
    if node.attributes.get("training_mode"):
        raise Unsupported("it is in training mode")
    require_f32(x, *given)
    epsilon = node.attributes.get("epsilon", 1e-5)
    if node.exact or Tensor in map(type, given):
        scale, bias, mean, variance = (_per_channel(p, each, x) for each in given)
        spread = apply(p, "sqrt", apply(p, "linear", variance, alpha=1.0, beta=epsilon))
        standard = binary(p, "div", binary(p, "sub", x, mean), spread)
        return binary(p, "add", binary(p, "mul", standard, scale), bias)

    def part(index: int) -> Tensor:
        def make(_: Any) -> Any:
            return batch_norm_terms(epsilon, *(each.array for each in given))[index].astype(F32)

        return _per_channel(p, given[0].derived((index, epsilon, *given[1:]), make), x)

    return apply(p, "add", apply(p, "mul", x, part(0)), part(1))

"""Recipes for the operators that work along axes."""

import math

import numpy as np

from .draw import F32, is_float, is_integer, recipe
from .peers import like, pytorch


@recipe(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""",
    cases=4,
)
def reduction(d):
    is_exact = d.op in ("ReduceMax", "ReduceMin")
    shape = d.shape(empty=is_float(d.dtype()) and d.op != "ReduceMean")
    d.option("keepdims", 1, 0), d.flags("noop_with_empty_axes")
    axes = d.optional(d.axes(len(shape), least=int(d.has("axes")))) if shape else None
    x = d.data(shape, wide=is_exact or (d.op == "ReduceMean" and d.dtype().itemsize == 4))
    if x.dtype == F32 and d.chance(0.3):
        # Whether ONNX Runtime's maximum is NaN depends on where the NaN lies.
        special = d.pick(np.inf, -np.inf, *[np.nan] * (not is_exact))
        x = np.where(d.rng.random(shape) < 0.3, special, x)
    if d.op == "ReduceLogSum":
        x = d.positive(shape, 1, 9)
    elif d.op == "ReduceLogSumExp" and is_float(x.dtype):
        x = x.astype(F32) * d.pick(1, 100)
    elif d.op == "ReduceProd":
        x = d.rng.choice([1, 2] if x.dtype.kind == "u" else [1, -1, 2], shape)
        x = np.where(d.rng.random(shape) * math.prod(shape) < 12, x, 1)
    inputs = x, d.either("axes", axes)
    if d.op == "ReduceLogSumExp" and is_integer(x.dtype):  # ONNX Runtime truncates each power
        d.results = like(d, inputs, types={"T": F32})
    return inputs


@recipe("ArgMax ArgMin")
def position(d):
    shape = d.shape(1)
    d.maybe("axis", d.axis(len(shape)))
    d.option("keepdims", 1, 0), d.flags("select_last_index")
    return [d.data(shape, ties=True, wide=d.dtype().itemsize < 4 or d.dtype().kind == "i")]


@recipe("TopK")
def top(d):
    shape = d.shape(1)
    axis = d.maybe("axis", d.axis(len(shape)), -1)
    d.option("largest", 1, 0), d.option("sorted", 1)  # without it, any order is right
    k = d.number(int(d.has("k")), shape[axis])
    return d.data(shape, ties=True, wide=d.chance()), d.either("k", k if d.has("k") else [k])


@recipe("CumProd CumSum")
def running(d):
    shape = d.shape(1, empty=True)
    d.flags("exclusive", "reverse")
    x = d.data(shape, wide=d.op == "CumSum")
    return x, d.axis(len(shape))


@recipe("LogCumSumExp")
def running_log(d):
    shape = d.shape(1)
    axis = d.maybe("axis", d.axis(len(shape)), 0)
    d.peer = pytorch(lambda torch, x: torch.logcumsumexp(x, axis))
    return [d.data(shape, special=d.chance())]


@recipe("Hardmax LogSoftmax Softmax")
def softmax(d):
    shape = d.shape(2, empty=True)
    d.maybe("axis", d.axis(len(shape)))
    x = d.data(shape, ties=d.chance()).astype(F32) * d.pick(1, 50)
    return [np.where(d.rng.random(shape) < d.pick(0, 0, 0.3), -np.inf, x)]


@recipe("LpNormalization")
def unit_length(d):
    shape = d.shape(1)
    d.maybe("axis", d.axis(len(shape))), d.option("p", 2, 1)
    return [d.data(shape, ties=True)]


def _spread(d, shape, index=0):
    """No two elements are close, so that a variance is never mere rounding."""
    count = math.prod(shape)
    d.tolerance = 2e-4
    return (d.rng.permutation(count).reshape(shape) - count / 2) / 4


@recipe("MeanVarianceNormalization")
def standardised(d):
    shape, d.refused = d.numbers(2, 4, 4), d.version < 9  # ONNX Runtime's own, before that
    d.flags("across_channels", "normalize_variance")
    axes = d.maybe("axes", d.axes(4), [0, 2, 3])
    if epsilon := d.maybe("epsilon", 0.5):
        d.peer = pytorch(
            lambda torch, x: (x - x.mean(axes, True)) / (x.std(axes, False, True) + epsilon)
        )
    return [_spread(d, shape)]


@recipe("LayerNormalization RMSNormalization", cases=6)
def layer_norm(d):
    d.tie(d.variable(0), "V")
    shape = d.shape(1)
    axis = d.maybe("axis", d.axis(len(shape)), -1)
    d.maybe("epsilon", 0.1), d.option("stash_type", 1)
    if d.focus == "U":
        d.asked.add("U"), d.set(stash_type={"f": 1, "d": 11}.get(d.types["U"].char, 16))
        d.outputs = 3
        d.peer = pytorch(_layer_norm(axis, d.attributes.get("epsilon", 1e-5)))
        return _spread(d, shape), d.data(shape[axis:], 1)
    affine = d.broadcastable(shape) if d.chance(0.3) else shape[axis:]
    bias = d.optional(d.data(affine, 1)) if d.op == "LayerNormalization" else None
    return _spread(d, shape), d.data(affine, 1), bias


def _layer_norm(axis, epsilon):
    return lambda torch, x, scale: torch.native_layer_norm(x, x.shape[axis:], scale, None, epsilon)


@recipe("GroupNormalization InstanceNormalization")
def group_norm(d):
    shape = d.shape(3, 5)
    groups = d.maybe("num_groups", d.number(1, 3), 1)
    shape[1] *= groups
    epsilon = d.maybe("epsilon", 0.1, 1e-5)
    d.option("stash_type", 1)
    by_group = d.op == "GroupNormalization" and d.version < 21
    if by_group:  # it is deprecated, and ONNX Runtime has dropped it
        repeats = shape[1] // groups
        d.peer = pytorch(
            lambda torch, x, *affine: torch.group_norm(
                x, groups, *[each.repeat_interleave(repeats) for each in affine], epsilon
            )
        )
    return _spread(d, shape), *[d.data([groups if by_group else shape[1]]) for _ in range(2)]


@recipe("BatchNormalization", cases=8)
def batch_norm(d):
    shape = d.shape(1, 5)
    shape[0] += 1
    d.maybe("epsilon", 0.1), d.maybe("momentum", 0.7)
    d.outputs = 3 if d.option("training_mode", 0, 1) else 1
    is_spatial = d.option("spatial", 1, 0)
    if d.version < 14 and is_spatial:  # more outputs asked for training
        d.outputs = d.pick(1, 1, 3, 5)
    each = shape[1:2] if is_spatial or d.chance() else shape[1:]
    inputs = (
        _spread(d, shape),
        *(d.data(each or [1], n) for n in (1, 2, 3)),
        d.positive(each or [1]),
    )
    if d.version < 14 and d.outputs == 3:
        d.results = like(d, inputs, version=14, training_mode=1, spatial=None)
    elif not is_spatial and len(each) < 2:  # which MXNet wrote, and ONNX Runtime refuses
        d.results = like(d, inputs, spatial=None)
    return inputs


@recipe("LRN")
def local_response(d):
    d.set(size=d.pick(1, 3, 5))
    d.maybe("alpha", 0.4), d.maybe("beta", 0.6), d.maybe("bias", 1.5)
    return [d.data(d.shape(4, 4))]


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", cases=5)
def loss(d):
    shape = d.shape(2)
    shape[0], shape[1] = shape[0] + 1, shape[1] + 1
    d.option("reduction", "mean", "sum", "none")
    labels = d.indices(shape[1], shape[:1] + shape[2:], False)
    ignored = d.maybe("ignore_index", d.pick(-100, 1))
    if ignored is not None:
        labels.flat[:2] = ignored, 0
    return d.data(shape), labels, d.optional(d.positive(shape[1]))


@recipe("Det")
def determinant(d):
    side = d.number(1, 4)
    return [d.data([*d.shape(0, 2), side, side])]


@recipe("MatMul", cases=6)
def matmul(d):
    batch, (m, k, n) = d.shape(0, 2), d.shape(3, 3, empty=is_float(d.dtype()))
    a = [k] if d.chance(0.2) else [*d.broadcastable(batch), m, k]
    b = [k] if d.chance(0.2) else [*d.broadcastable(batch), k, n]
    return d.data(a), d.data(b)


@recipe("Gemm", cases=5)
def gemm(d):
    m, k, n = d.shape(3, 3)
    alpha, beta = (
        d.maybe(name, d.pick(0.0, 2.0, 3.0 if is_integer(d.dtype()) else -0.5), 1)
        for name in ("alpha", "beta")
    )
    turns = d.option("transA", 0, 1), d.option("transB", 0, 1)
    a, b = d.data([k, m] if turns[0] else [m, k]), d.data([n, k] if turns[1] else [k, n])
    c = d.data(d.broadcastable([m, n]))
    if d.version >= 29:
        a = d.pick(a, np.stack([a, a[::-1]]), d.data([k]))
        c = d.data([n])

        def product(torch, a, b, c=0):
            a = a.mT if turns[0] and a.ndim > 1 else a
            return alpha * a @ (b.T if turns[1] else b).to((alpha * a).dtype) + beta * c

        d.peer = pytorch(product)
    return a, b, d.optional(c) if d.version >= 11 else c


@recipe("Einsum", cases=14)
def einsum(d):
    equations = """ij,jk->ik bij,bkj->bki ij->ji ii->i ij-> i,i i,j->ij ...ij,...jk ij,jk,kl->il
        bhid,bhjd->bhij ...i->... ab,cb ba ij,ij->j aB,Bc i...j,j->i... abc,cd->dba ab,c->ac"""
    equation = d.pick(*equations.split())
    d.set(equation=equation.replace(",", d.pick(",", " , ")))
    sizes = {letter: [d.number(1, 4)] for letter in sorted({*equation})} | {"*": d.shape(1, 2)}
    terms = equation.partition("->")[0].replace("...", "*").split(",")
    return [d.data([n for letter in term for n in sizes[letter]]) for term in terms]

"""Recipes for the operators that move, pick or make elements."""

import math

import numpy as np
from onnx import helper, numpy_helper

from .draw import F32, I64, TEXT, converted, is_float, is_integer, recipe
from .peers import like, with_text


def _moved(d, shape, index=0):
    return d.data(shape, index, wide=True, special=d.dtype(index).char in "fd")


@recipe("Size Shape NonZero", cases=2)
def measures(d):
    shape = d.shape(d.op == "NonZero", empty=True)
    d.maybe("start", d.number(-5, 5)), d.maybe("end", d.number(-5, 5))
    x = d.data(shape, ties=True)
    if d.op == "NonZero" and x.dtype == TEXT:
        d.results = like(d, [x != ""], types={"T": F32})
    return [x]


@recipe("Constant", cases=1)
def constant(d):
    variable = d.form.outputs[0].variable
    dtype = d.types[variable]
    value = converted(d.indices(2, d.shape(), False).astype(str if dtype == TEXT else int), dtype)
    forms = {"value": value}
    if not d.focus:
        forms |= {"value_float": 1.5, "value_floats": [1.5, -2.0], "value_int": 2**40}
        forms |= {"value_ints": [3, -1], "value_string": "é", "value_strings": ["a", ""]}
        parts = map(numpy_helper.from_array, (np.float32([2, 3]), np.int64([1, 4])))
        forms["sparse_value"] = helper.make_sparse_tensor(*parts, [2, 3])
    name = d.pick(*[name for name in forms if d.has(name)])
    d.set(**{name: forms[name]})
    if name == "value":
        d.peer = lambda: [value]
    elif name == "sparse_value":
        d.peer = lambda: [np.float32([[0, 2, 0], [0, 3, 0]])]
    return []


@recipe("ConstantOfShape", cases=2)
def filled(d):
    value, shape = converted([1], d.types["T2"]), d.shape(empty=True)
    if d.focus or d.chance():
        d.set(value=value)
    if value.dtype.isbuiltin != 1:
        d.peer = lambda _: [np.ones(shape, F32).astype(value.dtype)]
    return [shape]


@recipe("EyeLike")
def eye(d):
    d.output_type("dtype", d.dtype()), d.maybe("k", d.number(-4, 4))
    x = d.data(d.shape(2, 2))
    d.results = like(d, [x], types={"T1": F32, "T2": F32}, dtype=None)
    return [x]


@recipe("Range", cases=8)
def steps(d):
    d.option("stash_type", 1)
    unit = 1 if is_integer(d.dtype()) else d.pick(0.25, 1)
    start = d.pick(0, 2**53 + 1) if d.dtype() == I64 else 0
    first, last = start + d.number(-9, 9) * unit, start + d.number(-9, 9) * unit
    step = d.pick(1, 2, 3, -1, -4) * unit
    return first, last, step


@recipe("Reshape")
def reshape(d):
    shape = d.shape(empty=True)
    target = d.rng.permutation(shape + [1] * d.chance()).tolist()
    keeps_zero = d.option("allowzero", 0, 1)
    if 0 in shape and not keeps_zero:
        target = list(shape)
    elif target and 0 not in shape:
        if shape[:1] == target[:1] and not keeps_zero:
            target[0] = 0
        if d.chance():
            target[-1] = -1
    return _moved(d, shape), target


@recipe("Flatten", cases=2)
def flatten(d):
    shape = d.shape(1, empty=True)
    d.maybe("axis", d.number(-len(shape) * (d.version >= 11), len(shape)))
    return [_moved(d, shape)]


@recipe("Squeeze Unsqueeze")
def squeeze(d):
    shape = d.shape(1, empty=True)
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    if d.op == "Squeeze":
        return _moved(d, shape), d.either("axes", d.optional(axes))
    kept = np.delete(shape, axes).tolist()
    return _moved(d, kept), d.either("axes", axes)


@recipe("Transpose", cases=2)
def transpose(d):
    shape = d.shape(1, 5, empty=True)
    d.maybe("perm", d.rng.permutation(len(shape)).tolist())
    return [_moved(d, shape)]


@recipe("Expand")
def expand(d):
    shape = d.shape(empty=True)
    return _moved(d, d.broadcastable(shape)), d.broadcastable(shape)


@recipe("Tile")
def tile(d):
    shape = d.shape(1, empty=True)
    return _moved(d, shape), d.numbers(int(d.chance(0.8)), 3, len(shape))


@recipe("Concat")
def concat(d):
    shape = d.shape(1, empty=True)
    axis, parts = d.maybe("axis", d.axis(len(shape))), []
    for _ in range(d.number(1, 4)):
        shape[axis] = d.number(0, 4)
        parts.append(_moved(d, shape))
    return parts


@recipe("Split", cases=5)
def split(d):
    shape, d.outputs = d.shape(1), d.number(1, 4)
    axis = d.maybe("axis", d.axis(len(shape)), 0)
    sizes = d.optional(d.numbers(0, 3, d.outputs))
    shape[axis] = d.outputs * 3 if sizes is None else sum(sizes)
    if sizes is None and d.has("num_outputs"):
        d.set(num_outputs=d.outputs)
        shape[axis] -= d.number(0, min(2, d.outputs - 1))
    return _moved(d, shape), d.either("split", sizes)


@recipe("Slice", cases=12)
def slices(d):
    shape = d.shape(1, empty=True)
    axes = d.optional(d.axes(len(shape)))
    count = len(axes or shape)
    far = 2 ** (8 * d.dtype(1).itemsize - 1) if d.version >= 10 else 2**63

    def bounds():
        return [d.pick(far - 1, -far) if d.chance(0.2) else d.number(-6, 6) for _ in range(count)]

    given = [d.either(name, each) for name, each in (("starts", bounds()), ("ends", bounds()))]
    strides = d.optional([d.pick(1, 1, 2, 3, -1, -2) for _ in range(count)])
    return _moved(d, shape), *given, d.either("axes", axes), strides if d.version >= 10 else None


@recipe("Pad", cases=8)
def pad(d):
    shape = d.shape(1)
    mode = d.option("mode", "constant", "reflect", "edge", *["wrap"] * (d.version >= 19))
    axes = d.optional(d.axes(len(shape))) if d.version >= 18 else None
    sizes = [shape[axis] for axis in axes or range(len(shape))]
    cuts = [[d.number(0, (n - 1) // 2) * d.chance(0.3) for n in sizes] for _ in range(2)]
    left = [n - a - b for n, a, b in zip(sizes, *cuts, strict=True)]
    pads = [
        -cut or d.number(0, n - 1 if mode == "reflect" else 5)
        for side in cuts
        for cut, n in zip(side, left, strict=True)
    ]
    value = d.optional(d.real(-2, 2) if d.has("value") else d.data([], wide=True))
    x = _moved(d, shape)
    if "e8m0" in x.dtype.name:  # which has no zero
        value = 1
    return with_text(d, x, d.either("pads", pads), d.either("value", value), axes)


@recipe("CenterCropPad")
def crop(d):
    shape = d.shape(1)
    axes = d.maybe("axes", d.axes(len(shape)), shape)
    return with_text(d, _moved(d, shape), d.numbers(1, 6, len(axes)), types={"Tind": I64})


@recipe("DepthToSpace SpaceToDepth")
def blocks(d):
    side, (n, c, h, w) = d.maybe("blocksize", d.number(1, 3)), d.shape(4, 4)
    d.option("mode", "DCR", "CRD")
    shape = [n, c * side**2, h, w] if d.op == "DepthToSpace" else [n, c, h * side, w * side]
    return with_text(d, d.data(shape))


@recipe("Trilu")
def triangle(d):
    d.option("upper", 1, 0)
    return with_text(d, d.data(d.shape(2, empty=True)), d.optional(d.number(-5, 5)))


@recipe("Gather")
def gather(d):
    shape = d.shape(1)
    axis = d.maybe("axis", d.axis(len(shape)), 0)
    return with_text(d, _moved(d, shape), d.indices(shape[axis], d.shape(0, 2, empty=True)))


def _reduction(d):
    """Whether the indices may repeat."""
    known = ["none", "add", "mul"] + ["max", "min"] * (d.version >= 18)
    if d.dtype().kind in "Ocb":
        return False
    return d.option("reduction", *known, *["mean"] * (d.version >= 29)) != "none"


def _indexed(d, x, indices, *updates):
    """ONNX Runtime lacks what opset 29 added: indices of int32, and a mean."""
    types = {d.variable(1): I64}
    if d.attributes.get("reduction") == "mean":
        how = {"types": types | {d.variable(0): F32}, "reduction": "add"}
        (sums,) = like(d, [x, indices, *updates], **how)
        (counts,) = like(d, [np.ones(x.shape), indices, np.ones(updates[0].shape)], **how)
        d.results = [sums / counts if is_float(x.dtype) else np.floor(sums / counts)]
    elif d.version >= 29:
        d.results = like(d, [x, indices, *updates], types=types)
    return x, indices, *updates


@recipe("GatherElements Scatter ScatterElements")
def elements(d):
    shape = d.shape(1)
    axis = d.maybe("axis", d.axis(len(shape)), 0)
    listed = [d.number(1, size) for size in shape]
    if d.op == "GatherElements" or _reduction(d):
        listed[axis] = d.number(1, 5)
        indices = d.indices(shape[axis], listed)
    else:
        indices = d.rng.random(shape).argsort(axis)[tuple(map(slice, listed))]
        indices -= shape[axis] * d.indices(2, listed, False)
    if d.op == "GatherElements":
        return _moved(d, shape), indices
    inputs = d.data(shape), indices, d.data(listed)
    if d.op == "Scatter" and d.version > 9:  # it is deprecated, and ONNX Runtime has dropped it
        d.results = like(d, inputs, version=9)
    return _indexed(d, *inputs)


@recipe("GatherND")
def gather_nd(d):
    shape = d.shape(1)
    batches = d.maybe("batch_dims", d.number(0, len(shape) - 1), 0)
    outer = shape[:batches] + d.shape(0, 2)
    sizes = shape[batches : d.number(batches + 1, len(shape))]
    return _indexed(d, _moved(d, shape), np.stack([d.indices(size, outer) for size in sizes], -1))


@recipe("ScatterND")
def scatter_nd(d):
    shape = d.shape(1)
    depth = d.number(1, len(shape))
    places = math.prod(shape[:depth])
    count = d.number(1, places)
    flat = d.rng.choice(places, count, replace=_reduction(d))
    indices = np.stack(np.unravel_index(np.sort(flat) if d.chance() else flat, shape[:depth]), -1)
    indices -= np.array(shape[:depth]) * d.indices(2, indices.shape, False)
    indices = indices.reshape(*d.pick([count], [1, count], [count, 1]), depth)
    return _indexed(d, d.data(shape), indices, d.data([*indices.shape[:-1], *shape[depth:]]))


@recipe("TensorScatter")
def cache(d):
    shape = d.shape(3)
    axis = d.maybe("axis", d.pick(1, 2, -1, -2), -2)
    new = list(shape)
    new[axis] = d.number(1, shape[axis])
    room = 9 if d.option("mode", "linear", "circular") == "circular" else shape[axis] - new[axis]
    return with_text(d, d.data(shape), d.data(new), d.optional(d.numbers(0, room, shape[0])))


@recipe("Compress")
def compress(d):
    shape = d.shape(1)
    axis = d.maybe("axis", d.axis(len(shape)))
    size = math.prod(shape) if axis is None else shape[axis]
    return _moved(d, shape), d.data([d.number(1, size)], 1)


@recipe("OneHot")
def one_hot(d):
    shape, depth = d.shape(1, 3), d.number(1, 5)
    d.maybe("axis", d.axis(len(shape) + 1))
    indices = d.indices(depth + 2, shape, d.dtype().kind != "u")
    inputs = indices, d.pick(depth, [depth]), d.data([2], 2)
    # ONNX Runtime has kernels for few of the triples of dtypes.
    (places,) = like(d, [*inputs[:2], [0, 1]], types=dict.fromkeys(d.types, I64))
    d.results = [inputs[2][places]]
    return inputs


@recipe("ReverseSequence")
def reverse(d):
    shape = d.shape(2)
    time = int(d.chance())
    if time or d.chance():
        d.set(time_axis=time, batch_axis=1 - time)
    return _moved(d, shape), d.numbers(d.pick(0, shape[time]), shape[time], shape[1 - time])


@recipe("Unique", cases=6)
def unique(d):
    shape = d.shape(1, 3)
    d.maybe("axis", d.axis(len(shape)))
    d.option("sorted", 1, 0)
    x = d.indices(2, shape, False)
    return [d.data(shape) if d.dtype() == TEXT else x]

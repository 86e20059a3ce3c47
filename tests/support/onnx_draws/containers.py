"""Recipes for sequences, optionals and control flow."""

import numpy as np
import onnx
from onnx import helper

from .draw import F32, Container, converted, recipe, sequence, tensor_type


def _items(d, least=0, shape=None, index=0):
    count = d.number(least, 4)
    return [d.data(d.shape(0, 2) if shape is None else shape, index) for _ in range(count)]


def _sequence(d, least=0, shape=None):
    return sequence(_items(d, least, shape), d.dtype())


def _tie(d):
    d.tie(*[variable for variable in d.types if len(d.form.dtypes(variable)) > 2])
    d.asked |= {d.form.outputs[0].variable}


def _allows(d, kind, index=0):
    wanted = f"{kind}(tensor({onnx.TensorProto.DataType.Name(_code(d.dtype(index))).lower()}))"
    return wanted in d.form.types[d.variable(index)]


def _code(dtype):
    return helper.np_dtype_to_tensor_dtype(dtype)


@recipe("Identity", cases=2)
def identity(d):
    return [_sequence(d) if _allows(d, "seq") and d.chance(0.3) else d.data(d.shape(empty=True))]


@recipe("SequenceEmpty")
def empty(d):
    d.output_type("dtype", F32)
    d.peer = lambda: [[]]
    return []


@recipe("SequenceConstruct")
def construct(d):
    _tie(d)
    return _items(d, 1)


@recipe("SequenceAt SequenceErase SequenceLength", cases=6)
def item(d):
    _tie(d)
    given = _sequence(d, 1)
    position = d.axis(len(given.value))
    return given, {"SequenceAt": position, "SequenceErase": d.optional(position)}.get(d.op)


@recipe("SequenceInsert", cases=12)
def insert(d):
    _tie(d)
    given = _sequence(d)
    count = len(given.value)
    return given, d.data([2]), d.optional(d.pick(count, d.number(-count, count)))


@recipe("ConcatFromSequence", cases=6)
def concat(d):
    _tie(d)
    shape = d.shape(1)
    d.set(axis=d.axis(len(shape) + d.option("new_axis", 0, 1)))
    return [_sequence(d, 1, shape)]


@recipe("SplitToSequence", cases=12)
def split(d):
    _tie(d)
    shape = d.shape(1)
    axis = d.maybe("axis", d.axis(len(shape)), 0)
    sizes = d.pick(None, 1, d.number(1, 3), d.numbers(0, 3, 3))
    if sizes not in (2, 3):
        d.option("keepdims", 1, 0)
    if isinstance(sizes, list):
        shape[axis] = sum(sizes)
    return d.data(shape), sizes


def _optional(given, is_there=True):
    inner = given if isinstance(given, Container) else None
    kind = helper.make_optional_type_proto(inner.kind if inner else tensor_type(given.dtype))
    return Container((inner.value if inner else given) if is_there else None, kind, given.dtype)


@recipe("Optional OptionalGetElement OptionalHasElement", cases=5)
def optional(d):
    _tie(d)
    given = d.data(d.shape()) if d.focus or d.chance() else _sequence(d, 1)
    value = given.value if isinstance(given, Container) else given
    is_there = d.op == "OptionalGetElement" or d.focus or d.chance()
    if d.dtype().isbuiltin != 1 or d.dtype().kind == "c":  # which ONNX Runtime cannot be fed
        d.peer = lambda *_: [np.array(True) if d.op == "OptionalHasElement" else value]
    if d.op == "Optional":
        if not is_there:
            d.set(type=tensor_type(d.dtype()))
        return [given] if is_there else []
    if d.version >= 18 and d.chance(0.3):
        return [given if is_there else None]
    return [_optional(given, is_there)]


def _graph(text, **initializers):
    graph = onnx.parser.parse_graph(f"body {text}")
    for name, array in initializers.items():
        graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return graph


def _carries_only(d, variable, results):
    """For dtypes with no arithmetic: the body passes values on, so the answer is plain."""
    d.asked.add(variable)
    d.peer = lambda *_: results


@recipe("If", cases=2)
def branch(d):
    d.outputs, condition = 1, d.chance()
    arrays = [converted([n, 1], d.types["V"]) for n in (0, 1)]
    for name, array in zip(("else_branch", "then_branch"), arrays, strict=True):
        graph = _graph("() => (y) { y = Identity(k) }", k=array)
        graph.output[0].type.CopyFrom(tensor_type(array.dtype))
        d.set(**{name: graph})
    if d.focus == "V":
        _carries_only(d, "V", [arrays[condition]])
    return [d.pick(condition, [condition])]


@recipe("Loop", cases=4)
def loop(d):
    d.outputs, count, x = 2, d.number(0, 4), d.data(d.shape(1, 2), 2)
    if d.focus == "V":
        text = "(i, go, h) => (on, next, shown) { on = Identity(go) next = Identity(h) "
        d.set(body=_graph(text + "shown = Identity(h) }"))
        _carries_only(d, "V", [x, np.stack([x] * (count + 1))])
        return count + 1, True, x
    dims = ", ".join(map(str, x.shape))
    text = f"""(int64 i, bool go, float[{dims}] h)
        => (bool on, float[{dims}] next, float[{dims}] shown) {{
        at = Cast <to = 1> (i)  on = Less(at, last)  next = Add(h, at)  shown = Neg(h) }}"""
    d.set(body=_graph(text, last=np.array(d.number(0, 4), F32)))
    return d.optional(count), d.chance(0.8), x


@recipe("Scan", cases=4)
def scan(d):
    d.outputs = 2
    d.set(num_scan_inputs=2)
    if d.focus == "V":
        d.set(body=_graph("(s, a, b) => (next, shown) { next = Identity(a) shown = Identity(b) }"))
        batch = [2] * (d.version < 9)
        state, a, b = (d.data(batch + shape, 1) for shape in ([2], [3, 2], [3, 2]))
        _carries_only(d, "V", [a[..., -1, :], b])
        d.refused = a.dtype.isbuiltin != 1 and a.itemsize == 1
        return [None] * len(batch) + [state, a, b]
    text = """(float[2, 3] s, float[2, 3] a, float[2, 3] b) => (float[2, 3] next, float[2, 3] shown)
        { next = Sub(a, s)  shown = Mul(next, b) }"""
    d.set(body=_graph(text))
    steps = d.number(1, 4)
    if d.version < 9:
        d.maybe("directions", d.numbers(0, 1, 2))
        scanned = [d.data([2, steps, 2, 3], 1) for _ in range(2)]
        return d.optional(d.numbers(1, steps, 2)), d.data([2, 2, 3], 1), *scanned
    least = -3 * (d.version >= 11)
    axes = d.maybe("scan_input_axes", d.numbers(least, 2, 2), [0, 0])
    d.maybe("scan_output_axes", d.numbers(least, 2, 1))
    d.maybe("scan_input_directions", d.numbers(0, 1, 2))
    d.maybe("scan_output_directions", d.numbers(0, 1, 1))
    return d.data([2, 3]), *(np.moveaxis(d.data([steps, 2, 3]), 0, axis) for axis in axes)


@recipe("SequenceMap")
def mapped(d):
    _tie(d)
    given = _sequence(d, 1, [2])
    graph = _graph("(a, b) => (c, e) { c = Concat <axis = 0> (a, b)  e = Identity(a) }")
    for port in (*graph.input, *graph.output):
        port.type.CopyFrom(tensor_type(d.dtype()))
    d.set(body=graph)
    d.outputs, other = 2, d.data([3])
    if d.focus:
        d.peer = lambda items, *_: [[np.concatenate([x, other]) for x in items], items]
    return given, d.pick(other, sequence([other] * len(given.value), d.dtype()))

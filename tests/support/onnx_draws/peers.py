"""Makes a model of a drawn node, and finds the results that Drupe must give."""

import copy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..onnx_support import onnxruntime_session
from .draw import F32, I64, TEXT, Container, converted, is_float, is_integer, sequence, tensor_type
from .forms import FORMS

# ONNX Runtime has no kernels from these opsets on. They added only dtypes.
_ENDS = dict.fromkeys(
    """Bernoulli GlobalLpPool MaxRoiPool Multinomial RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike RoiAlign""".split(),  # noqa: SIM905
    22,
) | dict.fromkeys(
    ("DequantizeLinear", "Optional", "OptionalGetElement", "OptionalHasElement", "QuantizeLinear"),
    28,
)
_UNKNOWN_OPSET = 29


class NoAnswer(Exception):
    """The peer does not take this node."""


def model_of(draw, stored=(), results=None, hidden=False):
    """The model and its feeds. `stored` indexes the inputs that are initializers.

    `results` gives the outputs' types. With `hidden`, the first input comes out of a sequence, so
    that its dtype is not known until the model runs.
    """
    form, graph, feeds = draw.form, onnx.GraphProto(name=draw.op), {}
    names = ["" if each is None else f"x{n}" for n, each in enumerate(draw.inputs)]
    for n, (name, given) in enumerate(zip(names, draw.inputs, strict=True)):
        if isinstance(given, Container):
            graph.input.add(name=name, type=given.kind)
            feeds[name] = given.value
        elif given is not None and n in stored:
            graph.initializer.append(numpy_helper.from_array(given, name))
        elif given is not None:
            graph.input.add(name=name, type=tensor_type(given.dtype, given.shape))
            feeds[name] = given
    if hidden:
        graph.initializer.append(numpy_helper.from_array(np.array(0), "first"))
        graph.node.add(op_type="SequenceConstruct", input=["x0"], output=["list"])
        graph.node.add(op_type="SequenceAt", input=["list", "first"], output=["item"])
        names[0] = "item"
    outputs = [f"y{n}" for n in range(draw.outputs)]
    node = graph.node.add(op_type=form.op, domain=form.domain, input=names, output=outputs)
    for name, value in draw.attributes.items():
        value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        node.attribute.append(helper.make_attribute(name, value, attr_type=form.attributes[name]))
    for n, name in enumerate(outputs):
        is_typed = results and isinstance(results[n], np.ndarray)
        graph.output.add(name=name, type=tensor_type(results[n].dtype) if is_typed else None)
    opsets = [helper.make_opsetid(*each) for each in {"": 21, form.domain: draw.version}.items()]
    return onnx.ModelProto(ir_version=10, opset_import=opsets, graph=graph), feeds


def _output_dtypes(draw):
    """None where neither an input nor an attribute settles it."""
    given = {draw.variable(n) for n, each in enumerate(draw.inputs) if each is not None}
    operands = (draw.form.outputs + draw.form.outputs[-1:] * draw.outputs)[: draw.outputs]
    return [draw.types[o.variable] if o.variable in given | draw.asked else None for o in operands]


def _is_exotic(dtype):
    """ONNX Runtime neither takes these from Python nor gives them."""
    return dtype is not None and dtype.isbuiltin != 1


def onnxruntime(draw):
    stored = [n for n, x in enumerate(draw.inputs) if type(x) is np.ndarray and _is_exotic(x.dtype)]
    made, feeds = model_of(draw, stored)
    made.opset_import[0].version = min(
        made.opset_import[0].version, _ENDS.get(draw.op, _UNKNOWN_OPSET) - 1
    )
    for port, dtype in zip(made.graph.output, _output_dtypes(draw), strict=True):
        if _is_exotic(dtype):
            made.graph.node.append(helper.make_node("Cast", [port.name], [f"{port.name}f"], to=1))
            port.name += "f"
    try:
        return onnxruntime_session(made).run(None, feeds)
    except Exception as error:  # its errors have no base class of their own
        raise NoAnswer(str(error)) from None


def _standing_in(draw, integers):
    """The same node in dtypes that have more kernels: f32, and `integers` if that is given."""
    other = copy.copy(draw)
    other.types = dict(draw.types)
    for variable, dtype in draw.types.items():
        allowed = draw.form.dtypes(variable)
        usual = (
            F32 if is_float(dtype) or dtype.kind == "c" else dtype if integers is None else integers
        )
        if dtype.kind != "O" and usual in allowed and (F32 in allowed or len(allowed) > 2):
            other.types[variable] = usual
    changes = {draw.types[variable]: dtype for variable, dtype in other.types.items()}
    other.inputs = [
        sequence(x.value, changes[x.dtype])
        if isinstance(x, Container) and isinstance(x.value, list)
        else converted(x, other.dtype(n)) if isinstance(x, np.ndarray) else x
        for n, x in enumerate(draw.inputs)
    ]  # fmt: skip
    return other


def _is_kept(x, stand_in):
    is_whole = isinstance(x, np.ndarray) and x.dtype.kind in "iu"
    return not is_whole or x.tolist() == stand_in.tolist()


def _attempts(draw):
    # In 16 bits, ONNX Runtime rounds each step of some operators, so floats start as f32.
    has_halves = any(is_float(each) and each.itemsize < 4 for each in draw.types.values())
    yield _standing_in(draw, None) if draw.stands_in and has_halves else draw
    if draw.stands_in:
        for integers in (None, I64, np.dtype(np.int32), F32):
            other = _standing_in(draw, integers)
            if other.types != draw.types and all(map(_is_kept, draw.inputs, other.inputs)):
                yield other


def _typed(result, dtype):
    if isinstance(result, list):
        return [_typed(each, dtype) for each in result]
    is_tensor = isinstance(result, np.ndarray | np.generic)
    return converted(result, result.dtype if dtype is None else dtype) if is_tensor else result


def expected(draw):
    if draw.results is not None:
        results = draw.results
    elif draw.peer:
        results = draw.peer(*[x.value if isinstance(x, Container) else x for x in draw.inputs])
    else:
        reasons = []
        for attempt in _attempts(draw):
            try:
                results = onnxruntime(attempt)
                break
            except NoAnswer as reason:
                reasons.append(str(reason))
        else:
            raise NoAnswer(reasons[0])
    return [*map(_typed, results, _output_dtypes(draw))]


def pytorch(function):
    """A peer from a function of `torch` and the inputs. Floats are doubles there."""

    def peer(*inputs):
        import torch

        def tensor(x):
            return torch.from_numpy(
                converted(x, I64 if is_integer(x.dtype) else np.dtype(float)).copy()
            )

        results = function(torch, *[None if x is None else tensor(x) for x in inputs])
        return [each.numpy() for each in (results if isinstance(results, tuple) else [results])]

    return peer


def like(draw, inputs, version=None, types=(), **attributes):
    """What ONNX Runtime gives for a node with the same meaning. None drops an attribute."""
    other = copy.copy(draw)
    other.peer, other.results, other.version = None, None, version or draw.version
    other.form = [each for each in FORMS[draw.form.name] if each.version <= other.version][-1]
    other.types = (
        dict.fromkeys(other.form.types, draw.dtype() if inputs else F32) | draw.types | dict(types)
    )
    other.attributes = {k: v for k, v in (draw.attributes | attributes).items() if v is not None}
    other.finish(inputs)
    return expected(other)


def with_text(draw, *inputs, types=(), **changes):
    """For an operator that only moves elements. ONNX Runtime moves a number for each word."""
    if draw.dtype() == TEXT:
        texts = [n for n, x in enumerate(inputs) if x is not None and draw.dtype(n) == TEXT]
        words = np.unique(np.concatenate([[""], *[inputs[n].ravel() for n in texts]]))
        numbers = [words.searchsorted(x) if n in texts else x for n, x in enumerate(inputs)]
        (places,) = like(draw, numbers, types={draw.variable(0): F32, **dict(types)}, **changes)
        draw.results = [words[places.astype(int), ...]]
    elif changes or types:
        draw.results = like(draw, inputs, types=types, **changes)
    return inputs

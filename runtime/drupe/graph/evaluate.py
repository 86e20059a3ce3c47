"""Runs one node outside the library.

The NumPy forms here are for folding shape arithmetic quickly, and for the nodes that passes make or
change, which have no fallback from an importer. The ONNX importer's fallbacks use them too.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..errors import Unsupported
from ..program.tensors import broadcast
from . import indexing
from .ir import Array, Node

Form = Callable[..., Any]  # takes the node and its inputs


def evaluate(node: Node, given: Sequence[Any]) -> list[Any]:
    """Returns one result for each of the node's outputs."""
    results: Any
    form = _QUICK.get(node.op) if node.fallback else FORMS.get(node.op)
    if form and (node.fallback is None or all(map(_is_plain, given))):
        results = form(node, *given)
        if type(results) is np.ndarray:
            return [results]
        results = results if node.op == "Split" else [results]
    elif node.fallback:
        results = [*node.fallback(*given), *[None] * len(node.outputs)][: len(node.outputs)]
    else:
        raise Unsupported(f"{node} has no way to run on these inputs")
    return [np.asarray(each) if isinstance(each, np.generic) else each for each in results]


def compute(
    op: str, attributes: dict[str, Any], given: Sequence[Any], outputs: int = 1
) -> list[Any]:
    """By one of the forms here."""
    return evaluate(Node(op, [], [None] * outputs, attributes), given)


def _is_plain(array: Any) -> bool:
    return array is None or (type(array) is np.ndarray and array.dtype.char in "?bBhHiIlLqQefd")


def _divide(node: Node, a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _cast(node: Node, x: Array) -> Any:
    if node.fallback and not _is_plain(np.empty(0, node.attributes["to"])):
        return node.fallback(x)[0]
    return x.astype(node.attributes["to"], copy=False)


def _slice(node: Node, x: Array, *given: Array | None) -> Any:
    spans: Any = indexing.sliced(x.shape, *given)
    onward = x[(..., *(slice(start, None, step) for start, _, step in spans))]
    return onward[(..., *(slice(span.length) for span in spans))]


def _split(node: Node, x: Array, sizes: Array | None = None) -> list[Array]:
    axis, parts = indexing.split(x.shape, node.attributes.get("axis", 0), len(node.outputs), sizes)
    return np.split(x, [part.start for part in parts[1:]], axis)


def _constant_of_shape(node: Node, shape: Array) -> Array:
    value = np.asarray(node.attributes.get("value", np.float32(0)))
    return np.full(indexing.integers(shape), value.reshape(()), value.dtype)


def _range(node: Node, start: Array, limit: Array, delta: Array) -> Any:
    span, step = limit.item() - start.item(), delta.item()
    count = -(-span // step) if start.dtype.kind == "i" else math.ceil(span / step)
    return (start.item() + np.arange(max(count, 0)) * step).astype(start.dtype)


def _clip(node: Node, x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    x = x if low is None else np.maximum(x, low.reshape(()))
    return x if high is None else np.minimum(x, high.reshape(()))


def _taps(window: indexing.Window, tap: Sequence[int], pixels: Sequence[int]) -> Any:
    """Indexes the pixels of the padded image that one tap of a kernel meets."""
    axes = zip(tap, window.dilation, pixels, window.stride, strict=True)
    return (..., *(slice(t * d, t * d + n * s, s) for t, d, n, s in axes))


def _grouped_product(x: Array, weights: Array, formula: str) -> Array:
    grouped = x.reshape(len(x), len(weights), x.shape[1] // len(weights), *x.shape[2:])
    y: Array = np.einsum(formula, grouped, weights, optimize=True)
    return y.reshape(len(x), y.shape[1] * y.shape[2], *x.shape[2:])


def _biased(y: Array, bias: Array | None) -> Any:
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def _conv(node: Node, x: Array, w: Array, bias: Array | None = None) -> Any:
    window = indexing.window(node.attributes, x.shape[2:], w.shape[2:])
    image = np.pad(x, [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)])
    y = np.zeros((len(x), len(w), *window.output), x.dtype)
    grouped = np.stack(np.split(w, node.attributes.get("group", 1)))
    for tap in np.ndindex(w.shape[2:]):
        seen = image[_taps(window, tap, window.output)]
        y += _grouped_product(seen, grouped[(..., *tap)], "ngi...,goi->ngo...")
    return _biased(y, bias)


def _conv_transpose(node: Node, x: Array, w: Array, bias: Array | None = None) -> Any:
    window = indexing.transposed_window(node.attributes, x.shape[2:], w.shape[2:])
    grouped = np.stack(np.split(w, node.attributes.get("group", 1)))
    axes = list(zip(window.before, window.output, window.after, strict=True))
    whole = [before + size + max(after, 0) for before, size, after in axes]
    y = np.zeros((len(x), len(grouped) * w.shape[1], *whole), x.dtype)
    for tap in np.ndindex(w.shape[2:]):
        part = _grouped_product(x, grouped[(..., *tap)], "ngi...,gio->ngo...")
        y[_taps(window, tap, x.shape[2:])] += part
    kept: Any = (..., *(slice(before, before + size) for before, size, _ in axes))
    return _biased(y[kept], bias)


def _normalize(node: Node, x: Array, scale: Array | None = None, bias: Array | None = None) -> Any:
    axes = tuple(node.attributes["axes"])
    centred = x if node.attributes.get("rms") else x - x.mean(axes, keepdims=True)
    variance = np.square(centred).mean(axes, keepdims=True)
    y = centred / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return (y if scale is None else y * scale) + (0 if bias is None else bias)


def _gelu(node: Node, x: Array) -> Any:
    if node.attributes.get("approximate") == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


def _erf(x: Array) -> Any:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def _logistic(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _hard_sigmoid(node: Node, x: Array) -> Any:
    return np.clip(x * node.attributes.get("alpha", 0.2) + node.attributes.get("beta", 0.5), 0, 1)


def _plain(function: Callable[..., Any]) -> Form:
    return lambda node, *given: function(*given)


def _folded(function: Callable[..., Any]) -> Form:
    return lambda node, *given: reduce(function, given)


def _ranked(form: Form) -> Form:
    """For an activation that was spelled out with scalars of `least_rank` axes."""
    return lambda node, x: np.array(form(node, x), ndmin=node.attributes.get("least_rank", 0))


def _reshape(node: Node, x: Array, given: Array) -> Array:
    return x.reshape(indexing.reshaped(x.shape, given, bool(node.attributes.get("allowzero"))))


def _expand(node: Node, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, broadcast(x.shape, tuple(indexing.integers(shape))))


def shape_of(node: Node, x: Any) -> Array:
    if node.op == "Size":
        return np.array(math.prod(x.shape), np.int64)
    return np.array(x.shape[node.attributes.get("start", 0) : node.attributes.get("end")], np.int64)


# These are taken before an importer's fallback, for NumPy's own dtypes.
_QUICK: dict[str, Form] = {
    "Reshape": _reshape,
    "Flatten": lambda node, x: x.reshape(
        indexing.flattened(x.shape, node.attributes.get("axis", 1))
    ),
    "Squeeze": lambda node, x, axes=None: x.reshape(indexing.squeezed(x.shape, axes)),
    "Unsqueeze": lambda node, x, axes: x.reshape(indexing.unsqueezed(x.shape, axes)),
    **dict.fromkeys(("Shape", "Size"), shape_of),
    "Abs": _plain(np.abs),
    "Add": _plain(np.add),
    "And": _plain(np.logical_and),
    "Cast": _cast,
    "Ceil": _plain(np.ceil),
    "Clip": _clip,
    "Concat": lambda node, *given: np.concatenate(given, node.attributes["axis"]),
    "ConstantOfShape": _constant_of_shape,
    "Div": _divide,
    "Equal": _plain(np.equal),
    "Expand": _expand,
    "Floor": _plain(np.floor),
    "Gather": lambda node, x, indices: x.take(indices, node.attributes.get("axis", 0)),
    "Greater": _plain(np.greater),
    "GreaterOrEqual": _plain(np.greater_equal),
    "Identity": lambda node, x: x,
    "Less": _plain(np.less),
    "LessOrEqual": _plain(np.less_equal),
    "Max": _folded(np.maximum),
    "Min": _folded(np.minimum),
    "Mul": _plain(np.multiply),
    "Neg": _plain(np.negative),
    "Not": _plain(np.logical_not),
    "Or": _plain(np.logical_or),
    "Range": _range,
    "Slice": _slice,
    "Split": _split,
    "Sqrt": _plain(np.sqrt),
    "Sub": _plain(np.subtract),
    "Transpose": lambda node, x: x.transpose(indexing.permutation(node.attributes, x.ndim)),
    "Where": _plain(np.where),
}

FORMS: dict[str, Form] = {
    **_QUICK,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Erf": _plain(_erf),
    "Gelu": _ranked(_gelu),
    "HardSigmoid": _ranked(_hard_sigmoid),
    "HardSwish": _ranked(lambda node, x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "MatMul": lambda node, a, b, bias=None: np.asarray(
        a @ b if bias is None else a @ b + bias, a.dtype
    ),
    "Mish": _ranked(lambda node, x: x * np.tanh(np.logaddexp(x, 0))),
    "Normalize": _normalize,
    "Pow": lambda node, x, y: np.power(x, y).astype(x.dtype),
    "Rsqrt": lambda node, x: 1 / np.sqrt(x),
    "Sigmoid": _plain(_logistic),
    "Softplus": lambda node, x: np.logaddexp(x, 0),
    "Swish": _ranked(lambda node, x: x * _logistic(x * node.attributes.get("alpha", 1.0))),
    "Tanh": _plain(np.tanh),
}

"""LSTM and GRU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import Unsupported
from ..constants import Constant
from ..ir import Array, Node
from ..planner import Operand, Planner, lowers, require_f32
from ..steps import F32, I32, Step, struct
from ..tensors import Tensor
from .elementwise import convert_index
from .fusion import apply

_DIRECTIONS = {"forward": "FORWARD", "reverse": "REVERSE", "bidirectional": "CONCAT"}
_ACTIVATIONS = {"LSTM": ("sigmoid", "tanh", "tanh"), "GRU": ("sigmoid", "tanh")}
# Where ONNX has each of the library's gates.
_GATES = {"LSTM": [0, 2, 3, 1], "GRU": [0, 1, 2]}
_PEEPHOLES = [0, 2, 1]
_ZERO = Constant(np.zeros((), F32))


def _refuse_variants(node: Node, directions: int) -> None:
    attributes, usual = node.attributes, _ACTIVATIONS[node.op] * directions
    if tuple(name.lower() for name in attributes.get("activations", usual)) != usual:
        raise Unsupported("its activations are not the usual ones")
    if "clip" in attributes or attributes.get("input_forget"):
        raise Unsupported("it clips or couples its gates")


def _rearranged(given: Operand, key: Any, make: Callable[[Array], Array]) -> Constant:
    """With an axis for the one layer."""
    if not isinstance(given, Constant):
        raise Unsupported("its weights are not constants")
    return given.derived(key, lambda array: make(array)[None])


def _weights(p: Planner, node: Node, given: Operand, cells: int) -> Tensor:
    """(D, gates * H, C) as (1, D, C, gates, H)."""
    gates = _GATES[node.op]

    def make(array: Array) -> Array:
        return array.reshape(len(array), len(gates), cells, -1)[:, gates].transpose(0, 3, 1, 2)

    weights = _rearranged(given, (node.op, "weights"), make)
    return p.weights(weights, weights.shape)


def _bias(p: Planner, node: Node, given: Operand, cells: int) -> Tensor:
    keeps_apart = bool(node.attributes.get("linear_before_reset"))

    def make(array: Array) -> Array:
        layer, recurrent = array.reshape(len(array), 2, -1, cells).transpose(1, 0, 2, 3)
        if keeps_apart:
            return np.hstack([layer[:, :2] + recurrent[:, :2], layer[:, 2:], recurrent[:, 2:]])
        return np.asarray((layer + recurrent)[:, _GATES[node.op]])

    return p.tensor(_rearranged(given, (node.op, "bias", keeps_apart), make))


@lowers("GRU", "LSTM")
def recurrent(p: Planner, node: Node, x: Operand, w: Operand, r: Operand, *more: Any) -> Any:
    bias, lengths, hidden, cell, peepholes, projection = (*more, *[None] * 6)[:6]
    require_f32(x, bias, hidden, cell, peepholes)  # the weights may be narrower
    attributes, (directions, rows, width) = node.attributes, r.shape
    cells = rows // len(_GATES[node.op])
    _refuse_variants(node, directions)
    axes = (1, 0, 2) if attributes.get("layout") else (0, 1, 2)  # to time first, and back
    src = p.arranged(p.tensor(x).transpose(axes))
    steps, batch, channels = src.shape
    y = Tensor.dense((steps, batch, directions * width), F32)
    arguments = {
        "src_layer": src,
        "weights_layer": _weights(p, node, w, cells),
        "weights_iter": _weights(p, node, r, cells),
        "dst_layer": y,
    }
    if bias:
        arguments["bias"] = _bias(p, node, bias, cells)
    if lengths:
        arguments["lengths"] = p.arranged(convert_index(p, p.tensor(lengths), I32))
    if peepholes:
        arguments["weights_peephole"] = p.tensor(
            _rearranged(peepholes, "peepholes", lambda a: a.reshape(-1, 3, cells)[:, _PEEPHOLES])
        )
    extras: dict[str, Any] = {"peephole": int(bool(peepholes))}
    if projection:
        weights = _rearranged(projection, "projection", lambda array: array.transpose(0, 2, 1))
        extras["weights_projection"] = p.weights(weights, weights.shape)
        arguments["weights_projection"] = extras["weights_projection"]

    by_direction = p.reshape(y, (steps, batch, directions, width))
    results: list[Any] = [by_direction.transpose((1, 0, 2, 3) if axes[0] else (0, 2, 1, 3))]
    for name, initial, wanted in zip(
        ("iter", "iter_c"), (hidden, cell), (*node.outputs[1:], None, None), strict=False
    ):
        if initial:
            arguments[f"src_{name}"] = p.arranged(p.tensor(initial).transpose(axes).with_rank(4))
        if wanted:
            size = width if name == "iter" else cells
            final = arguments[f"dst_{name}"] = Tensor.dense((1, directions, batch, size), F32)
        results.append(wanted and p.reshape(final, final.shape[1:]).transpose(axes))
    for tensor in arguments.values():
        tensor.buffer.pinned = True

    how = {"direction": "DRUPE_DIRECTION_" + _DIRECTIONS[attributes.get("direction", "forward")]}
    if node.op == "LSTM":
        options = struct("drupe_lstm_options", **extras, **how)
    else:
        form = attributes.get("linear_before_reset", 0)
        options = struct("drupe_gru_options", linear_before_reset=form, **how)
    parameters = src, arguments["weights_layer"], arguments["weights_iter"], options
    flops = 2 * steps * batch * directions * rows * (channels + width)
    p.emit(Step(f"drupe_{node.op.lower()}_forward_create", parameters, arguments, flops=flops))
    if lengths and not (isinstance(lengths, Constant) and lengths.array.all()):
        # The library leaves an empty sequence its initial state, and ONNX Runtime gives zeros.
        counts = p.reshape(arguments["lengths"], (1, batch, 1)).transpose(axes)
        for index, initial in enumerate((hidden, cell), 1):
            if initial and results[index]:
                results[index] = apply(p, "select", counts, results[index], _ZERO)
    return results

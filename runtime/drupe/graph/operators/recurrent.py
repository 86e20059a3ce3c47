"""LSTM and GRU. An LSTM's ninth input is Drupe's own: (directions, P, cells), to project h."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.constants import Constant
from ...program.dtypes import F32, I32, Array
from ...program.layouts import inverse
from ...program.steps import Gru, Lstm
from ...program.tensors import Operand, Packed, Tensor
from ..ir import Node
from .cells import numpy_gru, numpy_lstm
from .record import Trait, operator, require_f32

_DIRECTIONS = {"forward": "forward", "reverse": "reverse", "bidirectional": "concat"}
_ACTIVATIONS = {"LSTM": ("sigmoid", "tanh", "tanh"), "GRU": ("sigmoid", "tanh")}
# Where ONNX has each of the library's gates.
_GATES = {"LSTM": [0, 2, 3, 1], "GRU": [0, 1, 2]}
_PEEPHOLES = [0, 2, 1]


def _refuse_variants(node: Node, directions: int) -> None:
    attributes, usual = node.attributes, _ACTIVATIONS[node.op] * directions
    if tuple(name.lower() for name in attributes.get("activations", usual)) != usual:
        raise Unsupported("its activations are not the usual ones")
    if "clip" in attributes or attributes.get("input_forget"):
        raise Unsupported("it clips or couples its gates")


def _rearranged(
    given: Operand, key: Any, make: Callable[[Array], Array], undo: Any = None
) -> Constant:
    """With an axis for the one layer."""
    if not isinstance(given, Constant):
        raise Unsupported("its weights are not constants")
    return given.derived(key, lambda array: make(array)[None], undo)


def _packed(weights: Constant) -> Packed:
    return Packed(weights, weights.shape)


def _weights(node: Node, given: Operand, cells: int) -> Packed:
    """(D, gates * H, C) as (1, D, C, gates, H)."""
    gates = _GATES[node.op]

    def make(array: Array) -> Array:
        return array.reshape(len(array), len(gates), cells, -1)[:, gates].transpose(0, 3, 1, 2)

    def undo(array: Array) -> Any:
        return array[0].transpose(0, 2, 3, 1)[:, inverse(gates)].reshape(shape)

    shape = given.shape
    return _packed(_rearranged(given, (node.op, "weights"), make, undo))


def _bias(node: Node, given: Operand, cells: int) -> Constant:
    keeps_apart = bool(node.attributes.get("linear_before_reset"))

    def make(array: Array) -> Array:
        layer, recurrent = array.reshape(len(array), 2, -1, cells).transpose(1, 0, 2, 3)
        if keeps_apart:
            return np.hstack([layer[:, :2] + recurrent[:, :2], layer[:, 2:], recurrent[:, 2:]])
        return np.asarray((layer + recurrent)[:, _GATES[node.op]])

    return _rearranged(given, (node.op, "bias", keeps_apart), make)


def _one_step(node: Node, w: tuple[int, ...]) -> tuple[int, ...]:
    return 1, 1, w[-1]


@operator("GRU", numpy_gru, traits=Trait.SUMS, small_input=_one_step)
@operator("LSTM", numpy_lstm, traits=Trait.SUMS, small_input=_one_step)
def recurrent(b: Builder, node: Node, x: Operand, w: Operand, r: Operand, *more: Any) -> Any:
    bias, lengths, hidden, cell, peepholes, projection = (*more, *[None] * 6)[:6]
    require_f32(x, bias, hidden, cell, peepholes)  # the weights may be narrower
    attributes, (directions, rows, width) = node.attributes, map(int, r.shape)
    cells = rows // len(_GATES[node.op])
    _refuse_variants(node, directions)
    axes = (1, 0, 2) if attributes.get("layout") else (0, 1, 2)  # to time first, and back
    src = b.tensor(x).transpose(axes)
    steps, batch, channels = src.shape
    if channels != w.shape[-1] or (lengths and lengths.shape != (batch,)):
        raise ValueError("its input does not fit its weights or its lengths")
    has_steps = not (any(node.outputs[1:]) and steps == 0)  # with none, the last states are zeros
    y = Tensor.dense((steps, batch, directions * width), F32)
    given: dict[str, Any] = {
        "src_layer": src,
        "weights_layer": _weights(node, w, cells),
        "weights_iter": _weights(node, r, cells),
        "dst_layer": y,
        "bias": bias and b.tensor(_bias(node, bias, cells)),
        "lengths": lengths and b.cast(lengths, I32),
        "direction": _DIRECTIONS[attributes.get("direction", "forward")],
    }
    if peepholes:
        given["weights_peephole"] = b.tensor(
            _rearranged(peepholes, "peepholes", lambda a: a.reshape(-1, 3, cells)[:, _PEEPHOLES])
        )
    if projection:
        weights = _rearranged(projection, "projection", lambda array: array.transpose(0, 2, 1))
        given["weights_projection"] = _packed(weights)
    if all(each.dtype == F32 for each in given.values() if type(each) is Packed):
        given["precision"] = b.precision

    by_direction = b.reshape(y, (steps, batch, directions, width))
    results: list[Any] = [by_direction.transpose((1, 0, 2, 3) if axes[0] else (0, 2, 1, 3))]
    for name, initial, wanted in zip(
        ("iter", "iter_c"), (hidden, cell), (*node.outputs[1:], None, None), strict=False
    ):
        shape = directions, batch, width if name == "iter" else cells
        if initial:
            state = b.tensor(initial).transpose(axes)
            if state.shape != shape:
                raise ValueError(f"an initial state has the shape {state.shape}, not {shape}")
            given[f"src_{name}"] = state.with_rank(4)
        if wanted:
            whole = (1, *shape)
            given[f"dst_{name}"] = Tensor.dense(whole, F32) if has_steps else b.filled(0, whole)
        results.append(wanted and b.reshape(given[f"dst_{name}"], shape).transpose(axes))

    if not has_steps:
        return results
    if node.op == "LSTM":
        b.emit(Lstm(**given))
    else:
        b.emit(Gru(**given, linear_before_reset=bool(attributes.get("linear_before_reset"))))
    if lengths and not (isinstance(lengths, Constant) and lengths.array.all()):
        # The library leaves an empty sequence its initial state, and ONNX Runtime gives zeros.
        counts = b.reshape(given["lengths"], (1, batch, 1)).transpose(axes)
        for index, initial in enumerate((hidden, cell), 1):
            if initial and results[index]:
                results[index] = b.apply("select", counts, results[index], b.constant(0))
    return results

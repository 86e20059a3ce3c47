"""LSTM and GRU. PyTorch's have many layers, and the graph's one, with gates in ONNX's order."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ...graph.ir import Array, Value
from .builder import Builder, Operand, need, rule
from .moves import permuted, reshaped, sliced

_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}  # PyTorch's number for each of the graph's


@cache
def _stacker(op: str, directions: int) -> Callable[..., Array]:
    def stack(*arrays: Array) -> Array:
        gates = [np.split(each, len(_GATES[op]))[gate] for each in arrays for gate in _GATES[op]]
        return np.concatenate(gates).reshape(directions, -1, *arrays[0].shape[1:])

    return stack


def _stacked(*arrays: Array) -> Array:
    return np.stack(arrays)


def _layers(
    op: str, g: Builder, x: Operand, state: Any, weights: Sequence[Operand], *options: Any
) -> list[Value]:
    has_bias, layers, dropout, training, bidirectional, batch_first = options
    states, directions = state if op == "LSTM" else [state], 1 + bidirectional
    g.need_floats(x, *states, *weights)
    need(not (training and dropout))
    count = len(weights) // (layers * directions)  # two matrices, any biases, any projection
    attributes = {
        "hidden_size": states[-1].shape[-1],
        "direction": "bidirectional" if bidirectional else "forward",
        **({"linear_before_reset": 1} if op == "GRU" else {}),
    }
    stack = partial(g.rearranged, _stacker(op, directions))
    y = permuted(g, x, (1, 0, 2)) if batch_first else x.value
    ends = []
    for layer in range(layers):
        ways = range(layer * directions, (layer + 1) * directions)
        own = [weights[way * count : (way + 1) * count] for way in ways]
        w, r = (stack(*(each[index] for each in own)) for index in (0, 1))
        b = stack(*(bias for each in own for bias in each[2:4])) if has_bias else None
        first = [sliced(g, s, 0, ways.start, ways.stop) if layers > 1 else s for s in states]
        inputs = [y, w, r, b, None, *first]
        if count % 2:
            inputs += None, g.rearranged(_stacked, *(each[-1] for each in own))
        y, *last = g.add_node(op, inputs, 1 + len(states), **attributes)
        y = reshaped(g, permuted(g, y, (0, 2, 1, 3)), [0, 0, -1])
        ends.append(last)
    joined = [g.add("Concat", *s, axis=0) if layers > 1 else s[0] for s in zip(*ends, strict=True)]
    return [permuted(g, y, (1, 0, 2)) if batch_first else y, *joined]


def _cell(op: str, g: Builder, x: Operand, state: Any, *weights: Operand | None) -> list[Value]:
    def as_sequence(each: Operand) -> Operand:
        longer = Operand((1, *each.shape), (), 0, each.dtype)
        longer.value = g.add("Unsqueeze", each, [0])
        return longer

    given = [each for each in weights if each is not None]
    need(len(given) != 3)
    state = [*map(as_sequence, state)] if op == "LSTM" else as_sequence(state)
    _, *last = _layers(op, g, as_sequence(x), state, given, len(given) > 2, 1, 0, *[False] * 3)
    return [g.add("Squeeze", each, [0]) for each in last]


for _op in _GATES:
    rule(f"{_op.lower()}.input")(partial(_layers, _op))
    rule(f"{_op.lower()}_cell")(partial(_cell, _op))

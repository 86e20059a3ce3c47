"""The NumPy forms of RNN, GRU and LSTM, with all their options."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..ir import Array
from .record import computes

Activation: TypeAlias = Callable[[Array], Array]
# Takes the direction, its activations, a step's input and the states, and returns the next states.
Cell: TypeAlias = Callable[[int, Sequence[Activation], Array, Sequence[Array]], Sequence[Array]]

# Each with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
    "leakyrelu": (lambda a, x: np.where(x < 0, a * x, x), (0.01,)),
    "thresholdedrelu": (lambda a, x: np.where(x > a, x, 0), (1.0,)),
    "elu": (lambda a, x: np.where(x < 0, a * np.expm1(x), x), (1.0,)),
    "affine": (lambda a, b, x: a * x + b, (1.0, 0.0)),
    "scaledtanh": (lambda a, b, x: a * np.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda a, b, x: np.clip(a * x + b, 0, 1), (0.2, 0.5)),
}


def _activations(names: Sequence[str], alphas: Any, betas: Any) -> Iterator[Activation]:
    """Alphas and betas are handed out in order, to the activations that take one."""
    supplies = iter(alphas), iter(betas)
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"{name} is not an activation")
        function, defaults = _ACTIVATIONS[name.lower()]
        yield partial(function, *map(next, supplies, defaults))


def _unroll(
    cell: Cell,
    usual: tuple[str, ...],
    x: Array,
    r: Array,
    lengths: Array | None,
    initial: Sequence[Array | None],
    cells: int,
    *,
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> tuple[Array, ...]:
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    if len(r) != len(backward) or hidden_size not in (None, cells):
        raise ValueError("the weights do not fit the direction and hidden_size")
    functions = [*_activations(activations or usual * len(r), activation_alpha, activation_beta)]
    x = x.swapaxes(0, layout)
    steps, batch, _ = x.shape
    lengths = np.full(batch, steps) if lengths is None else lengths
    if np.any((lengths < 0) | (lengths > steps)):
        raise ValueError(f"each sequence needs a length from 0 to {steps}")
    y = np.zeros((steps, len(r), batch, r.shape[2]), np.promote_types(x.dtype, np.float32))
    states = [np.zeros((len(r), batch, n), y.dtype) for n in (r.shape[2], cells)[: len(initial)]]
    for state, given in zip(states, initial, strict=True):
        state[:] = 0 if given is None else given.swapaxes(0, layout)
    for d, reverse in enumerate(backward):
        own = functions[d * len(usual) :][: len(usual)]
        for t in reversed(range(steps)) if reverse else range(steps):
            live = t < lengths
            new = cell(d, own, x[t, live].astype(y.dtype), [each[d, live] for each in states])
            for state, values in zip(states, new, strict=True):
                state[d, live] = values
            y[t, d, live] = new[0]
    for state in states:
        state[:, lengths == 0] = 0
    return np.moveaxis(y, 2, 0) if layout else y, *(each.swapaxes(0, layout) for each in states)


def _biases(b: Array | None, w: Array) -> list[Array]:
    return np.split(np.zeros((len(w), 2 * w.shape[1]), w.dtype) if b is None else b, 2, axis=1)


@computes("RNN")
def rnn(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    h: Array | None = None,
    *,
    clip: float = np.inf,
    **options: Any,
) -> Any:
    wb, rb = _biases(b, w)

    def cell(d: int, f: Sequence[Activation], x: Array, state: Sequence[Array]) -> list[Array]:
        return [f[0]((x @ w[d].T + state[0] @ r[d].T + wb[d] + rb[d]).clip(-clip, clip))]

    return _unroll(cell, ("Tanh",), x, r, lengths, [h], r.shape[2], **options)


def numpy_gru(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    h: Array | None = None,
    *,
    clip: float = np.inf,
    linear_before_reset: int = 0,
    **options: Any,
) -> Any:
    wb, rb = _biases(b, w)
    gates = 2 * r.shape[2]

    def cell(d: int, f: Sequence[Activation], x: Array, state: Sequence[Array]) -> list[Array]:
        (h,), from_x = state, x @ w[d].T + wb[d]
        opened = from_x[:, :gates] + h @ r[d, :gates].T + rb[d, :gates]
        update, reset = np.split(f[0](opened.clip(-clip, clip)), 2, axis=1)
        if linear_before_reset:
            from_h = reset * (h @ r[d, gates:].T + rb[d, gates:])
        else:
            from_h = (reset * h) @ r[d, gates:].T + rb[d, gates:]
        return [(1 - update) * f[1]((from_x[:, gates:] + from_h).clip(-clip, clip)) + update * h]

    return _unroll(cell, ("Sigmoid", "Tanh"), x, r, lengths, [h], r.shape[2], **options)


def numpy_lstm(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    h: Array | None = None,
    c: Array | None = None,
    peepholes: Array | None = None,
    projection: Array | None = None,
    *,
    clip: float = np.inf,
    input_forget: int = 0,
    **options: Any,
) -> Any:
    wb, rb = _biases(b, w)

    def cell(d: int, f: Sequence[Activation], x: Array, state: Sequence[Array]) -> list[Array]:
        h, c = state
        i, o, forget, new = np.split(x @ w[d].T + h @ r[d].T + wb[d] + rb[d], 4, axis=1)
        peep = (0, 0, 0) if peepholes is None else np.split(peepholes[d], 3)
        i = f[0]((i + peep[0] * c).clip(-clip, clip))
        forget = 1 - i if input_forget else f[0]((forget + peep[2] * c).clip(-clip, clip))
        c = forget * c + i * f[1](new.clip(-clip, clip))
        h = f[0]((o + peep[1] * c).clip(-clip, clip)) * f[2](c)
        return [h if projection is None else h @ projection[d].T, c]

    return _unroll(
        cell, ("Sigmoid", "Tanh", "Tanh"), x, r, lengths, [h, c], r.shape[1] // 4, **options
    )

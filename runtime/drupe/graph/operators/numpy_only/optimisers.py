"""One step of each optimiser of ai.onnx.preview.training.

After the rate and the step's number come all the weights, all their gradients, and all of each
state. The results are the weights, and then each state.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...ir import Array
from ..record import Operator, add


def _adagrad(
    rate: Array,
    step: int,
    gradient: Array,
    squares: Array,
    *,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
) -> Any:
    squares = squares + gradient**2
    return rate / (1 + step * decay_factor) * gradient / (np.sqrt(squares) + epsilon), squares


def _adam(
    rate: Array,
    step: int,
    gradient: Array,
    mean: Array,
    squares: Array,
    *,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
) -> Any:
    mean = alpha * mean + (1 - alpha) * gradient
    squares = beta * squares + (1 - beta) * gradient**2
    unbiased = rate * (1 - beta**step) ** 0.5 / (1 - alpha**step) if step > 0 else rate
    return unbiased * mean / (np.sqrt(squares) + epsilon), mean, squares


def _momentum(
    rate: Array, step: int, gradient: Array, speed: Array, *, alpha: float, beta: float, mode: str
) -> Any:
    speed = alpha * speed + (beta if step > 0 else 1) * gradient
    return rate * (gradient + alpha * speed if mode == "nesterov" else speed), speed


def _optimise(
    descent: Callable[..., Any],
    states: int,
    rate: Array,
    step: Array,
    *tensors: Array,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
    **how: Any,
) -> Any:
    """`descent` gives what to subtract from a weight, and the new states."""
    count, rows = len(tensors) // (2 + states), []
    for x, gradient, *old in (tensors[n::count] for n in range(count)):
        change, *new = descent(rate, step.item(), gradient + norm_coefficient * x, *old, **how)
        rows.append(
            [np.asarray(y, x.dtype) for y in ((x - change) * (1 - norm_coefficient_post), *new)]
        )
    return tuple(result for column in zip(*rows, strict=True) for result in column)


add(Operator("ai.onnx.preview.training.Adagrad", partial(_optimise, _adagrad, 1)))
add(Operator("ai.onnx.preview.training.Adam", partial(_optimise, _adam, 2)))
add(Operator("ai.onnx.preview.training.Momentum", partial(_optimise, _momentum, 1)))

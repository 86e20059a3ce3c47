#!/usr/bin/env python3
"""Fits the polynomials of gen/drupe_gen/emit/ and templates/twins/maths.h, and prints them."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def minimax(powers: Array, target: Array) -> Array:
    """The weights of the columns that least exceed `target` anywhere, by Lawson's iteration."""
    emphasis = np.ones(len(target))
    for _ in range(200):
        root = np.sqrt(emphasis)
        fitted = np.linalg.lstsq(powers * root[:, None], target * root, rcond=None)[0]
        emphasis *= np.abs(powers @ fitted - target) + 1e-300
        emphasis /= emphasis.sum()
    return np.asarray(fitted, dtype=np.float64)


def fit(
    name: str,
    function: Callable[[float], float],
    interval: tuple[float, float],
    degree: int,
    dtype: type[np.floating] = np.float32,
    weight: Callable[[float], float] = lambda _: 1.0,
) -> None:
    """Minimises the relative error. Each rounded coefficient is made up for by the later ones."""
    low, high = interval
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(1000) + 0.5) / 1000)
    powers = np.vander(x, degree + 1, increasing=True) / np.vectorize(function)(x)[:, None]
    rest, coefficients = np.vectorize(weight)(x), []
    powers *= rest[:, None]
    for power in range(degree + 1):
        coefficients.append(dtype(minimax(powers[:, power:], rest)[0]))
        rest -= powers[:, power] * float(coefficients[-1])
    print(f"{name} = ({', '.join(map(str, coefficients))})  # error {np.abs(rest).max():.1e}")


def normal_tail(q: float) -> float:
    """(a + 2) exp(a^2 / 2) P(X > a) of a standard normal X, where q = a / (a + 2) - 1/2."""
    a = 2 * (q + 0.5) / (0.5 - q)
    return (a + 2) * math.exp(a * a / 2) * math.erfc(a / math.sqrt(2)) / 2


def erf_exponent(a: float) -> float:
    """erf(a) = -expm1(a erf_exponent(a))"""
    return (math.log1p(-math.erf(a)) if a < 1 else math.log(math.erfc(a))) / a


def erf_weight(a: float) -> float:
    """How much of the exponent's relative error reaches erf(a)."""
    return -a * erf_exponent(a) * math.erfc(a) / math.erf(a)


def sine_rest(s: float) -> float:
    """(sin(r) - r) / r^3, where s = r^2."""
    return sum((-s) ** k / -math.factorial(2 * k + 3) for k in range(12))


def arc_tangent_rest(s: float) -> float:
    """(atan(t) - t) / t^3, where s = t^2."""
    return -1 / 3 + s / 5 - s * s / 7 if s < 1e-4 else (math.atan(s**0.5) / s**0.5 - 1) / s


def fit_gate(
    name: str, share: Callable[[float], float], ones: int, degree: int, end: float
) -> None:
    """Fits P, so that a / (P(a)^16 + ones) is close to a share(a), with no regard to its size."""

    def root(a: float) -> float:
        return float((1 / share(a) - ones) ** (1 / 16))

    fit(
        name,
        root,
        (0, end),
        degree,
        weight=lambda a: 16 * (a + 0.5) * share(a) * (1 - ones * share(a)),
    )


def logistic_tail(y: float) -> float:
    return 1 / (1 + math.exp(y))


if __name__ == "__main__":
    fit("EXPM1", lambda r: (math.expm1(r) - r) / r**2, (-0.3467, 0.3467), 4)
    fit("LOG1P", lambda f: (math.log1p(f) - f) / f**2, (0.5**0.5 - 1, 2**0.5 - 1), 8)
    fit("LOG1P_RATIO", lambda e: math.log1p(e) / e, (0, 1), 9)
    fit("NORMAL_TAIL", normal_tail, (-0.5, 15 / 17 - 0.5), 10)
    fit("ERF_EXPONENT", erf_exponent, (0, 4), 8, weight=erf_weight)
    fit("SINE", sine_rest, (0, math.pi**2 / 4), 4)
    fit("ARC_TANGENT", arc_tangent_rest, (0, 1), 7, weight=lambda s: s)
    fit_gate("SILU_ROOT", logistic_tail, 1, 4, 20)
    fit_gate("GELU_ERF_ROOT", lambda a: math.erfc(a / math.sqrt(2)) / 2, 0, 6, 6)
    slope = math.sqrt(8 / math.pi)
    fit_gate("GELU_TANH_ROOT", lambda a: logistic_tail(slope * (a + 0.044715 * a**3)), 1, 7, 6)
    fit("normal_tail (twin)", normal_tail, (-0.5, 15 / 17 - 0.5), 13, np.float64)

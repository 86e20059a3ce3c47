"""The windows and filter banks of Fourier transforms."""

from functools import partial
from typing import Any

import numpy as np

from ...ir import Array
from ..record import add_forms, computes


def _cosines(terms: Any, size: Array, *, periodic: int = 1, output_datatype: int = 1) -> Any:
    angles = 2 * np.pi * np.arange(size.item()) / (size.item() - (not periodic))
    return sum(term * np.cos(k * angles) for k, term in enumerate(terms))


add_forms(
    BlackmanWindow=partial(_cosines, (0.42, -0.5, 0.08)),
    HammingWindow=lambda size, alpha=0.54, beta=0.46, **how: _cosines((alpha, -beta), size, **how),
    HannWindow=partial(_cosines, (0.5, -0.5)),
)


@computes("MelWeightMatrix")
def mel_weights(*given: Array, output_datatype: int = 1) -> Any:
    bands, length, rate, *edges = (each.item() for each in given)
    low, high = 2595 * np.log10(1 + np.array(edges) / 700)
    hertz = 700 * (10 ** ((low + np.arange(bands + 2) * (high - low) / (bands + 2)) / 2595) - 1)
    corners = np.floor((length + 1) * hertz / rate)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return np.where(bins == peak, 1, np.maximum(slopes, 0))

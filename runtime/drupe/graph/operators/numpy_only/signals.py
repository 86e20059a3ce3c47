"""Fourier transforms and their windows. A complex number is a last axis of two."""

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


def _joined(x: Array) -> Any:
    if x.shape[-1] not in (1, 2):
        raise ValueError("its last axis must be of one real part, or of two parts")
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _parted(z: Array) -> Array:
    return np.stack([z.real, z.imag], -1)


@computes("DFT")
def fourier(
    x: Array, length: Array | None = None, axis: Any = -2, *, inverse: int = 0, onesided: int = 0
) -> Any:
    along = range(x.ndim)[-2 if axis is None else np.asarray(axis).item()]
    count = None if length is None else length.item()
    if inverse and onesided:
        return np.fft.irfft(_joined(x), count, along)[..., None]
    z = (np.fft.ifft if inverse else np.fft.fft)(_joined(x), count, along)
    return _parted(z.take(range(z.shape[along] // 2 + 1), along) if onesided else z)


@computes("STFT")
def short_fourier(
    x: Array, step: Array, window: Any = None, length: Any = None, *, onesided: int = 1
) -> Any:
    signal = x if x.ndim == 2 else _joined(x)
    size = len(window) if window is not None else x.shape[1] if length is None else length.item()
    frames = np.lib.stride_tricks.sliding_window_view(signal, size, 1)[:, :: step.item()]
    z = np.fft.fft(frames if window is None else frames * window)
    return _parted(z[..., : size // 2 + 1] if onesided else z)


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

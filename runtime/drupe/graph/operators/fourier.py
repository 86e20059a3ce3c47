"""Fourier transforms. A complex number is a last axis of two."""

from typing import Any

import numpy as np

from ...program.builder import Builder
from ...program.constants import Known
from ...program.dims import Size
from ...program.dtypes import F32
from ...program.steps import Dft, Stft
from ...program.tensors import Operand, Tensor
from .. import indexing
from ..ir import Array, Node
from .record import Trait, operator, require_f32


def _check_parts(parts: Size) -> None:
    if parts != 1 and parts != 2:
        raise ValueError("its last axis must be of one real part, or of two parts")


def _joined(x: Array) -> Any:
    _check_parts(x.shape[-1])
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _parted(z: Array) -> Array:
    return np.stack([z.real, z.imag], -1)


def _count(given: Known, what: str) -> Size:
    (count,) = indexing.integers(given)
    if count < 1:
        raise ValueError(f"its {what} is {count}, but must be at least 1")
    return count  # type: ignore[no-any-return]


def numpy_fourier(
    x: Array, length: Array | None = None, axis: Any = -2, *, inverse: int = 0, onesided: int = 0
) -> Any:
    along = range(x.ndim)[-2 if axis is None else np.asarray(axis).item()]
    count = None if length is None else length.item()
    if inverse and onesided:
        return np.fft.irfft(_joined(x), count, along)[..., None]
    z = (np.fft.ifft if inverse else np.fft.fft)(_joined(x), count, along)
    return _parted(z.take(range(z.shape[along] // 2 + 1), along) if onesided else z)


@operator("DFT", numpy_fourier, traits=Trait.SUMS, deciding=(1, 2))
def fourier(
    b: Builder, node: Node, x: Operand, given: Known | None = None, along: Known | None = None
) -> Tensor:
    require_f32(x)
    inverse, onesided = (bool(node.attributes.get(name)) for name in ("inverse", "onesided"))
    (axis,) = indexing.integers(along) if along else (node.attributes.get("axis", -2),)
    if (axis := indexing.axis_of(axis, len(x.shape))) == len(x.shape) - 1:
        raise ValueError("its axis is the last, which holds a number's parts")
    _check_parts(x.shape[-1])
    size, is_real = x.shape[axis], inverse and onesided
    length = _count(given, "length") if given else 2 * size - 2 if is_real else size
    if length < 1:
        raise ValueError(f"axis {axis} is too short to transform")
    shape = [*x.shape[:-1], 1 if is_real else 2]
    shape[axis] = length // 2 + 1 if onesided and not inverse else length
    y = Tensor.dense((*shape,), F32)
    b.emit(Dft(b.tensor(x), y, axis, length, inverse, onesided))
    return y


def numpy_short_fourier(
    x: Array, step: Array, window: Any = None, length: Any = None, *, onesided: int = 1
) -> Any:
    signal = x if x.ndim == 2 else _joined(x)
    size = len(window) if window is not None else x.shape[1] if length is None else length.item()
    frames = np.lib.stride_tricks.sliding_window_view(signal, size, 1)[:, :: step.item()]
    z = np.fft.fft(frames if window is None else frames * window)
    return _parted(z[..., : size // 2 + 1] if onesided else z)


@operator("STFT", numpy_short_fourier, traits=Trait.SUMS, deciding=(1, 3))
def short_fourier(
    b: Builder,
    node: Node,
    x: Operand,
    step: Known,
    window: Operand | None = None,
    given: Known | None = None,
) -> Tensor:
    """The standard wants a last axis of parts, which PyTorch's exporter leaves out."""
    require_f32(x, window)
    if len(x.shape) not in (2, 3) or (window and len(window.shape) != 1):
        raise ValueError("its signal must have two or three axes, and its window one")
    for parts in x.shape[2:]:
        _check_parts(parts)
    (batch, samples, *_), hop = x.shape, _count(step, "frame_step")
    length = _count(given, "frame_length") if given else window.shape[0] if window else samples
    if window and window.shape[0] != length:
        raise ValueError(f"its window is not as long as its frame_length, {length}")
    if not 1 <= length <= samples:
        raise ValueError(f"the signal has no whole frame of {length} samples")
    onesided = bool(node.attributes.get("onesided", 1))
    bins = length // 2 + 1 if onesided else length
    y = Tensor.dense((batch, (samples - length) // hop + 1, bins, 2), F32)
    b.emit(Stft(b.tensor(x), y, b.tensor(window) if window else None, length, hop, onesided))
    return y

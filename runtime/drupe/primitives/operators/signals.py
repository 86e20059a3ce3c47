"""Operators that transform signals, or make noise."""

from typing import Any

import numpy as np

from ..._library import lib
from ..._public import public
from ...descriptor import MemoryDesc
from ...errors import InvalidArgument
from ...memory import Memory
from ...options import flag, integer, real
from ..arguments import create, create_operator, handle, member, sized_struct
from ..primitive import Primitive


@public
class DFT(Primitive):
    """As NumPy's `fft` or `ifft` or, with `onesided`, its `rfft` or `irfft`.

    A last axis of 2 holds the parts of a complex number, and one of 1 a real number.
    """

    def __init__(
        self,
        src_md: MemoryDesc,
        axis: int = -2,
        *,
        length: int | None = None,
        inverse: bool = False,
        onesided: bool = False,
        dst_md: MemoryDesc | None = None,
    ) -> None:
        if length is not None and integer(length, "length") < 1:
            raise InvalidArgument(f"the length is {length}, but must be at least 1")
        fields = {
            "axis": integer(axis, "axis"),
            "length": integer(length or 0, "length"),
            "inverse": flag(inverse, "inverse"),
            "onesided": flag(onesided, "onesided"),
        }
        super().__init__(
            create_operator(lib.drupe_dft_create, "drupe_dft_options", src_md, dst_md, **fields)
        )


@public
class STFT(Primitive):
    """The DFT of frames of `length` samples, which start `hop` apart. dst is (N, frames, bins, 2).

    With `window`, each frame is first multiplied by the argument `weights`.
    """

    def __init__(
        self,
        src_md: MemoryDesc,
        length: int,
        hop: int,
        *,
        window: bool = False,
        onesided: bool = True,
        dst_md: MemoryDesc | None = None,
    ) -> None:
        fields = {
            "length": integer(length, "length"),
            "hop": integer(hop, "hop"),
            "window": flag(window, "window"),
            "onesided": flag(onesided, "onesided"),
        }
        super().__init__(
            create_operator(lib.drupe_stft_create, "drupe_stft_options", src_md, dst_md, **fields)
        )


@public
class Random(Primitive):
    """Each run fills dst with new numbers: "uniform" from `alpha` up to `beta`, or "normal" with
    that mean and deviation. With a `seed` the runs are the same in each process."""

    def __init__(
        self,
        dst_md: MemoryDesc,
        kind: str,
        alpha: float = 0.0,
        beta: float = 1.0,
        *,
        seed: int | None = None,
    ) -> None:
        options = sized_struct("drupe_random_options", {})
        options.kind = member("drupe_distribution", kind, "Random")
        options.alpha, options.beta = real(alpha, "alpha"), real(beta, "beta")
        self._state = None if seed is None else np.array([integer(seed, "seed"), 0], np.int64)
        super().__init__(create(lib.drupe_random_create, handle(dst_md, "dst_md"), options))

    def _memories(self, args: dict[str, Any]) -> dict[str, Memory]:
        return super()._memories({"state": self._state, **args})

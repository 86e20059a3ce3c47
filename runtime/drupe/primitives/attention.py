"""Scaled dot-product attention."""

from typing import Any

import numpy as np

from .._library import ffi, lib
from .._public import public
from ..descriptor import MemoryDesc
from ..memory import Memory
from ..options import flag, integer, real
from .arguments import create, handle, option_code, optional_handle, sized_struct
from .primitive import Primitive


@public
class Attention(Primitive):
    """dst = softmax(query @ key.mT * scale + mask) @ value, a block of scores at a time.

    The dims are (..., H, L, E), (..., G, S, E) and (..., G, S, F), and dst's (..., H, L, F). Each
    run of H / G heads shares a head of key and value. `scale` defaults to 1 / sqrt(E).

    `mask` broadcasts to (..., H, L, S). One of floats is added. One of "u8", which may be passed as
    a boolean array, hides a key where it is 0. With `causal`, query i reads only the keys up to
    i + `causal_offset`. A query from which all keys are hidden gives zeros.

    With `precision="int16"` both products run in fixed point, where that is faster.
    """

    def __init__(
        self,
        query_md: MemoryDesc,
        key_md: MemoryDesc,
        value_md: MemoryDesc,
        *,
        mask_md: MemoryDesc | None = None,
        scale: float | None = None,
        causal: bool = False,
        causal_offset: int = 0,
        dst_md: MemoryDesc | None = None,
        precision: str = "f32",
    ) -> None:
        fields = {
            "scale": ffi.NULL if scale is None else ffi.new("float *", real(scale, "scale")),
            "mask": optional_handle(mask_md, "mask_md"),
            "causal": flag(causal, "causal"),
            "causal_offset": integer(causal_offset, "causal_offset"),
            "precision": option_code("precision", precision),
        }
        mds = (
            handle(query_md, "query_md"),
            handle(key_md, "key_md"),
            handle(value_md, "value_md"),
            optional_handle(dst_md, "dst_md"),
        )
        options = sized_struct("drupe_attention_options", fields)
        super().__init__(create(lib.drupe_attention_create, *mds, options))

    def _memories(self, args: dict[str, Any]) -> dict[str, Memory]:
        if isinstance(mask := args.get("mask"), np.ndarray) and mask.dtype == bool:
            args = args | {"mask": mask.view(np.uint8)}
        return super()._memories(args)

"""Yardsticks that do less than the case: a convolution with no epilogue, and a plain copy."""

from collections.abc import Iterator
from functools import partial

import drupe

from ...._library import ffi
from ...cases import Contender, Tensors
from ...sides.own import bound
from . import own
from .case import LayerCase


def epilogue(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    yield bound(case, inputs, [own.plan(case, bias=False)])


def reorder(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    md = drupe.MemoryDesc((inputs["src"].size,), format="a")
    src, dst = (drupe.Memory(md).data for _ in range(2))
    src[:] = 1  # untouched pages would all be the one page of zeros
    yield Contender("memcpy", partial(ffi.memmove, dst, src, md.size), dict)

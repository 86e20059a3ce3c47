"""Yardsticks that do less than the case: a convolution with no epilogue, and a plain copy."""

from collections.abc import Iterator
from functools import partial

import drupe

from ..._library import ffi
from ..cases import Case, Contender, Tensors
from . import own

prepare = own.prepare


def epilogue(case: Case, inputs: Tensors) -> Iterator[Contender]:
    yield own.bound(case, inputs, [own.plan(case, bias=False)])


def reorder(case: Case, inputs: Tensors) -> Iterator[Contender]:
    md = drupe.MemoryDesc((inputs["src"].size,), format="a")
    src, dst = (drupe.Memory(md).data for _ in range(2))
    src[:] = 1  # untouched pages would all be the one page of zeros
    yield Contender("memcpy", partial(ffi.memmove, dst, src, md.size), dict)

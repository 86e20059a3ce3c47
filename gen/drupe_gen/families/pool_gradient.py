"""The kernels of pooling's backward pass."""

from collections.abc import Iterator

from ..api import POOLING
from ..isa import Isa
from ..model import Family, Field, Kernel, Struct, at_least_once

ARGS = Struct(
    "pool_gradient_args",
    (
        Field("const float *", "from", "the forward pass's source; an average does not read it"),
        Field("float *", "to", "its gradient"),
        Field("const float *", "gradient", "of the forward pass's result"),
        Field("int64_t", "rows", "windows; at least 1"),
        Field("int64_t", "columns", "contiguous channels; at least 1"),
        Field.stride("row", "from one window to the next, in `from` and in `to`"),
        Field.stride("gradient_row", "the same in `gradient`"),
        Field("const int64_t *", "offsets", "of each tap from its window, in `from` and in `to`"),
        Field("int64_t", "taps", "at least 1"),
        Field("float", "divisor", "of an average"),
    ),
)
CONTRACT = """\
Hands each window's gradient to its taps, window by window and in each column on its own. For
DRUPE_POOLING_AVERAGE, it adds gradient / divisor to every tap of `to`. For DRUPE_POOLING_MAX, it
adds the gradient to the first tap at which `from` is greatest, where a NaN counts as infinity, and
0 to the others. Strides and offsets are in bytes, and buffers need 4-byte alignment only."""


def _kernels(isa: Isa) -> Iterator[Kernel]:
    for index, kind in enumerate(POOLING.members):
        yield Kernel(f"f32_pool_gradient_{kind}", isa, (index,), {"kind": kind})


FAMILIES = (
    Family(
        "f32_pool_gradient",
        CONTRACT,
        ARGS,
        emitter="pool_gradient.emit_pool_gradient",
        table={"kind": len(POOLING.members)},
        kernels=_kernels,
        turns=at_least_once("window", "tap"),
    ),
)

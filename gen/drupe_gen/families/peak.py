"""A loop of nothing but FMAs, whose speed is the yardstick for the other kernels."""

from collections.abc import Iterator

from ..isa import Isa
from ..model import Family, Field, Kernel, Struct, at_least_once

SUMS = 12  # more than the latency of an FMA times the units that do one

ARGS = Struct(
    "peak_args",
    (
        Field("float *", "sums", "one vector after another"),
        Field("int64_t", "steps", "at least 1"),
        Field("float", "factor", "what each step adds is its square"),
    ),
)

CONTRACT = """\
A kernel of V vectors adds factor * factor to every lane of V vectors of sums, `steps` times,
touching no memory meanwhile."""


def _kernels(isa: Isa) -> Iterator[Kernel]:
    yield Kernel("f32_peak", isa, (SUMS,), {"vectors": SUMS})


FAMILIES = (
    Family(
        "f32_peak",
        CONTRACT,
        ARGS,
        "peak.emit_peak",
        {"vectors": SUMS + 1},
        _kernels,
        turns=at_least_once("step"),
    ),
)

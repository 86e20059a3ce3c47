"""The kernels that quantise a tensor by its own range."""

from collections.abc import Iterator
from functools import partial

from ..isa import Isa
from ..model import Family, Field, Kernel, LoopTurns, Struct, Turns

BLOCK = 64  # elements

_FROM = (
    Field("const float *", "from", "the source"),
    Field("int64_t", "count", "its elements: a multiple of QUANTIZE_BLOCK, and not 0"),
)

EXTREMES_ARGS = Struct(
    "extremes_args", (*_FROM, Field("float *", "extremes", "a least and a greatest, to update"))
)
EXTREMES_CONTRACT = """\
Takes the source into extremes[0], which is at most -0, and extremes[1], which is at least +0. It
compares the bits, so a NaN counts as beyond the infinity of its sign."""

QUANTIZE_ARGS = Struct(
    "quantize_args",
    (
        *_FROM,
        Field("uint8_t *", "to", "the result, which does not overlap it"),
        Field("float", "scale", "divides the source"),
        Field("float", "zero_point", "a whole number from 0 to 255"),
    ),
)
QUANTIZE_CONTRACT = """\
to[i] = saturate(round_half_even(from[i] / scale) + zero_point), and 0 where that is a NaN."""


def _only(isa: Isa, *, stem: str) -> Iterator[Kernel]:
    yield Kernel(stem, isa, (), {})


def _turns(kernel: Kernel) -> LoopTurns:
    """A turn takes four vectors, and the source has at least a block."""
    return {"turn": Turns(least=BLOCK // (4 * kernel.isa.lanes))}


FAMILIES = (
    Family(
        "f32_extremes",
        EXTREMES_CONTRACT,
        EXTREMES_ARGS,
        emitter="quantize.emit_extremes",
        table={},
        kernels=partial(_only, stem="f32_extremes"),
        turns=_turns,
    ),
    Family(
        "f32_quantize",
        QUANTIZE_CONTRACT,
        QUANTIZE_ARGS,
        emitter="quantize.emit_quantize",
        table={},
        kernels=partial(_only, stem="f32_quantize"),
        turns=_turns,
        constants={"QUANTIZE_BLOCK": BLOCK},
    ),
)

"""Winograd's transforms of one tile: from pixels to points before the GEMMs, and back after."""

from collections.abc import Iterator
from functools import partial

from ..isa import Isa
from ..model import FIXED, Family, Field, Kernel, Struct, at_least_once
from ..winograd import TRANSFORMS

LARGEST = Field("uint32_t *", "largest", "gets the bits of the pixels' greatest magnitude")
MOST_TERMS = 4  # that a tap is recovered from

INPUT_ARGS = Struct(
    "winograd_input_args",
    (
        Field("const void *const *", "pixels", "the address of each pixel, column by column"),
        Field("void *", "points", "the result, which overlaps no pixel"),
        Field.stride("point_stride", "from one point to the next, row by row"),
        Field("int64_t", "length", "bytes in a pixel and in a point: whole vectors, at least 1"),
        LARGEST,
    ),
)

OUTPUT_ARGS = Struct(
    "winograd_output_args",
    (
        Field("const void *", "points", "the sums of products"),
        Field("void *", "work", "laid out as the points, and may be them; it is overwritten"),
        Field.stride("point_stride", "from one point to the next, row by row"),
        Field("int64_t", "length", "bytes in a pixel and in a point: whole vectors, at least 1"),
        Field("void *const *", "pixels", "the address of each result, column by column"),
        Field("const void *const *", "addends", "the same for what is added; may be the pixels"),
        Field("const void *", "bias", "as long as a pixel"),
        Field("float", "addend_scale", "multiplies the addends"),
        Field("float", "lower", "the least result"),
        Field("float", "upper", "the greatest result"),
    ),
)

TAP_ARGS = Struct(
    "winograd_tap_args",
    (
        Field("const void *const *", "points", "the address of each term's transformed weights"),
        Field("const float *", "factors", "one for each term"),
        Field("void *", "tap", "the result, which overlaps no point"),
        Field("int64_t", "length", "bytes in each of them: whole vectors, at least 1"),
        Field.stride("ahead", "what lies this many bytes beyond each point is fetched"),
    ),
)

INPUT_CONTRACT = """\
For each channel, with X the square of tile + 2 pixels each way, and B the matrix WINOGRAD_INPUT,

    points = B X B'

Magnitudes are compared by their bits, so a NaN is the greatest. Strides are in bytes, and buffers
need 4-byte alignment only."""

OUTPUT_CONTRACT = """\
For each channel, with M the square of tile + 2 points each way, and A the matrix WINOGRAD_OUTPUT,

    pixels = A M A' + bias + addend_scale * addends, clipped to lower and upper; a NaN stays a NaN

Strides are in bytes, and buffers need 4-byte alignment only."""

TAP_CONTRACT = """\
Recovers one tap of the original weights from the transformed ones. For each element,

    tap = the sum of factors[i] * points[i], in that order and with each product rounded

If that is less than 2^-21 of the sum of the products' magnitudes, it is only their rounding, and
the tap is 0. Buffers need 4-byte alignment only."""


def _kernels(isa: Isa, stem: str) -> Iterator[Kernel]:
    for transform in TRANSFORMS:
        tile = transform.tile
        yield Kernel(f"{stem}_{tile}x{tile}", isa, (tile,), {"tile": tile})


def _taps(isa: Isa) -> Iterator[Kernel]:
    for terms in range(1, MOST_TERMS + 1):
        yield Kernel(f"winograd_tap_{terms}", isa, (terms,), {"terms": terms})


_TRANSFORMS = tuple(
    Family(
        f"winograd_{side}",
        contract,
        args,
        emitter=f"winograd.emit_{side}",
        table={"tile": TRANSFORMS[-1].tile + 1},
        kernels=partial(_kernels, stem=f"winograd_{side}"),
        turns={**at_least_once("vector"), "row": FIXED, "column": FIXED},
    )
    for side, contract, args in (
        ("input", INPUT_CONTRACT, INPUT_ARGS),
        ("output", OUTPUT_CONTRACT, OUTPUT_ARGS),
    )
)

FAMILIES = (
    *_TRANSFORMS,
    Family(
        "winograd_tap",
        TAP_CONTRACT,
        TAP_ARGS,
        emitter="winograd.emit_tap",
        table={"terms": MOST_TERMS + 1},
        kernels=_taps,
        constants={"WINOGRAD_TAP_TERMS": MOST_TERMS},
        turns=at_least_once("vector"),
    ),
)

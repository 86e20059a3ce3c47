"""Winograd's transforms along one axis, of a line of pixels."""

from collections.abc import Iterator

from ..isa import Isa
from ..model import Family, Field, Kernel, Struct, at_least_once
from ..winograd import LINE_TRANSFORMS
from .winograd import LARGEST

_SPAN = LINE_TRANSFORMS[0].span
_POINT_STRIDE = Field.stride("point_stride", "from one point to the next")
_CHANNELS = Field("int64_t", "channels", "in a pixel; at least 1")

INPUT_ARGS = Struct(
    "line_input_args",
    (
        Field("const void *const *", "pixels", "the address of each pixel, line after line"),
        Field("int64_t", "lines", "at least 1"),
        _CHANNELS,
        Field("void *", "points", "the result, which overlaps no pixel"),
        _POINT_STRIDE,
        LARGEST,
    ),
)

OUTPUT_ARGS = Struct(
    "line_output_args",
    (
        Field("const void *", "points", "the sums of products, in whole vectors"),
        _POINT_STRIDE,
        _CHANNELS,
        Field("void *const *", "pixels", "the address of each result"),
        Field("const void *const *", "addends", "the same for what is added; may be the pixels"),
        Field("const void *", "bias", "for each channel, in whole vectors"),
        Field("float", "addend_scale", "multiplies the addends"),
        Field("float", "lower", "the least result"),
        Field("float", "upper", "the greatest result"),
    ),
)

INPUT_CONTRACT = """\
For each line of LINE_SPAN pixels x and each channel, with B the matrix LINE_INPUT, points = B x.
In each point, a line's channels follow those of the line before, and zeros fill the last one's
last vector. Magnitudes are compared by their bits, so a NaN is the greatest. Strides are in bytes,
and buffers need 4-byte alignment only."""

OUTPUT_CONTRACT = """\
For each channel, with m the LINE_SPAN points and A the matrix LINE_OUTPUT,

    pixels = A m + bias + addend_scale * addends, clipped to lower and upper; a NaN stays a NaN

For a tile of LINE_SPAN, A is the identity: that kernel finishes sums that were made directly.
Strides are in bytes, and buffers need 4-byte alignment only."""


def _input(isa: Isa) -> Iterator[Kernel]:
    yield Kernel("winograd_line_input", isa, ())


def _outputs(isa: Isa) -> Iterator[Kernel]:
    for tile in (*(transform.tile for transform in LINE_TRANSFORMS), _SPAN):
        yield Kernel(f"winograd_line_output_{tile}", isa, (tile,), {"tile": tile})


FAMILIES = (
    Family(
        "winograd_line_input",
        INPUT_CONTRACT,
        INPUT_ARGS,
        "winograd_lines.emit_input",
        {},
        _input,
        turns=at_least_once("line"),
    ),
    Family(
        "winograd_line_output",
        OUTPUT_CONTRACT,
        OUTPUT_ARGS,
        "winograd_lines.emit_output",
        {"tile": _SPAN + 1},
        _outputs,
    ),
)

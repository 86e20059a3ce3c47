"""Winograd's transforms of one tile: from pixels to points before the GEMMs, and back after."""

from collections.abc import Iterator
from functools import partial

from ..isa import Isa
from ..model import Family, Field, Kernel, Struct
from ..winograd import TRANSFORMS

INPUT_ARGS = Struct(
    "winograd_input_args",
    (
        Field("const void *const *", "pixels", "the address of each pixel, column by column"),
        Field("void *", "points", "the result, which overlaps no pixel"),
        Field("int64_t", "point_stride", "from one point to the next, row by row"),
        Field("int64_t", "length", "bytes in a pixel and in a point: whole vectors, at least 1"),
    ),
)

OUTPUT_ARGS = Struct(
    "winograd_output_args",
    (
        Field("const void *", "points", "the sums of products"),
        Field("void *", "work", "laid out as the points, and may be them; it is overwritten"),
        Field("int64_t", "point_stride", "from one point to the next, row by row"),
        Field("int64_t", "length", "bytes in a pixel and in a point: whole vectors, at least 1"),
        Field("void *const *", "pixels", "the address of each result, column by column"),
        Field("const void *const *", "addends", "the same for what is added; may be the pixels"),
        Field("const void *", "bias", "as long as a pixel"),
        Field("float", "addend_scale", "multiplies the addends"),
        Field("float", "lower", "the least result"),
        Field("float", "upper", "the greatest result"),
    ),
)

INPUT_CONTRACT = """\
For each channel, with X the square of tile + 2 pixels each way, and B the matrix WINOGRAD_INPUT,

    points = B X B'

Strides are in bytes, and buffers need 4-byte alignment only."""

OUTPUT_CONTRACT = """\
For each channel, with M the square of tile + 2 points each way, and A the matrix WINOGRAD_OUTPUT,

    pixels = A M A' + bias + addend_scale * addends, clipped to lower and upper; a NaN stays a NaN

Strides are in bytes, and buffers need 4-byte alignment only."""


def _kernels(isa: Isa, stem: str) -> Iterator[Kernel]:
    for transform in TRANSFORMS:
        tile = transform.tile
        yield Kernel(f"{stem}_{tile}x{tile}", isa, (tile,), {"tile": tile})


FAMILIES = tuple(
    Family(
        f"winograd_{side}",
        contract,
        args,
        emitter=f"winograd.emit_{side}",
        table={"tile": TRANSFORMS[-1].tile + 1},
        kernels=partial(_kernels, stem=f"winograd_{side}"),
    )
    for side, contract, args in (
        ("input", INPUT_CONTRACT, INPUT_ARGS),
        ("output", OUTPUT_CONTRACT, OUTPUT_ARGS),
    )
)

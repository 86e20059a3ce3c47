"""The transforms that training adds to F(4x4, 3x3): of the weights, and for their gradient."""

from collections.abc import Iterator
from functools import partial

from ..isa import Isa
from ..model import FIXED, Family, Field, Kernel, Struct, at_least_once

_POINTS = Field("void *", "points", "the result, which overlaps no input")
_POINT_STRIDE = Field.stride("point_stride", "from one point to the next, row by row")
_LENGTH = Field("int64_t", "length", "bytes in a tap and in a point: whole vectors, at least 1")

FILTER_ARGS = Struct(
    "winograd_filter_args",
    (
        Field("const void *", "taps", "the first of the 3x3"),
        Field.stride("tap_stride", "from one tap to the next, row by row"),
        _POINTS,
        _POINT_STRIDE,
        _LENGTH,
        Field("uint32_t *", "largest", "gets the bits of the taps' greatest magnitude"),
    ),
)

DIFF_OUTPUT_ARGS = Struct(
    "winograd_diff_output_args",
    (
        Field("const void *const *", "pixels", "the address of each pixel, column by column"),
        _POINTS,
        _POINT_STRIDE,
        Field("int64_t", "length", "bytes in a pixel and in a point: whole vectors, at least 1"),
        Field("uint32_t *", "largest", "gets the bits of the pixels' greatest magnitude"),
    ),
)

DIFF_FILTER_ARGS = Struct(
    "winograd_diff_filter_args",
    (
        Field("const void *", "points", "the sums of products"),
        _POINT_STRIDE,
        Field("void *", "taps", "the first of the 3x3 results, which overlap nothing else"),
        Field.stride("tap_stride", "from one tap to the next, row by row"),
        _LENGTH,
        Field("void *", "by_vector", "two vectors for each of a tap's: its reach, and its size"),
        Field("void *", "by_lane", "the same two vectors, for all of them together"),
        Field("void *", "by_tap", "a vector for each tap: its magnitudes"),
        Field("int32_t", "adds", "-1 to add to what the taps hold, or 0 to replace it"),
    ),
)

FILTER_CONTRACT = """\
For each element, with W its 3x3 taps and G the matrix WINOGRAD_WEIGHTS,

    points = G W G'

Magnitudes are compared by their bits, so a NaN is the greatest. Strides are in bytes, and buffers
need 4-byte alignment only."""

DIFF_OUTPUT_CONTRACT = """\
The adjoint of winograd_output. For each channel, with Y the 4x4 pixels,

    points = A' Y A

Magnitudes are compared by their bits, so a NaN is the greatest. Strides are in bytes, and buffers
need 4-byte alignment only."""

DIFF_FILTER_CONTRACT = """\
The adjoint of winograd_filter. For each element, with M its 6x6 points, and g the greatest
magnitude in each row of G,

    taps = G' M G        reach = g' |M| g        size = the greatest of |taps|

A tap of at most 2^-22 of the reach is only the points' rounding, and counts as 0. Each element
of by_vector, by_lane and by_tap is raised to the greatest value that it stands for. Those are
compared by their bits, so a NaN is the greatest. Strides are in bytes, and buffers need 4-byte
alignment only."""


def _kernel(isa: Isa, name: str) -> Iterator[Kernel]:
    yield Kernel(name, isa, ())


FAMILIES = tuple(
    Family(
        f"winograd_{name}",
        contract,
        args,
        emitter=f"winograd_training.emit_{name}",
        table={},
        kernels=partial(_kernel, name=f"winograd_{name}"),
        turns={**at_least_once("vector"), "row": FIXED, "column": FIXED},
    )
    for name, contract, args in (
        ("filter", FILTER_CONTRACT, FILTER_ARGS),
        ("diff_output", DIFF_OUTPUT_CONTRACT, DIFF_OUTPUT_ARGS),
        ("diff_filter", DIFF_FILTER_CONTRACT, DIFF_FILTER_ARGS),
    )
)

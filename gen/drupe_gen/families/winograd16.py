"""The transforms of Winograd's F(2x2, 3x3) in integers, where it is exact."""

from collections.abc import Iterator

from ..isa import Isa
from ..model import Enum, Family, Field, Kernel, Struct, at_least_once

OPERANDS = Enum("winograd16_operand", "WINOGRAD16", ("input", "weights", "output"))

ARGS = Struct(
    "winograd16_args",
    (
        Field("void *", "points", "the 16 points of each item's vectors"),
        Field("void *", "plain", "the input, the weights or the output"),
        Field("const int64_t *", "offsets", "into `plain`: one for each item, or four of output"),
        Field("int64_t", "items", "tiles, or vectors of filters; at least 1"),
        Field("int64_t", "vectors", "neighbouring ones of each item; at least 1"),
        Field.stride("point", "from one point to the next"),
        Field.stride("item", "from one item's points to the next's"),
        Field.stride("row", "from one row of inputs or taps to the next"),
        Field.stride("column", "the same along a row"),
    ),
)

CONTRACT = """\
For each item and each of its whole vectors, applies a matrix along both axes, in wrapping integers:

    input:   4x4 of i16 to points of i16, by  d0 - d2,  d1 + d2,  d2 - d1,  d1 - d3
    weights: 3x3 of i8 to points of i16, by   2 g0,  g0 + g1 + g2,  g0 - g1 + g2,  2 g2
    output:  points of i32 to 2x2 of i32, by  m0 + m1 + m2,  m1 - m2 - m3,  and then divides by 4

A vector of i8 is half as long as the others. Offsets and strides are in bytes."""


def _kernels(isa: Isa) -> Iterator[Kernel]:
    for index, operand in enumerate(OPERANDS.members):
        yield Kernel(f"winograd16_{operand}", isa, (index,), {"operand": operand})


FAMILIES = (
    Family(
        "winograd16",
        CONTRACT,
        ARGS,
        emitter="winograd16.emit_transform",
        table={"operand": len(OPERANDS.members)},
        kernels=_kernels,
        enums=(OPERANDS,),
        turns=at_least_once("item", "vector"),
    ),
)

"""The kernels of batch normalisation: two passes over the data forward, and two backward."""

from collections.abc import Iterator

from ..isa import Isa
from ..model import Enum, Family, Field, Kernel, Struct, at_least_once

PASS = Enum("batch_pass", "BATCH", ("measure", "normalize", "correlate", "propagate"))
CHANNELS = Enum("batch_channels", "CHANNELS", ("last", "first"))
NUMBER = Enum("batch_number", "NUMBER", ("mean", "gain", "offset", "slope", "base"))

ARGS = Struct(
    "batch_norm_args",
    (
        Field("const float *", "from", "x"),
        Field("const float *", "gradient", "of the clipped result"),
        Field("float *", "to", "the result, which may be either of those"),
        Field("int64_t", "rows", "at least 1"),
        Field("int64_t", "columns", "contiguous elements in a row; at least 1"),
        Field.stride("row", "from one row to the next, in all three"),
        Field.stride("ahead", "from an element to one to prefetch, which need not exist"),
        Field("const float *", "numbers", "for each batch_number, an element for each channel"),
        Field.stride("numbers_row", "from one batch_number's elements to the next's"),
        Field("float *", "sums", "an element for each channel"),
        Field("float *", "products", "likewise"),
        Field("float", "low", "the clip's lower bound, or a NaN for none"),
        Field("float", "high", "its upper bound, likewise"),
        Field("uint32_t", "streams", "1 if rows of `to` start on lines, and may bypass the caches"),
    ),
)
CONTRACT = """\
With CHANNELS_LAST each column is a channel, and with CHANNELS_FIRST the whole matrix is one.
Let d = x - mean, and y = d * gain + offset, rounded once. Let g be the gradient, or 0 where
y <= low or y >= high.

    BATCH_MEASURE    adds each d to its channel's sum, and d * d to its product
    BATCH_NORMALIZE  writes y, clipped. A NaN is kept
    BATCH_CORRELATE  adds each g to its channel's sum, and g * d to its product
    BATCH_PROPAGATE  writes g * gain + (d * slope + base)

A pass touches only what it names. Strides are in bytes, and buffers need 4-byte alignment only.
The caller fences streamed stores."""


def _kernels(isa: Isa) -> Iterator[Kernel]:
    for i, work in enumerate(PASS.members):
        for j, channels in enumerate(CHANNELS.members):
            options = {"work": work, "channels": channels}
            yield Kernel(f"f32_batch_{work}_{channels}", isa, (i, j), options)


FAMILIES = (
    Family(
        "f32_batch_norm",
        CONTRACT,
        ARGS,
        emitter="batch_norm.emit_batch_norm",
        table={"pass": len(PASS.members), "channels": len(CHANNELS.members)},
        kernels=_kernels,
        enums=(PASS, CHANNELS, NUMBER),
        turns=at_least_once("row"),
    ),
)

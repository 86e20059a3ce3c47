"""The kernels that convert rows from one dtype to another."""

from collections.abc import Iterator

from ..dtypes import DTYPES, F32, I64
from ..isa import Isa
from ..model import Family, Field, Kernel, Struct, at_least_once

SOURCES = tuple(dtype.name for dtype in DTYPES)
# Beside the dtypes, the two forms in which the integer GEMMs take bytes.
TARGETS = (*SOURCES, "i16", "shifted")
SIZES = {**{dtype.name: dtype.size for dtype in DTYPES}, "i16": 2, "shifted": 1}

_BY_WAY_OF_F32 = tuple(dtype.name for dtype in DTYPES if dtype not in (F32, I64))
PAIRS = (
    *((name, "f32") for name in _BY_WAY_OF_F32),
    *(("f32", name) for name in _BY_WAY_OF_F32),
    *(("bf16", "f16"), ("f16", "bf16"), ("i8", "i16"), ("u8", "i16"), ("i8", "shifted")),
)

ARGS = Struct(
    "convert_args",
    (
        Field("const void *", "from", "the source"),
        Field("void *", "to", "the destination, which does not overlap it"),
        Field("int64_t", "length", "elements in a row"),
        Field("int64_t", "rows", "at least 1"),
        Field.stride("from_row", "from one row of the source to the next"),
        Field.stride("to_row", "from one row of the destination to the next"),
        Field("int32_t", "zero_point", "is taken off an 8-bit source; within its range"),
    ),
)

CONTRACT = """\
Converts each row from one drupe_dtype to another, by way of f32, as base/elements.h does. Bytes
may also go to CONVERT_I16, and i8 to CONVERT_SHIFTED: the u8 that is 128 more, whatever the zero
point. With AVX2, a row must fill a vector: of f32, or of those two forms. Strides are in bytes."""


def _kernels(isa: Isa) -> Iterator[Kernel]:
    for source, target in PAIRS:
        index, options = (SOURCES.index(source), TARGETS.index(target)), (source, target)
        yield Kernel(f"convert_{source}_to_{target}", isa, index, {"pair": options})


FAMILIES = (
    Family(
        "convert",
        CONTRACT,
        ARGS,
        emitter="convert.emit_convert",
        table={"from": len(SOURCES), "to": len(TARGETS)},
        kernels=_kernels,
        turns=at_least_once("row"),
        constants={f"CONVERT_{name.upper()}": TARGETS.index(name) for name in ("i16", "shifted")},
    ),
)

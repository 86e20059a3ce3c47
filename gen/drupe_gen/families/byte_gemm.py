"""The GEMM of bytes that finishes its own sums, which spares short ones their trip to memory."""

from collections.abc import Iterator

from ..isa import Isa
from ..model import Family, Field, Kernel, Struct
from .gemm import ARGS as GEMM_ARGS
from .gemm import MAX_ROWS, MAX_VECTORS, TURNS

_TILES = ((8, 1), (8, 2), (6, 4))  # the tallest of each width whose rows pack into whole vectors

ARGS = Struct(
    "byte_gemm_args",
    (
        *GEMM_ARGS.fields,
        Field("const float *", "scale", "whole vectors, with an element for each column"),
        Field("const float *", "shift", "the same; finish_args calls it the bias"),
        Field("float", "divisor", "as in finish_args"),
        Field("float", "inverse", "the same"),
        Field("int32_t", "zero_point", "the same"),
        Field("uint32_t", "finish_flags", "FINISH_DIVIDE and FINISH_SIGNED"),
    ),
)

CONTRACT = """\
As u8_gemm with no addend, and then as `finish` to bytes with FINISH_PLAIN and `upper`. Each row
of C is a byte for each column, and c_vector is ignored."""


def _kernels(isa: Isa) -> Iterator[Kernel]:
    for rows, vectors in _TILES if isa.has_masks else ():
        stem, options = (
            f"u8_byte_gemm_{rows}x{vectors * isa.lanes}",
            {"rows": rows, "vectors": vectors},
        )
        yield Kernel(stem, isa, (rows, vectors), options, ("vnni",))


FAMILIES = (
    Family(
        "u8_byte_gemm",
        CONTRACT,
        ARGS,
        emitter="byte_gemm.emit_byte_gemm",
        table={"rows": MAX_ROWS + 1, "vectors": MAX_VECTORS + 1},
        kernels=_kernels,
        turns=TURNS,
    ),
)

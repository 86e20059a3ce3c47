"""The kernels that move elements between layouts: rows, and transpositions."""

from collections.abc import Iterator

from ..isa import Isa
from ..model import Enum, Family, Field, Kernel, Struct, at_least_once

QUAD = 4  # elements in 128 bits, within which shuffles are cheap
LINE = 16  # elements in a cache line

ROWS_MODE = Enum("rows_mode", "ROWS", ("copy", "fill", "stream"))
TRANSPOSE_MODE = Enum("transpose_mode", "TRANSPOSE", ("to_columns", "to_rows", "stream"))

ARGS = Struct(
    "copy_args",
    (
        Field("const void *", "from", "the source"),
        Field("void *", "to", "the destination, which does not overlap it"),
        Field("int64_t", "length", "elements in a row"),
        Field("int64_t", "rows", "rows in a matrix; at least 1"),
        Field.stride("from_row", "from one row of the source to the next"),
        Field.stride("to_row", "from one row of the destination to the next"),
        Field("int64_t", "matrices", "at least 1"),
        Field.stride("from_matrix", "from one matrix of the source to the next"),
        Field.stride("to_matrix", "from one matrix of the destination to the next"),
        Field("const int64_t *", "columns", "in a transposition, the offset of each column"),
        Field("int64_t", "rows_ahead", "in a transposition, how far ahead to prefetch; or 0"),
    ),
)

ROWS_CONTRACT = """\
For each matrix m, row r and element j < length, copies the 32 bits

    to[m * to_matrix + r * to_row + 4 * j] = from[m * from_matrix + r * from_row + 4 * j]

or, with ROWS_FILL, the source row's first element to all of them. A kernel moves 2^log_width
elements at a time, and needs rows at least that long; a ragged end overlaps the move before it, so
nothing else is touched. The kernel of one element takes only that length: it is a strided gather
or scatter. Strides are in bytes, and buffers need 4-byte alignment only. ROWS_STREAM stores past
the caches: every store must be aligned, and a fence must follow before another thread reads."""

TRANSPOSE_CONTRACT = """\
For each matrix m, row r and element j < length, copies the 32 bits

    to[m * to_matrix + columns[j] + 4 * r] = from[m * from_matrix + r * from_row + 4 * j]

or, with TRANSPOSE_TO_ROWS, the other way about:

    to[m * to_matrix + r * to_row + 4 * j] = from[m * from_matrix + columns[j] + 4 * r]

A kernel moves blocks of 2^log_height rows by `width` elements, and needs a matrix at least that
large. A width under 4 needs exactly that length, and rows that lie end to end. Offsets, ragged
ends and streaming are as in copy_rows."""


def _row_kernels(isa: Isa) -> Iterator[Kernel]:
    for mode, narrowest in (("copy", 0), ("fill", 1), ("stream", 3)):
        for log_width in range(narrowest, isa.lanes.bit_length()):
            width, index = 1 << log_width, (ROWS_MODE.value(mode), log_width)
            yield Kernel(f"{mode}_rows_{width}", isa, index, {"width": width, "mode": mode})


def _transpose_kernels(isa: Isa) -> Iterator[Kernel]:
    thin = [(isa.lanes, 2), (isa.lanes, 3)]
    blocks = {
        "to_columns": [(4, QUAD), (8, QUAD), (LINE, QUAD), *thin],
        "to_rows": [*((height, QUAD) for height in sorted({8, isa.lanes})), *thin],
        "stream": [(LINE, QUAD)],
    }
    for mode, shapes in blocks.items():
        for height, width in shapes:
            index = (TRANSPOSE_MODE.value(mode), height.bit_length() - 1, width)
            options = {"height": height, "width": width, "mode": mode}
            yield Kernel(f"transpose_{mode}_{height}x{width}", isa, index, options)


FAMILIES = (
    Family(
        "copy_rows",
        ROWS_CONTRACT,
        ARGS,
        emitter="copy.emit_rows",
        table={"mode": len(ROWS_MODE.members), "log_width": LINE.bit_length()},
        kernels=_row_kernels,
        enums=(ROWS_MODE,),
        turns=at_least_once("matrix", "short_row", "step"),
    ),
    Family(
        "transpose",
        TRANSPOSE_CONTRACT,
        ARGS,
        emitter="transpose.emit_transpose",
        table={
            "mode": len(TRANSPOSE_MODE.members),
            "log_height": LINE.bit_length(),
            "width": QUAD + 1,
        },
        kernels=_transpose_kernels,
        enums=(TRANSPOSE_MODE,),
        turns=at_least_once("matrix", "strip", "next_block", "block"),
    ),
)

"""The kernels that move elements between layouts: runs, and transpositions."""

from collections.abc import Iterator
from itertools import product

from ..isa import Isa
from ..model import Family, Field, Kernel, Struct

MAX_LOG_WIDTH = 4
QUAD = 4  # elements in 128 bits, within which shuffles are cheap

ARGS = Struct(
    "copy_args",
    (
        Field("const void *", "from", "the source"),
        Field("void *", "to", "the destination, which does not overlap it"),
        Field("int64_t", "length", "elements in a row"),
        Field("int64_t", "rows", "rows in a matrix"),
        Field("int64_t", "from_row", "from one row of the source to the next"),
        Field("int64_t", "to_row", "from one row of the destination to the next"),
        Field("int64_t", "matrices", "at least 1"),
        Field("int64_t", "from_matrix", "from one matrix of the source to the next"),
        Field("int64_t", "to_matrix", "from one matrix of the destination to the next"),
        Field("const int64_t *", "columns", "for a transposition, the offset of each column"),
        Field("int64_t", "from_ahead", "how far ahead to fetch the source; any distance"),
        Field("int64_t", "to_ahead", "the same for the destination; 0 fetches neither"),
    ),
)

ROWS_CONTRACT = """\
For each matrix m, row r and element j < length, copies the 32 bits

    to[m * to_matrix + r * to_row + 4 * j] = from[m * from_matrix + r * from_row + 4 * j]

or, with `fill`, the source row's first element to all of them. A kernel moves 2^log_width elements
at a time, and needs rows at least that long, and at least one row. With a length of 1 it is a
strided gather or scatter. Strides are in bytes, and buffers need 4-byte alignment only. A ragged
end overlaps what was moved before it, so nothing else is touched, and no mask is needed."""

TRANSPOSE_CONTRACT = """\
For each matrix m, row r and element j < length, copies the 32 bits

    to[m * to_matrix + columns[j] + 4 * r] = from[m * from_matrix + r * from_row + 4 * j]

or, with `to_rows`, the other way about:

    to[m * to_matrix + r * to_row + 4 * j] = from[m * from_matrix + columns[j] + 4 * r]

A kernel moves blocks of 2^log_height rows by `width` elements, and needs a matrix at least that
large. A width under 4 needs exactly that length, and rows that lie end to end. Offsets, alignment
and ragged ends are as in copy_rows."""


def _log_widths(isa: Isa) -> range:
    return range(isa.lanes.bit_length())


def _row_kernels(isa: Isa) -> Iterator[Kernel]:
    for fill, log_width in product((False, True), _log_widths(isa)):
        if log_width or not fill:  # to fill one element is to copy it
            width = 1 << log_width
            stem = f"{'fill' if fill else 'copy'}_rows_{width}"
            yield Kernel(stem, isa, (int(fill), log_width), {"width": width, "fill": fill})


def _transpose_kernels(isa: Isa) -> Iterator[Kernel]:
    for to_rows, log_height, width in product((False, True), _log_widths(isa), (2, 3, QUAD)):
        height = 1 << log_height
        if height >= (QUAD if width == QUAD else 2 * QUAD):
            stem = f"transpose_to_{'rows' if to_rows else 'columns'}_{height}x{width}"
            options = {"height": height, "width": width, "to_rows": to_rows}
            yield Kernel(stem, isa, (int(to_rows), log_height, width), options)


FAMILIES = (
    Family(
        "copy_rows",
        ROWS_CONTRACT,
        ARGS,
        emitter="copy.emit_rows",
        table={"fill": 2, "log_width": MAX_LOG_WIDTH + 1},
        kernels=_row_kernels,
    ),
    Family(
        "transpose",
        TRANSPOSE_CONTRACT,
        ARGS,
        emitter="copy.emit_transpose",
        table={"to_rows": 2, "log_height": MAX_LOG_WIDTH + 1, "width": QUAD + 1},
        kernels=_transpose_kernels,
    ),
)

"""The products that a recurrent layer needs at the smallest batches."""

from collections.abc import Iterator

from ..dtypes import BF16, DTYPES, F16, F32, Dtype
from ..isa import Isa
from ..model import Family, Field, Kernel, Struct, at_least_once

BLOCK = 16  # columns of a block of weights, whatever the vector width
MAX_BLOCKS = 4
MAX_ROWS = 2
MAX_GATES = 4

_WEIGHTS = {DTYPES.index(dtype): dtype for dtype in (F32, BF16, F16)}  # by drupe_dtype

GEMV_ARGS = Struct(
    "gemv_args",
    (
        Field("const float *", "a", "the rows that are broadcast"),
        Field("const void *", "b", "blocks, each of k dense rows of 16 columns"),
        Field("float *", "c", "the result"),
        Field("const float *", "bias", "dense, one per column; or NULL"),
        Field("const float *", "addend", "laid out as C, and may be C; or NULL"),
        Field("int64_t", "k", "steps of the reduction; at least 1"),
        Field.stride("a_row", "from one row of A to the next"),
        Field.stride("b_block", "from one block of B to the next"),
        Field.stride("c_row", "from one row of C to the next"),
        Field.stride("c_block", "from one block of C to the next"),
    ),
)

GEMV_CONTRACT = """\
A kernel of R rows and S blocks computes, for each row r, block s and column j < 16,

    sum = bias[16 * s + j], or 0
    for each step i < k: sum += A[r * a_row + 4 * i] * B[s * b_block + size * (16 * i + j)]
    sum += addend[r * c_row + s * c_block + 4 * j]
    C[r * c_row + s * c_block + 4 * j] = sum

Strides are in bytes. B is f32, or f16 or bf16 that is widened as it is loaded; `size` is that of
its elements. It rounds as f32_gemm does, so either may compute a row. It is wider than f32_gemm
can be, since few rows leave few sums to hide the latency of an FMA."""

RECURRENCE_ARGS = Struct(
    "recurrence_args",
    (
        Field("const float *", "h", "the output of the step before"),
        Field("const float *", "h_next", "this step's output, as far as the late rows need it"),
        Field("const void *", "b", "a block for each gate, of dense rows of 16 columns"),
        Field("float *", "gates", "the sums of 16 cells"),
        Field("float *", "early", "16 dense sums for each gate: the early rows' product"),
        Field.stride("b_block", "bytes from one block to the next"),
        Field.stride("gate", "bytes from one gate's sums to the next's"),
        Field("int64_t", "early_known", "whether `early` holds that product already"),
        *(
            Field("int64_t", f"{part}_{end}", doc.format(part))
            for part in ("early", "late", "own")
            for end, doc in (("first", "the first of the {} rows"), ("count", "{} rows; may be 0"))
        ),
        Field("int64_t", "add", "whether to add to `gates`, or else replace them"),
    ),
)

RECURRENCE_CONTRACT = """\
Adds h x B to the 3 or 4 gates of one sequence, taking B's rows in three parts. B's type is as in
f32_gemv. With product(x, part) summed from zero in the order of the rows,

    early = product(h, early rows), unless early_known
    sum = product(h, late rows) + early, to which the own rows' terms are then added in order
    gates += sum, or gates = sum

The early and the late rows may thus trade places without changing a bit. A kernel that looks ahead
also leaves product(h_next, late rows) in `early`, so the next step need not read those rows."""

FIXED_GEMV_ARGS = Struct(
    "fixed_gemv_args",
    (
        Field("const void *", "a", "a row from fixed_round"),
        Field("const void *", "b", "the first vector's first pair of terms"),
        Field("float *", "c", "the first vector's result"),
        Field("const float *", "bias", "laid out as C; or NULL"),
        Field("const float *", "addend", "laid out as C, and may be C; or NULL"),
        Field("int64_t", "k", "pairs of terms; at least 1"),
        Field("int64_t", "vectors", "whole ones"),
        Field.stride("b_vector", "bytes from one vector of B to the next"),
        Field.stride("c_vector", "the same in C"),
    ),
)

FIXED_GEMV_CONTRACT = """\
One row of fixed_gemm, to the bit, for any number of vectors, and with the addend added as it is.
With negative strides it goes through B from its end."""


def _suffix(weights: Dtype) -> str:
    return "" if weights is F32 else f"_{weights.name}"


def _gemv_kernels(isa: Isa) -> Iterator[Kernel]:
    for code, weights in _WEIGHTS.items():
        for rows in range(1, MAX_ROWS + 1):
            for blocks in range(1, MAX_BLOCKS + 1):
                if rows * (blocks * BLOCK // isa.lanes + 1) + 1 <= isa.registers:
                    stem = f"f32_gemv_{rows}x{blocks * BLOCK}{_suffix(weights)}"
                    options = {"rows": rows, "blocks": blocks, "weights": weights}
                    yield Kernel(stem, isa, (code, rows, blocks), options)


def _recurrence_kernels(isa: Isa) -> Iterator[Kernel]:
    for code, weights in _WEIGHTS.items():
        for gates, cell in ((4, ""), (3, "_gru")):
            for ahead in (False, True):
                stem = f"f32_recurrence{cell}{'_ahead' * ahead}{_suffix(weights)}"
                options = {"gates": gates, "ahead": ahead, "weights": weights}
                yield Kernel(stem, isa, (code, gates, int(ahead)), options)


FAMILIES = (
    Family(
        "f32_gemv",
        GEMV_CONTRACT,
        GEMV_ARGS,
        emitter="gemv.emit_gemv",
        table={"dtype": max(_WEIGHTS) + 1, "rows": MAX_ROWS + 1, "blocks": MAX_BLOCKS + 1},
        kernels=_gemv_kernels,
        turns=at_least_once("step"),
    ),
    Family(
        "f32_recurrence",
        RECURRENCE_CONTRACT,
        RECURRENCE_ARGS,
        emitter="recurrence.emit_recurrence",
        table={"dtype": max(_WEIGHTS) + 1, "gates": MAX_GATES + 1, "ahead": 2},
        kernels=_recurrence_kernels,
    ),
    Family(
        "fixed_gemv",
        FIXED_GEMV_CONTRACT,
        FIXED_GEMV_ARGS,
        emitter="fixed_gemv.emit_fixed_gemv",
        table={},
        kernels=lambda isa: [Kernel("fixed_gemv", isa, ())],
        turns=at_least_once(*(f"step_of_{width}" for width in (1, 2, 3, 4, 8))),
    ),
)

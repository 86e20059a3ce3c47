"""The fixed-point product: f32 operands are rounded to 16 bits, and multiplied as integers.

Each row of A and each column of B has a scale of its own, which makes it as long as it may be.

No sum can pass 31 bits. Let x be a row of k elements, u = 2^-24, and L = longest(k).
1. The kernel adds squares in f32. Each passes through at most k + 8 roundings, so the computed sum
   is at least (1 - (k + 8) u) |x|^2. A square that underflows is less than u / 1000 of the largest.
2. Eight more roundings lead to an element of x / scale, so with k <= 2^20 that vector is no longer
   than L (1 + 0.53 (k + 8) u + 8 u), which is less than L + k / 512 + 0.1.
3. Rounding to integers moves each element by at most 1/2, and so the length by at most sqrt(k) / 2.
   The rounded row is thus no longer than 46340.1, whose square is less than 2^31.
4. By Cauchy-Schwarz, the product of two such vectors, or of any part of them, is less than 2^31 in
   magnitude. No element passes 32767 either, since 32767 (1 + 8 u) rounds to it.
"""

from collections.abc import Iterator
from functools import partial

from ..isa import Isa
from ..model import Family, Field, Kernel, Struct, at_least_once
from .gemm import ARGS, FLAGS, MAX_ROWS, MAX_VECTORS, TURNS

MAX_TERMS = 2**20
LONGEST = 46340.0  # the greatest integer whose square is less than 2^31
LARGEST = 32767.0
LOSS_PER_TERM = 1 / 512  # of length, to the error of a sum of squares
LEAST_SCALE = 2.0**-126  # the least normal number
# A row whose largest square is past SQUARE_RANGE, or under its inverse, is first multiplied by that
# inverse, or by SQUARE_RANGE. Its largest square is then between 2^-92 and 2^96.
SQUARE_RANGE = 2.0**80

ROUND_ARGS = Struct(
    "fixed_round_args",
    (
        Field("const void *", "from", "the f32 elements"),
        Field("const int64_t *", "from_rows", "the offset of each row"),
        Field("const int64_t *", "pieces", "the offset of each piece from its row"),
        Field("void *", "to", "the first row's i16 elements; its scale goes in the 4 bytes before"),
        Field("int64_t", "rows", "at least 1"),
        Field("int64_t", "piece_count", "at least 1"),
        Field("int64_t", "length", "neighbouring elements in a piece; at least 1"),
        Field.stride("to_row", "from one rounded row to the next"),
    ),
)

ROUND_CONTRACT = """\
Rounds rows of f32 to i16, for fixed_gemm. A row x is its pieces end to end, such as a pixel's taps
or its blocks of channels, and has k = piece_count * length <= FIXED_MAX_TERMS elements.

    longest = 46340 - sqrt(k) / 2 - k / 512
    scale = max(sqrt(sum x^2) / longest, max |x| / 32767, 2^-126)
    to[r * to_row + 2 * i] = round_half_even(x[i] * (1 / scale))
    to[r * to_row - 4] = scale, as f32

Nothing overflows on the way, for any finite x. If x has an infinity or a NaN, its scale is NaN and
its elements are -32768. A row's bits depend on that row, `length` and the vector width alone.

The last piece is followed by zeros up to a multiple of `lanes` elements from its start, so to_row
must be at least 2 * (k + lanes) + 2. Offsets and strides are in bytes. Rows are taken four at a
time, and one costs as much as four. Columns of B are rounded by this kernel too, as rows."""

GEMM_CONTRACT = """\
As f32_gemm, with an f32 result, bias and addend, on i16 operands from fixed_round. A step takes two
neighbouring elements of a row of A, and two for each lane of B. Steps lie end to end, 4 bytes and a
vector apart, whatever a_k and b_k say. The scales lie just before the operands:

    total = the sum of the products, in wrapping i32
    row's scale = A[a_rows[r] - 4], as f32
    column's scale = B[v * b_vector - 4 * lanes + 4 * l], as f32
    sum = (total * column's scale) * row's scale + bias[j]

and the addend, the clip and the store follow as in f32_gemm. The batch's offsets do not move the
scales, so a chunk of a long reduction is chosen by them, and not by moving `a` and `b`. B and its
scales are whole vectors, and an odd reduction is padded with a zero in B. GEMM_MASK_B,
GEMM_ROW_BIAS and GEMM_STREAM are ignored.

Tiles are one or two vectors wide. Those of two vectors and more than half the tallest one's rows
fetch ahead."""

VNNI_CONTRACT = "As fixed_gemm, to the bit, with VNNI."

WIDEST = 2  # vectors. Wider tiles are no faster
# Rows, by instruction set and VNNI. With AVX-512, vpmaddwd is bound by arithmetic from 4 rows on.
TALLEST = {("avx2", False): 6, ("avx2", True): 6, ("avx512", False): 4, ("avx512", True): 8}
FEW_SUMS = 4  # so few would wait for vpdpwssd's latency, and are faster by vpmaddwd


def _tiles(isa: Isa, name: str, vnni: bool) -> Iterator[Kernel]:
    tallest = TALLEST[isa.name, vnni]
    for vectors in range(1, WIDEST + 1):
        for rows in range(1, tallest + 1):
            is_common = vectors == WIDEST and rows > tallest // 2  # the others are kept small
            options = {
                "rows": rows,
                "vectors": vectors,
                "vnni": vnni and rows * vectors > FEW_SUMS,
                "unroll": 4 if is_common else 1,
            }
            stem = f"{name}_{rows}x{vectors * isa.lanes}"
            yield Kernel(stem, isa, (rows, vectors), options, ("vnni",) if vnni else ())


def _product(name: str, contract: str, vnni: bool) -> Family:
    return Family(
        name,
        contract,
        ARGS,
        emitter="fixed_gemm.emit_fixed_gemm",
        table={"rows": MAX_ROWS + 1, "vectors": MAX_VECTORS + 1},
        kernels=partial(_tiles, name=name, vnni=vnni),
        enums=(FLAGS,),
        turns=TURNS,
    )


FAMILIES = (
    Family(
        "fixed_round",
        ROUND_CONTRACT,
        ROUND_ARGS,
        emitter="fixed_round.emit_fixed_round",
        table={},
        kernels=lambda isa: [Kernel("fixed_round", isa, ())],
        constants={"FIXED_MAX_TERMS": MAX_TERMS, "FIXED_LONGEST": int(LONGEST)},
        turns=at_least_once("rows", "measure_piece", "round_piece"),
    ),
    _product("fixed_gemm", GEMM_CONTRACT, vnni=False),
    _product("fixed_vnni_gemm", VNNI_CONTRACT, vnni=True),
)

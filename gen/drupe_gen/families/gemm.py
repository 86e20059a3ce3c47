"""The batch-reduce GEMM, which does the arithmetic of every primitive."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..isa import Isa
from ..model import FIXED, Enum, Family, Field, Kernel, LoopTurns, Struct, Turns, at_least_once

MAX_ROWS = 8  # each row of A takes a general register
MAX_VECTORS = 4

FLAGS = Enum(
    "gemm_flag",
    "GEMM",
    ("mask_b", "row_bias", "lower", "upper", "stream", "fetch_more"),
    flags=True,
)

ARGS = Struct(
    "gemm_args",
    (
        Field("const void *", "a", "the operand that is broadcast"),
        Field("const void *", "b", "the operand that is read a vector at a time"),
        Field("void *", "c", "the result"),
        Field("const int64_t *", "a_rows", "the offset of each row of A"),
        Field("const int64_t *", "c_rows", "the offset of each row of C and of the addend"),
        Field("int64_t", "tiles", "tiles to compute, one below the other; at least 1"),
        Field("const int64_t *", "batch", "pairs of offsets, into A and into B"),
        Field("int64_t", "batch_count", "pairs in the batch; may be 0"),
        Field("int64_t", "k", "steps of the reduction for each pair; at least 1"),
        Field.stride("a_k", "from one step of A to the next"),
        Field.stride("b_k", "from one step of B to the next"),
        Field.stride("b_vector", "from one vector of B to the next"),
        Field.stride("c_vector", "from one vector of C, or of the addend, to the next"),
        Field("int64_t", "last_lanes", "lanes that exist in the last vector; at least 1"),
        Field("const void *", "bias", "dense, one per column or row; or NULL"),
        Field("const void *", "addend", "laid out as C, and may be C; or NULL"),
        Field("const void *", "ahead", "memory to fetch into L2 meanwhile; any address"),
        Field.stride("ahead_step", "how far `ahead` moves after fetching two lines, every 4 steps"),
        Field("float", "addend_scale", "multiplies the addend; taken as 1 for i32"),
        Field("float", "lower", "the least result, with GEMM_LOWER"),
        Field("float", "upper", "the greatest result, with GEMM_UPPER"),
        Field("uint32_t", "flags", "gemm_flag bits"),
    ),
)

CONTRACT = """\
A kernel of R rows and V vectors computes, for each row r < tiles * R and each column j that
exists (lane l of vector v),

    sum = bias[j], or bias[r] with GEMM_ROW_BIAS, or 0
    for each pair (pa, pb) of the batch, for each step s < k, in that order:
        sum += A[a_rows[r] + pa + s * a_k] * B[pb + s * b_k + v * b_vector + 4 * l]
    sum += addend_scale * addend[c_rows[r] + v * c_vector + 4 * l]
    C[c_rows[r] + v * c_vector + 4 * l] = sum, clipped to lower and upper; a NaN stays a NaN

Offsets and strides are in bytes, and buffers need 4-byte alignment only. Lanes past last_lanes are
never touched in C, the addend or the bias. In B they are read and ignored, unless GEMM_MASK_B is
set, which is slower and fetches nothing ahead. The fastest case is an a_k of 4 with a b_k of one
vector. GEMM_STREAM stores past the caches: it needs whole, aligned vectors, and a store fence
before another thread reads them. With GEMM_FETCH_MORE, an AVX-512 tile of several vectors fetches
four lines in place of two, or eight if ahead_step is more than four lines."""

INTEGER_CONTRACT = "As f32_gemm, in wrapping 32-bit integers, with no clipping."

LANEWISE_CONTRACT = """\
As f32_gemm, but A is not broadcast: column j multiplies A[... + 4 * j], so each lane is a problem
of its own, as the groups of a depthwise convolution are. A's lanes past last_lanes are treated as
B's."""


DOT_CONTRACT = """\
As f32_gemm with at most one pair of offsets, which it ignores, but its vectors run along the
reduction. Each of the tile's "vectors" is one column, and last_lanes counts them:

    sum = bias[j] + the sum over s < k of A[a_rows[r] + 4 * s] * B[j * b_vector + 4 * s]

The terms are added lane by lane, and then the lanes. Of the flags it takes the two clips alone."""


TURNS = {**at_least_once("tile", "step"), "fetch": FIXED}


def _turns(kernel: Kernel) -> LoopTurns:
    """`drupe gen --kernel` also makes tiles with another unrolling, or with k built in."""
    if "spec" in kernel.options:
        return TURNS | dict.fromkeys(("masked_step", "steps", "activate"), FIXED)
    unroll = kernel.options.get("unroll")
    if isinstance(unroll, int) and unroll > 1:
        return TURNS | {"step": Turns(most=unroll - 1)}
    return TURNS


def registers_needed(rows: int, vectors: int, dtype: str) -> int:
    """The sums, a row of B, an element of A and, as integers have no FMA, a product."""
    return rows * vectors + vectors + 1 + (dtype == "i32")


def _kernels(isa: Isa, *, stem: str, largest: tuple[int, int], lanewise: bool) -> Iterator[Kernel]:
    dtype = stem[:3]
    for vectors in range(1, largest[1] + 1):
        # With fewer than four rows, the loads of a row of B outnumber its FMAs' cycles.
        if registers_needed(4, vectors, dtype) > isa.registers:
            break
        for rows in range(1, largest[0] + 1):
            if registers_needed(rows, vectors, dtype) <= isa.registers:
                options = {"rows": rows, "vectors": vectors, "dtype": dtype, "lanewise": lanewise}
                yield Kernel(f"{stem}_{rows}x{vectors * isa.lanes}", isa, (rows, vectors), options)


def _dots(isa: Isa) -> Iterator[Kernel]:
    for kernel in _kernels(isa, stem="f32_dot", largest=(MAX_ROWS, 3), lanewise=False):
        rows, columns = kernel.index
        if not isa.has_masks:
            yield Kernel(
                f"f32_dot_{rows}x{columns}", isa, kernel.index, {"rows": rows, "columns": columns}
            )


def _family(
    name: str, contract: str, largest: tuple[int, int], lanewise: bool = False, **constants: int
) -> Family:
    return Family(
        name,
        contract,
        ARGS,
        emitter="gemm.emit_gemm",
        table={"rows": MAX_ROWS + 1, "vectors": MAX_VECTORS + 1},
        kernels=partial(_kernels, stem=name, largest=largest, lanewise=lanewise),
        enums=(FLAGS,),
        constants=constants,
        turns=_turns,
    )


# Multiplications bound the integer kernels and loads the lanewise ones, so small tiles will do.
FAMILIES = (
    _family(
        "f32_gemm",
        CONTRACT,
        (MAX_ROWS, MAX_VECTORS),
        GEMM_MAX_ROWS=MAX_ROWS,
        GEMM_MAX_VECTORS=MAX_VECTORS,
    ),
    _family("i32_gemm", INTEGER_CONTRACT, (4, 2)),
    _family("f32_lanewise", LANEWISE_CONTRACT, (5, 2), lanewise=True),
    replace(_family("f32_dot", DOT_CONTRACT, (0, 0)), emitter="dot.emit_dot", kernels=_dots),
)

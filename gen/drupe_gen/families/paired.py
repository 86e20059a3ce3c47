"""The paired product, which trades multiplications for additions, and the packing that it needs."""

from collections.abc import Iterator
from functools import partial

from ..isa import ISAS, Isa
from ..model import AT_LEAST_ONCE, FIXED, Family, Field, Kernel, LoopTurns, Struct, Turns
from .gemm import ARGS, FLAGS, MAX_ROWS, MAX_VECTORS, TURNS

# By instruction set: the largest tile, and the plain terms that go with each pair. One keeps all
# four pipes busy, but only if a step's operands stay in registers; with 16 of those, two do better.
LARGEST = {"avx2": (4, 2), "avx512": (6, 3)}
PLAIN_TERMS = {"avx2": 2, "avx512": 1}

CONTRACT = """\
As f32_gemm with one pair of offsets, on operands from f32_paired_rows and f32_paired_columns. It
ignores batch, batch_count, a_k, b_k, GEMM_MASK_B and GEMM_ROW_BIAS.

The terms come in blocks of T * lanes, where T is PAIRED_TERMS_8 or PAIRED_TERMS_16. In step g of a
block, its terms g and g + lanes are a pair, and g + 2 * lanes and so on are plain. So are the
terms after the last whole block.

    sum = the row's start + the column's start
    for each pair: sum += (a0 + b1) * (a1 + b0)
    for each plain term: sum += a * b
    sum = sum * the row's scale * the column's scale + bias[j]

The starts take away a0 * a1 and b0 * b1, which leaves a0 * b0 + a1 * b1. `ahead` moves every two
steps."""

ROWS_CONTRACT = """\
Packs `count` dense rows of k terms for f32_paired. A row's scale is a power of two near
sqrt(sum |x| * max |x|), or 0 if it is all zeros. Its terms are divided by that, and a0 of each odd
step is negated. They are written in order from dst + r * dst_pitch, and zeros to the end of a
vector that holds term k. Before them come the start, which is -sum a0 * a1, and then the scale.
A row may be packed where it lies."""

COLUMNS_CONTRACT = """\
Packs `count` vectors of columns for f32_paired, each lane as f32_paired_rows does a row. From
dst + v * dst_pitch it writes a vector of starts, one of scales, and k of terms, in the order of
their steps."""

PACK_ARGS = Struct(
    "paired_pack_args",
    (
        Field("const void *", "src", "the operand"),
        Field("const int64_t *", "offsets", "of each row, or of each vector's first term"),
        Field("int64_t", "count", "rows, or vectors; at least 1"),
        Field("int64_t", "k", "terms; at least 1"),
        Field.stride("src_k", "from one term of a vector to the next; rows ignore it"),
        Field("void *", "dst", "the packed operand"),
        Field.stride("dst_pitch", "from one row or vector to the next"),
    ),
)


def _tiles(isa: Isa) -> Iterator[Kernel]:
    tallest, widest = LARGEST[isa.name]
    for vectors in range(1, widest + 1):
        for rows in range(1, tallest + 1):
            options = {"rows": rows, "vectors": vectors, "plain": PLAIN_TERMS[isa.name]}
            yield Kernel(f"f32_paired_{rows}x{vectors * isa.lanes}", isa, (rows, vectors), options)


def _packer(isa: Isa, stem: str) -> Iterator[Kernel]:
    yield Kernel(stem, isa, (), {"plain": PLAIN_TERMS[isa.name]})


def _packing_turns(kernel: Kernel) -> LoopTurns:
    turns = {"each": AT_LEAST_ONCE, "steps": FIXED}
    if kernel.stem.endswith("rows"):  # the whole vectors that are too few for a block
        turns["plain"] = Turns(most=1 + PLAIN_TERMS[kernel.isa.name])
    return turns


def _packing(operand: str, contract: str) -> Family:
    name = f"f32_paired_{operand}"
    return Family(
        name,
        contract,
        PACK_ARGS,
        f"paired.emit_{operand}",
        {},
        partial(_packer, stem=name),
        turns=_packing_turns,
    )


FAMILIES = (
    Family(
        "f32_paired",
        CONTRACT,
        ARGS,
        emitter="paired.emit_paired",
        table={"rows": MAX_ROWS + 1, "vectors": MAX_VECTORS + 1},
        kernels=_tiles,
        enums=(FLAGS,),
        turns=TURNS | {"paired": FIXED},
        constants={f"PAIRED_TERMS_{isa.lanes}": 2 + PLAIN_TERMS[isa.name] for isa in ISAS},
    ),
    _packing("rows", ROWS_CONTRACT),
    _packing("columns", COLUMNS_CONTRACT),
)

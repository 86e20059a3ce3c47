"""The GEMM for at most 16 columns with AVX-512, whose vectors hold two steps of each column."""

from collections.abc import Iterator
from itertools import product

from ..isa import Isa
from ..model import Family, Kernel
from .gemm import ARGS, MAX_ROWS, MAX_VECTORS, TURNS

CONTRACT = """\
As f32_gemm with one vector, of 8 lanes or with `wide` of 16. The even steps of every pair add to
the bias, the odd ones to zero, and those two sums are then added. One load of A so serves twice as
many products. The steps of A and of B lie end to end, whatever a_k and b_k say. GEMM_MASK_B,
GEMM_ROW_BIAS and GEMM_STREAM are ignored."""


def _kernels(isa: Isa) -> Iterator[Kernel]:
    for wide, rows in product((0, 1), range(1, MAX_ROWS + 1)) if isa.has_masks else ():
        options = {"rows": rows, "wide": bool(wide)}
        yield Kernel(f"f32_thin_gemm_{rows}x{8 << wide}", isa, (wide, rows, 1), options)


FAMILIES = (
    Family(
        "f32_thin_gemm",
        CONTRACT,
        ARGS,
        emitter="thin_gemm.emit_thin_gemm",
        table={"wide": 2, "rows": MAX_ROWS + 1, "vectors": MAX_VECTORS + 1},
        kernels=_kernels,
        turns=TURNS,
    ),
)

"""The GEMM of bf16 that rounds its own sums, which spares short ones their trip to memory."""

from collections.abc import Iterator

from ..isa import Isa
from ..model import Family, Kernel
from .gemm import ARGS, MAX_ROWS, MAX_VECTORS, TURNS

_TILES = ((8, 1), (8, 2), (8, 3), (6, 4))  # the tallest of each width

CONTRACT = """\
As bf16_gemm with no addend, but the sums start from zero. The bias, which must be given, is added
last, as `finish` adds it. The sums are then clipped as by f32_gemm, and rounded. Each row of C is a
bf16 for each column, and c_vector is ignored."""


def _kernels(isa: Isa) -> Iterator[Kernel]:
    for rows, vectors in _TILES if isa.has_masks else ():
        stem = f"bf16_rounding_gemm_{rows}x{vectors * isa.lanes}"
        yield Kernel(stem, isa, (rows, vectors), {"rows": rows, "vectors": vectors}, ("bf16",))


FAMILIES = (
    Family(
        "bf16_rounding_gemm",
        CONTRACT,
        ARGS,
        emitter="rounding_gemm.emit_rounding_gemm",
        table={"rows": MAX_ROWS + 1, "vectors": MAX_VECTORS + 1},
        kernels=_kernels,
        turns=TURNS,
    ),
)

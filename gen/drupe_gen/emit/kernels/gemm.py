"""Emits the batch-reduce GEMM. Its contract is in `families/gemm.py`."""

from collections.abc import Collection

from ...errors import GenError
from ...families.gemm import MAX_ROWS, MAX_VECTORS, registers_needed
from ..asm.assembler import Assembler
from ..gemm.dots import Dot, IntegerDot, LanewiseDot
from ..gemm.epilogue import PARTS, Epilogue, IntegerEpilogue
from ..gemm.reduction import BatchReduction
from ..gemm.tile import Tile

_BY_DTYPE = {"f32": (Dot, Epilogue), "i32": (IntegerDot, IntegerEpilogue)}


def check_tile(asm: Assembler, rows: int, vectors: int, dtype: str) -> None:
    needed = registers_needed(rows, vectors, dtype)
    if needed > asm.isa.registers:
        raise GenError(
            f"a {rows}x{vectors * asm.isa.lanes} tile needs {needed} vector registers, "
            f"and {asm.isa.name} has {asm.isa.registers}"
        )
    if not (1 <= rows <= MAX_ROWS and 1 <= vectors <= MAX_VECTORS):
        raise GenError(f"a tile has 1 to {MAX_ROWS} rows and 1 to {MAX_VECTORS} vectors")


def usual_unroll(asm: Assembler, rows: int) -> int:
    """Short tiles are rare, and are kept small."""
    return 4 if rows >= 3 + asm.isa.has_masks else 1


def emit_gemm(
    asm: Assembler,
    rows: int,
    vectors: int,
    dtype: str = "f32",
    lanewise: bool = False,
    unroll: int | None = None,
    epilogue: Collection[str] = PARTS,
) -> None:
    """A tile of `rows` by `vectors`. Parts left out of `epilogue` ignore their arguments."""
    check_tile(asm, rows, vectors, dtype)
    if unroll is None:
        unroll = usual_unroll(asm, rows) if dtype == "f32" and not lanewise else 1

    dot_class, epilogue_class = _BY_DTYPE[dtype]
    tile = Tile(asm, rows, vectors)
    reduction = BatchReduction(LanewiseDot(tile) if lanewise else dot_class(tile), unroll)
    ends = epilogue_class(tile, epilogue, fetches=unroll > 1)
    with tile.each(reduction.prepare):
        ends.start()
        reduction.reduce()
        ends.finish()

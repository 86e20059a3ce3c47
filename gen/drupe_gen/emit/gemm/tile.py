"""The registers that every part of a GEMM kernel shares, and the loop over tiles."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from peachpy.x86_64 import ADD, DEC, JNZ, JZ, LEA, MOV, TEST, VMOVAPS, VMOVUPS

from ...families.gemm import FLAGS
from ..asm.assembler import Assembler
from ..asm.syntax import Mem, Reg, at, one_of_four
from ..asm.vector import LaneMask


@contextmanager
def if_flag(asm: Assembler, flag: str) -> Iterator[None]:
    TEST(asm.arg("flags"), FLAGS.value(flag))
    with asm.skipped(JZ, f"no_{flag}"):
        yield


class Tile:
    """`rows` by `vectors` sums. Its other registers are free outside the reduction."""

    # `each` makes these.
    mask: LaneMask  # of the last vector
    first_row: Mem  # the index of the tile's first row
    batch_end: Mem  # the address after the batch's last pair

    def __init__(self, asm: Assembler, rows: int, vectors: int) -> None:
        self.asm = asm
        self.sums = [asm.vectors(vectors) for _ in range(rows)]
        self.b_row = asm.vectors(vectors)
        self.element = asm.vector()  # of A

        self.rows = [asm.general() for _ in range(rows)]  # of A while reducing, then of C
        self.a = asm.general()  # A's base, and how far along its rows the reduction is
        self.b = asm.general()
        self.steps = asm.general()
        self.stride = asm.general() if vectors > 1 else None  # between vectors: of B, then of C
        self.stride3 = asm.general() if vectors > 3 else None

    @property
    def all_sums(self) -> list[Reg]:
        return [total for row in self.sums for total in row]

    @contextmanager
    def each(self, prepare: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Repeats the block for every tile of the call, after `prepare` once for all."""
        asm = self.asm
        self.first_row, self.batch_end, tiles_left = asm.slot(), asm.slot(), asm.slot()
        self.mask = LaneMask(asm, asm.arg("last_lanes"), [self.a, self.b], self.element)
        prepare()
        MOV(self.steps, asm.arg("tiles"))
        MOV(tiles_left, self.steps)
        MOV(self.first_row, 0)
        tile = asm.loop("tile")
        yield
        ADD(self.first_row, len(self.rows))
        DEC(tiles_left)
        JNZ(tile)

    def point_at_a(self) -> None:
        """`rows` become offsets into A, and `stride` that of B."""
        self._read_rows("a_rows")
        self.load_stride("b_vector")

    def point_at_c(self) -> None:
        """`rows` become addresses in C, and `stride` that of C."""
        self._read_rows("c_rows")
        MOV(self.b, self.asm.arg("c"))
        for pointer in self.rows:
            ADD(pointer, self.b)
        self.load_stride("c_vector")

    def load_stride(self, name: str) -> None:
        if self.stride is not None:
            MOV(self.stride, self.asm.arg(name))
        if self.stride3 is not None:
            LEA(self.stride3, at(self.stride, self.stride, scale=2))

    def vector_at(self, pointer: Reg, v: int, offset: int = 0) -> Mem:
        """Vector `v` of a row whose vectors are `stride` apart."""
        return one_of_four(pointer, v, (self.stride, self.stride3), offset)

    def load_row(self, row: list[Reg], address: Callable[[int], Mem], masked: bool = False) -> None:
        for v, register in enumerate(row):
            if masked and register is row[-1]:
                self.mask.load_once(register, address(v))
            else:
                VMOVUPS(register, address(v))

    def repeat_first_row(self) -> None:
        for row in self.sums[1:]:
            for total, first in zip(row, self.sums[0], strict=True):
                VMOVAPS(total, first)

    def _read_rows(self, offsets: str) -> None:
        MOV(self.a, self.first_row)
        MOV(self.b, self.asm.arg(offsets))
        for r, pointer in enumerate(self.rows):
            MOV(pointer, at(self.b, self.a, 8 * r, scale=8))

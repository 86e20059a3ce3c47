"""Dot products: what one step of the reduction adds to the sums. A new type is a subclass."""

from collections.abc import Callable

from peachpy.x86_64 import VBROADCASTSS, VFMADD231PS, VPADDD, VPBROADCASTD, VPMADDWD, VPMULLD

from ..asm.extensions import VPDPWSSD
from ..asm.syntax import Mem, Operand, Reg, at, spread
from .tile import Tile


class Dot:
    """f32: an element of each row of A, times a row of B."""

    a_bytes = 4  # of a dense row of A, in each step

    def __init__(self, tile: Tile) -> None:
        self.tile = tile

    @property
    def b_bytes(self) -> int:
        """The bytes of each vector of a dense B, in each step."""
        return self.tile.asm.isa.vector_bytes

    @property
    def embeds_a(self) -> bool:
        """Whether A is a memory operand of the products, which pays if an element is used once."""
        return self.tile.asm.isa.has_masks and len(self.tile.b_row) == 1

    def load_b(self, address: Callable[[int], Mem], masked: bool = False) -> None:
        self.tile.load_row(self.tile.b_row, address, masked)

    def multiply(self, index: Reg | None, offset: int, masked: bool = False) -> None:
        """Adds the product of the loaded row of B and the column of A at `index + offset`."""
        tile = self.tile
        for pointer, row in zip(tile.rows, tile.sums, strict=True):
            a = self.broadcast(at(pointer, index, offset))
            for total, b in zip(row, tile.b_row, strict=True):
                self.accumulate(total, b, a)

    def broadcast(self, memory: Mem) -> Operand:
        if self.embeds_a:
            return spread(memory, self.tile.asm.isa.lanes)
        VBROADCASTSS(self.tile.element, memory)
        return self.tile.element

    def accumulate(self, total: Reg, b: Reg, a: Operand) -> None:
        VFMADD231PS(total, b, a)


class IntegerDot(Dot):
    """Wrapping i32, which has no FMA."""

    def __init__(self, tile: Tile) -> None:
        super().__init__(tile)
        self.product = tile.asm.vector()

    def accumulate(self, total: Reg, b: Reg, a: Operand) -> None:
        VPMULLD(self.product, b, a)
        VPADDD(total, total, self.product)


class WordDot(Dot):
    """Two i16 by two i16. Unlike vpmaddubsw on bytes, this cannot saturate.

    A row's multiplications all precede its additions, which is faster than one of each in turn.
    """

    embeds_a = False  # vpmaddwd has no broadcast

    def __init__(self, tile: Tile) -> None:
        super().__init__(tile)
        # The last multiplication is the last to read the element of A, and overwrites it.
        self.products = [*tile.asm.vectors(len(tile.b_row) - 1), tile.element]

    def multiply(self, index: Reg | None, offset: int, masked: bool = False) -> None:
        tile = self.tile
        for pointer, row in zip(tile.rows, tile.sums, strict=True):
            VPBROADCASTD(tile.element, at(pointer, index, offset))
            for product, b in zip(self.products, tile.b_row, strict=True):
                VPMADDWD(product, b, tile.element)
            for total, product in zip(row, self.products, strict=True):
                VPADDD(total, total, product)


class VnniWordDot(Dot):
    """Two i16 by two i16, with VNNI."""

    def accumulate(self, total: Reg, b: Reg, a: Operand) -> None:
        VPDPWSSD(total, b, a)


class LanewiseDot(Dot):
    """f32, where each lane has an element of A of its own."""

    def multiply(self, index: Reg | None, offset: int, masked: bool = False) -> None:
        tile = self.tile
        for pointer, row in zip(tile.rows, tile.sums, strict=True):
            for v, (total, b) in enumerate(zip(row, tile.b_row, strict=True)):
                a = at(pointer, index, v * self.b_bytes)
                if masked and total is row[-1]:
                    tile.mask.load_once(tile.element, a)
                    a = tile.element
                self.accumulate(total, b, a)

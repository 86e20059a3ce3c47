"""Vector operations that AVX2 and AVX-512 spell differently."""

from collections.abc import Callable
from functools import partial
from typing import Any

import peachpy.x86_64 as x86
from peachpy.x86_64 import (
    KMOVW,
    LEA,
    MOV,
    NEG,
    VEXTRACTF64X4,
    VEXTRACTF128,
    VMASKMOVPS,
    VMOVHLPS,
    VMOVSHDUP,
    VMOVUPS,
    VPERM2F128,
    VPERMILPS,
    VPXORD,
    VSHUFF32X4,
    VXORPS,
)

from .assembler import Assembler
from .syntax import Mem, Operand, Reg, at


def zero(asm: Assembler, register: Reg) -> None:
    (VPXORD if asm.isa.has_masks else VXORPS)(register, register, register)


def narrowed(vector: Reg, lanes: int) -> Reg:
    """The least part of a register that has so many lanes."""
    return vector.as_zmm if lanes > 8 else vector.as_ymm if lanes > 4 else vector.as_xmm


def held(asm: Assembler, places: list[Mem]) -> list[Operand]:
    """Vectors that a loop reads again: loaded once with AVX-512, and left in memory with AVX2."""
    if not asm.isa.has_masks:
        return places
    registers = asm.vectors(len(places))
    for register, place in zip(registers, places, strict=True):
        VMOVUPS(register, place)
    return registers


def packed_bytes_order(asm: Assembler) -> Mem:
    """Indices for vpermd that undo the interleaving of four vectors packed to one of bytes."""
    return asm.table([4 * quad + v for v in range(4) for quad in range(asm.isa.lanes // 4)])


def across_lanes(asm: Assembler, registers: list[Reg], combine: Callable[[Reg, Reg], Any]) -> Reg:
    """Combines all lanes of all registers. Returns the xmm register whose first lane has that."""
    while len(registers) > 1:
        half = len(registers) // 2
        for kept, other in zip(registers[:half], registers[half:], strict=True):
            combine(kept, other)
        registers = registers[:half]
    (total,) = registers
    with asm.temporaries(1) as (other,):
        if asm.isa.lanes == 16:
            VEXTRACTF64X4(other.as_ymm, total, 1)
            combine(total.as_ymm, other.as_ymm)
        VEXTRACTF128(other.as_xmm, total.as_ymm, 1)
        total, other = total.as_xmm, other.as_xmm
        combine(total, other)
        VMOVHLPS(other, total, total)
        combine(total, other)
        VMOVSHDUP(other, total)
        combine(total, other)
    return total


def fold_lanes(asm: Assembler, combine: Callable[..., Any], values: Reg, spare: Reg) -> None:
    """Combines all lanes of one register, and leaves the result in each of them."""
    swaps: list[Callable[[], Any]] = [lambda: VPERM2F128(spare, values, values, 1)]
    if asm.isa.has_masks:
        swaps = [partial(VSHUFF32X4, spare, values, values, order) for order in (0x4E, 0xB1)]
    for swap in swaps + [partial(VPERMILPS, spare, values, order) for order in (0x4E, 0xB1)]:
        swap()
        combine(values, values, spare)


class LaneMask:
    """Loads and stores of a vector's first lanes. Memory under the other lanes is not touched.

    AVX2 keeps the mask on the stack, since a full tile leaves it no register: `hold_in` brings it
    into one, where it must stay until the last `load` or `store`.
    """

    def __init__(
        self, asm: Assembler, lanes: Operand, generals: list[Reg], vector: Reg, k: Reg = x86.k1
    ) -> None:
        """Keeps `lanes` lanes, from none to all. Overwrites two `generals` and `vector`."""
        self._k = k if asm.isa.has_masks else None
        count, bits = generals[:2]
        MOV(count, lanes)
        if self._k is not None:
            MOV(bits.as_dword, -1)
            x86.BZHI(bits.as_dword, bits.as_dword, count.as_dword)
            KMOVW(k, bits.as_dword)
        else:
            self._slot = asm.slot(32)
            NEG(count)
            LEA(bits, asm.table([-1] * 8 + [0] * 8))
            VMOVUPS(vector, at(bits, count, 32, scale=4))
            VMOVUPS(self._slot, vector)

    def hold_in(self, register: Reg) -> None:
        if self._k is None:
            self._register = register
            VMOVUPS(register, self._slot)

    def load(self, register: Reg, memory: Mem) -> None:
        """The other lanes become zero."""
        if self._k is None:
            VMASKMOVPS(register, self._register, memory)
        else:
            VMOVUPS(register(self._k.z), memory)

    def load_once(self, register: Reg, memory: Mem) -> None:
        """A `load` that needs no `hold_in`: the destination holds the mask until it is loaded."""
        self.hold_in(register)
        self.load(register, memory)

    def store(self, memory: Mem, register: Reg) -> None:
        if self._k is None:
            VMASKMOVPS(memory, self._register, register)
        else:
            VMOVUPS(memory(self._k), register)

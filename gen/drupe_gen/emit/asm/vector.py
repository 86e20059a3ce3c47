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
    VMASKMOVPS,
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


def fold_lanes(asm: Assembler, combine: Callable[..., Any], values: Reg, spare: Reg) -> None:
    """Every lane gets the combination of all."""
    swaps: list[Callable[[], Any]] = [lambda: VPERM2F128(spare, values, values, 1)]
    if asm.isa.has_masks:
        swaps = [partial(VSHUFF32X4, spare, values, values, order) for order in (0x4E, 0xB1)]
    for swap in swaps + [partial(VPERMILPS, spare, values, order) for order in (0x4E, 0xB1)]:
        swap()
        combine(values, values, spare)


class LaneMask:
    """Loads and stores of a vector's first lanes. Memory under the other lanes is not touched.

    AVX2 keeps the mask on the stack, since a full tile leaves it no register: `fetch` brings it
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

    def fetch(self, register: Reg) -> None:
        if self._k is None:
            self._register = register
            VMOVUPS(register, self._slot)

    def load(self, register: Reg, memory: Mem) -> None:
        """The other lanes become zero."""
        if self._k is None:
            VMASKMOVPS(register, self._register, memory)
        else:
            VMOVUPS(register(self._k.z), memory)

    def store(self, memory: Mem, register: Reg) -> None:
        if self._k is None:
            VMASKMOVPS(memory, self._register, register)
        else:
            VMOVUPS(memory(self._k), register)

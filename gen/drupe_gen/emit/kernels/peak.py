"""The loop that measures the FMA peak."""

from peachpy.x86_64 import DEC, JNZ, VBROADCASTSS, VFMADD231PS, VMOVUPS

from ..asm.assembler import Assembler
from ..asm.syntax import at


def emit_peak(asm: Assembler, vectors: int) -> None:
    address, steps = asm.load("sums"), asm.load("steps")
    factor, sums = asm.vector(), asm.vectors(vectors)
    homes = [at(address, offset=i * asm.isa.vector_bytes) for i in range(vectors)]

    VBROADCASTSS(factor, asm.arg("factor"))
    for total, home in zip(sums, homes, strict=True):
        VMOVUPS(total, home)
    again = asm.loop("step", hot=True)
    for total in sums:
        VFMADD231PS(total, factor, factor)
    DEC(steps)
    JNZ(again)
    for total, home in zip(sums, homes, strict=True):
        VMOVUPS(home, total)

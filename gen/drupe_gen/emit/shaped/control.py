"""Loops whose counts are known when the kernel is generated."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from peachpy.x86_64 import ADD, DEC, JNZ, MOV, SUB

from ..asm.assembler import Assembler
from ..asm.syntax import Reg


@contextmanager
def repeat(
    asm: Assembler,
    name: str,
    count: int,
    moves: Sequence[tuple[Reg, int]],
    counter: Reg = None,
    *,
    hot: bool = False,
) -> Iterator[None]:
    """Runs the block `count` times. Each pointer moves so far each time, and is then put back."""
    if count == 1:
        yield
        return
    with asm.scope():
        counter = asm.general() if counter is None else counter
        MOV(counter.as_dword, count)
        loop = asm.loop(name, hot=hot)
        yield
        for pointer, step in moves:
            ADD(pointer, step)
        DEC(counter.as_dword)
        JNZ(loop)
        for pointer, step in moves:
            SUB(pointer, count * step)

"""Loops whose count is known only when the kernel runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from peachpy.x86_64 import ADD, DEC, JNZ, MOV

from .assembler import Assembler
from .syntax import Operand, Reg


@contextmanager
def counted(
    asm: Assembler, name: str, left: Reg, count: Operand, *moves: tuple[Reg, Operand]
) -> Iterator[None]:
    """A loop that runs `count` times, at least once, and adds a step to each pointer of `moves`."""
    MOV(left, count)
    start = asm.loop(name)
    yield
    count_down(start, left, *moves)


def count_down(start: Any, left: Reg, *moves: tuple[Reg, Operand]) -> None:
    """Ends a turn: moves the pointers, and jumps back to `start` if any turns are `left`."""
    for pointer, step in moves:
        ADD(pointer, step)
    DEC(left)
    JNZ(start)

"""What an epilogue of your own is written with. Importing this needs PeachPy.

A step is a function `step(op, x)`. `x` is a list of vector registers that hold f32 sums, to be
changed in place, and `op` is a `Lockstep`, which issues an instruction for each of them in turn:

    op(VMULPS, x, x, 0.5)                           # any of PeachPy's instructions, as x86.VMULPS
    with op.temporaries(1) as (y,): ...             # more lists like x
    op.replace(x, 0.0, where=(x, Is.LESS, 0.0))     # also clamp, magnitude, round and polynomial
    eltwise(op, x, "tanh")                          # any of Drupe's own functions

A number, NumPy's too, stands for its value as f32. Raw bits are spelled `Bits(0x7FFFFFFF)`. An
integer is an immediate only where the instruction takes one, as in `op(VPSLLD, x, x, 23)`.

A step is called several times, with lists of any length, and serves for both instruction sets.
"""

from .emit.asm.assembler import Bits
from .emit.asm.lockstep import Is, Lockstep, Regs
from .emit.shaped.activation import apply
from .steps import Eltwise

# isort: split
import peachpy.x86_64 as x86  # the imports above have found the one in the user's cache

__all__ = ["Bits", "Is", "Lockstep", "Regs", "eltwise", "x86"]


def eltwise(
    op: Lockstep, x: Regs, kind: str, alpha: float | None = None, beta: float | None = None
) -> None:
    """Applies a kind of drupe.Eltwise, in place."""
    step = Eltwise(kind, alpha, beta)
    _ = step.parameters
    apply(op, x, step)

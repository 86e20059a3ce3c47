"""Eltwise and custom steps on a tile of sums: in registers if they fit, or else on the stack."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from peachpy.x86_64 import VMAXPS, VMOVAPS

from ...errors import GenError, OutOfRegisters
from ...model import Struct
from ...steps import Custom, Eltwise, Step
from ..asm.assembler import Assembler
from ..asm.lockstep import Lockstep, Regs
from ..asm.syntax import Reg, at
from ..asm.vector import zero
from ..math.activations import Parameters, emitter_for
from .control import repeat

Function = Eltwise | Custom

_CHAINS = (4, 3, 2, 1)
_MOST_UNROLLED = 250  # instructions for a tile; beyond that, a loop is no slower


def runs(steps: Sequence[Step]) -> Iterator[str | list[Function]]:
    """The steps, with functions that follow each other taken together."""
    for is_part, run in groupby(steps, lambda step: isinstance(step, str)):
        together = list(run)
        if is_part:
            yield from map(str, together)
        else:
            yield [step for step in together if not isinstance(step, str)]


def apply(op: Lockstep, x: Regs, step: Function) -> None:
    """Emits one function, in place."""
    if isinstance(step, Custom):
        step.emit(op, list(x))
    elif step.kind == "relu" and step.parameters[0] == 0:
        with op.asm.temporaries(1) as (floor,):
            zero(op.asm, floor)
            op(VMAXPS, x, floor, x)
    else:
        function, most = emitter_for(step.kind)
        with op.asm.temporaries(2) as given:
            for register, value in zip(given, step.parameters, strict=True):
                op.load([register], value)
            for first in range(0, len(x), most):
                some = x[first : first + most]
                function(Lockstep(op.asm, len(some)), some, Parameters(*given))


def activate(asm: Assembler, sums: Regs, steps: list[Function], generals: list[Reg]) -> None:
    """Uses the free vector registers, and may overwrite two `generals`."""
    for chains in (len(sums), *_CHAINS):
        length = _length(asm, steps, chains, asm.vectors_left)
        if length is not None and length * len(sums) <= _MOST_UNROLLED * chains:
            for first in range(0, len(sums), chains):
                _apply_all(asm, sums[first : first + chains], steps)
            return
    available = asm.vectors_left + len(sums)
    for chains in _CHAINS:
        if len(sums) % chains == 0 and _length(asm, steps, chains, available - chains) is not None:
            return _through_the_stack(asm, sums, steps, chains, generals)
    raise GenError(f"the epilogue needs more vector registers than {asm.isa.name} has")


def _apply_all(asm: Assembler, x: Regs, steps: list[Function]) -> None:
    for step in steps:
        asm.note(str(step))
        with asm.scope():
            apply(Lockstep(asm, len(x)), x, step)


def _length(asm: Assembler, steps: list[Function], chains: int, spare: int) -> int | None:
    """Counts the steps' instructions for `chains` vectors; None if `spare` registers fall short."""
    trial = Assembler(asm.name, asm.isa, Struct("none", ()))
    try:
        x = trial.vectors(chains)
        trial.vectors(max(trial.vectors_left - spare, 0))
        with trial.stream:
            _apply_all(trial, x, steps)
    except OutOfRegisters:
        return None
    return len(trial.stream)


def _through_the_stack(
    asm: Assembler, sums: Regs, steps: list[Function], chains: int, generals: list[Reg]
) -> None:
    (saved, counter), size = generals, asm.isa.vector_bytes
    asm.point_at_scratch(saved, "sums", asm.isa.registers * size)
    for i, total in enumerate(sums):
        VMOVAPS(at(saved, offset=i * size), total)
    with (
        asm.scope(freeing=sums),
        repeat(asm, "activate", len(sums) // chains, [(saved, chains * size)], counter),
    ):
        x, places = asm.vectors(chains), [at(saved, offset=i * size) for i in range(chains)]
        Lockstep(asm, chains)(VMOVAPS, x, places)
        _apply_all(asm, x, steps)
        Lockstep(asm, chains)(VMOVAPS, places, x)
    for i, total in enumerate(sums):
        VMOVAPS(total, at(saved, offset=i * size))

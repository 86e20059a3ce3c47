"""Finds, by reading alone, the callee-saved registers that a kernel does not give back."""

import re

from .figures import Profile
from .flow import Flow
from .machine_code import Instruction
from .registers import CALLEE_SAVED
from .statement import Statement

_DEEPEST = 64  # pushes; a loop that only pushes would be followed for ever

# On one path: the pushes not yet popped, the places that hold a caller's value, each with its
# register, and the registers that no longer hold theirs.
_State = tuple[int, frozenset[tuple[str, str]], frozenset[str]]


def unsaved_registers(profile: Profile) -> list[str]:
    """Those that are written, and not restored on some path to `ret`."""
    if profile.code is None:
        return []
    flow, instructions = Flow.of(profile.routine), profile.code.instructions
    statements = profile.routine.statements
    found: set[str] = set()
    start: _State = 0, frozenset(), frozenset()
    waiting, seen = [(0, start)] if flow.blocks else [], set()
    while waiting:
        if (step := waiting.pop()) in seen or abs(step[1][0]) > _DEEPEST:
            continue
        seen.add(step)
        block, state = step
        for i in flow.blocks[block]:
            state = _after(state, statements[i], instructions[i]) if i in instructions else state
            found.update(state[2] if statements[i].head == "ret" else ())
        waiting += [(target, state) for target in flow.successors[block]]
    return sorted(found)


def _after(state: _State, statement: Statement, instruction: Instruction) -> _State:
    depth, held, changed = state
    written = CALLEE_SAVED & instruction.written
    if not written and not instruction.on_stack:
        return state
    # What a push, a pop or a move saves or restores: its one operand that is a whole register.
    operands = statement.text.removeprefix(statement.head).replace(" ", "").split(",")
    register = next(iter(CALLEE_SAVED.intersection(operands)), "")
    depth += statement.head == "push"
    address = re.search(r"\[.*\]", statement.text) if statement.head == "mov" else None
    place = address[0] if address else f"push {depth}"
    depth -= statement.head == "pop"
    if register and statement.head in ("push", "pop", "mov") and instruction.on_stack:
        if (place, register) in held and written:
            return depth, held, changed - written
        if not written:
            held = frozenset(entry for entry in held if entry[0] != place)
            held |= {(place, register)} if register not in changed else set()
    return depth, held, changed | written

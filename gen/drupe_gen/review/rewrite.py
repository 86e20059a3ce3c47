"""Copies of a kernel under other names, for the checker: plain, or edited."""

from collections.abc import Iterable, Mapping, Sequence

from ..emit import assembly_file
from .listing import Routine
from .statement import parse


def lines_of(routine: Routine, symbol: str, edits: Mapping[int, str] | None = None) -> list[str]:
    """A line for each statement, as the global function `symbol`, with labels of its own."""
    local = {name: f".L{symbol}.{i}" for i, name in enumerate(routine.labels)}
    lines = []
    for place, statement in enumerate(routine.statements):
        if edits and place in edits:
            statement = parse(edits[place].lower() or "nop")
        if statement.kind in ("attribute", "section"):
            lines.append("")
        else:
            is_plain = local.keys().isdisjoint(statement.names)
            lines.append(statement.text if is_plain else statement.respelled(local))
    lines[routine.labels[routine.name]] += f" .globl {symbol}; {symbol}:"
    lines[0] = f".text; {lines[0]}"
    if routine.constants:
        lines[len(routine.code)] = f".section .rodata; {lines[len(routine.code)]}"
    return lines


def joined(copies: Iterable[Sequence[str]]) -> str:
    """One file for them all, which saves running the assembler for each."""
    return assembly_file("\n".join(lines) for lines in copies)

"""Copies of a kernel under other names, for the checker: plain, edited, or counting what runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..checker import Subject, Verdict
from ..emit import assembly_file
from .listing import Routine
from .loops import loops_of
from .statement import parse

OUTSIDE_LOOPS = "the code outside its loops"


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


@dataclass(frozen=True)
class Blocks:
    """A kernel's straight runs of instructions, each of which runs whole or not at all."""

    routine: Routine
    members: list[list[int]]  # each block's statements
    loops: list[int]  # the innermost that each lies in
    loop_names: list[str]

    @classmethod
    def of(cls, routine: Routine) -> "Blocks":
        members: list[list[int]] = [[]]
        for i, (_, statement) in enumerate(routine.code):
            members[-1] += [i] if statement.kind == "instruction" else []
            if statement.kind == "label" or statement.head.startswith(("j", "ret")):
                members.append([])
        members = [block for block in members if block]
        loops = loops_of(routine)
        homes = {i: number for number, loop in enumerate(loops, 1) for i in loop.own}
        names = [OUTSIDE_LOOPS, *(loop.name for loop in loops)]
        return cls(routine, members, [homes.get(block[0], 0) for block in members], names)

    def counting_copy(self, symbol: str) -> list[str]:
        """Defines runner.h's `counting` under that name. The counts leave the flags alone."""
        lines, table = lines_of(self.routine, f"{symbol}_kernel"), f".L{symbol}.blocks"
        for number, (first, *_) in enumerate(self.members):
            runs, saved = f"[rip + {table} + {16 * number}]", f"[rip + {table} - 8]"
            count = f"mov rax, {runs}; lea rax, [rax + 1]; mov {runs}, rax"
            lines[first] = f"mov {saved}, rax; {count}; mov rax, {saved}; {lines[first]}"
        lines.append(f".data; .p2align 3; .globl {symbol}; {symbol}:")
        lines.append(f".quad {symbol}_kernel, {table}, {len(self.members)}, 0; {table}:")
        sizes = map(len, self.members)
        return lines + [
            f".long 0, 0, {n}, {loop}" for n, loop in zip(sizes, self.loops, strict=True)
        ]

    def unexecuted(self, verdict: Verdict) -> dict[int, str]:
        """The instructions that no trial ran, as "LINE: TEXT", by line."""
        code, name = self.routine.code, self.routine.name
        return {
            code[i][0]: f"{code[i][0]}: {code[i][1].text.replace(f'.L{name}.', '.L')}"
            for block in verdict.unreached
            for i in self.members[block]
        }


def with_counting(subjects: Sequence[Subject], blocks: Mapping[str, Blocks]) -> list[Subject]:
    """The same subjects, whose verdicts will also say what never ran. `blocks` is by name."""
    symbols = [f"{subject.symbol}_counting" for subject in subjects]
    pairs = list(zip(subjects, symbols, strict=True))
    listing = joined(blocks[subject.name].counting_copy(symbol) for subject, symbol in pairs)
    return [replace(s, counting=symbol, more_listings=(listing,)) for s, symbol in pairs]

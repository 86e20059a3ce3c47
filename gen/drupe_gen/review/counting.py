"""A copy of a kernel that counts what runs, and the gaps that its counts show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..checker import Subject, Verdict
from .flow import Cycle, Flow
from .listing import Routine
from .loops import loops_of
from .rewrite import joined, lines_of

OUTSIDE_LOOPS = "the code outside its loops"

_NO_TURNS = 1  # runner.h's state of a loop's count
_NEXT_STATE = "0, 2, 3, 4, 4"


@dataclass(frozen=True)
class Blocks:
    """A kernel's straight runs of instructions, and its loops."""

    flow: Flow
    loops: list[int]  # the innermost that each block lies in
    loop_names: list[str]

    @classmethod
    def of(cls, routine: Routine) -> "Blocks":
        flow, loops = Flow.of(routine), loops_of(routine)
        homes = {i: number for number, loop in enumerate(loops, 1) for i in loop.own}
        names = [OUTSIDE_LOOPS, *(loop.name for loop in loops)]
        return cls(flow, [homes.get(block[0], 0) for block in flow.blocks], names)

    @property
    def routine(self) -> Routine:
        return self.flow.routine

    def required(self, subject: Subject, cycle: Cycle) -> set[int]:
        """The counts of turns that its family allows, and 0 if the code has a way round it."""
        counts = set(subject.turns_of(cycle.name).required)
        return counts if 0 in counts or not self.flow.can_skip(cycle) else {0, *counts}

    def counting_copy(self, subject: Subject, symbol: str) -> list[str]:
        """Defines runner.h's `counting` under that name. The counts leave the flags alone."""
        flow, lines = self.flow, lines_of(self.routine, f"{symbol}_kernel")
        blocks, turns, steps = (f".L{symbol}.{part}" for part in ("blocks", "turns", "steps"))
        places = (f"[rip + {blocks} + {16 * number}]" for number in range(len(flow.blocks)))
        counts = [f"mov rax, {runs}; lea rax, [rax + 1]; mov {runs}, rax; " for runs in places]
        saved, spare = f"[rip + {blocks} - 8]", f"[rip + {blocks} - 16]"

        def at_state(state: str, table: str, action: str) -> str:
            """In `action`, rax + rcx is the table's entry for that state."""
            entry = f"movzx eax, {state}; lea rcx, [rip + {table}]"
            return f"mov {spare}, rcx; {entry}; {action}; mov rcx, {spare}; "

        rows = []
        for number, cycle in enumerate(flow.cycles):
            place, outer = f"{turns} + {8 * number}", flow.around(cycle)
            state = f"byte ptr [rip + {place}]"
            if outer:  # each of its turns ends one count, and starts the next
                restart = f"mov byte ptr [rax + rcx], 1; mov {state}, {_NO_TURNS}"
                counts[outer.head] += at_state(state, f"{place} + 1", restart)
            for block in cycle.counted:
                counts[block] += at_state(state, steps, f"mov al, [rax + rcx]; mov {state}, al")
            wanted = sum(1 << count for count in self.required(subject, cycle))
            rows.append(f".byte 0, 0, 0, 0, 0, 0, {wanted}, {outer is None:d}")
        for (first, *_), count in zip(flow.blocks, counts, strict=True):
            lines[first] = f"mov {saved}, rax; {count}mov rax, {saved}; {lines[first]}"
        sizes = zip(map(len, flow.blocks), self.loops, strict=True)
        return [
            *lines,
            f".data; .p2align 3; .globl {symbol}; {symbol}:",
            f".quad {symbol}_kernel, {blocks}, {len(counts)}, {turns}, {len(rows)}",
            f".quad 0, 0; {blocks}:",
            *(f".long 0, 0, {size}, {loop}" for size, loop in sizes),
            f"{turns}: {'; '.join(rows)}",
            f"{steps}: .byte {_NEXT_STATE}",
        ]

    def unexecuted(self, verdict: Verdict) -> dict[int, str]:
        """The instructions that no trial ran, as "LINE: TEXT", by line."""
        code, name = self.routine.code, self.routine.name
        return {
            code[i][0]: f"{code[i][0]}: {code[i][1].text.replace(f'.L{name}.', '.L')}"
            for block in verdict.unreached
            for i in self.flow.blocks[block]
        }

    def missing_turns(self, verdict: Verdict) -> list[str]:
        """Says which loops lacked a required count. A kernel that failed has no counts."""
        return [
            f"the loop {cycle.name} never ran {_listed(missing)} turns"
            for cycle, had in zip(self.flow.cycles, verdict.turns, strict=False)
            if (missing := sorted(self.required(verdict.subject, cycle) - had))
        ]


def _listed(counts: list[int]) -> str:
    *others, last = ("3 or more" if count == 3 else str(count) for count in counts)
    return f"{', '.join(others)}{',' * (counts[-1] == 3)} or {last}" if others else last


def with_counting(subjects: Sequence[Subject], blocks: Mapping[str, Blocks]) -> list[Subject]:
    """The same subjects, whose verdicts will also say what never ran. `blocks` is by name."""
    pairs = [(subject, f"{subject.symbol}_counting") for subject in subjects]
    listing = joined(blocks[s.name].counting_copy(s, symbol) for s, symbol in pairs)
    return [replace(s, counting=symbol, more_listings=(listing,)) for s, symbol in pairs]

"""The loops of a kernel: each runs from a label to the last jump back to it."""

from dataclasses import dataclass

from .listing import Routine
from .registers import VECTORS


@dataclass(frozen=True, eq=False)
class Loop:
    name: str  # its label, without the kernel's name
    span: range  # its statements
    own: tuple[int, ...]  # those that no loop inside it has
    is_innermost: bool


def loops_of(routine: Routine) -> list[Loop]:
    """In the order of their labels."""
    spans: dict[str, range] = {}
    for end, statement in enumerate(routine.statements):
        if statement.head.startswith("j") and statement.names:
            start = routine.labels.get(statement.names[0], end)
            if start < end:
                spans[statement.names[0]] = range(start, end + 1)
    loops = []
    for label, span in sorted(spans.items(), key=lambda item: item[1].start):
        inner = [
            other for other in spans.values() if other.start > span.start and other[-1] in span
        ]
        own = tuple(sorted(set(span).difference(*inner)))
        loops.append(Loop(label.removeprefix(f".L{routine.name}."), span, own, not inner))
    return loops


def hot_loop(routine: Routine, loops: list[Loop]) -> Loop | None:
    """Of the innermost loops, one that the emitter aligned, and then the one with most to do."""
    statements = routine.statements

    def weight(loop: Loop) -> tuple[bool, bool, int]:
        vector_work = sum(not VECTORS.isdisjoint(statements[i].names) for i in loop.span)
        return loop.is_innermost, statements[loop.span.start - 1].kind == "align", vector_work

    return max(loops, key=weight, default=None)

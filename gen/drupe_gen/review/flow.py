"""A kernel's control flow: its straight blocks, the jumps between them, and its cycles."""

from dataclasses import dataclass
from functools import cached_property

from .listing import Routine


@dataclass(frozen=True, eq=False)
class Cycle:
    """A loop as it runs. Unlike loops.Loop, it may have blocks that lie after its last jump."""

    name: str  # its label, without the kernel's name
    head: int  # the block by which it is entered
    body: frozenset[int]
    counted: tuple[int, ...]  # blocks, one of which runs in each turn


@dataclass(frozen=True)
class Flow:
    routine: Routine
    blocks: list[list[int]]  # the statements of each; it runs whole or not at all
    starts: dict[str, int]  # the block that follows each label

    @classmethod
    def of(cls, routine: Routine) -> "Flow":
        blocks: list[list[int]] = []
        starts, is_open = {}, False
        for i, (_, statement) in enumerate(routine.code):
            if statement.kind == "label":
                starts[statement.names[0]], is_open = len(blocks), False
            elif statement.kind == "instruction":
                blocks += [] if is_open else [[]]
                blocks[-1].append(i)
                is_open = not statement.head.startswith(("j", "ret"))
        return cls(routine, blocks, starts)

    @cached_property
    def successors(self) -> list[list[int]]:
        found = []
        for number, block in enumerate(self.blocks):
            last = self.routine.statements[block[-1]]
            after = [] if last.head in ("jmp", "ret") else [number + 1]
            if last.head.startswith("j"):
                after += [self.starts[name] for name in last.names if name in self.starts]
            found.append([target for target in after if target < len(self.blocks)])
        return found

    @cached_property
    def cycles(self) -> list[Cycle]:
        """The natural loops: a jump makes one if every path to it has passed through its target."""
        predecessors: list[list[int]] = [[] for _ in self.blocks]
        latches: dict[int, list[int]] = {}
        for block, dominators in self._dominators().items():
            for target in self.successors[block]:
                predecessors[target].append(block)
                if dominators >> target & 1:
                    latches.setdefault(target, []).append(block)
        return [self._cycle(head, latches[head], predecessors) for head in sorted(latches)]

    def around(self, cycle: Cycle) -> Cycle | None:
        outer = (other for other in self.cycles if other is not cycle and cycle.head in other.body)
        return min(outer, key=lambda other: len(other.body), default=None)

    def can_skip(self, cycle: Cycle) -> bool:
        """Whether some path avoids it, through a turn of the loop around it or through a call."""
        outer = self.around(cycle)
        start = outer.head if outer else 0
        seen, waiting = {cycle.head}, [start]
        while waiting:
            if (block := waiting.pop()) not in seen:
                seen.add(block)
                after = self.successors[block]
                if not after or (outer and (start in after or not outer.body.issuperset(after))):
                    return True
                waiting += after
        return False

    def _dominators(self) -> dict[int, int]:
        """For each block that can be reached, a bit for each block that is on every path to it."""
        found = {0: 1} if self.blocks else {}
        waiting = set(found)
        while waiting:
            waiting.remove(block := min(waiting))
            for target in self.successors[block]:
                common = found.get(target, -1) & (found[block] | 1 << target)
                if common != found.get(target):
                    found[target] = common
                    waiting.add(target)
        return found

    def _cycle(self, head: int, latches: list[int], predecessors: list[list[int]]) -> Cycle:
        body, waiting = {head}, list(latches)
        while waiting:
            if (block := waiting.pop()) not in body:
                body.add(block)
                waiting += predecessors[block]
        # A loop that tests first passes its head once more than it turns.
        tests_first = all(len(self.successors[latch]) == 1 for latch in latches)
        labels = [label for label, block in self.starts.items() if block == head]
        last = self.routine.statements[self.blocks[latches[0]][-1]]
        label = next((name for name in labels if name in last.names), labels[-1])
        name = label.removeprefix(f".L{self.routine.name}.")
        return Cycle(name, head, frozenset(body), tuple(latches) if tests_first else (head,))

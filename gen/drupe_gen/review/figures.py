"""What a reviewer wants to know of a kernel, in numbers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .listing import Routine
from .machine_code import Instruction, MachineCode, decode
from .registers import CALLEE_SAVED, VECTORS

# Each figure's key in JSON, and its heading in a table.
HEADINGS = {
    "code_bytes": "bytes",
    "vector_registers": "vregs",
    "spills": "spills",
    "loop_instructions": "insns",
    "loop_fmas": "FMAs",
    "loop_loads": "loads",
    "loop_stores": "stores",
    "loop_cycles": "cycles",
    "fma_peak_share": "peak",
}
_RESOLUTION = 0.15  # cycles; two estimates that are this close may differ by rounding alone


@dataclass(eq=False)
class Profile:
    """A kernel with its machine code, which is None where there is no assembler."""

    routine: Routine
    code: MachineCode | None
    loop: range  # the hot loop's statements, from its label to its jump
    cycles: float | None = None  # for one iteration; mca.estimate fills these in
    fma_peak_share: float | None = None

    @property
    def loop_instructions(self) -> list[Instruction]:
        return _within(self.code, self.loop)

    @property
    def loop_width(self) -> str:
        """The widest vectors in the hot loop."""
        views = {token for i in self.loop for token in self.routine.statements[i].shape}
        return next((view for view in ("zmm", "ymm") if f"%{view}" in views), "xmm")

    def figures(self) -> dict[str, float | None]:
        figures: dict[str, float | None] = dict.fromkeys(HEADINGS)
        if self.code is None:
            return figures
        statements, loop = self.routine.statements, self.loop_instructions
        figures["code_bytes"] = self.code.size
        figures["vector_registers"] = len(VECTORS & {n for s in statements for n in s.names})
        figures["spills"] = sum(
            statements[i].head != "push" or CALLEE_SAVED.isdisjoint(statements[i].names)
            for i, instruction in self.code.instructions.items()
            if instruction.stores and instruction.on_stack
        )
        if loop:
            figures["loop_instructions"] = len(loop)
            figures["loop_fmas"] = sum(instruction.is_fma for instruction in loop)
            figures["loop_loads"] = sum(instruction.loads for instruction in loop)
            figures["loop_stores"] = sum(instruction.stores for instruction in loop)
        return figures | {"loop_cycles": self.cycles, "fma_peak_share": self.fma_peak_share}


def profile(routines: Iterable[Routine], place: str) -> dict[str, Profile]:
    routines = list(routines)
    codes = decode(routines, place)
    return {r.name: Profile(r, codes.get(r.name), _hot_loop(r)) for r in routines}


def cost_ratio(old: Profile, new: Profile) -> float | None:
    """The new hot loop's cost over the old one's: in cycles if known, else in instructions.

    Both are taken per vector stored, or else per multiplication, so that unrolling further does
    not count as slowing down.
    """
    loops = old.loop_instructions, new.loop_instructions
    if not all(loops):
        return None
    stores = [sum(i.stores and i.is_vector and not i.on_stack for i in loop) for loop in loops]
    products = [sum(i.is_multiply for i in loop) for loop in loops]
    work = next((counts for counts in (stores, products) if all(counts)), [1, 1])
    if old.cycles and new.cycles:
        cycles = new.cycles * work[0] / work[1]
        return cycles / old.cycles if abs(cycles - old.cycles) > _RESOLUTION else 1.0
    return len(loops[1]) / len(loops[0]) * work[0] / work[1]


def _within(code: MachineCode | None, span: range) -> list[Instruction]:
    instructions = code.instructions if code else {}
    return [instructions[i] for i in span if i in instructions]


def _loops(routine: Routine) -> Iterator[range]:
    for end, statement in enumerate(routine.statements):
        if statement.head.startswith("j") and statement.names:
            start = routine.labels.get(statement.names[0], end)
            if start < end:
                yield range(start, end + 1)


def _hot_loop(routine: Routine) -> range:
    """Of the innermost loops, one that the emitter aligned, and then the one with most to do."""
    loops, statements = list(_loops(routine)), routine.statements

    def weight(loop: range) -> tuple[bool, bool, int]:
        is_innermost = not any(o.start > loop.start and o.stop < loop.stop for o in loops)
        vector_work = sum(not VECTORS.isdisjoint(statements[i].names) for i in loop)
        return is_innermost, statements[loop.start - 1].kind == "align", vector_work

    return max(loops, key=weight, default=range(0))

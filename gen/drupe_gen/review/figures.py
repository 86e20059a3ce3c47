"""What a reviewer wants to know of a kernel, in numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .listing import Routine
from .loops import Loop, hot_loop, loops_of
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
    "work_cycles": "cycles/work",
    "fma_peak_share": "peak",
}
_RESOLUTION = 0.15  # cycles; two estimates that are this close may differ by rounding alone


@dataclass(eq=False)
class Profile:
    """A kernel with its machine code, which is None where there is no assembler."""

    routine: Routine
    code: MachineCode | None
    loops: list[Loop]
    hot: Loop | None
    # For one iteration of each loop; mca.estimate fills these in.
    cpu: str | None = None
    cycles: dict[Loop, float] = field(default_factory=dict)
    fma_peak_shares: dict[Loop, float] = field(default_factory=dict)

    @property
    def loop(self) -> range:
        """The hot loop's statements, from its label to its jump."""
        return self.hot.span if self.hot else range(0)

    def instructions(self, loop: Loop) -> list[Instruction]:
        """Those of the loop itself, without those of the loops in it."""
        instructions = self.code.instructions if self.code else {}
        return [instructions[i] for i in loop.own if i in instructions]

    def width(self, loop: Loop) -> str:
        """The widest vectors in the loop."""
        views = {token for i in loop.own for token in self.routine.statements[i].shape}
        return next((view for view in ("zmm", "ymm") if f"%{view}" in views), "xmm")

    def work(self, loop: Loop) -> dict[str, int]:
        """What an iteration does, in each unit that it has any of. The most telling comes first."""
        body = self.instructions(loop)
        counts = {
            "store": sum(i.stores and i.is_vector and not i.on_stack for i in body),
            "mul": sum(i.is_multiply for i in body),
            "turn": 1,
        }
        return {unit: count for unit, count in counts.items() if count}

    @property
    def unit(self) -> str | None:
        """The unit that the hot loop's work is counted in."""
        return shared_unit((self, self.hot)) if self.hot else None

    def loop_figures(self, loop: Loop, unit: str | None = None) -> dict[str, float | None]:
        body, cycles = self.instructions(loop), self.cycles.get(loop)
        work = self.work(loop)[unit or shared_unit((self, loop))]
        return {
            "loop_instructions": len(body),
            "loop_fmas": sum(instruction.is_fma for instruction in body),
            "loop_loads": sum(instruction.loads for instruction in body),
            "loop_stores": sum(instruction.stores for instruction in body),
            "loop_cycles": cycles,
            "work_cycles": cycles and round(cycles / work, 3),
            "fma_peak_share": self.fma_peak_shares.get(loop),
        }

    def figures(self, unit: str | None = None) -> dict[str, float | None]:
        figures: dict[str, float | None] = dict.fromkeys(HEADINGS)
        if self.code is None:
            return figures
        statements = self.routine.statements
        figures["code_bytes"] = self.code.size
        figures["vector_registers"] = len(VECTORS & {n for s in statements for n in s.names})
        figures["spills"] = sum(
            statements[i].head != "push" or CALLEE_SAVED.isdisjoint(statements[i].names)
            for i, instruction in self.code.instructions.items()
            if instruction.stores and instruction.on_stack
        )
        return figures | (self.loop_figures(self.hot, unit) if self.hot else {})


def profile(routines: Iterable[Routine], place: str) -> dict[str, Profile]:
    routines = list(routines)
    codes = decode(routines, place)
    return {
        routine.name: Profile(routine, codes.get(routine.name), loops, hot_loop(routine, loops))
        for routine in routines
        for loops in [loops_of(routine)]
    }


def paired_loops(old: Profile, new: Profile) -> list[tuple[Loop, Loop]]:
    """Loops of the same name, or else, if each side has as many left, in the same place."""
    named = {loop.name: loop for loop in old.loops}
    pairs = [(named.pop(loop.name), loop) for loop in new.loops if loop.name in named]
    rest = [loop for loop in new.loops if all(loop is not pair[1] for pair in pairs)]
    return pairs + (list(zip(named.values(), rest, strict=True)) if len(rest) == len(named) else [])


def shared_unit(*loops: tuple[Profile, Loop]) -> str:
    """The unit of work that those loops are compared in."""
    first, *others = (side.work(loop) for side, loop in loops)
    return next(unit for unit in first if all(unit in other for other in others))


def cost_ratio(old: Profile, new: Profile, before: Loop, after: Loop) -> float | None:
    """The new loop's cost over the old one's: in cycles if known, else in instructions.

    Both are taken per vector stored, or else per multiplication, so that unrolling further does
    not count as slowing down.
    """
    loops = old.instructions(before), new.instructions(after)
    if not all(loops):
        return None
    unit = shared_unit((old, before), (new, after))
    work = old.work(before)[unit], new.work(after)[unit]
    if before in old.cycles and after in new.cycles:
        was, cycles = old.cycles[before], new.cycles[after] * work[0] / work[1]
        return cycles / was if abs(cycles - was) > _RESOLUTION else 1.0
    return len(loops[1]) / len(loops[0]) * work[0] / work[1]

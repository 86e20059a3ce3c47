"""What a call did, step by step, and the tables that show it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._fields import Fields
from .._library import check, ffi, lib
from ..graph.planning.plan import Plan
from ..program.dims import Atom, Number
from ..program.dtypes import LIBRARY_NAMES
from ..program.formulas import evaluate, formula_of
from ..program.records import FIRST_REGISTER
from ..program.steps import Step
from .executable import real_of


class Event(NamedTuple):
    """One step of one call."""

    name: str  # of its first node
    ops: tuple[str, ...]  # the operators that it computes
    kind: str  # the primitive and its implementation, or "fallback"
    tensors: str  # the dtypes and shapes that it reads and writes
    seconds: float
    flops: int = 0
    reason: str | None = None  # why it runs outside the library, if it does

    @property
    def title(self) -> str:
        return f"{' + '.join(self.ops)} [{self.kind}]"


def tensors_text(*sides: Sequence[tuple[str, Sequence[int]]]) -> str:
    """Such as "1x8x4x4, i8 16x8 -> 1x16x4x4", from dtypes and shapes. f32 goes without saying."""

    def text(dtype: str, shape: Sequence[int]) -> str:
        return ("" if dtype in ("f32", "float32") else f"{dtype} ") + "x".join(map(str, shape))

    return " -> ".join(", ".join(text(*tensor) or "scalar" for tensor in side) for side in sides)


def event_of(step: Step, kind: str, seconds: float, value: Callable[[Number], Any]) -> Event:
    """`value` gives what to show for a size."""
    read: list[Any] = []
    written: list[Any] = []
    for name, tensor in step.arguments().items():
        if "bias" not in name:
            shown = str(LIBRARY_NAMES[tensor.dtype]), [*map(value, tensor.shape or (1,))]
            (written if name.startswith("dst") else read).append(shown)
    ops, tensors = tuple(node.op for node in step.origins), tensors_text(read, written)
    return Event(step.origins[0].name, ops, kind, tensors, seconds, value(step.flops()))


def events_of(plan: Plan, runner: Any) -> list[Event]:
    """Of the program that the runner has just run."""

    def of_symbol(atom: Atom) -> int | float:
        bits = runner.registers[plan.registers.of_atom(atom) - FIRST_REGISTER]
        return real_of(bits) if atom.dim is None else bits

    def value(size: Number) -> Any:
        return evaluate(formula_of(size, of_symbol), ())

    events = []
    for index, (step, record) in enumerate(zip(plan.steps, plan.program.steps, strict=True)):
        primitive = runner.primitives[record.fields[0]]
        if lib.drupe_primitive_arg_count(primitive):  # or else it had nothing to write
            impl = ffi.string(lib.drupe_primitive_impl(primitive)).decode()
            events.append(event_of(step, f"{step.KIND} {impl}", runner.seconds[index], value))
    return events


def table(rows: list[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def explanation(events: list[Event]) -> str:
    rows: list[tuple[str, ...]] = [
        (
            str(index),
            event.title,
            event.tensors,
            event.name + (f": {event.reason}" if event.reason else ""),
        )
        for index, event in enumerate(events)
    ]
    outside = sum(event.reason is not None for event in events)
    return f"{len(events)} steps, {outside} of them fallbacks\n{table(rows)}".rstrip()


class Profile(Fields):
    """Each step with its time. It prints as a table."""

    steps: tuple[Event, ...]
    peak: float  # GFLOP/s of nothing but FMAs, on the threads in use

    @classmethod
    def of(cls, runs: list[list[Event]]) -> "Profile":
        peak = ffi.new("double *")
        check(lib.drupe_measure_peak(peak))
        alike = [run for run in runs if len(run) == len(runs[0])]  # a random model may branch
        steps = [
            same[0]._replace(seconds=min(event.seconds for event in same))
            for same in zip(*alike, strict=True)
        ]
        return cls(tuple(steps), peak[0])

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def share_of_peak(self, step: Event) -> float:
        """Counts the direct algorithm's arithmetic, so a cleverer one can pass 1."""
        return step.flops / (step.seconds * self.peak * 1e9) if step.seconds else 0.0

    def __repr__(self) -> str:
        total = self.seconds or 1.0
        rows: list[tuple[str, ...]] = [("", "    ms", " time", "peak", "step", "tensors", "name")]
        by_op: dict[str, float] = defaultdict(float)
        for index, step in enumerate(self.steps):
            by_op[next((op for op in step.ops if op != "Pad"), "Pad")] += step.seconds
            times = f"{step.seconds * 1e3:6.3f}", f"{step.seconds / total:5.1%}"
            peak = f"{self.share_of_peak(step):4.0%}" if step.flops else ""
            rows.append((str(index), *times, peak, step.title, step.tensors, step.name))
        most = sorted(by_op, key=by_op.__getitem__, reverse=True)
        shares = ", ".join(f"{op} {by_op[op] / total:.1%}" for op in most)
        summary = f"{self.seconds * 1e3:.3f} ms, at a peak of {self.peak:.0f} GFLOP/s: {shares}"
        return f"{table(rows)}\n{summary}"

"""Runs changed kernels in the checker: both sides against the twin, and then each loop's time.

Only this executes what another revision holds.
"""

import shlex
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..checker import Checker, Subject, Timing, Verdict, bochs
from ..checkout import shipped_root
from .checking import select
from .compare import Change, LoopTime, Measurement, Report
from .counting import Blocks, with_counting
from .declarations import declarations
from .rewrite import joined, lines_of
from .sources import Snapshot

_RETRIES = 2


class _Side:
    """One snapshot's copies of the changed kernels, by their names in the report."""

    def __init__(self, snapshot: Snapshot, names: set[str], prefix: str, work: Path) -> None:
        chosen = select(snapshot.listings, lambda name: name.lower() in names, snapshot.place)
        self.source = snapshot.source
        self.declared = declarations(snapshot, work / prefix)
        sound = [s for s in chosen.subjects if not chosen.routines[s.name].undefined]
        listing = joined(lines_of(chosen.routines[s.name], f"{prefix}_{s.name}") for s in sound)
        copies = [
            replace(s, listing=listing, symbol=f"{prefix}_{s.name}", adapter=self._adapter(s))
            for s in sound
        ]
        self.blocks = {s.name: Blocks.of(chosen.routines[s.name]) for s in sound}
        self.subjects = {s.name.lower(): s for s in with_counting(copies, self.blocks)}
        self.verdicts: dict[str, Verdict] = {}

    def _adapter(self, subject: Subject) -> str:
        return self.declared[subject.name].adapter if subject.name in self.declared else ""

    def check(self, checker: Checker, names: Sequence[str]) -> None:
        names = [name for name in names if name in self.subjects]
        verdicts = checker.check([self.subjects[name] for name in names])
        self.verdicts = dict(zip(names, verdicts, strict=True))

    def blocks_of(self, name: str) -> Blocks:
        return self.blocks[self.subjects[name].name]

    def is_current(self, name: str) -> bool:
        return name not in self.declared or self.declared[name].is_current


def measure(report: Report) -> None:
    """Gives each kernel that is not merely renamed its `measurement`."""
    changes = {c.name: c for c in report.changes if c.status != "cosmetic"}
    if not changes:
        return
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        old = _Side(report.old, set(changes), "old", work)
        new = _Side(report.new, set(changes), "new", work)
        obstacles = {name: _obstacle(c, new.subjects.get(name)) for name, c in changes.items()}
        runnable = [name for name in changes if not obstacles[name]]
        found = {name: Measurement(detail=obstacles[name]) for name in changes}
        if runnable:
            checker = Checker(shipped_root() / "templates", work)
            old.check(checker, runnable)
            new.check(checker, runnable)
            found |= {name: _checked(changes[name], old, new) for name in runnable}
            timed = [name for name in runnable if found[name].agrees and not found[name].detail]
            for name, loops in _time(checker, timed, old, new).items():
                found[name] = _with_times(found[name], loops)
    for name, change in changes.items():
        change.measurement = found[name]


def _obstacle(change: Change, subject: Subject | None) -> str:
    if change.new is None:
        return "only the old side has it"
    if change.new.routine.undefined:
        return "it refers to a name that it does not define"
    if subject is None:
        return "no family declares it, so its arguments are unknown"
    if not subject.runs_natively and not bochs.is_at_hand(needs_features=bool(subject.features)):
        return "this CPU cannot run it; `drupe check --get-bochs` fetches an emulator"
    return ""


def _checked(change: Change, old: _Side, new: _Side) -> Measurement:
    name = change.name
    before, after = old.verdicts.get(name), new.verdicts[name]
    if after.fault and not new.is_current(name) and (before is None or before.fault):
        return Measurement(None, "its contract is not this Drupe's: use that revision's own drupe")
    found = Measurement(
        False, old_ulps=before.worst_ulps if before else None, new_ulps=after.worst_ulps
    )
    if after.fault:
        options = [f"--from={new.source}"] if new.source else []
        replay = shlex.join(["drupe", "check", *options, after.subject.name])
        detail = f"the new kernel {after.fault}"
        return replace(
            found, detail=detail, is_wrong=True, arguments=after.arguments, replay=replay
        )
    edited = {row.number for h in change.hunks for b in h.blocks if not b.is_same for row in b.new}
    never = new.blocks_of(name).unexecuted(after)
    found = replace(
        found,
        unexecuted=tuple(never[line] for line in never if line in edited or change.old is None),
        missing_turns=tuple(new.blocks_of(name).missing_turns(after)),
    )
    if before and before.fault.startswith(("differs", "exceeds")) and old.is_current(name):
        return replace(found, detail=f"results differ: the old kernel {before.fault}")
    if before is None:
        why = "the old side cannot be run" if change.old else "only the new side has it"
    elif before.fault:
        why = "the old kernel fails this Drupe's check"
    elif before.subject.source != after.subject.source:
        why = "the two are compiled for different work"
    else:
        why = "this CPU cannot run it, so it was emulated" if after.is_emulated else ""
    return replace(found, agrees=True, detail=why)


def _time(
    checker: Checker, names: Sequence[str], old: _Side, new: _Side
) -> dict[str, dict[str, LoopTime]]:
    """A loop counts as slower only if it is so again, with the code at other addresses."""
    best: dict[str, dict[str, LoopTime]] = {name: {} for name in names}
    for attempt in range(1 + _RETRIES):
        if attempt:
            names = [name for name in names if any(t.is_slower for t in best[name].values())]
        for name, time in _time_once(checker, names, old, new, attempt):
            known = best[name].get(time.loop)
            if known is None or (known.is_slower and time.ratio < known.ratio):
                best[name][time.loop] = time
    return best


def _time_once(
    checker: Checker, names: Sequence[str], old: _Side, new: _Side, attempt: int
) -> list[tuple[str, LoopTime]]:
    # A loop that only the old side has may have been a fast path, so its arguments are timed too.
    lost = [n for n in names if set(old.blocks_of(n).loop_names) - set(new.blocks_of(n).loop_names)]
    found = []
    for side, other, chosen in ((new, old, names), (old, new, lost)):
        subjects, rivals = (_placed(it, chosen, attempt) for it in (side, other))
        for name, verdict in zip(chosen, checker.time(subjects, rivals), strict=True):
            for number, timing in verdict.timings.items():
                loop = side.blocks_of(name).loop_names[number]
                if side is new or loop not in new.blocks_of(name).loop_names:
                    found.append((name, _loop_time(loop, timing, is_new=side is new)))
    return found


def _placed(side: _Side, names: Sequence[str], attempt: int) -> list[Subject]:
    """Fresh copies. Both sides start at the same place in a page, which each attempt moves."""
    subjects = [side.subjects[name] for name in names]
    copies = []
    for name, subject in zip(names, subjects, strict=True):
        copies.append([f".text; .p2align 12; .skip {64 + 1344 * attempt}"])
        copies.append(lines_of(side.blocks_of(name).routine, subject.symbol))
    listing = joined(copies)
    return [replace(subject, listing=listing) for subject in subjects]


def _loop_time(loop: str, timing: Timing, is_new: bool) -> LoopTime:
    rounds = [pair[::-1] if is_new else pair for pair in timing.rounds]
    low, ratio, high = statistics.quantiles([after / before for before, after in rounds])
    before, after = (statistics.median(times) for times in zip(*rounds, strict=True))
    return LoopTime(loop, timing.share, before, after, ratio, (high - low) / 2)


def _with_times(checked: Measurement, loops: Mapping[str, LoopTime]) -> Measurement:
    if not loops:
        return replace(checked, detail="a side failed on the longer arguments that are timed")
    worst = max(loops.values(), key=lambda time: (time.is_slower, time.ratio - time.spread))
    return replace(
        checked,
        old_ns=worst.old_ns,
        new_ns=worst.new_ns,
        ratio=worst.ratio,
        spread=worst.spread,
        loops=tuple(loops.values()),
    )

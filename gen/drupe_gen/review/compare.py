"""Compares two snapshots, kernel by kernel."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal

from . import mca
from .convention import unsaved_registers
from .figures import Profile, cost_ratio, paired_loops, profile, shared_unit
from .hunks import Hunk, diff_assembly, diff_text
from .listing import Routine
from .loops import Loop
from .machine_code import find_assembler
from .registers import bank
from .renaming import Renames, consistent_renames, objection, spell
from .sources import Snapshot

Status = Literal["changed", "removed", "added", "cosmetic"]
STATUSES: tuple[Status, ...] = ("changed", "removed", "added", "cosmetic")

# What `--fail-on` takes. All but the last are regressions.
Finding = Literal["wrong", "slower", "spills", "untested"]
FINDINGS: tuple[Finding, ...] = ("wrong", "slower", "spills", "untested")

NO_ASSEMBLER = "GNU as was not found, so there are no figures: install binutils."
TOLERANCE = 0.03  # a smaller change of speed is not called one
_MOST_LOOPS = 3  # to name among a kernel's regressions


@dataclass(frozen=True)
class LoopTime:
    """Both sides' time on the arguments that spend the most in one loop: medians, for one call."""

    loop: str
    share: float  # of the instructions executed, that were the loop's
    old_ns: float
    new_ns: float
    ratio: float  # the median of new over old, round by round
    spread: float  # half the range of the middle half of those ratios

    @property
    def is_slower(self) -> bool:
        return self.ratio - 1 > TOLERANCE + self.spread


@dataclass(frozen=True)
class Measurement:
    """What running both sides showed. The times are those of the worst of `loops`."""

    agrees: bool | None = None  # None if it could not be measured
    detail: str = ""  # why not, or how the results differ, or why it was not timed
    old_ns: float | None = None
    new_ns: float | None = None
    ratio: float | None = None
    spread: float = 0
    loops: tuple[LoopTime, ...] = ()
    unexecuted: tuple[str, ...] = ()  # changed instructions that no trial ran, as "LINE: TEXT"
    missing_turns: tuple[str, ...] = ()  # counts that the new side's loops never had
    old_ulps: float | None = None  # the worst error of a function that has a bound; see Verdict
    new_ulps: float | None = None
    is_wrong: bool = False  # the new side, that is: sides also differ if the old one was
    arguments: str = ""  # of the call that failed
    replay: str = ""  # the command that repeats it

    @property
    def margin(self) -> float:
        """How far from 1 the ratio must be to mean something."""
        return TOLERANCE + self.spread


@dataclass(eq=False)
class Change:
    name: str
    status: Status
    old: Profile | None
    new: Profile | None
    ways: tuple[str, ...] = ()
    renames: Renames = field(default_factory=dict)
    hunks: list[Hunk] = field(default_factory=list)
    measurement: Measurement | None = None

    @property
    def routine(self) -> Routine:
        return next(side.routine for side in (self.new, self.old) if side)

    @cached_property
    def unit(self) -> str | None:
        """The unit of work in which both sides' hot loops are rated."""
        loops = [(side, side.hot) for side in (self.old, self.new) if side and side.hot]
        return shared_unit(*loops) if loops else None

    @cached_property
    def unsaved(self) -> list[str]:
        """Callee-saved registers that the new side alone fails to restore."""
        found = unsaved_registers(self.new) if self.new and self.status != "cosmetic" else []
        known = unsaved_registers(self.old) if found and self.old else []
        return [register for register in found if register not in known]

    @cached_property
    def before(self) -> dict[str, float | None]:
        return self.old.figures(self.unit) if self.old else {}

    @cached_property
    def after(self) -> dict[str, float | None]:
        return self.new.figures(self.unit) if self.new else {}

    @cached_property
    def cost_ratios(self) -> dict[Loop, float]:
        """For the new side's hot loop, and for each of its innermost loops that changed."""
        if self.status != "changed" or not self.old or not self.new:
            return {}
        pairs = _loops_to_rate(self.old, self.new)
        ratios = {after: cost_ratio(self.old, self.new, before, after) for before, after in pairs}
        return {loop: ratio for loop, ratio in ratios.items() if ratio}

    @property
    def cost_ratio(self) -> float | None:
        return self.cost_ratios.get(self.new.hot) if self.new and self.new.hot else None

    @property
    def faults(self) -> list[str]:
        """Signs that the new kernel is wrong."""
        known = self.old.routine.undefined if self.old else []
        undefined = self.new.routine.undefined if self.new else []
        faults = [f"{name} is not defined" for name in undefined if name not in known]
        faults += [
            f"writes the callee-saved {name}, and does not restore it" for name in self.unsaved
        ]
        if self.measurement and self.measurement.is_wrong:
            faults.append(self.measurement.detail)
        return faults

    @property
    def regressions(self) -> list[str]:
        return self.faults + self.slowdowns + self.new_spills

    @property
    def lacks_run(self) -> bool:
        """Whether it has new code whose results were never compared."""
        has_run = self.measurement and self.measurement.agrees is not None
        return self.status in ("changed", "added") and not has_run

    @property
    def findings(self) -> list[Finding]:
        run = self.measurement
        is_untested = self.lacks_run or (run and (run.unexecuted or run.missing_turns))
        signs = self.faults, self.slowdowns, self.new_spills, is_untested
        return [finding for finding, sign in zip(FINDINGS, signs, strict=True) if sign]

    @property
    def slowdowns(self) -> list[str]:
        found = []
        times = {time.loop: time for time in self.measurement.loops} if self.measurement else {}
        for time in sorted(times.values(), key=lambda time: -time.ratio)[:_MOST_LOOPS]:
            if time.is_slower:
                found.append(f"runs {time.ratio - 1:.0%} longer in {time.loop}")
        for loop, ratio in sorted(self.cost_ratios.items(), key=lambda it: -it[1])[:_MOST_LOOPS]:
            # A clock that rules out a slowdown outweighs a model.
            clock = times.get(loop.name)
            is_cleared = clock and clock.ratio + clock.spread < 1 + TOLERANCE
            if self.new and ratio - 1 > TOLERANCE and not is_cleared:
                unit = "estimated cycles" if loop in self.new.cycles else "instructions"
                which = "hot loop" if loop is self.new.hot else f"loop {loop.name}"
                found.append(f"{which} takes {ratio - 1:.0%} more {unit}")
        return found

    @property
    def new_spills(self) -> list[str]:
        before, after = self.before.get("spills"), self.after.get("spills")
        is_more = before is not None and after is not None and after > before
        return [f"spills rise from {before} to {after}"] if is_more else []

    @property
    def rank(self) -> tuple[object, ...]:
        """Sorts the worst first."""
        ratio = (self.measurement and self.measurement.ratio) or self.cost_ratio or 1
        is_fine = not self.regressions
        order = STATUSES.index(self.status)
        return not self.faults, is_fine, order, 0 if is_fine else -ratio


@dataclass(frozen=True)
class Group:
    """Kernels that changed in the same way, the worst first."""

    status: Status
    summary: str
    changes: list[Change]

    @property
    def verdict(self) -> str:
        return "regressed" if self.changes[0].regressions else self.status


@dataclass(frozen=True)
class TemplateChange:
    name: str
    status: Status
    hunks: list[Hunk]


@dataclass(frozen=True)
class Report:
    old: Snapshot
    new: Snapshot
    changes: list[Change]
    identical: int
    templates: list[TemplateChange]
    cpu: str | None  # the one whose cycles are estimated
    notes: list[str]

    @property
    def has_changes(self) -> bool:
        """In a kernel; or, between compiled models, in any file."""
        is_model = not self.new.text_folder
        return any(c.status != "cosmetic" for c in self.changes) or (
            is_model and bool(self.templates)
        )

    def groups(self) -> list[Group]:
        groups: dict[object, Group] = {}
        for change in sorted(self.changes, key=lambda c: (c.rank, natural(c.name))):
            # Regressions have groups of their own, or those that follow them would come too late.
            key = change.status, change.ways, bool(change.regressions)
            group = groups.setdefault(key, Group(change.status, "; ".join(change.ways), []))
            group.changes.append(change)
        # Among equals, the odd one out deserves a look before the crowd.
        return sorted(groups.values(), key=lambda g: (g.changes[0].rank, len(g.changes)))


def natural(name: str) -> list[str]:
    """A sort key that puts 6x8 before 6x16."""
    return [part.zfill(9) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def matches(name: str, glob: str) -> bool:
    return fnmatchcase(name, glob.strip().lower())


def compare(old: Snapshot, new: Snapshot, pattern: str = "*", cpu: str | None = None) -> Report:
    """Compares the kernels whose names match the glob `pattern`."""
    before, after = old.routines, new.routines
    names = [name for name in before | after if matches(name, pattern)]
    differing = [name for name in names if _text(before.get(name)) != _text(after.get(name))]
    with ThreadPoolExecutor() as pool:  # the assembler and llvm-mca work while Python does
        olds, news = pool.map(_profiles, (old, new), (differing, differing))
        loops = [(side, side.hot) for side in (*olds.values(), *news.values())]
        for name in olds.keys() & news.keys():
            for pair in _loops_to_rate(olds[name], news[name]):
                loops += zip((olds[name], news[name]), pair, strict=True)
        estimate = pool.submit(mca.estimate, loops, cpu)
        changes = [c for name in differing if (c := _change(name, olds.get(name), news.get(name)))]
        cpu, gaps = estimate.result()

    notes = [*old.notes, *new.notes]
    notes += [NO_ASSEMBLER] if differing and find_assembler() is None else []
    notes += [] if names else [f"No kernel matches {pattern!r}."]
    templates = _template_changes(old, new)
    return Report(old, new, changes, len(names) - len(changes), templates, cpu, notes + gaps)


def _profiles(snapshot: Snapshot, names: list[str]) -> dict[str, Profile]:
    routines = snapshot.routines
    return profile((routines[name] for name in names if name in routines), snapshot.place)


def _loops_to_rate(old: Profile, new: Profile) -> list[tuple[Loop, Loop]]:
    """An outer loop's own code is mostly branches that few calls take, so only a clock rates it."""
    pairs = [
        (before, after)
        for before, after in paired_loops(old, new)
        if after.is_innermost
        and after is not new.hot
        and [i.att for i in old.instructions(before)] != [i.att for i in new.instructions(after)]
    ]
    return pairs + ([(old.hot, new.hot)] if old.hot and new.hot else [])


def _text(routine: Routine | None) -> list[str] | None:
    return [statement.text for statement in routine.statements] if routine else None


def _change(name: str, old: Profile | None, new: Profile | None) -> Change | None:
    if old is None or new is None:
        return Change(name, "added" if new else "removed", old, new)
    renames = consistent_renames(old, new)
    reason = None if renames is None else objection(old, new, renames)
    if renames is not None and reason is None:
        kinds = {"labels" if bank(source) == "label" else "registers" for source in renames}
        kinds |= {"labels"} if old.routine.labels.keys() != new.routine.labels.keys() else set()
        ways = (f"{' and '.join(sorted(kinds, reverse=True))} renamed",)
        return Change(name, "cosmetic", old, new, ways, spell(renames, old)) if kinds else None
    diff = diff_assembly(old, new, may_rename=reason is None)
    why = (f"renamed, but {reason}",) if reason else diff.ways
    return Change(name, "changed", old, new, why, spell(diff.renames, old), diff.hunks)


def _template_changes(old: Snapshot, new: Snapshot) -> list[TemplateChange]:
    if any(not side.templates and not side.commit for side in (old, new)):
        return []  # a bare folder of listings says nothing of the templates
    changes = []
    for name in sorted(old.templates | new.templates):
        before, after = old.templates.get(name), new.templates.get(name)
        if before != after:
            status: Status = (
                "added" if before is None else "removed" if after is None else "changed"
            )
            changes.append(TemplateChange(name, status, diff_text(before or "", after or "")))
    return changes

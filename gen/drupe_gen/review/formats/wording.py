"""The phrases and cells that the formats share."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..compare import STATUSES, TOLERANCE, Change, Measurement, Report
from ..figures import HEADINGS
from ..hunks import short

Tone = Literal["", "better", "worse"]

LEGEND = (
    "vregs: vector registers. spills: stores to the stack. "
    "insns to stores: one iteration of the hot loop"
)
_MOST_RENAMES = 12
_MOST_INSTRUCTIONS = 4
_MOST_REPLAYS = 3
_ESTIMATES = ("work_cycles", "fma_peak_share")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Cell(NamedTuple):
    text: str
    is_changed: bool = False
    tone: Tone = ""


def printable(text: str) -> str:
    """One line, with no character that could drive a terminal or reorder what is shown."""
    return _CONTROL.sub("\ufffd", text)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def tally(report: Report) -> str:
    counts = Counter(change.status for change in report.changes)
    parts = [f"{counts[status]} {status}" for status in STATUSES if counts[status]]
    text = ", ".join([*(parts or ["no kernel changed"]), f"{report.identical} identical"])
    if regressions := sum(bool(change.regressions) for change in report.changes):
        text += f"; {count(regressions, 'regression')}"
    noun = "template" if report.new.text_folder else "other file"
    return text + (f"; {count(len(report.templates), noun)}" if report.templates else "")


def legend(cpu: str | None) -> str:
    estimate = (
        ". cycles/work: for each vector that it stores, or else for each multiplication. "
        f"That and the share of FMA peak are llvm-mca's estimates for {cpu}"
    )
    return f"{LEGEND}{estimate if cpu else ''}."


def number(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    styles = {"fma_peak_share": ".0%", "loop_cycles": ".1f", "work_cycles": ".2f"}
    return format(value, styles.get(key, ""))


def figure(key: str, values: Sequence[float | None], unit: str | None) -> str:
    """One side's, or both as old→new if they differ. Cycles for a unit of work name the unit."""
    text = "→".join(dict.fromkeys(number(key, value) for value in values))
    return f"{text}/{unit}" if key == "work_cycles" and any(values) else text


def columns(cpu: str | None) -> list[str]:
    """An iteration's cycles are left out: they also change with how far its loop is unrolled."""
    return [key for key in HEADINGS if key != "loop_cycles" and (cpu or key not in _ESTIMATES)]


def headings(report: Report) -> list[str]:
    runs = [change.measurement for change in report.changes if change.measurement]
    more = ["worst ulp"] * any(map(_has_ulps, runs)) + ["measured"] * bool(runs)
    return [HEADINGS[key] for key in columns(report.cpu)] + more


def cells(report: Report, change: Change) -> list[Cell]:
    """A kernel's figures under `headings`."""
    row = []
    for key in columns(report.cpu):
        text = figure(
            key, [side[key] for side in (change.before, change.after) if side], change.unit
        )
        row.append(Cell(text, True, _tone(change, key)) if "→" in text else Cell(text))
    more = {"worst ulp": _ulps, "measured": _measured}
    return row + [more[heading](change) for heading in headings(report)[len(row) :]]


def renames(change: Change) -> str:
    """Such as 'ymm0↔ymm1, r8→r9'."""
    mapping = change.renames
    pairs = [
        short(f"{source}{'↔' if mapping.get(target) == source else '→'}{target}", change.name)
        for source, target in sorted(mapping.items(), key=lambda pair: pair[0].startswith("."))
        if mapping.get(target) != source or source < target
    ]
    more = len(pairs) - _MOST_RENAMES
    return ", ".join(pairs[:_MOST_RENAMES]) + (f" and {more} more" if more > 0 else "")


def measuring(report: Report) -> list[str]:
    """What --measure found, and plainly what it could not do."""
    measured = {c.name: c.measurement for c in report.changes if c.measurement}
    if not measured:
        return []
    verdicts = Counter(measurement.agrees for measurement in measured.values())
    ran = count(verdicts[True] + verdicts[False], "kernel")
    lines = [f"Ran {ran} in the checker: results agree in {verdicts[True]}."]
    gaps: dict[str, list[str]] = {}
    for name, measurement in measured.items():
        if measurement.agrees is not False and measurement.detail:
            what = "timed" if measurement.agrees else "measured"
            gaps.setdefault(f"Not {what} ({measurement.detail})", []).append(name)
    lines += [f"{gap}: {', '.join(names)}." for gap, names in gaps.items()]
    wrong = [(name, run) for name, run in measured.items() if run.is_wrong]
    for name, run in wrong[:_MOST_REPLAYS]:
        lines.append(f"To repeat the failure of {name}: {run.replay}")
        lines += [f"Its arguments: {run.arguments}."] if run.arguments else []
    for name, run in measured.items():
        if run.agrees is False and not run.is_wrong:
            lines.append(f"Mended, in {name}: {run.detail}.")
        if run.missing_turns:
            lines.append(f"Not fully tried, in {name}: {'; '.join(run.missing_turns)}.")
    return lines + [
        f"Changed but never executed, in {name}: {instructions(measurement.unexecuted)}."
        for name, measurement in measured.items()
        if measurement.unexecuted
    ]


def instructions(lines: Sequence[str]) -> str:
    """The first few of some "LINE: TEXT"."""
    more = len(lines) - _MOST_INSTRUCTIONS
    shown = "; ".join(f"line {line}" for line in lines[:_MOST_INSTRUCTIONS])
    return shown + (f"; and {more} more" if more > 0 else "")


def tone_of(ratio: float | None, margin: float = TOLERANCE) -> Tone:
    if ratio is None or abs(ratio - 1) <= margin:
        return ""
    return "worse" if ratio > 1 else "better"


def _tone(change: Change, key: str) -> Tone:
    before, after = change.before[key], change.after[key]
    if key == "spills" and before is not None and after is not None:
        return "worse" if after > before else "better"
    return tone_of(change.cost_ratio) if key in _ESTIMATES else ""


def _has_ulps(run: Measurement) -> bool:
    return run.old_ulps is not None or run.new_ulps is not None


def _ulps(change: Change) -> Cell:
    """The twin is within half an ulp, so nothing finer is known of a kernel that equals it."""
    run = change.measurement
    if run is None or not _has_ulps(run):
        return Cell("-")
    sides = [run.old_ulps, run.new_ulps] if change.old else [run.new_ulps]
    texts = ["-" if ulps is None else f"{ulps:.2f}" if ulps else "≤0.5" for ulps in sides]
    if texts[0] == texts[-1]:
        return Cell(texts[0])
    is_better = run.new_ulps is not None and (run.old_ulps is None or run.new_ulps < run.old_ulps)
    return Cell("→".join(texts), True, "better" if is_better else "worse")


def _measured(change: Change) -> Cell:
    measurement = change.measurement
    if measurement is None or measurement.agrees is None:
        return Cell("not run" if measurement else "-")
    if measurement.ratio is None:
        if measurement.agrees:
            return Cell("agrees")
        return (
            Cell("differs", True, "worse")
            if measurement.is_wrong
            else Cell("mended", True, "better")
        )
    text = f"{measurement.ratio - 1:+.1%} ±{measurement.spread:.1%}"
    tone = tone_of(measurement.ratio, measurement.margin)
    return Cell(text, bool(tone), tone)

"""The phrases and cells that the formats share."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..compare import STATUSES, TOLERANCE, Change, Report
from ..figures import HEADINGS
from ..hunks import short

Tone = Literal["", "better", "worse"]

LEGEND = (
    "vregs: vector registers. spills: stores to the stack. "
    "insns to peak: one iteration of the hot loop"
)
_MOST_RENAMES = 12
_MOST_INSTRUCTIONS = 4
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
    estimate = f"; cycles and share of FMA peak as llvm-mca estimates them for {cpu}"
    return f"{LEGEND}{estimate if cpu else ''}."


def number(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    return {"fma_peak_share": f"{value:.0%}", "loop_cycles": f"{value:.1f}"}.get(key, f"{value}")


def columns(cpu: str | None) -> list[str]:
    return [key for key in HEADINGS if cpu or key not in ("loop_cycles", "fma_peak_share")]


def headings(report: Report) -> list[str]:
    is_measured = any(change.measurement for change in report.changes)
    return [HEADINGS[key] for key in columns(report.cpu)] + ["measured"] * is_measured


def cells(report: Report, change: Change) -> list[Cell]:
    """A kernel's figures under `headings`, as old→new where they differ."""
    row = []
    for key in columns(report.cpu):
        texts = [number(key, side[key]) for side in (change.before, change.after) if side]
        if texts[0] == texts[-1]:
            row.append(Cell(texts[0]))
        else:
            row.append(Cell("→".join(texts), True, _tone(change, key)))
    return row + [_measured(change)] * (len(headings(report)) - len(row))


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
    return tone_of(change.cost_ratio) if key in ("loop_cycles", "fma_peak_share") else ""


def _measured(change: Change) -> Cell:
    measurement = change.measurement
    if measurement is None or measurement.agrees is None:
        return Cell("not run" if measurement else "-")
    if measurement.ratio is None:
        return Cell("agrees") if measurement.agrees else Cell("differs", True, "worse")
    text = f"{measurement.ratio - 1:+.1%} ±{measurement.spread:.1%}"
    tone = tone_of(measurement.ratio, measurement.margin)
    return Cell(text, bool(tone), tone)

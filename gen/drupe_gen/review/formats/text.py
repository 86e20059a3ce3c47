"""For a terminal."""

import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

from ..compare import Group, Report, natural
from ..figures import HEADINGS, Profile, shared_unit
from ..hunks import Hunk, unified
from . import wording
from .wording import Cell, printable

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_CODES |= {"worse": 31, "better": 32, "regressed": 31}
_CODES |= {"changed": 33, "added": 32, "removed": 31, "cosmetic": 36}


@dataclass(frozen=True)
class Pen:
    has_colour: bool = False

    @classmethod
    def for_stream(cls, stream: TextIO) -> "Pen":
        if os.environ.get("NO_COLOR"):
            return cls(False)
        is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        return cls(is_terminal or os.environ.get("FORCE_COLOR", "0") not in ("", "0"))

    def __call__(self, text: str, style: str = "") -> str:
        text = printable(text)
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.has_colour and style else text


def render(report: Report, pen: Pen, *, full: bool = False) -> str:
    """With `full`, every kernel's diff; else that of the first of each group."""
    lines = [pen(f"{report.old.name} → {report.new.name}: {wording.tally(report)}", "bold")]
    groups = report.groups()
    if groups:
        lines += ["", *_summary(report, groups, pen), "", *_legend(report.cpu, pen)]
    lines += [pen(note) for note in (*wording.measuring(report), *report.notes)]
    for group in groups:
        lines += _diffs(group, pen, full)
    for template in report.templates:
        lines += ["", pen(f"{report.new.text_folder}{template.name} ({template.status})", "bold")]
        lines += _hunks(template.hunks, pen)
    return "\n".join(lines) + "\n"


def kernel_table(profiles: Sequence[Profile], cpu: str | None, pen: Pen) -> str:
    keys = wording.columns(cpu)
    rows = [[Cell(heading) for heading in ("kernel", *map(HEADINGS.__getitem__, keys))]]
    for profile in sorted(profiles, key=lambda p: (p.routine.file, natural(p.routine.name))):
        figures = profile.figures()
        texts = [
            profile.routine.name,
            *(wording.figure(key, [figures[key]], profile.unit) for key in keys),
        ]
        rows.append([Cell(text) for text in texts])
    size = sum(profile.code.size for profile in profiles if profile.code)
    total = wording.count(len(profiles), "kernel") + (f", {size:,} bytes of code" if size else "")
    return "\n".join([*_table(rows, 1, pen), "", f"{total}.", *_legend(cpu, pen), ""])


def kernel_listing(profile: Profile, cpu: str | None, definition: str | None, pen: Pen) -> str:
    """One kernel as its file has it, comments included, with its hot loop marked."""
    routine, figures = profile.routine, profile.figures()
    first, last = routine.numbers[routine.labels[routine.name]], routine.code[-1][0]
    loop = [routine.numbers[i] for i in profile.loop]
    lines = [pen(f"# {routine.name}, at {routine.file}:{first}", "bold")]
    if routine.origin:
        lines.append(
            pen(f"# emitted by {routine.origin}" + f", at {definition}" * bool(definition))
        )
    for title, is_loop in (("kernel", False), ("hot loop", True)):
        some = {
            k: v for k, v in figures.items() if k.startswith(("loop", "work", "fma")) == is_loop
        }
        suffix = f" (llvm-mca, {cpu})" if some.get("loop_cycles") else ""
        lines += [f"# {title}: {text}{suffix}"] if (text := _listed(some, profile.unit)) else []
    for other in profile.loops if profile.code else ():
        if other is not profile.hot:
            text = _listed(profile.loop_figures(other), shared_unit((profile, other)))
            inner = "" if other.is_innermost else ", without the loops in it"
            lines.append(f"# loop {other.name}{inner}: {text}")
    lines.append("")
    for number in sorted({*range(first, last + 1), *(at for at, _ in routine.constants)}):
        source = routine.source[number - 1].rstrip()
        if loop and loop[0] <= number <= loop[-1]:
            mark = "  # hot loop" if number == loop[0] else ""
            lines.append(pen(f"{number:6} > {source}{mark}", "yellow"))
        else:
            lines.append(pen(f"{number:6}   ", "dim") + pen(source))
    return "\n".join(lines) + "\n"


def _listed(figures: dict[str, float | None], unit: str | None) -> str:
    known = ((key, value) for key, value in figures.items() if value is not None)
    return ", ".join(
        f"{HEADINGS[key]} {wording.figure(key, [value], unit)}" for key, value in known
    )


def _legend(cpu: str | None, pen: Pen) -> list[str]:
    return [pen(line, "dim") for line in textwrap.wrap(wording.legend(cpu), 100)]


def _table(rows: Sequence[Sequence[Cell]], left: int, pen: Pen) -> list[str]:
    """The first row is the heading, and the first `left` columns are aligned left."""
    widths = [max(len(cell.text) for cell in column) for column in zip(*rows, strict=True)]

    def draw(cell: Cell, column: int, is_heading: bool) -> str:
        align = str.ljust if column < left else str.rjust
        style = "dim" if is_heading else cell.tone or ("bold" if cell.is_changed else "")
        return pen(align(cell.text, widths[column]), style)

    return [
        "  ".join(draw(cell, column, row is rows[0]) for column, cell in enumerate(row))
        for row in rows
    ]


def _summary(report: Report, groups: Sequence[Group], pen: Pen) -> Iterator[str]:
    rows = [[Cell(heading) for heading in ("kernel", "status", *wording.headings(report))]]
    rows += [
        [Cell(change.name), Cell(change.status), *wording.cells(report, change)]
        for group in groups
        for change in group.changes
    ]
    lines = iter(_table(rows, 2, pen))
    yield f"  {next(lines)}"
    for group in groups:
        title = f"{wording.count(len(group.changes), 'kernel')} {group.verdict}"
        yield pen(title + (f": {group.summary}" if group.summary else ""), group.verdict)
        for change in group.changes:
            if regressions := change.regressions:
                yield f"{pen('!', 'red')} {next(lines)}  {pen('; '.join(regressions), 'red')}"
            else:
                yield f"  {next(lines)}"


def _diffs(group: Group, pen: Pen, full: bool) -> Iterator[str]:
    shown = group.changes if full else group.changes[:1]
    for change in shown:
        if not change.hunks and not change.renames:
            return
        routine = change.routine
        origin = f", emitted by {routine.origin}" if routine.origin else ""
        yield ""
        yield pen(change.name, "bold") + pen(f" in {routine.file}{origin}", "dim")
        if change.renames:
            lead = "renames taken out" if change.hunks else "renamed"
            yield pen(f"{lead}: {wording.renames(change)}", "cyan")
        for time in change.measurement.loops if change.measurement else ():
            times = f"{time.old_ns:.0f} → {time.new_ns:.0f} ns"
            times += f", {time.ratio - 1:+.1%} ±{time.spread:.1%}"
            line = f"{time.loop} ({time.share:.0%} of the instructions run): {times}"
            yield pen(line, "red" if time.is_slower else "dim")
        yield from _hunks(change.hunks, pen)
    if rest := len(group.changes) - len(shown):
        yield pen(f"... and {rest} more of this group; --full shows each.", "dim")


def _hunks(hunks: Sequence[Hunk], pen: Pen) -> list[str]:
    styles = {"@": "cyan", "-": "red", "+": "green", " ": ""}
    return [pen(line, styles[line[0]]) for line in unified(hunks)]

"""For a browser: one HTML file that fetches nothing."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from html import escape
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from ..compare import STATUSES, Report
from ..hunks import Hunk, Row
from . import wording
from .wording import Tone, printable

_AXIS_LIMITS = (5, 10, 20, 50, 100)  # per cent

_Strip = dict[str, tuple[float, Tone]]  # each kernel's ratio of new to old


class Dot(NamedTuple):
    name: str
    change: float  # per cent
    x: float  # from 0 to 100, with no change at 50
    y: float  # the same; dots that would hide each other are fanned out
    tone: Tone


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(side_by_side=_side_by_side, printable=printable)
    counts = Counter(change.status for change in report.changes)
    limit, chart = _chart(report)
    return environment.get_template("page.html.j2").render(
        report=report,
        groups=report.groups(),
        counts={status: counts[status] for status in STATUSES if counts[status]},
        regressions=sum(bool(change.regressions) for change in report.changes),
        limit=limit,
        chart=chart,
        wording=wording,
    )


def _chart(report: Report) -> tuple[int, dict[str, list[Dot]]]:
    """A strip of dots for each measure, on one axis of change, and the end of that axis."""
    time: _Strip = {}
    cost: _Strip = {}
    size: _Strip = {}
    for change in report.changes:
        before, after = change.before.get("code_bytes"), change.after.get("code_bytes")
        if (run := change.measurement) and run.ratio:
            time[change.name] = run.ratio, wording.tone_of(run.ratio, run.margin)
        if change.cost_ratio:
            cost[change.name] = change.cost_ratio, wording.tone_of(change.cost_ratio)
        if before and after and change.status == "changed":
            size[change.name] = after / before, wording.tone_of(after / before)
    unit = "cycles" if report.cpu else "instructions"
    strips = {"Measured time": time, f"Hot loop {unit}, for equal work": cost, "Code bytes": size}
    widest = max((abs(r - 1) for strip in strips.values() for r, _ in strip.values()), default=0)
    limit = next((limit for limit in _AXIS_LIMITS if widest * 100 <= limit), _AXIS_LIMITS[-1])
    return limit, {title: list(_dots(strip, limit)) for title, strip in strips.items() if strip}


def _dots(strip: _Strip, limit: int) -> Iterator[Dot]:
    places: dict[int, list[str]] = {}
    for name, (ratio, _) in strip.items():
        places.setdefault(round(min((ratio - 1) * 100 / limit, 1) * 50), []).append(name)
    for place, names in places.items():
        step = min(16, 76 / len(names))
        for i, name in enumerate(names):
            y, (ratio, tone) = 50 + (i - (len(names) - 1) / 2) * step, strip[name]
            yield Dot(name, (ratio - 1) * 100, 50 + place, round(y, 1), tone)


def _side_by_side(hunks: Sequence[Hunk]) -> Markup:
    """Written here and not in the template, since there can be 100,000 rows."""
    rows = []
    for hunk in hunks:
        rows.append(f"<tr class=gap><td colspan=4>{escape(hunk.title) or '⋯'}")
        for block in hunk.blocks:
            for old, new in block.pairs():
                left, right = _marked(old.text if old else "", new.text if new else "")
                kinds = ("", "") if block.is_same else ("del", "ins")
                rows.append(f"<tr>{_side(old, left, kinds[0])}{_side(new, right, kinds[1])}")
    columns = "<col class=n><col><col class=n><col>"
    return Markup(f"<table class=diff>{columns}" + "\n".join(rows) + "</table>")


def _side(row: Row | None, content: str, kind: str) -> str:
    if row is None:
        return "<th><td class=none>"
    number = f"<th class=hot>{row.number}" if row.is_hot else f"<th>{row.number}"
    return f"{number}<td class={kind}>{content}" if kind else f"{number}<td>{content}"


@lru_cache(maxsize=1 << 14)
def _marked(old: str, new: str) -> tuple[str, str]:
    """Both lines as HTML. If they are alike, the words that differ are marked."""
    a, b = (re.split(r"(\w+)", printable(line)) for line in (old, new))
    differing = {i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y}
    if len(a) != len(b) or len(differing) > len(a) // 2:
        differing = set()
    left, right = (
        "".join(f"<mark>{escape(w)}</mark>" if i in differing else escape(w) for i, w in words)
        for words in (enumerate(a), enumerate(b))
    )
    return left, right

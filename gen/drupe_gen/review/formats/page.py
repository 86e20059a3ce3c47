"""For a browser: one HTML file that fetches nothing."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from html import escape
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from ..compare import STATUSES, Change, Report
from ..hunks import Hunk, Row
from . import wording
from .wording import Tone, printable

_AXIS_LIMITS = (5, 10, 20, 50, 100)  # per cent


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


def _growth(change: Change, key: str) -> float | None:
    before, after = change.before.get(key), change.after.get(key)
    return after / before if before and after else None


def _chart(report: Report) -> tuple[int, dict[str, list[Dot]]]:
    """A strip of dots for each measure, on one axis of change, and the end of that axis."""
    cost = f"Hot loop {'cycles' if report.cpu else 'instructions'}, for equal work"
    measures: dict[str, Callable[[Change], float | None]] = {
        "Measured time": lambda change: change.measurement.ratio if change.measurement else None,
        cost: lambda change: change.cost_ratio,
        "Code bytes": lambda change: _growth(change, "code_bytes"),
    }
    changed = [change for change in report.changes if change.status == "changed"]
    strips = {
        title: {change.name: ratio for change in changed if (ratio := measure(change))}
        for title, measure in measures.items()
    }
    widest = max((abs(r - 1) * 100 for strip in strips.values() for r in strip.values()), default=0)
    limit = next((limit for limit in _AXIS_LIMITS if widest <= limit), _AXIS_LIMITS[-1])
    return limit, {title: list(_dots(strip, limit)) for title, strip in strips.items() if strip}


def _dots(ratios: dict[str, float], limit: int) -> Iterator[Dot]:
    places: dict[int, list[str]] = {}
    for name, ratio in ratios.items():
        places.setdefault(round(min((ratio - 1) * 100 / limit, 1) * 50), []).append(name)
    for place, names in places.items():
        step = min(16, 76 / len(names))
        for i, name in enumerate(names):
            y, ratio = 50 + (i - (len(names) - 1) / 2) * step, ratios[name]
            yield Dot(name, (ratio - 1) * 100, 50 + place, round(y, 1), wording.tone_of(ratio))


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

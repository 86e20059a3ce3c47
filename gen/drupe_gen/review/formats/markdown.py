"""For a pull request's comment or a job's summary."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from ..compare import Change, Group, Report
from ..hunks import Hunk, unified
from . import wording
from .wording import printable

# GitHub refuses a comment of more than 65,536 characters. These are in bytes, and add up to less.
_ROOM_FOR_NOTES, _ROOM_FOR_TABLES, _ROOM = 4_000, 42_000, 60_000
_OPEN_ROWS = 8
_DIFF_LINES = 80
_LINE_LENGTH = 160


def render(report: Report) -> str:
    groups = report.groups()
    title = f"## Kernels: {_code(report.old.name)} → {_code(report.new.name)}"
    notes = (_prose(note, 600) for note in (*wording.measuring(report), *report.notes))
    text = f"{title}\n\n**{wording.tally(report).capitalize()}.**\n\n"
    text = _fill(text, (f"> {note}\n\n" for note in notes), _ROOM_FOR_NOTES, "notes")
    # Every group is named before any has its long table.
    heads = [_group(report, group, _OPEN_ROWS) for group in groups]
    room = _ROOM_FOR_TABLES - _size(text) - sum(map(_size, heads))
    for i, group in enumerate(groups):
        whole = _group(report, group, len(group.changes))
        if (extra := _size(whole) - _size(heads[i])) <= room:
            heads[i], room = whole, room - extra
    text = _fill(text, heads, _ROOM_FOR_TABLES, "groups")
    text += f"<sub>{_prose(wording.legend(report.cpu))}</sub>\n\n" if groups else ""
    return _fill(text, _diffs(report, groups), _ROOM, "diffs").rstrip() + "\n"


def _size(text: str) -> int:
    return len(text.encode())


def _fill(text: str, parts: Iterable[str], room: int, noun: str) -> str:
    parts = list(parts)
    for i, part in enumerate(parts):
        if _size(text) + _size(part) > room:
            return f"{text}_Left out for length: {len(parts) - i} {noun}. See `--format html`._\n\n"
        text += part
    return text


def _cut(text: str, length: int = _LINE_LENGTH) -> str:
    return printable(text if len(text) <= length else f"{text[:length]}…")


def _prose(text: str, length: int = 300) -> str:
    escaped = html.escape(_cut(text, length), quote=False)
    return re.sub(r"[\\`*\[\]|~$@#]|:(?=\S)|(?<![a-z0-9])_|_(?![a-z0-9])", r"\\\g<0>", escaped)


def _ticks(text: str, least: int) -> str:
    """More backticks than `text` has in a row, so that it cannot end the code."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text, ticks = _cut(text), _ticks(text, 1)
    return f"`{text}`" if ticks == "`" else f"{ticks} {text} {ticks}"


def _details(summary: str, body: str, *, is_open: bool = False) -> str:
    summary = html.escape(_cut(summary))
    return f"<details{' open' * is_open}><summary>{summary}</summary>\n\n{body}\n</details>\n\n"


def _table(report: Report, changes: Sequence[Change]) -> str:
    has_regressions = any(change.regressions for change in changes)
    headings = wording.headings(report)
    rows = [["kernel", *headings], [":--", *["--:"] * len(headings)]]
    for change in changes:
        cells = wording.cells(report, change)
        rows.append([_code(change.name), *(f"**{c.text}**" if c.tone else c.text for c in cells)])
    if has_regressions:
        reasons = [_prose("; ".join(change.regressions)) for change in changes]
        for row, last in zip(rows, ["regression", ":--", *reasons], strict=True):
            row.append(last)
    return "".join(f"|{'|'.join(row)}|\n" for row in rows)


def _group(report: Report, group: Group, most: int) -> str:
    changes = group.changes
    text = f"#### {'⚠️ ' if changes[0].regressions else ''}{wording.count(len(changes), 'kernel')} "
    text += group.verdict + (f": {_prose(group.summary)}" if group.summary else "")
    text += f"\n\n{_table(report, changes[:_OPEN_ROWS])}\n"
    if rest := changes[_OPEN_ROWS:most]:
        text += _details(f"{len(rest)} more", _table(report, rest))
    return text + (f"_And {len(changes) - most} more._\n\n" if len(changes) > most else "")


def _fenced(hunks: Sequence[Hunk]) -> str:
    lines = [_cut(line) for line in unified(hunks)]
    if len(lines) > _DIFF_LINES:
        lines[_DIFF_LINES:] = [f"@@ {len(lines) - _DIFF_LINES} more lines @@"]
    body = "\n".join(lines)
    return f"{_ticks(body, 3)}diff\n{body}\n{_ticks(body, 3)}\n"


def _diffs(report: Report, groups: Sequence[Group]) -> Iterator[str]:
    for group in groups:
        change, others = group.changes[0], len(group.changes) - 1
        if change.hunks:
            renames = f"Renames taken out: {_code(wording.renames(change))}\n\n"
            summary = change.name + (f", and {others} like it" if others else "")
            body = (renames if change.renames else "") + _fenced(change.hunks)
            yield _details(summary, body, is_open=group is groups[0])
    for template in report.templates:
        title = f"{report.new.text_folder}{template.name} ({template.status})"
        yield _details(title, _fenced(template.hunks))

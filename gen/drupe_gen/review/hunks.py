"""Line-by-line differences, of assembly and of templates."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from .constants import listed, values_of
from .edits import Edit, find_edits, size
from .figures import Profile
from .renaming import Renames, likely_renames
from .statement import Statement

_CONTEXT = 3
_MOST_CONSTANTS = 4
_MOST_MNEMONICS = 8  # a longer list of them describes nothing


class Row(NamedTuple):
    number: int  # in its file
    text: str
    is_hot: bool = False


class Block(NamedTuple):
    """Rows that the sides share, or rows that one has in place of the other's."""

    is_same: bool
    old: list[Row]
    new: list[Row]

    def pairs(self) -> Iterator[tuple[Row | None, Row | None]]:
        return zip_longest(self.old, self.new)


@dataclass(frozen=True)
class Hunk:
    title: str
    blocks: list[Block]


@dataclass(frozen=True)
class AssemblyDiff:
    renames: Renames  # applied to the old side
    hunks: list[Hunk]
    ways: tuple[str, ...]  # what was done, in words that do not depend on the kernel's size


def unified(hunks: Sequence[Hunk]) -> Iterator[str]:
    for hunk in hunks:
        sides = (
            [row for block in hunk.blocks for row in block.old],
            [row for block in hunk.blocks for row in block.new],
        )
        old, new = (f"{rows[0].number if rows else 0},{len(rows)}" for rows in sides)
        yield f"@@ -{old} +{new} @@ {hunk.title}".rstrip()
        for block in hunk.blocks:
            yield from () if block.is_same else (f"-{row.text}" for row in block.old)
            yield from (f"{' ' if block.is_same else '+'}{row.text}" for row in block.new)


def diff_text(old: str, new: str) -> list[Hunk]:
    a, b = ([Row(*line) for line in enumerate(text.splitlines(), 1)] for text in (old, new))
    edits = find_edits([row.text for row in a], [row.text for row in b])
    return [Hunk("", blocks) for _, blocks in _blocks(edits, a, b)]


def diff_assembly(old: Profile, new: Profile, *, may_rename: bool) -> AssemblyDiff:
    before, after = old.routine.statements, new.routine.statements
    renames: Renames = {}
    edits = find_edits(_keys(before), _keys(after))
    if may_rename and sum(min(len(edit.old), len(edit.new)) for edit in edits) > 1:
        guess = likely_renames(old, new, _alike(before, after))
        renamed = [statement.renamed(guess) for statement in before]
        fewer = find_edits(_keys(renamed), _keys(after)) if guess else edits
        if 0 < size(fewer) < size(edits):
            renames, before, edits = guess, renamed, fewer
    hunks = []
    for first, blocks in _blocks(edits, _rows(old, before), _rows(new, after)):
        label = next((s for s in reversed(after[: first.new.start]) if s.kind == "label"), None)
        title = short(label.names[0], new.routine.name) if label else ""
        is_hot = any(row.is_hot for b in blocks if not b.is_same for row in b.old + b.new)
        hunks.append(Hunk(f"{title} (hot loop)" if is_hot else title, blocks))
    constants = values_of(old.routine), values_of(new.routine)
    return AssemblyDiff(renames, hunks, _ways(edits, before, after, constants, new.routine.origin))


def short(text: str, kernel: str) -> str:
    """Labels without the name of their kernel."""
    return text.replace(f".L{kernel}.", ".L")


def _rows(profile: Profile, statements: Sequence[Statement]) -> list[Row]:
    name, numbers = profile.routine.name, profile.routine.numbers
    texts = [short(s.text if s.kind == "label" else f"    {s.text}", name) for s in statements]
    for i, values in values_of(profile.routine).items():
        texts[i] += f"  # {listed(values)}"
    loop = profile.loop
    return [Row(numbers[i], text, i in loop) for i, text in enumerate(texts)]


def _keys(statements: Sequence[Statement]) -> list[Hashable]:
    return [(statement.shape, statement.names) for statement in statements]


def _alike(
    before: Sequence[Statement], after: Sequence[Statement]
) -> Iterator[tuple[Statement, Statement]]:
    """Pairs of statements that correspond, and differ in names at most."""
    i = j = 0
    end = Edit(range(len(before), len(before)), range(len(after), len(after)))
    for edit in (*find_edits([s.shape for s in before], [s.shape for s in after]), end):
        yield from zip(before[i : edit.old.start], after[j : edit.new.start], strict=True)
        i, j = edit.old.stop, edit.new.stop


def _blocks(edits: list[Edit], a: list[Row], b: list[Row]) -> Iterator[tuple[Edit, list[Block]]]:
    """Edits that lie close together, with the rows around them. Gives each run's first edit too."""
    runs: list[list[Edit]] = []
    for edit in edits:
        if not runs or edit.old.start - runs[-1][-1].old.stop > 2 * _CONTEXT:
            runs.append([])
        runs[-1].append(edit)
    for run in runs:
        lead = min(_CONTEXT, run[0].old.start)
        blocks, i, j = [], run[0].old.start - lead, run[0].new.start - lead
        for old, new in run:
            blocks.append(Block(True, a[i : old.start], b[j : new.start]))
            i, j = old.stop, new.stop
            blocks.append(Block(False, a[old.start : i], b[new.start : j]))
        yield run[0], [*blocks, Block(True, a[i : i + _CONTEXT], b[j : j + _CONTEXT])]


def _ways(
    edits: Sequence[Edit],
    before: Sequence[Statement],
    after: Sequence[Statement],
    constants: tuple[dict[int, list[str]], dict[int, list[str]]],
    origin: str | None,
) -> tuple[str, ...]:
    ways, numbers = set(), set()
    moved: set[tuple[str, str]] = set()  # constants
    removed: Counter[str] = Counter()
    added: Counter[str] = Counter()
    for edit in edits:
        old, new = [before[i] for i in edit.old], [after[i] for i in edit.new]
        if [s.shape[1:] for s in old] == [s.shape[1:] for s in new] or (
            [s.head for s in old] == [s.head for s in new]
        ):
            for i, j in zip(edit.old, edit.new, strict=True):
                a, b, was, now = before[i], after[j], constants[0].get(i), constants[1].get(j)
                if was and now and was != now and len(was) == len(now):
                    moved |= {(x, y) for x, y in zip(was, now, strict=True) if x != y}
                    continue
                tokens = {(x, y) for x, y in zip(a.shape, b.shape, strict=False) if x != y}
                if a.head != b.head:
                    ways.add(f"{a.head} → {b.head}")
                if a.names != b.names and len(a.names) == len(b.names):
                    what = "label" if a.labels != b.labels else "register"
                    ways.add(f"another {what}" + (f" in {a.head}" if a.head else ""))
                if len(a.shape) == len(b.shape) and all((x + y).isdigit() for x, y in tokens):
                    numbers |= {(a.head, x, y) for x, y in tokens}
                elif a.shape[1:] != b.shape[1:]:
                    ways.add(f"other operands in {a.head}")
        else:
            removed.update(s.head or "labels" for s in old)
            added.update(s.head or "labels" for s in new)
    if len(added | removed) > _MOST_MNEMONICS:
        emitter = f" by {origin.rpartition('.')[2]}" if origin else ""
        return (f"reworked{emitter}", *sorted(way for way in ways if way.startswith("another")))
    is_short = len(moved) <= _MOST_CONSTANTS
    ways |= {f"constant {x} → {y}" if is_short else "other constants" for x, y in moved}
    for head, x, y in numbers:
        is_plain = len(numbers) <= 2 and not head.startswith(".")
        ways.add(f"{x} → {y} in {head}" if is_plain else f"other numbers in {head}")
    for verb, heads in (
        ("gains", list(added - removed)),
        ("loses", list(removed - added)),
        ("moves or rewrites", [head for head in added if added[head] == removed[head]]),
    ):
        heads.sort(key=lambda head: (not head.startswith("v"), head))  # the vector work first
        ways |= {f"{verb} {', '.join(heads)}"} if heads else set()
    return tuple(sorted(ways))

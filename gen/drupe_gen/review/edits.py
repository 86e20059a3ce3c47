"""The shortest edit between two sequences.

difflib takes seconds over the listings, since unrolled loops repeat a few lines many times.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Edit(NamedTuple):
    """The items `old` of one sequence give way to the items `new` of the other."""

    old: range
    new: range


def size(edits: Sequence[Edit]) -> int:
    return sum(len(edit.old) + len(edit.new) for edit in edits)


def find_edits(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Edit]:
    ids: dict[Hashable, int] = {}  # numbers compare faster
    a, b = ([ids.setdefault(key, len(ids)) for key in side] for side in (old, new))
    edits = _shortest(a, b)
    if len(a) == len(b):
        # In an unrolled loop, one edited line can pass for an iteration that moved.
        differing = [i for i in range(len(a)) if a[i] != b[i]]
        if 2 * len(differing) <= size(edits):
            starts = [i for i in differing if i == 0 or a[i - 1] == b[i - 1]]
            stops = [i + 1 for i in differing if i + 1 == len(a) or a[i + 1] == b[i + 1]]
            return [Edit(span, span) for span in map(range, starts, stops)]
    return edits


def _shortest(a: list[int], b: list[int]) -> list[Edit]:
    """The longest common subsequence by bit vectors: one integer holds a row of the usual table."""
    places: dict[int, int] = {}
    for bit, item in enumerate(reversed(b)):
        places[item] = places.get(item, 0) | 1 << bit
    rows = [ones := (1 << len(b)) - 1]
    for item in reversed(a):
        matched = rows[-1] & places.get(item, 0)
        rows.append((rows[-1] + matched | rows[-1] - matched) & ones)

    def common(i: int, j: int) -> int:
        """How many items a[i:] and b[j:] can share."""
        return (~rows[len(a) - i] & ones >> j).bit_count()

    edits, i, j = [], 0, 0
    while i < len(a) or j < len(b):
        if i < len(a) and j < len(b) and a[i] == b[j]:
            i, j = i + 1, j + 1
            continue
        # Each edit is as long as it can be at no cost, so a block is not split at chance matches.
        start, left = (i, j), common(i, j)
        while i < len(a) and common(i + 1, j) == left:
            i += 1
        while j < len(b) and common(i, j + 1) == left:
            j += 1
        edits.append(Edit(range(start[0], i), range(start[1], j)))
    return edits

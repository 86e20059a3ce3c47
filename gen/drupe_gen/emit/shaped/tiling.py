"""Cuts a whole product into panels of columns and tiles of rows, by a model of a core's cycles."""

from dataclasses import dataclass

from ...isa import Isa
from ...specs import MatMul

# Every core since Skylake and Zen 2 starts two FMAs and two loads a cycle.
_PIPES = 2
_LATENCY = 4
_TILE_CYCLES = 4  # to start and end one, beside its stores


@dataclass(frozen=True)
class Column:
    """One vector's worth of columns."""

    start: int
    count: int
    width: int  # the lanes of its register

    @property
    def is_whole(self) -> bool:
        return self.count == self.width


@dataclass(frozen=True)
class Band:
    """`count` tiles, one below the other."""

    first_row: int
    rows: int
    count: int
    sets: int  # of sums, that take the steps in turn, so that a small tile hides the latency


@dataclass(frozen=True)
class Panels:
    """`count` panels side by side. The first has these columns."""

    columns: tuple[Column, ...]
    count: int
    bands: tuple[Band, ...]


def plan(spec: MatMul, isa: Isa) -> list[Panels]:
    columns = _columns(spec, isa)
    # The addend may be C, so two vectors that overlap are loaded in one tile, before any store.
    overlaps = sum(column.count for column in columns) > spec.n
    plans = []
    for widest in range(1 + overlaps, min(len(columns), isa.registers - 2) + 1):
        groups, cycles, first = [], 0.0, 0
        for vectors, count in _even_parts(len(columns), widest):
            each, bands = _bands(spec, isa, vectors)
            has_tail = first + vectors * count == len(columns) and spec.n % isa.lanes != 0
            for alike in (count - has_tail, has_tail):
                if alike:
                    groups.append(
                        Panels(tuple(columns[first : first + vectors]), int(alike), bands)
                    )
                    first += vectors * alike
            cycles += count * each
        plans.append((cycles, groups))
    return min(plans, key=lambda it: it[0])[1]


def streams_b(spec: MatMul, rows: int) -> bool:
    """Whether B is a memory operand of the products, as it can be if each element is used once."""
    return rows == 1 and not spec.packs_b


def _columns(spec: MatMul, isa: Isa) -> list[Column]:
    n, lanes = spec.n, isa.lanes
    columns = [Column(start, lanes, lanes) for start in range(0, n - lanes + 1, lanes)]
    if rest := n % lanes:
        width = lanes if spec.packs_b else next(w for w in (4, 8, 16) if w >= rest)
        # AVX2's masked moves are slow, so there the last vector reaches back over the one before.
        steps_back = not isa.has_masks and not spec.packs_b and n >= width
        columns.append(
            Column(n - width, width, width) if steps_back else Column(n - rest, rest, width)
        )
    return columns


def _even_parts(total: int, most: int) -> list[tuple[int, int]]:
    """The sizes and counts of the fewest parts of at most `most`, the smaller first."""
    parts = -(-total // most)
    size, larger = divmod(total, parts)
    return [(s, count) for s, count in ((size, parts - larger), (size + 1, larger)) if count]


def _bands(spec: MatMul, isa: Isa, vectors: int) -> tuple[float, tuple[Band, ...]]:
    """The cycles of one panel, and its tiles."""

    def room(rows: int) -> int:
        """How many sets of sums fit. A takes a register, and so does vpmaddwd's product."""
        others = 1 + (spec.operands[0] == "i16") + (1 if streams_b(spec, rows) else vectors)
        return (isa.registers - others) // (rows * vectors)

    tallest = max((rows for rows in range(1, isa.registers) if room(rows) > 0), default=0)
    if not tallest:
        return float("inf"), ()
    bands, cycles, first = [], 0.0, 0
    for rows, count in _even_parts(spec.m, tallest):
        sums, loads = rows * vectors, rows + vectors
        sets = max(min(room(rows), -(-_PIPES * _LATENCY // sums), spec.k_steps // 8), 1)
        step = max(sums / _PIPES, loads / _PIPES, _LATENCY / sets) + loads / 16
        cycles += count * (spec.k_steps * step + sums * sets + _TILE_CYCLES)
        bands.append(Band(first, rows, count, sets))
        first += rows * count
    return cycles, tuple(bands)

"""Results as pictures."""

from collections.abc import Sequence
from itertools import cycle
from math import log2
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InvalidArgument, Unsupported
from .records import Result, Run
from .report import LONGEST_TABLE, peer_title, setting

try:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullLocator
except ImportError:
    raise Unsupported("pictures need matplotlib: install drupe[bench]") from None

WIN, LOSS, PEER = "#2a7ab0", "#d9631e", "#8a8a8a"
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "text.parse_math": False,
}
_FORMATS = (".png", ".svg", ".pdf")
_RATIO_TICKS = (0.1, 0.2, 0.33, 0.5, 0.67, 0.8, 1, 1.25, 1.5, 2, 3, 5, 10, 20, 50, 100)
_ROW_INCHES = 0.155
_OVERVIEW_RANGE = (-2, 3)  # in powers of two; wider would hide the differences that matter
_MOST_LETTERS = 60  # of a label


def checked(path: Path) -> Path:
    if path.suffix.lower() not in _FORMATS:
        raise InvalidArgument(f"{path}: a picture's name must end in one of {', '.join(_FORMATS)}")
    return path


@rc_context(_STYLE)
def ratios(runs: Sequence[Run], path: Path) -> None:
    """A bar for each case: a row of panels for each suite and peer, a column for each setting."""
    rows, columns, cells = _grid(runs)
    counts = [len(run.results) for run in rows]
    heights = [1 + _ROW_INCHES * (count if count <= LONGEST_TABLE else 16) for count in counts]
    figure = _figure(runs, 3.4 + 3.2 * len(columns), sum(heights))
    panels = figure.subplots(
        len(rows), len(columns), sharex="row", sharey="row", squeeze=False, height_ratios=heights
    )
    for place, axes in np.ndenumerate(panels):
        if place in cells:
            _bars(axes, cells[place])
        else:
            axes.set_visible(False)
    for row in panels:
        _ratio_axis(row[0])
    figure.savefig(path, dpi=130)


@rc_context(_STYLE)
def overview(runs: Sequence[Run], path: Path) -> None:
    """A line for each suite and peer, with a dot for each case; a panel for each setting."""
    rows, columns, cells = _grid(runs)
    figure = _figure(runs, 2.8 + 2.7 * max(2, len(columns)), 1 + 0.27 * len(rows))
    (panels,) = figure.subplots(1, len(columns), sharex=True, sharey=True, squeeze=False)
    for (row, column), run in cells.items():
        axes, values = panels[column], np.log2([result.ratio or 1 for result in run.results])
        heights = row + np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
        colours = [WIN if value >= 0 else LOSS for value in values]
        axes.scatter(values.clip(*_OVERVIEW_RANGE), heights, 9, colours, alpha=0.7, linewidths=0)
        axes.plot(np.clip(log2(run.mean), *_OVERVIEW_RANGE), row, "|", color="black", markersize=11)
        beside = axes.get_yaxis_transform()
        axes.text(1.01, row, f"{run.mean:.2f}", transform=beside, va="center", fontsize=8)
    for axes, run in zip(panels, columns, strict=True):
        axes.axvline(0, color=PEER, linewidth=0.8, zorder=0.8)
        axes.grid()
        axes.set_title(setting(run))
    panels[0].set_yticks(range(len(rows)), [f"{run.suite} / {peer_title(run)}" for run in rows])
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    _ratio_axis(panels[0], margin=0)
    low, high = (2.0**end for end in _OVERVIEW_RANGE)
    figure.supxlabel(
        f"Speed relative to the peer. Dots are cases, held within {low:g}x to {high:g}x; "
        "ticks and figures are geometric means.",
        fontsize=9,
    )
    figure.savefig(path, dpi=130)


@rc_context(_STYLE)
def roofline(runs: Sequence[Run], path: Path) -> None:
    """Speed over arithmetic intensity, under the measured roofs: a panel for each setting."""
    panels: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        if any(result.flops and result.bytes for result in run.results):
            panels.setdefault((run.cpu, setting(run)), []).append(run)
    if not panels:
        raise InvalidArgument("a roofline needs a suite of convolutions or LSTMs")
    columns = min(2, len(panels))
    rows = -(-len(panels) // columns)
    figure = _figure(runs, 6 * columns, 4.2 * rows)
    for index, panel in enumerate(panels.values(), start=1):
        _roofs(figure.add_subplot(rows, columns, index), panel)
    figure.savefig(path, dpi=130)


def _grid(runs: Sequence[Run]) -> tuple[list[Run], list[Run], dict[tuple[int, ...], Run]]:
    """A run that stands for each row (the work) and column (the setting), and each place's run."""
    rows: dict[object, Run] = {}
    columns: dict[object, Run] = {}
    cells: dict[tuple[int, ...], Run] = {}
    for run in runs:
        if run.peer:
            work, machine = (run.suite, run.peer, *_labels(run)), (run.cpu, setting(run))
            rows[work] = columns[machine] = run
            cells[list(rows).index(work), list(columns).index(machine)] = run
    if not cells:
        raise InvalidArgument("no run had a peer, so there are no ratios to draw")
    return list(rows.values()), list(columns.values()), cells


def _figure(runs: Sequence[Run], width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height + 0.4), layout="constrained")
    figure.suptitle("Drupe on " + " and ".join(dict.fromkeys(run.cpu for run in runs)))
    return figure


def _labels(run: Run) -> list[str]:
    whole = (r.shape if r.name == r.shape else f"{r.name}  {r.shape}" for r in run.results)
    # The shapes of a model's many inputs would leave no room for the bars.
    return [text if len(text) <= _MOST_LETTERS else f"{text[:_MOST_LETTERS]}…" for text in whole]


def _bars(axes: Any, run: Run) -> None:
    """On a logarithmic scale, so that a loss and the win that would undo it look alike."""
    many = len(run.results) > LONGEST_TABLE
    values = [result.ratio or 1 for result in (run.worst_first if many else run.results)]
    colours = [WIN if value >= 1 else LOSS for value in values]
    bars = axes.barh(range(len(values)), np.log2(values), 1 if many else 0.75, color=colours)
    if many:
        axes.set_yticks([])
        axes.set_ylabel(f"{len(values)} shapes, worst first")
    else:
        axes.set_yticks(range(len(values)), _labels(run), fontsize=7)
        axes.bar_label(bars, [f"{value:.2f}" for value in values], fontsize=6.5, padding=2)
    axes.set_ylim(len(values) - 0.3, -0.7)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.grid(axis="x")
    axes.set_title(
        f"{run.suite}, {setting(run)}\ngeometric mean {run.mean:.2f}x, worst {run.worst:.2f}x"
    )
    axes.set_xlabel(f"speed relative to {peer_title(run)}")


def _ratio_axis(axes: Any, margin: float = 0.14) -> None:
    """The margin, a share of the range, is for the bars' labels."""
    low, high = axes.get_xlim()
    margin *= max(high - low, 0.6)
    low, high = min(low, -0.25) - margin, max(high, 0.25) + margin
    ticks = [1.0]
    for tick in sorted(_RATIO_TICKS, key=lambda tick: abs(log2(tick))):
        if all(abs(log2(tick / other)) > (high - low) / 8 for other in ticks):
            ticks.append(tick)
    axes.set_xticks(np.log2(ticks), [f"{tick:g}x" for tick in ticks])
    axes.set_xlim(low, high)


def _roofs(axes: Any, runs: Sequence[Run]) -> None:
    intensities = []
    for run, marker in zip(runs, cycle("os^Dv<>P"), strict=False):
        results: list[Result] = [r for r in run.results if r.flops and r.bytes]
        x = [result.flops / result.bytes for result in results]
        intensities += x
        axes.plot(
            x,
            [r.gflops for r in results],
            marker,
            color=WIN,
            markersize=4,
            alpha=0.8,
            zorder=3,
            label=f"Drupe, {run.suite}",
        )
        if run.peer:
            theirs = [r.flops / (r.peer_seconds or r.seconds) / 1e9 for r in results]
            axes.plot(
                x,
                theirs,
                marker,
                color=LOSS,
                markersize=4,
                fillstyle="none",
                label=f"{peer_title(run)}, {run.suite}",
            )
    peak = max(run.peak_gflops for run in runs)
    least = min(*intensities, 1) / 1.5
    axes.axhline(peak, color="black", linewidth=1, label=f"FMA peak, {peak:.0f} GFLOP/s")
    for level, style, speed in (
        ("within L2", ":", max(run.l2_gbytes for run in runs)),
        ("beyond L2", "--", max(run.l3_gbytes for run in runs)),
    ):
        ends = np.array([least, peak / speed])
        axes.plot(ends, ends * speed, style, color=PEER, label=f"memcpy {level}, {speed:.0f} GB/s")
    axes.set(xscale="log", yscale="log", title=setting(runs[0]), ylabel="GFLOP/s")
    axes.set_xlabel("FLOP per byte of inputs and outputs")
    axes.yaxis.get_major_locator().set_params(subs=(1, 2, 5))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())
    axes.grid()
    axes.legend(fontsize=7, loc="lower right", frameon=False)

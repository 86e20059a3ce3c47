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


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InvalidArgument(f"{path}: a picture's name must end in one of {', '.join(_FORMATS)}")


@rc_context(_STYLE)
def ratios(runs: Sequence[Run], path: Path) -> None:
    """A bar for each case: a row of panels for each suite and peer, a column for each setting."""
    runs = [run for run in runs if run.peer]
    if not runs:
        raise InvalidArgument("no run had a peer, so there are no ratios to draw")
    rows = {(run.suite, run.peer, tuple(_labels(run))): run for run in runs}
    columns = list(dict.fromkeys((run.cpu, setting(run)) for run in runs))
    heights = [
        1 + _ROW_INCHES * (n if n <= LONGEST_TABLE else 16)
        for *_, labels in rows
        if (n := len(labels))
    ]
    figure = _figure(runs, 3.4 + 3.2 * len(columns), sum(heights))
    grid = figure.subplots(
        len(rows), len(columns), sharex="row", sharey="row", squeeze=False, height_ratios=heights
    )
    drawn = {
        (
            list(rows).index((run.suite, run.peer, tuple(_labels(run)))),
            columns.index((run.cpu, setting(run))),
        ): run
        for run in runs
    }
    for place, axes in np.ndenumerate(grid):
        if place in drawn:
            _bars(axes, drawn[place])
    for row in grid:
        _ratio_axis(row[0])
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


def _figure(runs: Sequence[Run], width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height + 0.4), layout="constrained")
    figure.suptitle("Drupe on " + " and ".join(dict.fromkeys(run.cpu for run in runs)))
    return figure


def _labels(run: Run) -> list[str]:
    return [r.shape if r.name == r.shape else f"{r.name}  {r.shape}" for r in run.results]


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
    axes.axvline(log2(run.mean), color=PEER, linewidth=0.8, linestyle="--", zorder=0.8)
    axes.grid(axis="x")
    axes.set_title(
        f"{run.suite}, {setting(run)}\ngeometric mean {run.mean:.2f}x, worst {run.worst:.2f}x"
    )
    axes.set_xlabel(f"speed relative to {peer_title(run)}")


def _ratio_axis(axes: Any) -> None:
    low, high = axes.get_xlim()
    margin = 0.14 * max(high - low, 0.6)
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
    x_range = np.geomspace(min(*intensities, 1) / 1.5, max(*intensities, 20) * 1.5, 200)
    axes.axhline(peak, color="black", linewidth=1, label=f"FMA peak, {peak:.0f} GFLOP/s")
    for level, style, speed in (
        ("within L2", ":", max(run.l2_gbytes for run in runs)),
        ("beyond L2", "--", max(run.l3_gbytes for run in runs)),
    ):
        roof = np.minimum(x_range * speed, peak)
        axes.plot(x_range, roof, style, color=PEER, label=f"memcpy {level}, {speed:.0f} GB/s")
    axes.set(xscale="log", yscale="log", title=setting(runs[0]), ylabel="GFLOP/s")
    axes.set_xlabel("FLOP per byte of inputs and outputs")
    axes.yaxis.get_major_locator().set_params(subs=(1, 2, 5))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())
    axes.grid()
    axes.legend(fontsize=7, loc="lower right", frameon=False)

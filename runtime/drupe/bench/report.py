"""Results as text: a table for each run, and a summary of many."""

import re
from collections.abc import Sequence

from .records import Result, Run

LONGEST_TABLE = 100  # of a longer run against a peer, the worst tenth is shown
PEER_TITLES = {
    "onednn": "oneDNN",
    "torch": "PyTorch",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "drupe": "Drupe",
}
_ISA_TITLES = {"avx2": "AVX2", "avx512": "AVX-512"}

Rows = Sequence[Sequence[str]]


def peer_title(run: Run) -> str:
    """With how the peer ran, where a reader might think otherwise."""
    if run.peer not in PEER_TITLES:
        return run.peer or ""
    title = f"{PEER_TITLES[run.peer]} {run.peer_version}"
    if run.peer == "torch":
        is_compiled = any(result.peer_impl == "compiled" for result in run.results)
        return f"{title}, {'compiled' if is_compiled else 'eager'}"
    ours = any("winograd" in result.impl for result in run.results)
    theirs = any("wino" in (result.peer_impl or "") for result in run.results)
    return f"{title}, direct" if run.peer == "onednn" and ours and not theirs else title


def setting(run: Run) -> str:
    return f"{_ISA_TITLES.get(run.isa, run.isa)}, {run.threads} thread{'s' * (run.threads > 1)}"


def table(run: Run, markdown: bool = False, verbose: bool = False) -> str:
    lines = [_as_text(f"{run.suite}: {run.cpu}, {setting(run)}", markdown)]
    lines[0] += f", FMA peak {run.peak_gflops:.0f} GFLOP/s"
    results = run.results
    if run.peer and len(results) > LONGEST_TABLE and not verbose:
        results = run.worst_first[: len(results) // 10]
        lines.append(f"The worst {len(results)} of {len(run.results)}:")
    cells = [_cells(run, result, verbose) for result in results]
    heads = [head for head in cells[0] if any(row[head] for row in cells)]
    rows = [heads, *([row[head] for head in heads] for row in cells)]
    text_columns = {
        i for i, head in enumerate(heads) if head in ("case", "shape") or "impl" in head
    }
    lines.append(_layout(rows, text_columns, markdown))
    if run.peer:
        lines.append(
            f"Against {_as_text(peer_title(run), markdown)}: geometric mean {run.mean:.2f}x, "
            f"worst {run.worst:.2f}x ({_as_text(run.worst_first[0].name, markdown)})"
        )
        if _target(run):
            lines[-1] += f"; target {_target(run)} {'met' if run.meets_target else 'missed'}"
    else:
        lines.append("Every result was checked before it was timed.")
    return ("\n\n" if markdown else "\n").join(lines)


def summary(runs: Sequence[Run], markdown: bool = False) -> str:
    """A table for each CPU: a row for each suite and peer, a column for each setting."""
    parts = []
    for cpu in dict.fromkeys(run.cpu for run in runs if run.peer):
        compared = [run for run in runs if run.peer and run.cpu == cpu]
        settings = list(dict.fromkeys(setting(run) for run in compared))
        cells: dict[tuple[str, ...], dict[str, str]] = {}
        for run in compared:
            cell = f"{run.mean:.2f} / {run.worst:.2f}{'' if run.meets_target else ' (short)'}"
            row = (run.suite, str(len(run.results)), peer_title(run), _target(run))
            cells.setdefault(row, {})[setting(run)] = cell
        peaks = [max(r.peak_gflops for r in compared if setting(r) == s) for s in settings]
        rows = [
            ["Suite", "Cases", "Against", "Target", *settings],
            *([*row, *(found.get(s, "") for s in settings)] for row, found in cells.items()),
            ["FMA peak, GFLOP/s", "", "", "", *(f"{peak:.0f}" for peak in peaks)],
        ]
        name = _as_text(cpu, markdown)
        ratio = "Drupe's speed over the peer's"
        if any(run.results[0].memory for run in compared):
            ratio += ", or the peer's memory over Drupe's"
        parts.append(f"{name}. {ratio}, as geometric mean / worst case:")
        parts.append(_layout(rows, set(range(len(rows[0]))) - {1}, markdown))
    return "\n\n".join(parts)


def duration(seconds: float) -> str:
    if seconds >= 0.01:
        return f"{seconds * 1e3:.1f} ms"
    return f"{seconds * 1e6:.{2 if seconds < 1e-5 else 1}f} us"


def _megabytes(size: float | None) -> str:
    return f"{size / 1e6:.1f} MB" if size else ""


def _cells(run: Run, result: Result, verbose: bool) -> dict[str, str]:
    cells = {
        "case": result.name if result.name != result.shape else "",
        "shape": result.shape,
        "time": "" if result.memory else duration(result.seconds),
        "memory": _megabytes(result.memory),
        "GFLOP/s": f"{result.gflops:.1f}" if result.flops else "",
        "of peak": f"{result.gflops / run.peak_gflops:.0%}" if result.flops else "",
    }
    if run.peer:
        cells[run.peer] = _megabytes(result.peer_memory) or duration(result.peer_seconds or 0)
        cells |= {"ratio": f"{result.ratio:.2f}", "+/-": f"{result.spread or 0:.2f}"}
    if verbose:
        cells |= {"impl": result.impl, "peer's impl": result.peer_impl or ""}
    return cells


def _target(run: Run) -> str:
    if not (run.target_mean or run.target_worst):
        return ""
    return " / ".join(f"{x:.2f}" if x else "-" for x in (run.target_mean, run.target_worst))


def _as_text(words: str, markdown: bool) -> str:
    """Names come from users' files, and must steer neither a terminal nor a Markdown reader."""
    words = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in words)
    return (
        re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", words) if markdown else words
    )


def _layout(rows: Rows, text_columns: set[int], markdown: bool) -> str:
    """Text is set to the left, numbers to the right."""
    columns = range(len(rows[0]))
    rows = [[_as_text(cell, markdown) for cell in row] for row in rows]
    if markdown:
        rule = ["---" if i in text_columns else "---:" for i in columns]
        return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:]))
    formats = [
        f"{'<' if i in text_columns else '>'}{max(len(r[i]) for r in rows)}" for i in columns
    ]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)

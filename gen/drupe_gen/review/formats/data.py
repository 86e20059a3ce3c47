"""For other programs: JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from ..compare import Change, Report
from ..figures import Profile
from ..hunks import unified

VERSION = 1


def render(report: Report) -> str:
    return _document(
        old=report.old.name,
        new=report.new.name,
        cpu=report.cpu,
        identical=report.identical,
        kernels=[
            _kernel(change, number)
            for number, group in enumerate(report.groups())
            for change in group.changes
        ],
        templates=[
            {"name": t.name, "status": t.status, "diff": "\n".join(unified(t.hunks))}
            for t in report.templates
        ],
        notes=report.notes,
    )


def kernel_table(profiles: Sequence[Profile], cpu: str | None) -> str:
    kernels = [
        {"name": p.routine.name, "file": p.routine.file, "emitter": p.routine.origin}
        | {"cpu": p.cpu, "work_unit": p.unit, **p.figures()}
        for p in profiles
    ]
    return _document(cpu=cpu, kernels=kernels)


def _document(**fields: object) -> str:
    return json.dumps({"version": VERSION, **fields}, indent=1) + "\n"


def _kernel(change: Change, group: int) -> dict[str, object]:
    return {
        "name": change.name,
        "status": change.status,
        "file": change.routine.file,
        "emitter": change.routine.origin,
        "group": group,
        "summary": "; ".join(change.ways),
        "regressions": change.regressions,
        "findings": change.findings,
        "cpu": next(side.cpu for side in (change.new, change.old) if side),
        "work_unit": change.unit,
        "before": change.before or None,
        "after": change.after or None,
        "loop_costs": {loop.name: ratio for loop, ratio in change.cost_ratios.items()},
        "renames": change.renames,
        "diff": "\n".join(unified(change.hunks)),
        "measured": asdict(change.measurement) if change.measurement else None,
    }

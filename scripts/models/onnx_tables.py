"""Rewrites runtime/drupe/onnx/schemas.tsv from the onnx package.

Run it when limits.NEWEST_OPSETS grows.
"""

import json
from pathlib import Path

import onnx

from drupe.onnx import limits, package, schemas


def table() -> str:
    """A line for each form of an operator, the newest first: its domain, name, opset and entry."""
    every = onnx.defs.get_all_schemas_with_history()
    lines = []
    for each in sorted(every, key=lambda each: (each.domain, each.name, -each.since_version)):
        if each.since_version <= limits.newest_opset(each.domain):
            entry = json.dumps(package.entry_of(each), separators=(",", ":"))
            lines.append(f"{each.domain}\t{each.name}\t{each.since_version}\t{entry}\n")
    return "".join(lines)


if __name__ == "__main__":
    Path(schemas.TABLE_PATH).write_text(table(), encoding="utf-8")

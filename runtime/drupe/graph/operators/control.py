"""Branches and loops. They have no lowering: `planning/flow.py` makes jumps of them."""

from typing import Any

import numpy as np

from ..ir import Array
from .record import Operator, add, computes

add(Operator("If", None, deciding=(0,)))  # (cond; then_branch, else_branch)
add(Operator("Loop", None, deciding=(0, 1)))  # (count, cond, *carried; body)


# These two are Drupe's own. They stack what a loop scans in a dtype that the library lacks.


@computes("ScanAppend")
def append(chain: Any, row: Array) -> list[Any]:
    return [chain, row]


@computes("ScanStack")
def stack(chain: Any, empty: Array) -> Array:
    rows = []
    while isinstance(chain, list):
        chain, row = chain
        rows.append(row)
    return np.stack(rows[::-1]) if rows else empty

"""Branches and loops. They have no lowering: `planning/flow.py` makes jumps of them."""

from .record import Operator, add

add(Operator("If", deciding=(0,)))  # (cond; then_branch, else_branch)
add(Operator("Loop", deciding=(0, 1)))  # (count, cond, *carried; body)

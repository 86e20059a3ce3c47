"""ATen's operators as the graph's. One that has no rule is foreign: PyTorch runs it."""

from . import elementwise, moves, products, recurrent, statistics, windows  # noqa: F401  (their rules)
from .builder import Builder, Call, Operand, Unrecordable, Weights, rule_for
from .foreign import Diverged

__all__ = ["Builder", "Call", "Diverged", "Operand", "Unrecordable", "Weights", "rule_for"]

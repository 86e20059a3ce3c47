"""Random valid nodes of every ONNX operator, and what an independent peer makes of them.

`forms` reads the schemas, `draw` is what a recipe works with, and `peers` runs a drawn node. The
other modules hold the recipes.
"""

from . import containers, elementwise, layers, ml, moves, quantised, reductions, signals, windows
from .draw import RECIPES

__all__ = [
    "RECIPES",
    "containers",
    "elementwise",
    "layers",
    "ml",
    "moves",
    "quantised",
    "reductions",
    "signals",
    "windows",
]

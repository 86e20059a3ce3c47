"""ONNX's operators on NumPy, for what the library does not compute. None of this imports onnx.

A form takes a node's inputs by place and its attributes by name, with the meaning of the latest
opset. It returns an array, or a tuple with one for each output. Its caller widens 16-bit floats to
f32, and converts each result to the output's dtype. The graph has forms of its own for the simplest
operators, in graph/evaluate.py.
"""

from . import (  # noqa: F401  (they fill the table)
    casts,
    elementwise,
    features,
    indexing,
    moves,
    noise,
    norms,
    optimisers,
    predictors,
    products,
    quantising,
    recurrent,
    reductions,
    regions,
    sampling,
    sequences,
    signals,
    text,
    trees,
    windows,
)
from .table import OPERATORS

__all__ = ["OPERATORS"]

"""Operators for which onnx.reference is too slow for real sizes, or ignores an attribute.

Each takes a node's inputs by place and its attributes by name. It returns an array, a tuple of
them, or NotImplemented to leave the case to onnx.reference.
"""

from collections.abc import Callable
from typing import Any

OPERATORS: dict[str, Callable[..., Any]] = {}

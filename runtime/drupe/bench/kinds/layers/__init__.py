"""Convolution, the LSTM and `drupe.torch`. With so many tasks, each side has a module here."""

from ....shapes import ConvShape, Shape
from .case import LayerCase, Task
from .suites import SUITES

__all__ = ["SUITES", "LayerCase", "Task", "case_of"]


def case_of(name: str, shape: Shape) -> LayerCase:
    return LayerCase(name, shape, Task.FORWARD if isinstance(shape, ConvShape) else Task.LSTM)

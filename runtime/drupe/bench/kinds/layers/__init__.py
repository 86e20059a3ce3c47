"""Convolution, the LSTM and `drupe.torch`. With so many tasks, each side has a module here."""

from dataclasses import replace

from ....errors import InvalidArgument
from ....shapes import ConvShape, Shape, parse_shape
from ...cases import Case
from .case import LayerCase, Task
from .suites import SUITES

__all__ = ["SUITES", "LayerCase", "Task", "case_of", "parse"]


def case_of(name: str, shape: Shape) -> LayerCase:
    return LayerCase(name, shape, Task.FORWARD if isinstance(shape, ConvShape) else Task.LSTM)


def parse(word: str) -> list[Case] | None:
    """Reads fused:SHAPE, a 1x1 whose stride is taken as that of the depthwise after it."""
    prefix, _, rest = word.strip().lower().partition(":")
    if prefix != "fused" or not rest:
        return None
    shape = parse_shape(rest)
    if not (isinstance(shape, ConvShape) and shape.kernel == (1, 1) and len({*shape.stride}) == 1):
        raise InvalidArgument(f"{word}: expected a 2D 1x1 convolution, with one stride")
    first = replace(shape, stride=(1, 1))
    return [LayerCase(word, first, Task.FUSED, depthwise_stride=shape.stride[0])]

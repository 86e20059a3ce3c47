"""Yardsticks that do less than the case: a convolution with no epilogue, and a plain copy."""

from collections.abc import Iterator

from ...cases import Contender, Tensors
from ...sides.own import bound, memcpy
from . import own
from .case import LayerCase


def epilogue(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    yield bound(case, inputs, [own.plan(case, bias=False)])


def reorder(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    yield Contender("memcpy", memcpy(inputs["src"].nbytes), dict)

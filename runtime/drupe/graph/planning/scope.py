"""What each value stands for while one program is planned."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import InvalidArgument, Unsupported
from ...program.builder import Builder
from ...program.constants import Constant, Known, known_numbers
from ...program.dims import INT64, Space, Symbol, same, simplest
from ...program.dtypes import BOOL, F32, I8, I32, I64, U8, DType
from ...program.formulas import evaluate
from ...program.layouts import Axes
from ...program.tensors import Buffer, Operand, Tensor
from ..ir import Value
from .flow import Flow
from .state import ANY_SIZE, State, operand_of

_LOADED: dict[DType, Symbol] = {
    I64: Symbol(*INT64, ANY_SIZE.typical),
    I32: Symbol(-(2**31), 2**31 - 1, ANY_SIZE.typical),
    I8: Symbol(-128, 127, 1),
    U8: Symbol(0, 255, 1),
    BOOL: Symbol(0, 255, 1),
    F32: Symbol(0, 0, 1.0),
}
_MOST_LOADED = 4096


class Example(NamedTuple):
    """The sizes that a program is planned for, and a way to read (dtype, slot, byte offset)."""

    sizes: Sequence[int | float]
    read: Callable[[DType, int, int], int | float]


class NotYet(Exception):
    """A value is needed as a number, and the steps so far have yet to compute it."""


class Scope:
    def __init__(self, b: Builder, constants: Mapping[Value, Constant]) -> None:
        self.space = Space()
        self.operands: dict[Value, Operand] = {}
        self._b, self._constants = b, constants

    def begin(self, state: State, example: Example) -> None:
        self._read = example.read
        pairs = enumerate(zip(state.symbols, example.sizes, strict=True))
        symbols = [self.space.symbol("size", (index,), *pair) for index, pair in pairs]
        first = len(symbols) - len(state.likely)
        for size, likely in zip(symbols[first:], state.likely, strict=True):
            # These guards make it plain that a dim is another's, or is 0, or is at least 1.
            if likely is None or size != evaluate(likely, symbols):
                bool(size)
        symbols = [*map(simplest, symbols)]
        slots = [Buffer("slot", 0, index) for index in range(state.slot_count)]
        for value, form in state.live:
            self.operands[value] = operand = operand_of(form, symbols, slots)
            if any(size < 0 for size in operand.shape):
                raise InvalidArgument(f"{value.name!r} cannot have the shape {operand.shape}")

    def __getitem__(self, value: Value) -> Operand:
        return self.operands.get(value) or self._constants[value]

    def of(self, values: Iterable[Value | None]) -> list[Any]:
        """The values' operands, with None for an input that is left out."""
        return [value and self[value] for value in values]

    def define(self, values: Iterable[Value | None], operands: Iterable[Any]) -> None:
        pairs = zip(values, operands, strict=False)
        self.operands.update([(value, operand) for value, operand in pairs if value])

    def alive(self, flow: Flow, place: int, besides: Container[Any]) -> list[Value]:
        found = [v for v in self.operands if flow.is_alive(v, place) and v not in besides]
        return sorted(found, key=flow.first_write.__getitem__)

    def known(self, value: Value) -> Known:
        """The value as numbers, which replace its tensor. The executor loads them from its slot."""
        x = self[value]
        if not isinstance(x, Tensor):
            return x
        shape = tuple(map(int, x.shape))
        if x.dtype not in _LOADED or math.prod(shape) > _MOST_LOADED:
            raise Unsupported("what decides its shape is not a few plain numbers")
        if x.buffer.home != "slot" and 0 not in shape:
            if x.buffer.home == "stored":
                self.operands[value] = self._b.put(x, x.like())
            raise NotYet
        numbers = [self._load(x, index) for index in np.ndindex(shape)]
        known = self.operands[value] = known_numbers(numbers, shape, x.dtype)
        return known

    def number(self, value: Value) -> Any:
        (number,) = self.known(value).numbers
        return number

    def read_if_at_hand(self, value: Value | None) -> None:
        """Makes the value a number, if it is one integer from an earlier program or the host."""
        x = self.operands.get(value) if value else None
        if not (value and isinstance(x, Tensor) and x.buffer.home == "slot"):
            return
        if x.dtype in (I64, I32, BOOL) and all(same(size, 1) for size in x.shape):
            self.known(value)

    def _load(self, x: Tensor, index: Axes) -> Any:
        steps = sum([at * stride for at, stride in zip(index, x.strides, strict=True)])
        offset = simplest((x.offset + steps) * x.dtype.itemsize)
        where = x.dtype, x.buffer.source
        example = self._read(*where, getattr(offset, "example", offset))
        return self.space.symbol("load", (*where, offset), _LOADED[x.dtype], example)

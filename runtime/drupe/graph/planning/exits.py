"""How a program ends: what it hands on, and whether to another program or to the host."""

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ...program.builder import Builder
from ...program.constants import Constant, Sizes
from ...program.dims import INT64, Size, Symbol, all_same, same, simplest
from ...program.dtypes import LIBRARY_NAMES
from ...program.formulas import Formula, FormulaWriter
from ...program.layouts import MOST_AXES, Axes, dense_strides
from ...program.tensors import Buffer, Operand, Tensor
from ..ir import Node, Value
from .state import ANY_SIZE, Form, SizesForm, State, TensorForm

ANY_INTEGER = Symbol(*INT64, ANY_SIZE.typical)


class Handover(NamedTuple):
    """The host runs a node on `given`, and goes on from `state`; or, with no node, returns them."""

    node: Node | None
    reason: str | None  # why the library does not run the node
    given: tuple[Form | None, ...]
    state: State
    is_new: tuple[bool, ...] = ()  # of outputs: whether the program has written each for the caller


def is_native(operand: Operand) -> bool:
    """Whether the library takes the operand's dtype and rank."""
    return LIBRARY_NAMES[operand.dtype] is not None and len(operand.shape) <= MOST_AXES


class Exit:
    """Numbers the slots and symbols of the next state as it meets them."""

    def __init__(self, b: Builder, constants: dict[Hashable, Constant]) -> None:
        self.sizes = FormulaWriter()
        self.slots: list[Buffer] = []
        self.results: list[Tensor] = []  # whose memory the host provides
        self._b, self._constants = b, constants
        self._slot_numbers: dict[Buffer, int] = {}

    def state(self, place: int, live: Iterable[tuple[Value, Form]]) -> State:
        forms = tuple(live)
        return State(place, tuple(self.sizes.symbols), len(self.slots), forms)

    def form(self, operand: Operand) -> Form:
        """How the next state holds the operand. An arena's buffer becomes a block, uncopied."""
        if isinstance(operand, Constant):
            return self._constants.setdefault(operand.key, operand)
        if isinstance(operand, Sizes):
            return SizesForm(operand.dtype, operand.shape, self._formulas(operand.numbers))
        x = operand
        if x.buffer.home == "registers":
            x = self._b.put(x, x.like())
        is_dense = all_same(x.strides, dense_strides(x.shape, x.order))
        return TensorForm(
            x.buffer.source if x.buffer.home == "stored" else self._slot(x.buffer),
            x.dtype,
            self._formulas(x.shape),
            x.order,
            None if is_dense else self._formulas(x.strides),
            self.sizes.formula(x.offset),
            x.buffer.whole is x,
        )

    def array(self, operand: Operand) -> Operand:
        """The operand if the host can make an array of it, and else a copy in a new array."""
        if isinstance(operand, Tensor) and operand.buffer.whole is not operand:
            return self.new_array(operand, operand.order)
        return operand

    def new_array(self, operand: Operand, order: Axes | None) -> Tensor:
        shape = tuple(map(simplest, operand.shape))
        buffer = Buffer("result", math.prod(shape, start=operand.dtype.itemsize))
        buffer.whole = Tensor.dense(shape, operand.dtype, order, buffer)
        self.results.append(buffer.whole)
        return self._b.put(operand, buffer.whole)

    def carried(self, operand: Operand, before: Operand | None, as_numbers: bool) -> Form:
        """What a loop carries, in a form that soon repeats from turn to turn."""
        if operand is before and isinstance(operand, Tensor):
            return self.form(operand)
        if as_numbers and not isinstance(operand, Tensor):
            numbers = [self.sizes.fresh(each, ANY_INTEGER) for each in operand.numbers]
            return SizesForm(operand.dtype, operand.shape, tuple(numbers))
        x = self._b.tensor(operand)
        if x.buffer.whole is not x:
            x = self._b.put(x, x.like())
        old = before.shape if before and len(before.shape) == len(x.shape) else None
        shape = [
            self.sizes.formula(size)
            if before is None or (old and same(size, old[axis]))
            else self.sizes.fresh(size, ANY_SIZE)
            for axis, size in enumerate(x.shape)
        ]
        slot = self._slot(x.buffer)
        return TensorForm(slot, x.dtype, tuple(shape), x.order, is_array=x.buffer.whole is x)

    def stack(self, stack: Tensor, length: Formula) -> Form:
        shape = length, *self._formulas(stack.shape[1:])
        return TensorForm(self._slot(stack.buffer), stack.dtype, shape, stack.order)

    def _formulas(self, sizes: Iterable[Size]) -> tuple[Formula, ...]:
        return tuple(map(self.sizes.formula, sizes))

    def _slot(self, buffer: Buffer) -> int:
        if buffer not in self._slot_numbers:
            self._slot_numbers[buffer] = len(self.slots)
            self.slots.append(buffer)
            if buffer.home == "arena":
                buffer.home = "block"
        return self._slot_numbers[buffer]

"""What is alive at a place in a flow, as plain data. Equal states share their programs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...program.constants import Constant, known_numbers
from ...program.dims import MOST_SIZE, Symbol
from ...program.dtypes import DType
from ...program.formulas import Formula, evaluate
from ...program.layouts import Axes
from ...program.tensors import Buffer, Operand, Tensor
from ..ir import Value

NOT_A_TENSOR = np.dtype(object)  # the dtype of a sequence, say, whose shape counts as ()
ANY_SIZE = Symbol(0, MOST_SIZE, 256)  # of which the model says nothing


class TensorForm(NamedTuple):
    home: int | tuple[Constant, Axes]  # a slot, or a stored constant
    dtype: DType
    shape: tuple[Formula, ...]
    order: Axes
    strides: tuple[Formula, ...] | None = None  # None: dense, in its order
    offset: Formula = 0
    is_array: bool = False  # whether it is the very array that the host has in that slot


class SizesForm(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    numbers: tuple[Formula, ...]


Form: TypeAlias = TensorForm | SizesForm | Constant


class State(NamedTuple):
    place: int
    symbols: tuple[Symbol, ...]
    slot_count: int
    live: tuple[tuple[Value, Form], ...]
    # The last symbols may be the dims of arrays that the host has just given. Each has a formula
    # that it is likely to equal, or None.
    likely: tuple[Formula | None, ...] = ()


class Arrival(NamedTuple):
    """An array from the host. A dim is a number, or a symbol and what it is likely to equal."""

    value: Value
    dtype: DType
    order: Axes
    dims: tuple[int | tuple[Symbol, Formula | None], ...]


def with_arrivals(state: State, arrivals: Sequence[Arrival]) -> State:
    """Each takes the next slot, and its dims that vary take the next symbols."""
    symbols, live, likely = list(state.symbols), list(state.live), []
    for slot, (value, dtype, order, dims) in enumerate(arrivals, state.slot_count):
        shape: list[Formula] = []
        for dim in dims:
            shape.append(dim if isinstance(dim, int) else ("symbol", len(symbols)))
            if not isinstance(dim, int):
                symbols.append(dim[0])
                likely.append(dim[1])
        live.append((value, TensorForm(slot, dtype, tuple(shape), order, is_array=True)))
    count = state.slot_count + len(arrivals)
    return State(state.place, tuple(symbols), count, tuple(live), tuple(likely))


def operand_of(form: Form, symbols: Sequence[Any], slots: Sequence[Buffer]) -> Operand:
    if isinstance(form, Constant):
        return form
    if isinstance(form, SizesForm):
        return known_numbers([evaluate(n, symbols) for n in form.numbers], form.shape, form.dtype)
    buffer = slots[form.home] if isinstance(form.home, int) else Buffer("stored", 0, form.home)
    shape = tuple([evaluate(each, symbols) for each in form.shape])
    tensor = Tensor.dense(shape, form.dtype, form.order, buffer)
    if form.strides is not None:
        tensor.strides = tuple([evaluate(each, symbols) for each in form.strides])
    tensor.offset = evaluate(form.offset, symbols)
    if form.is_array:
        buffer.whole = buffer.whole or tensor
        return buffer.whole
    return tensor

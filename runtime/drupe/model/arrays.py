"""NumPy's arrays as the executor takes and gives them: dense, in some order of their axes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._library import ffi
from ..errors import InvalidArgument
from ..graph.ir import Value
from ..graph.planning.state import ANY_SIZE, NOT_A_TENSOR, Arrival
from ..program.algorithms import Varying
from ..program.dims import MOST_SIZE, Symbol
from ..program.dtypes import LIBRARY_NAMES, Array, DType
from ..program.formulas import Formula
from ..program.layouts import Axes, inverse, row_major, with_ones

Kind: TypeAlias = tuple[DType, Axes]  # all that a program depends on, besides the dims

_BYTES = ffi.typeof("char[]")
# Choices of profit are made for these sizes: a batch of 1, an image's side, and a second of sound.
_TYPICAL_SIDE, _TYPICAL_LENGTH = 320, 16000


class Allocation(NamedTuple):
    dims: Sequence[int]
    shape: Sequence[int]  # from the outermost axis in
    dtype: DType
    axes: Axes | None  # that transpose it to the tensor's own

    @classmethod
    def of(cls, dims: Sequence[int], dtype: DType, order: Axes) -> "Allocation":
        if order == row_major(len(order)):
            return cls(dims, dims, dtype, None)
        return cls(dims, [dims[axis] for axis in order], dtype, inverse(order))


def admitted(given: Any) -> tuple[Any, Kind]:
    """The array and its kind. One with gaps, or unaligned, or of a subclass, is copied."""
    if not isinstance(given, np.ndarray):
        return given, (NOT_A_TENSOR, ())
    rank = given.ndim
    if not given.size and max(given.shape) > MOST_SIZE:  # programs take this bound for granted
        raise InvalidArgument(f"a dim of {max(given.shape)} is past the limit of 2^40")
    flags, is_plain = given.flags, type(given) is np.ndarray
    if is_plain and ((flags.c_contiguous and flags.aligned) or not LIBRARY_NAMES[given.dtype]):
        return given, (given.dtype, row_major(rank))
    if is_plain and flags.aligned:
        moving = [axis for axis in range(rank) if given.shape[axis] > 1]
        order = with_ones(sorted(moving, key=lambda axis: -given.strides[axis]), rank)
        if given.transpose(order).flags.c_contiguous:
            return given, (given.dtype, order)
    return np.array(given, order="C"), (given.dtype, row_major(rank))


def shape_of(given: Any) -> tuple[int, ...]:
    return given.shape if type(given) is np.ndarray else ()


def pointer(array: Any) -> Any:
    """The array's address, or NULL for an object or a dtype that the library cannot read."""
    if type(array) is not np.ndarray or not LIBRARY_NAMES[array.dtype]:
        return ffi.NULL
    try:
        return ffi.from_buffer(_BYTES, array)
    except ValueError:  # the buffer protocol takes only row-major arrays of NumPy's own dtypes
        return ffi.cast("char *", array.__array_interface__["data"][0])


def typical_size(axis: int, rank: int) -> int:
    return 1 if axis == 0 and rank > 1 else _TYPICAL_SIDE if rank > 3 else _TYPICAL_LENGTH


def input_arrivals(inputs: Sequence[Value], kinds: Sequence[Kind]) -> list[Arrival]:
    """The inputs as a first state takes them. Dims that share a name are likely to be equal."""
    named: dict[Any, Formula] = {}
    arrivals, count = [], 0
    for value, (dtype, order) in zip(inputs, kinds, strict=True):
        dims: list[Any] = []
        for axis, dim in enumerate(declared_dims(value, len(order))):
            if isinstance(dim, int):
                dims.append(dim)
                continue
            dims.append((Symbol(0, MOST_SIZE, typical_size(axis, len(order))), named.get(dim)))
            if dim and dim.isidentifier():
                named.setdefault(dim, ("symbol", count))
            count += 1
        arrivals.append(Arrival(value, dtype, order, tuple(dims)))
    return arrivals


def declared_dims(value: Value, rank: int) -> list[int | str | None]:
    if value.shape is None or len(value.shape) != rank:
        return [None] * rank
    return [None if isinstance(dim, int) and dim < 0 else dim for dim in value.shape]


def varying_dims(inputs: Sequence[Value]) -> Varying:
    if any(value.shape is None for value in inputs):
        return "any"
    shapes = [declared_dims(value, len(value.shape or ())) for value in inputs]
    places = {
        (i, len(dims)) for dims in shapes for i, n in enumerate(dims) if not isinstance(n, int)
    }
    return "none" if not places else "batch" if places == {(0, 4)} else "any"


def result_arrival(value: Value, kind: Kind, like: Sequence[Formula] | None) -> Arrival:
    """A fallback's result as a state takes it. It is likely to have the first input's shape."""
    dtype, order = kind
    likely = like if like is not None and len(like) == len(order) else [None] * len(order)
    return Arrival(value, dtype, order, tuple([(ANY_SIZE, each) for each in likely]))


def allocated(allocation: Allocation) -> tuple[Array, Any]:
    """An array, and the pointer to its memory."""
    _, shape, dtype, axes = allocation
    try:
        array = np.empty(shape, dtype)
    except ValueError:  # NumPy limits the product of the other dims, even beside a 0
        raise InvalidArgument(f"a result of shape {tuple(shape)} is too large") from None
    return array.transpose(axes) if axes else array, pointer(array)

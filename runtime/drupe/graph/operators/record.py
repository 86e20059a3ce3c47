"""All that Drupe knows of one operator."""

import math
from collections.abc import Callable, Sequence
from enum import Flag, auto
from typing import Any, TypeAlias, TypeVar

from ..._fields import Fields
from ...errors import Unsupported
from ...program.constants import Constant, Known
from ...program.dtypes import F32, Array
from ...program.tensors import Operand, Tensor
from ..ir import Node


class Trait(Flag):
    """What the passes and the planner may assume of an operator."""

    NONE = 0
    ELEMENTWISE = auto()  # its inputs broadcast as in NumPy, and each element is on its own
    PLAIN = auto()  # every implementation gives the same bits: IEEE's arithmetic, or a choice
    MOVES = auto()  # it only moves the elements of its first input, or of all if none is deciding
    DROPS = auto()  # it reads only a part of its first input
    SUMS = auto()  # it adds many terms, in an order of its own
    DECIDES = auto()  # its result jumps where an input passes a threshold
    QUANTISES = auto()  # it rounds floats to a narrow dtype
    OF_QUANTISED_FILE = auto()  # a file that has it is quantised already
    RUNS_NARROW = auto()  # narrowing its data gives what narrowing its result does, in the library
    OF_SHAPE = auto()  # it reads only its input's shape
    OF_DTYPE = auto()  # its result depends on an input's dtype, and not only on its values
    RANDOM = auto()  # its attribute `seed` is a Stream


# Takes the node's inputs by place (None for one left out) and its attributes by name. It returns an
# array, or a tuple with one for each output, and must not write to its inputs. `graph/evaluate.py`
# widens 16-bit floats for it, and converts each result to the output's dtype.
NumPyForm: TypeAlias = Callable[..., Any]
# Takes a Builder, the node, and an operand or None for each input. It returns the output's operand
# or a list of them, or raises Unsupported with the reason for a fallback.
Lowering: TypeAlias = Callable[..., Any]
# Takes the node and its inputs, which are Known and small. It returns None if it cannot fold them.
Folding: TypeAlias = Callable[..., Any]


class Operator(Fields):
    name: str
    numpy: NumPyForm | None  # its meaning, for folding constants and for fallbacks
    lower: Lowering | None = None
    traits: Trait = Trait.NONE
    more_traits: Callable[[Node], Trait] | None = None  # those that only some of its nodes have
    # The inputs whose values decide a shape or a branch. A lowering gets those as Known, and any
    # other as a Tensor or a Constant.
    deciding: tuple[int, ...] = ()
    picking: tuple[int, ...] = ()  # those that it also takes as Known, if they are one number
    # If only its inputs' values show the size of its one output along an axis: that axis. Its
    # lowering and its NumPy form then give a result that may be padded there, and a count in i64.
    counted: int | None = None
    on_sizes: Folding | None = None  # works out its result from inputs that vary with the sizes
    # About the most elements that it gives for these inputs, if that may be more than they have.
    result_size: Callable[[Node, Sequence[Array]], float] | None = None
    # For a layer whose second input is weights to be packed: from their shape, a shape that its
    # first input may have. With that they can be packed before any call.
    small_input: Callable[[Node, tuple[int, ...]], tuple[int, ...]] | None = None


RECORDS: dict[str, Operator] = {}  # those imported so far. Ask `operators.find`
_Function = TypeVar("_Function", bound=Callable[..., Any])


def add(record: Operator) -> None:
    if RECORDS.setdefault(record.name, record) is not record:
        raise ValueError(f"{record.name} has a record already")


def operator(name: str, numpy: NumPyForm, **record: Any) -> Callable[[_Function], _Function]:
    """Declares an operator whose lowering is the function."""

    def declare(lower: _Function) -> _Function:
        add(Operator(name, numpy, lower, **record))
        return lower

    return declare


def computes(name: str, traits: Trait = Trait.NONE) -> Callable[[_Function], _Function]:
    """Declares an operator that has no lowering, and whose NumPy form is the function."""

    def declare(numpy: _Function) -> _Function:
        add(Operator(name, numpy, traits=traits))
        return numpy

    return declare


def add_forms(traits: Trait = Trait.NONE, **forms: NumPyForm) -> None:
    """Declares several such operators."""
    for name, numpy in forms.items():
        add(Operator(name, numpy, traits=traits))


def broadcast_size(node: Node, given: Sequence[Array]) -> float:
    """The `result_size` of any ELEMENTWISE operator."""
    rank = max(each.ndim for each in given)
    shapes = [(1,) * (rank - each.ndim) + each.shape for each in given]
    return float(math.prod(map(max, zip(*shapes, strict=True))))


def require_f32(*operands: Operand | None) -> None:
    for operand in operands:
        if operand and operand.dtype != F32:
            raise Unsupported(f"the library does not compute it in {operand.dtype}")


def constant_array(operand: Known | Tensor | None, what: str) -> Array | None:
    """The values of an optional input that the library takes only as a constant."""
    if operand is not None and not isinstance(operand, Constant):
        raise Unsupported(f"its {what} is not a constant")
    return None if operand is None else operand.array

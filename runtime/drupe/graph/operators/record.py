"""All that Drupe knows of one operator."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, TypeAlias, TypeVar

from ...errors import Unsupported
from ...program.constants import Constant, Known
from ...program.dtypes import F32, Array
from ...program.tensors import Operand, Tensor


class Trait(Flag):
    """What the passes and the planner may assume of an operator."""

    NONE = 0
    ELEMENTWISE = auto()  # its inputs broadcast as in NumPy, and each element is on its own
    PLAIN = auto()  # every implementation gives the same bits: IEEE's arithmetic, or a choice
    MOVES = auto()  # it only moves the elements of its first input, or of all if none is deciding
    SUMS = auto()  # it adds many terms, in an order of its own
    DECIDES = auto()  # its result jumps where an input passes a threshold
    QUANTISES = auto()
    OF_SHAPE = auto()  # it reads only its input's shape


# Takes a Builder, the node, and an operand or None for each input. It returns the output's operand
# or a list of them, or raises Unsupported with the reason for a fallback.
Lowering: TypeAlias = Callable[..., Any]
# Takes the node and its inputs, which are Known and small. It returns None if it cannot fold them.
Folding: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class Operator:
    name: str
    lower: Lowering | None = None
    traits: Trait = Trait.NONE
    # The inputs whose values decide a shape or a branch. A lowering gets those as Known, and any
    # other as a Tensor or a Constant.
    deciding: tuple[int, ...] = ()
    picking: tuple[int, ...] = ()  # those that it also takes as Known, if they are one number
    on_sizes: Folding | None = None  # works out its result from inputs that vary with the sizes


OPERATORS: dict[str, Operator] = {}
_Lowering = TypeVar("_Lowering", bound=Lowering)


def add(record: Operator) -> None:
    if OPERATORS.setdefault(record.name, record) is not record:
        raise ValueError(f"{record.name} has a record already")


def operator(*names: str, **record: Any) -> Callable[[_Lowering], _Lowering]:
    """Declares operators whose lowering is the function."""

    def declare(lower: _Lowering) -> _Lowering:
        for name in names:
            add(Operator(name, lower, **record))
        return lower

    return declare


def has(name: str, traits: Trait) -> bool:
    """Whether it has any of them. One with no record has none."""
    return name in OPERATORS and bool(OPERATORS[name].traits & traits)


def require_f32(*operands: Operand | None) -> None:
    for operand in operands:
        if operand and operand.dtype != F32:
            raise Unsupported(f"the library does not compute it in {operand.dtype}")


def constant_array(operand: Known | Tensor | None, what: str) -> Array | None:
    """The values of an optional input that the library takes only as a constant."""
    if operand is not None and not isinstance(operand, Constant):
        raise Unsupported(f"its {what} is not a constant")
    return None if operand is None else operand.array

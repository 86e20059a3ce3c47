"""Operations that a primitive applies to its result, while that is still in cache."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from drupe_gen.eltwise import KINDS

from .._library import check, ffi, lib
from .._public import public
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument
from ..options import Padding, integer, padding_pairs


@cache
def _members(enum: str) -> dict[str, int]:
    members = sorted(ffi.typeof(enum).elements.items())
    return {name[len(enum) + 1 :].lower(): int(value) for value, name in members}


def member(enum: str, name: object, owner: str, what: str = "kind") -> int:
    """The value of the C enum's member of that name."""
    known = _members(enum)
    if not isinstance(name, str) or name not in known:
        raise InvalidArgument(f"{owner} has no {what} {name!r}; the {what}s are {', '.join(known)}")
    return known[name]


def eltwise_parameters(kind: str, alpha: object, beta: object) -> tuple[float, float]:
    """alpha and beta, with the kind's default in place of None."""
    declared = KINDS[kind]
    alpha = declared.alpha if alpha is None else alpha
    beta = declared.beta if beta is None else beta
    if alpha is None or beta is None:
        needed = "alpha" if declared.beta is not None else "both alpha and beta"
        raise InvalidArgument(f"Eltwise {kind} needs {needed}")
    return real("Eltwise's alpha", alpha), real("Eltwise's beta", beta)


def real(name: str, value: object) -> float:
    if type(value) is not float and not isinstance(value, numbers.Real):
        raise InvalidArgument(f"{name} must be a number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise InvalidArgument(f"{name} is too large for a float") from None


def _integer(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InvalidArgument(f"{name} must be an integer, not {value!r}")
    if abs(int(value)) >= 2**63:
        raise InvalidArgument(f"{name} is {value}, which does not fit 64 bits")
    return int(value)


class _PostOp:
    def _append_to(self, chain: Any) -> None:
        raise NotImplementedError

    def _settle(self, **fields: object) -> None:
        """Stores the fields' plain values, and lets the library refuse them now, not at use."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)
        make_chain([self])


@public
@dataclass(frozen=True)
class Eltwise(_PostOp):
    """oneDNN's function of that name. With no alpha and beta, it is PyTorch's default function."""

    kind: str
    alpha: float | None = None
    beta: float | None = None

    def __post_init__(self) -> None:
        member("drupe_eltwise", self.kind, "Eltwise")
        alpha, beta = eltwise_parameters(self.kind, self.alpha, self.beta)
        self._settle(alpha=alpha, beta=beta)

    def _append_to(self, chain: Any) -> None:
        kind = member("drupe_eltwise", self.kind, "Eltwise")
        check(lib.drupe_post_ops_add_eltwise(chain, kind, self.alpha, self.beta))


@public
@dataclass(frozen=True)
class Sum(_PostOp):
    """Adds `scale` times what dst held before."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        self._settle(scale=real("Sum's scale", self.scale))

    def _append_to(self, chain: Any) -> None:
        check(lib.drupe_post_ops_add_sum(chain, self.scale))


@public
@dataclass(frozen=True)
class Binary(_PostOp):
    """`result <kind> operand`. The operand, `post{i}_src`, broadcasts along its axes of size 1.

    An operand of u8 or i8 stands for `(operand - zero_point) * scale`.
    """

    kind: str
    md: MemoryDesc
    scale: float = 1.0
    zero_point: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.md, MemoryDesc):
            raise InvalidArgument(
                f"Binary's md must be a MemoryDesc, not {type(self.md).__name__}; "
                "for an array, pass drupe.Memory.from_numpy(array).desc"
            )
        zero_point = integer(self.zero_point, "Binary's zero_point", 32)
        self._settle(scale=real("Binary's scale", self.scale), zero_point=zero_point)

    def _append_to(self, chain: Any) -> None:
        kind, values = member("drupe_binary", self.kind, "Binary"), (self.scale, self.zero_point)
        check(lib.drupe_post_ops_add_binary_quantized(chain, kind, self.md._handle, *values))


@public
@dataclass(frozen=True)
class Depthwise(_PostOp):
    """A depthwise convolution after a 2D 1x1, with `post{i}_weights` and `post{i}_bias`."""

    kernel: int = 3
    stride: int = 1
    padding: Padding = 1  # as a convolution's
    bias: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.bias, numbers.Integral) and type(self.bias).__name__ != "bool":
            raise InvalidArgument(
                f"Depthwise's bias must be True or False, not {type(self.bias).__name__}; "
                "its values are the argument post{i}_bias"
            )
        names = ("kernel", "stride")
        sizes = {name: _integer(f"Depthwise's {name}", getattr(self, name)) for name in names}
        pairs = padding_pairs(self.padding, 2)
        is_even = len({*pairs[0], *pairs[1]}) == 1
        self._settle(bias=bool(self.bias), padding=pairs[0][0] if is_even else pairs, **sizes)

    def _append_to(self, chain: Any) -> None:
        sizes = self.kernel, self.stride, *zip(*padding_pairs(self.padding, 2), strict=True)
        check(lib.drupe_post_ops_add_depthwise_padded(chain, *sizes, self.bias))


PostOp: TypeAlias = Eltwise | Sum | Binary | Depthwise


def make_chain(post_ops: Sequence[_PostOp]) -> Any:
    """A `drupe_post_ops *` that frees itself."""
    created = ffi.new("drupe_post_ops **")
    check(lib.drupe_post_ops_create(created))
    chain = ffi.gc(created[0], lib.drupe_post_ops_destroy)
    for post_op in post_ops:
        post_op._append_to(chain)
    return chain

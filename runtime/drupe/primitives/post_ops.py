"""Operations that a primitive applies to its result, while that is still in cache."""

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from drupe_gen.eltwise import KINDS

from .._library import check, ffi, lib
from .._public import public
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument
from ..options import Padding, first_items, integer, padding_pairs, real
from .arguments import handle, member


def eltwise_parameters(kind: str, alpha: object, beta: object) -> tuple[float, float]:
    """alpha and beta, with the kind's default in place of None."""
    declared = KINDS[kind]
    alpha = declared.alpha if alpha is None else alpha
    beta = declared.beta if beta is None else beta
    if alpha is None or beta is None:
        needed = "alpha" if declared.beta is not None else "both alpha and beta"
        raise InvalidArgument(f"Eltwise {kind} needs {needed}")
    return real(alpha, "Eltwise's alpha"), real(beta, "Eltwise's beta")


class _PostOp:
    def _append_to(self, chain: Any) -> None:
        raise NotImplementedError

    def _store_checked(self, **fields: object) -> None:
        """Stores plain values in the frozen fields, and has the library check them at once."""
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
        self._store_checked(alpha=alpha, beta=beta)

    def _append_to(self, chain: Any) -> None:
        kind = member("drupe_eltwise", self.kind, "Eltwise")
        check(lib.drupe_post_ops_add_eltwise(chain, kind, self.alpha, self.beta))


@public
@dataclass(frozen=True)
class Sum(_PostOp):
    """Adds `scale` times what dst held before."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        self._store_checked(scale=real(self.scale, "Sum's scale"))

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
        handle(self.md, "Binary's md")
        zero_point = integer(self.zero_point, "Binary's zero_point", 32)
        self._store_checked(scale=real(self.scale, "Binary's scale"), zero_point=zero_point)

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
        if not isinstance(self.bias, numbers.Integral | np.bool_):
            raise InvalidArgument(
                f"Depthwise's bias must be True or False, not {type(self.bias).__name__}; "
                "its values are the argument post{i}_bias"
            )
        names = ("kernel", "stride")
        sizes = {name: integer(getattr(self, name), f"Depthwise's {name}") for name in names}
        pairs = padding_pairs(self.padding, 2)
        is_uniform = len({*pairs[0], *pairs[1]}) == 1
        self._store_checked(
            bias=bool(self.bias), padding=pairs[0][0] if is_uniform else pairs, **sizes
        )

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


def chain_handle(post_ops: Iterable[PostOp]) -> Any:
    """The chain for a primitive's argument `post_ops`, or NULL if that is empty."""
    if type(post_ops) is tuple and not post_ops:
        return ffi.NULL
    ops = first_items(post_ops, lib.DRUPE_MAX_POST_OPS, "post_ops", "post-ops")
    for index, op in enumerate(ops):
        if not isinstance(op, PostOp):
            raise InvalidArgument(
                f"post_ops[{index}] must be an Eltwise, Sum, Binary or Depthwise, not {op!r}"
            )
    return make_chain(ops) if ops else ffi.NULL

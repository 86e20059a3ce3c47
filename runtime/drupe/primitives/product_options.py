"""Checks of the arguments that convolutions and matrix products share."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from .._library import ffi, lib
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument
from .post_ops import PostOp, make_chain

_ALGORITHMS: dict[str, int] = {
    name.removeprefix("DRUPE_ALGORITHM_").lower(): code
    for name, code in ffi.typeof("drupe_algorithm").relements.items()
}


def check_descs(src_md: MemoryDesc, weights_md: MemoryDesc) -> None:
    for name, md in (("src_md", src_md), ("weights_md", weights_md)):
        if not isinstance(md, MemoryDesc):
            raise InvalidArgument(f"{name} must be a MemoryDesc, not {type(md).__name__}")


def algorithm_code(algorithm: str) -> int:
    if not (isinstance(algorithm, str) and algorithm in _ALGORITHMS):
        raise InvalidArgument(
            f"algorithm is {algorithm!r}, but must be one of {', '.join(_ALGORITHMS)}"
        )
    return _ALGORITHMS[algorithm]


def chain_handle(post_ops: Iterable[PostOp]) -> Any:
    if type(post_ops) is tuple and not post_ops:
        return ffi.NULL
    if not isinstance(post_ops, Iterable) or isinstance(post_ops, str):
        raise InvalidArgument(f"post_ops must be a list of post-ops, not {post_ops!r}")
    ops = list(islice(post_ops, lib.DRUPE_MAX_POST_OPS + 1))  # one too many is refused
    for index, op in enumerate(ops):
        if not isinstance(op, PostOp):
            raise InvalidArgument(
                f"post_ops[{index}] must be an Eltwise, Sum, Binary or Depthwise, not {op!r}"
            )
    return make_chain(ops) if ops else ffi.NULL

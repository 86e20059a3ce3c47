"""Checks of the arguments that convolutions and matrix products share."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from .._library import ffi, lib
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument
from .post_ops import PostOp, make_chain


def _codes(option: str) -> dict[str, int]:
    return {
        name.removeprefix(f"DRUPE_{option.upper()}_").lower(): code
        for name, code in ffi.typeof(f"drupe_{option}").relements.items()
    }


_CODES = {option: _codes(option) for option in ("algorithm", "precision")}


def check_descs(src_md: MemoryDesc, weights_md: MemoryDesc) -> None:
    for name, md in (("src_md", src_md), ("weights_md", weights_md)):
        if not isinstance(md, MemoryDesc):
            raise InvalidArgument(f"{name} must be a MemoryDesc, not {type(md).__name__}")


def check_training_algorithm(algorithm: str) -> str:
    """For callers whose weights stay where they lie, and who may want gradients."""
    if not (isinstance(algorithm, str) and algorithm in ("direct", "training")):
        raise InvalidArgument(f"algorithm is {algorithm!r}, but must be 'direct' or 'training'")
    return algorithm


def algorithm_code(algorithm: str) -> int:
    return _code("algorithm", algorithm)


def precision_code(precision: str) -> int:
    return _code("precision", precision)


def _code(option: str, name: str) -> int:
    codes = _CODES[option]
    if not (isinstance(name, str) and name in codes):
        raise InvalidArgument(f"{option} is {name!r}, but must be one of {', '.join(codes)}")
    return codes[name]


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

"""Turns the operators' Python arguments into C's."""

from collections.abc import Callable, Sequence
from typing import Any

from ..._library import check, ffi
from ...descriptor import MemoryDesc
from ...errors import InvalidArgument


def handle(md: object, name: str) -> Any:
    if not isinstance(md, MemoryDesc):
        raise InvalidArgument(
            f"{name} must be a MemoryDesc, not {type(md).__name__}; "
            "for an array, pass drupe.Memory.from_numpy(array).desc"
        )
    return md._handle


def optional_handle(md: object, name: str) -> Any:
    return ffi.NULL if md is None else handle(md, name)


def numbers(values: Sequence[int] | None) -> Any:
    return ffi.NULL if values is None else ffi.new("int64_t[]", values)


def spatial_axes(src_md: MemoryDesc) -> int:
    handle(src_md, "src_md")
    if not 3 <= src_md.ndims <= 5:
        raise InvalidArgument(
            f"src has dims {src_md.dims}, but needs (N, C) and one to three spatial axes"
        )
    return src_md.ndims - 2


def create(
    function: Callable[..., int],
    struct: str,
    src_md: MemoryDesc,
    dst_md: MemoryDesc | None,
    **fields: Any,
) -> Any:
    """The new primitive's handle. `fields` keeps alive what the options point to."""
    options = ffi.new(f"{struct} *", {"size": ffi.sizeof(struct), **fields})
    out = ffi.new("drupe_primitive **")
    check(function(out, handle(src_md, "src_md"), optional_handle(dst_md, "dst_md"), options))
    return out[0]

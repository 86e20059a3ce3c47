"""Turns the primitives' Python arguments into C's, and calls the C functions that create them."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from .._library import check, ffi
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument


def handle(md: object, name: str) -> Any:
    """The `drupe_md *` of the descriptor that was passed as `name`."""
    if not isinstance(md, MemoryDesc):
        raise InvalidArgument(
            f"{name} must be a MemoryDesc, not {type(md).__name__}; "
            "for an array, pass drupe.Memory.from_numpy(array).desc"
        )
    return md._handle


def optional_handle(md: object, name: str) -> Any:
    return ffi.NULL if md is None else handle(md, name)


def int64_array(values: Sequence[int]) -> Any:
    return ffi.new("int64_t[]", values)


def spatial_axes(src_md: MemoryDesc) -> int:
    handle(src_md, "src_md")
    if not 3 <= src_md.ndims <= 5:
        raise InvalidArgument(
            f"src has dims {src_md.dims}, but needs (N, C) and one to three spatial axes"
        )
    return src_md.ndims - 2


@cache
def _members(enum: str) -> dict[str, int]:
    """A C enum's values by their Python names: DRUPE_POOLING_MAX is "max"."""
    members = sorted(ffi.typeof(enum).elements.items())
    return {name[len(enum) + 1 :].lower(): int(value) for value, name in members}


def member(enum: str, name: object, owner: str, what: str = "kind") -> int:
    """The value of the C enum's member of that name. Errors call it a `what` of `owner`."""
    known = _members(enum)
    if not isinstance(name, str) or name not in known:
        raise InvalidArgument(f"{owner} has no {what} {name!r}; the {what}s are {', '.join(known)}")
    return known[name]


def option_code(option: str, name: object) -> int:
    """As `member`, for an option that has its enum's name, such as "precision"."""
    known = _members(f"drupe_{option}")
    if not isinstance(name, str) or name not in known:
        raise InvalidArgument(f"{option} is {name!r}, but must be one of {', '.join(known)}")
    return known[name]


def check_training_algorithm(algorithm: str) -> str:
    """Allows the algorithms that read unpacked weights and have backward passes."""
    if not (isinstance(algorithm, str) and algorithm in ("direct", "training")):
        raise InvalidArgument(f"algorithm is {algorithm!r}, but must be 'direct' or 'training'")
    return algorithm


def sized_struct(struct: str, fields: dict[str, Any]) -> Any:
    """A struct with its `size` set. Only `fields` keeps alive what its members point to."""
    return ffi.new(f"{struct} *", {"size": ffi.sizeof(struct), **fields})


def create(function: Callable[..., int], *arguments: object) -> Any:
    """Calls a `drupe_..._create`, and returns the new primitive's handle."""
    out = ffi.new("drupe_primitive **")
    check(function(out, *arguments))
    return out[0]


def create_operator(
    function: Callable[..., int],
    struct: str,
    src_md: MemoryDesc,
    dst_md: MemoryDesc | None,
    **fields: Any,
) -> Any:
    """As `create`, for a function that takes src, an optional dst and a struct of options."""
    mds = handle(src_md, "src_md"), optional_handle(dst_md, "dst_md")
    return create(function, *mds, sized_struct(struct, fields))

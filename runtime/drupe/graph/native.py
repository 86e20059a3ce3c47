"""Makes the calls that steps describe."""

import re
from functools import cache, lru_cache
from typing import Any, TypeAlias

from .._library import check, ffi, lib
from ..descriptor import MemoryDesc
from ..errors import Unsupported
from .steps import Call, Chain, Desc, Items, Struct

_MD_OUT, _PRIMITIVE_OUT = ffi.typeof("drupe_md **"), ffi.typeof("drupe_primitive **")
_INTEGERS = ffi.typeof("int64_t[]")


Recipe: TypeAlias = tuple[Call, tuple[tuple[str, Desc], ...]]  # and the arguments' layouts


class Made:
    """A primitive, which layers and plans of the same shape share."""

    __slots__ = ("__weakref__", "_descs", "handle", "recipe")

    def __init__(self, recipe: Recipe) -> None:
        """Creates it, and checks that it takes the arguments as they are laid out."""
        self.recipe = call, arguments = recipe
        self._descs: dict[str, MemoryDesc] = {}
        out = ffi.new(_PRIMITIVE_OUT)
        _invoke(call, out)
        self.handle = ffi.gc(out[0], lib.drupe_primitive_destroy)
        for name, desc in arguments:
            wanted = lib.drupe_query_md(self.handle, arg_id(name))
            if desc.strides is not None and not lib.drupe_md_equal(wanted, _descriptor(desc)):
                raise Unsupported(f"{call.function} does not take {name} as {desc}")

    def layout(self, name: str) -> MemoryDesc:
        """The one that it wants for an argument."""
        if name not in self._descs:
            self._descs[name] = _shared(lib.drupe_query_md(self.handle, arg_id(name)))
        return self._descs[name]

    @property
    def impl(self) -> str:
        return str(ffi.string(lib.drupe_primitive_impl(self.handle)).decode())


_layouts: dict[int, MemoryDesc] = {}


def _shared(borrowed: Any) -> MemoryDesc:
    """Weights have few layouts however many shapes there are, so each is wrapped once."""
    key = lib.drupe_md_hash(borrowed)
    found = _layouts.get(key)
    if found is None or not lib.drupe_md_equal(found._handle, borrowed):
        if len(_layouts) > 4096:
            _layouts.clear()
        found = _layouts[key] = MemoryDesc._from_handle(borrowed)
    return found


@cache
def arg_id(name: str) -> int:
    if post := re.fullmatch(r"post(\d+)_(\w+)", name):
        return int(getattr(lib, f"DRUPE_ARG_POST_{post[2].upper()}")) + int(post[1])
    return int(getattr(lib, f"DRUPE_ARG_{name.upper()}"))


@lru_cache(maxsize=1024)
def layout(desc: Desc) -> MemoryDesc:
    return _shared(_descriptor(desc))


def _invoke(call: Call, first: Any) -> None:
    kept: list[Any] = []
    function = getattr(lib, call.function, None)
    if function is None:
        raise Unsupported(f"the library has no {call.function}")
    if status := function(first, *[_marshal(each, kept) for each in call.parameters]):
        check(status)


def _marshal(given: Any, kept: list[Any]) -> Any:
    """`kept` gets what must stay alive during the call."""
    kind = type(given)
    if kind is Desc:
        made = _descriptor(given)
    elif kind is tuple:
        made = _integers(given)
    elif kind is str:
        return getattr(lib, given)
    elif given is None:
        return ffi.NULL
    elif kind is Struct:
        made = ffi.new(f"{given.type} *", _members(given, kept))
    elif kind is Items:
        made = ffi.new(f"{given.type}[]", [_item(each, kept) for each in given.items])
    elif kind is Chain:
        made = _chain(given)
    elif kind is bytes:
        made = ffi.new("char[]", given)
    else:
        return given
    kept.append(made)
    return made


def _item(given: Any, kept: list[Any]) -> Any:
    if type(given) is not Struct:
        return _marshal(given, kept)
    return {name: each if type(each) is tuple else _marshal(each, kept) for name, each in given[1]}


def _members(given: Struct, kept: list[Any]) -> dict[str, Any]:
    members = {name: _marshal(each, kept) for name, each in given.fields}
    if size := own_size(given.type):
        members["size"] = size
    return members


@cache
def own_size(name: str) -> int:
    """0 for a struct that does not carry it."""
    return int(ffi.sizeof(name)) if ffi.typeof(name).fields[0][0] == "size" else 0


@lru_cache(maxsize=256)
def _integers(numbers: tuple[int, ...]) -> Any:
    return ffi.new(_INTEGERS, numbers)


@lru_cache(maxsize=1024)
def _descriptor(desc: Desc) -> Any:
    out, (dims, dtype, strides) = ffi.new(_MD_OUT), desc
    code = getattr(lib, f"DRUPE_{dtype.upper()}")
    if strides is None:
        check(lib.drupe_md_create(out, len(dims), dims, code, b"any"))
    else:
        check(lib.drupe_md_create_strided(out, len(dims), dims, code, strides))
    return ffi.gc(out[0], lib.drupe_md_destroy)


@lru_cache(maxsize=64)
def _chain(chain: Chain) -> Any:
    out = ffi.new("drupe_post_ops **")
    check(lib.drupe_post_ops_create(out))
    made = ffi.gc(out[0], lib.drupe_post_ops_destroy)
    for call in chain.calls:
        _invoke(call, made)
    return made

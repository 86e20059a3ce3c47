"""A step is one primitive, as plain data: the C call that creates it, and its arguments' places.

The call's parameters, after the pointer that receives the primitive, are made of these:

    None, int, float    NULL, or the number
    str                 the constant of that name in drupe.h
    bytes               a string
    tuple of ints       an array of int64_t
    Desc                a drupe_md *. While a step is planned, a Tensor stands for its Desc
    Struct, Items       a pointer to a struct, or an array of another type
    Chain               a drupe_post_ops *, and the calls that add to it
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .ir import Node
from .tensors import Shape, Tensor

F32, I32, I64, BOOL = map(np.dtype, (np.float32, np.int32, np.int64, np.bool_))

# What the library calls each dtype that steps can hold, by NumPy's name for it.
_NAMES = {
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "int64": "i64",
    "int32": "i32",
    "int8": "i8",
    "uint8": "u8",
    "bool": "u8",
}


class _DtypeNames(dict[np.dtype[Any], str | None]):
    def __missing__(self, dtype: np.dtype[Any]) -> str | None:
        return self.setdefault(dtype, _NAMES.get(dtype.name) if dtype.isnative else None)


DTYPE_NAMES = _DtypeNames()


class Desc(NamedTuple):
    dims: Shape
    dtype: str
    strides: Shape | None  # None leaves the layout to the primitive


class Struct(NamedTuple):
    type: str
    fields: tuple[tuple[str, Any], ...]  # a member `size` is filled in


class Items(NamedTuple):
    type: str
    items: tuple[Any, ...]  # one that is a struct is a Struct


class Call(NamedTuple):
    function: str
    parameters: tuple[Any, ...]


class Chain(NamedTuple):
    calls: tuple[Call, ...]


def struct(type: str, /, **fields: Any) -> Struct:
    return Struct(type, tuple(fields.items()))


def describe(tensor: Tensor) -> Desc:
    return _describe(tensor.shape, tensor.strides, DTYPE_NAMES[tensor.dtype])


@lru_cache(maxsize=1024)
def _describe(dims: Shape, strides: Shape, dtype: str | None) -> Desc:
    assert dtype is not None
    if not dims:
        dims = strides = (1,)
    elif not strides:
        return Desc(dims, dtype, None)
    if dtype == "i64":
        return Desc((*dims, 2), "i32", (*[2 * stride for stride in strides], 1))
    return Desc(dims, dtype, strides)


class Refusal(Exception):
    """These nodes cannot be one step after all. Planning starts again, knowing that."""

    def __init__(self, nodes: tuple[Node, ...], reason: str) -> None:
        self.nodes, self.reason = nodes, reason


class Step:
    """`arguments` are by the primitive's names for them. Those named dst... are written.

    A step that takes post-ops has a list of Calls, `post_ops`, which also stands among its
    parameters. Later nodes are fused by adding to it.
    """

    def __init__(
        self,
        function: str,
        parameters: tuple[Any, ...],
        arguments: dict[str, Tensor],
        *,
        post_ops: list[Call] | None = None,
        flops: int = 0,
        in_place: tuple[str, ...] = (),
        sums: bool = False,
    ) -> None:
        self.function, self.parameters, self.arguments = function, parameters, arguments
        self.post_ops, self.flops = post_ops, flops
        self.in_place = in_place  # the arguments that dst may overwrite
        self.sums = sums  # whether it takes the post-op Sum
        self.nodes: list[Node] = []

    @property
    def only_moves(self) -> bool:
        return self.function == "drupe_reorder_create"

    def written(self) -> list[Tensor]:
        if dst := self.arguments.get("dst"):
            return [dst]
        return [tensor for name, tensor in self.arguments.items() if name.startswith("dst")]

    def complete(self) -> None:
        """Called once no more can be fused into it."""

    def add_post_op(self, function: str, *parameters: Any, **arguments: Tensor) -> None:
        assert self.post_ops is not None
        for name, tensor in arguments.items():
            self.arguments[f"post{len(self.post_ops)}_{name}"] = tensor
        self.post_ops.append(Call(function, parameters))

    def overwrite(self, name: str) -> None:
        """Learns that dst lies where that argument does. An addend then becomes a Sum."""
        if name.startswith("post") and self.post_ops:
            del self.arguments[name]
            self.post_ops[int(name[4:-4])] = Call("drupe_post_ops_add_sum", (1.0,))

    def call(self) -> Call:
        return Call(self.function, _settled(self.parameters))


def _settled(parameters: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([_SETTLE[type(p)](p) if type(p) in _SETTLE else p for p in parameters])


def _settled_struct(given: Struct) -> Struct:
    fields = [(n, _SETTLE[type(p)](p)) if type(p) in _SETTLE else (n, p) for n, p in given.fields]
    return Struct(given.type, tuple(fields))


def _settled_chain(calls: list[Call]) -> Chain | None:
    return Chain(tuple([Call(name, _settled(given)) for name, given in calls])) if calls else None


_SETTLE: dict[type, Any] = {
    Tensor: describe,
    Struct: _settled_struct,
    Items: lambda given: Items(given.type, _settled(given.items)),
    list: _settled_chain,
}

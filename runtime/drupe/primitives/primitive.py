"""What all primitives share: named arguments, description and execution."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

from .._library import check, ffi, lib, text_of
from .._public import public
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument
from ..memory import Memory, as_memory
from .arguments import create


class _Arg(NamedTuple):
    id: int
    role: int


@public
class BoundCall:
    """A primitive and its buffers, checked once. Calling it executes on those buffers."""

    __slots__ = ("_handle", "_memories", "outputs")

    def __init__(self, handle: Any, memories: dict[str, Memory], outputs: dict[str, Memory]):
        self._handle = ffi.gc(handle, lib.drupe_call_destroy)
        self._memories = memories  # C holds only their addresses
        self.outputs = outputs

    def __call__(self) -> dict[str, Memory]:
        if status := lib.drupe_call_run(self._handle):
            check(status)
        return self.outputs


@public
class Primitive:
    """An operation planned once from descriptors. Immutable: many threads may run it at once."""

    def __init__(self, handle: Any) -> None:
        """Takes over a `drupe_primitive *`."""
        self._handle = ffi.gc(handle, lib.drupe_primitive_destroy)
        self._descs: dict[str, MemoryDesc] = {}

    @cached_property
    def _args(self) -> dict[str, _Arg]:
        args, info = {}, ffi.new("drupe_arg_info *")
        for index in range(lib.drupe_primitive_arg_count(self._handle)):
            check(lib.drupe_primitive_arg(self._handle, index, info))
            args[ffi.string(info.name).decode()] = _Arg(info.arg, info.role)
        return args

    @cached_property
    def _outputs(self) -> dict[str, _Arg]:
        return {name: arg for name, arg in self._args.items() if arg.role & lib.DRUPE_ROLE_OUTPUT}

    @property
    def args(self) -> tuple[str, ...]:
        """The names of its arguments, optional ones too."""
        return tuple(self._args)

    @property
    def impl(self) -> str:
        """A short name of the implementation, which holds the instruction set."""
        return str(ffi.string(lib.drupe_primitive_impl(self._handle)).decode())

    def query_md(self, name: str) -> MemoryDesc:
        """The descriptor that an argument must have."""
        arg = self._arg(name)
        if name not in self._descs:
            self._descs[name] = MemoryDesc._from_handle(lib.drupe_query_md(self._handle, arg.id))
        return self._descs[name]

    def explain(self) -> str:
        """The plan at the present thread count: layouts, loops, tiles, kernels and scratch."""
        return text_of(lib.drupe_primitive_explain, self._handle).rstrip()

    def execute(self, /, **args: Any) -> dict[str, Memory]:
        """Runs once, and returns the outputs. Those that were not passed are allocated."""
        memories = self._memories(args)
        check(lib.drupe_execute(self._handle, len(memories), self._buffers(memories)))
        return {name: memories[name] for name in self._outputs if name in memories}

    def bind(self, /, **args: Any) -> BoundCall:
        """Checks the arguments as `execute` does, and returns a function that runs on them."""
        memories, call = self._memories(args), ffi.new("drupe_call **")
        check(lib.drupe_call_create(call, self._handle, len(memories), self._buffers(memories)))
        outputs = {name: memories[name] for name in self._outputs if name in memories}
        return BoundCall(call[0], memories, outputs)

    def __repr__(self) -> str:
        return f"<drupe.{type(self).__name__}: {self.explain().splitlines()[0]}, {self.impl}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _arg(self, name: str) -> _Arg:
        try:
            return self._args[name]
        except (KeyError, TypeError):
            raise InvalidArgument(
                f"this {type(self).__name__} has no argument {name!r}; "
                f"it has {', '.join(self._args)}"
            ) from None

    def _memories(self, args: dict[str, Any]) -> dict[str, Memory]:
        """Wraps the arguments that were passed, and allocates the outputs that were not."""
        memories = {}
        for name, value in args.items():
            if value is None and name in self._args:
                continue
            is_output = self._arg(name).role & lib.DRUPE_ROLE_OUTPUT
            memories[name] = memory = as_memory(value, name)
            if is_output and not memory._writable:
                raise InvalidArgument(f"{name} is an output, but is read-only; pass a copy")
        for name, arg in self._outputs.items():
            if name not in memories and not arg.role & lib.DRUPE_ROLE_INPUT:
                memories[name] = Memory._empty(self.query_md(name))
        return memories

    def _buffers(self, memories: dict[str, Memory]) -> list[tuple[int, Any, Any]]:
        args = self._args
        return [(args[name].id, m.desc._handle, m._pointer) for name, m in memories.items()]


def create_backward(
    function: Any, fwd: Any, kinds: Sequence[type[Primitive]], *options: object
) -> Any:
    """The handle of a new backward pass of `fwd`, which must be of one of those classes."""
    if not any(isinstance(fwd, kind) for kind in kinds):
        names = " or a ".join(f"drupe.{kind.__name__}" for kind in kinds)
        raise InvalidArgument(f"fwd must be a {names}, not {type(fwd).__name__}")
    return create(function, fwd._handle, *options)

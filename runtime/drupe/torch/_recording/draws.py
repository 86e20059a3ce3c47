# mypy: allow-untyped-calls
"""Lets a call be repeated with the same random numbers, without winding PyTorch's generator back.

Other threads draw from that generator too, and would get their numbers twice.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._context import RecordingMode
from .._rules import Call
from .._rules.foreign import is_random

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class RandomStates:
    """The generator's states in one call, from which later passes repeat the first one's draws."""

    def __init__(self) -> None:
        self.states: list[Tensor] = []  # of the generator, before each draw
        self.last_state = torch.get_rng_state()
        self.is_disturbed = False  # by a seed or a draw that cannot be repeated


class RepeatableDraws(RecordingMode):
    """One pass through a call. Only the first pass to reach a draw takes it from PyTorch."""

    def __init__(self, saved: RandomStates) -> None:
        super().__init__()
        self._saved, self._count = saved, 0

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return self.run(op, args, kwargs or {})

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not is_random(Call(op, args, kwargs, [])) or _has_generator([*args, *kwargs.values()]):
            return op(*args, **kwargs)
        if op.has_kernel_for_dispatch_key(_COMPOSITE):  # so that every pass counts the same draws
            with self:
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        saved, state = self._saved, torch.get_rng_state()
        saved.is_disturbed |= not torch.equal(state, saved.last_state)
        if not _takes_generator(op.overloadpacket):
            result = op(*args, **kwargs)
            saved.is_disturbed |= not torch.equal(state, torch.get_rng_state())
            return result
        self._count += 1
        if self._count <= len(saved.states):
            generator = torch.Generator().set_state(saved.states[self._count - 1])
            return op.overloadpacket(*args, **kwargs | {"generator": generator})
        saved.states.append(state)
        result = op(*args, **kwargs)
        saved.last_state = torch.get_rng_state()
        return result


def _has_generator(arguments: list[Any]) -> bool:
    return any(isinstance(each, torch.Generator) for each in arguments)


@cache
def _takes_generator(packet: Any) -> bool:
    schemas = (getattr(packet, name)._schema for name in packet.overloads())
    return any(each.name == "generator" for schema in schemas for each in schema.arguments)

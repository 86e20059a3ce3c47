"""Steps that run in one call of the library."""

from collections.abc import Hashable, MutableMapping
from typing import Any, TypeAlias

from .. import settings
from .._library import check, ffi, lib
from ..errors import Error
from .constants import pack
from .ir import Node
from .native import Made, arg_id, layout
from .report import Event, tensors_text
from .schedule import Scheduled
from .steps import Refusal

Primitives: TypeAlias = MutableMapping[Hashable, Made]  # those that plans may share


class Stretch:
    def __init__(self, steps: list[Scheduled], primitives: Primitives) -> None:
        self.steps = steps  # only a compiler needs them from here on
        self._made = [_make(step, primitives) for step in steps]
        self._nodes, self._flops = [step.nodes for step in steps], [step.flops for step in steps]

        places: list[int] = []
        wanted, offsets = [], []  # the constants' copies, and where their addresses go in places
        for index, (step, made) in enumerate(zip(steps, self._made, strict=True)):
            for name, _, region, offset, constant, stored in step.arguments:
                places += index, arg_id(name), region, offset
                if constant and stored:
                    wanted.append((constant, layout(stored) if stored[2] else made.layout(name)))
                    offsets.append(len(places) - 1)
        self._packed = pack(wanted)
        for at, packed in zip(offsets, self._packed, strict=True):
            places[at] += packed.address

        out, table = ffi.new("drupe_sequence **"), ffi.new("int64_t[]", places)
        handles, first = [made.handle for made in self._made], ffi.cast("drupe_place *", table)
        check(lib.drupe_sequence_create(out, len(steps), handles, len(places) // 4, first))
        self.handle = ffi.gc(out[0], lib.drupe_sequence_destroy)

    def __len__(self) -> int:
        return len(self._made)

    def fail(self, status: int) -> None:
        """Raises what a run has just reported, with the node in place of the step's number."""
        try:
            check(status)
        except Error as error:
            index, _, why = str(error).removeprefix("step ").partition(": ")
            raise type(error)(f"{self._nodes[int(index)][0]}: {why}") from None

    def events(self, seconds: Any) -> list[Event]:
        return list(map(_event, self._made, self._nodes, self._flops, seconds))


def _make(step: Scheduled, primitives: Primitives) -> Made:
    recipe = step.call, tuple([each[:2] for each in step.arguments])
    if made := primitives.get(recipe):
        return made
    try:
        made = primitives[recipe] = Made(recipe)
    except Error as error:
        settings.machine_info()  # a bad setting is no reason to fall back
        raise Refusal(step.nodes, str(error)) from None
    return made


def _event(made: Made, nodes: tuple[Node, ...], flops: int, seconds: float) -> Event:
    call, arguments = made.recipe
    kind = call.function.removeprefix("drupe_").partition("_create")[0].removesuffix("_forward")
    shown = [(name, desc) for name, desc in arguments if "bias" not in name]
    read = [(desc.dtype, desc.dims) for name, desc in shown if not name.startswith("dst")]
    written = [(desc.dtype, desc.dims) for name, desc in shown if name.startswith("dst")]
    ops, tensors = tuple(node.op for node in nodes), tensors_text(read, written)
    return Event(nodes[0].name, ops, f"{kind} {made.impl}", tensors, seconds, flops)

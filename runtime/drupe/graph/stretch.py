"""Steps that run in one call of the library."""

import re
from typing import Any

from .. import settings
from .._library import check, ffi, lib
from ..descriptor import MemoryDesc
from ..errors import Error
from .constants import Constant, pack
from .ir import Node
from .native import Made, arg_id, layout, make
from .report import Event, tensors_text
from .schedule import Argument, Scheduled


class Refusal(Exception):
    """The library would not create the primitive for these nodes."""

    def __init__(self, nodes: tuple[Node, ...], reason: str) -> None:
        self.nodes, self.reason = nodes, reason


class Stretch:
    def __init__(self, steps: list[Scheduled]) -> None:
        self.steps = steps
        self._made = [_make(step) for step in steps]
        stored = [
            (argument.constant, _stored(argument, made))
            for step, made in zip(steps, self._made, strict=True)
            for argument in step.arguments
            if argument.constant
        ]
        pack((constant, md) for constant, md in stored if md not in constant.packed)
        addresses = (_address(*each) for each in stored)
        places: list[int] = []
        for index, step in enumerate(steps):
            for name, _, region, offset, constant, _ in step.arguments:
                places += index, arg_id(name), region, offset + (next(addresses) if constant else 0)
        out, table = ffi.new("drupe_sequence **"), ffi.new("int64_t[]", places)
        handles, first = [made.handle for made in self._made], ffi.cast("drupe_place *", table)
        check(lib.drupe_sequence_create(out, len(steps), handles, len(places) // 4, first))
        self.handle = ffi.gc(out[0], lib.drupe_sequence_destroy)

    def fail(self, status: int) -> None:
        """Raises what a run has just reported, with the node in place of the step's number."""
        try:
            check(status)
        except Error as error:
            index, why = re.split(": ", str(error).removeprefix("step "), maxsplit=1)
            raise type(error)(f"{self.steps[int(index)].nodes[0]}: {why}") from None

    def events(self, seconds: Any) -> list[Event]:
        return [_event(*each) for each in zip(self.steps, self._made, seconds, strict=True)]


def _make(step: Scheduled) -> Made:
    try:
        return make(step.call, tuple([each[:2] for each in step.arguments]), settings.generation)
    except Error as error:
        settings.machine_info()  # a bad setting is no reason to fall back
        raise Refusal(step.nodes, str(error)) from None


def _stored(argument: Argument, made: Made) -> MemoryDesc:
    assert argument.stored is not None
    return layout(argument.stored) if argument.stored.strides else made.layout(argument.name)


def _address(constant: Constant, md: MemoryDesc) -> int:
    return int(ffi.cast("uintptr_t", constant.packed[md]._pointer))


def _event(step: Scheduled, made: Made, seconds: float) -> Event:
    kind = step.call.function.removeprefix("drupe_").partition("_create")[0]
    shown = [each for each in step.arguments if "bias" not in each.name]
    read = [(d.dtype, d.dims) for name, d, *_ in shown if not name.startswith("dst")]
    written = [(d.dtype, d.dims) for name, d, *_ in shown if name.startswith("dst")]
    ops, tensors = tuple(node.op for node in step.nodes), tensors_text(read, written)
    return Event(step.nodes[0].name, ops, f"{kind} {made.impl}", tensors, seconds, step.flops)

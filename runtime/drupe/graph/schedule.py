"""Settles a planner's steps: drops those that nothing needs, and gives every argument a place."""

from typing import NamedTuple

from .arena import place
from .constants import Constant
from .ir import Node
from .steps import Call, Desc, Step, describe
from .tensors import ARENA, Buffer, Tensor, same_strides


class Argument(NamedTuple):
    name: str
    desc: Desc  # as the primitive takes it
    region: int
    offset: int  # in bytes: in the region, or in the copy of the constant
    constant: Constant | None = None
    # The layout of that copy, of which the argument may be a view. With no strides, it is the one
    # that the primitive wants. The constant's elements fill its dims in row-major order.
    stored: Desc | None = None


class Scheduled(NamedTuple):
    call: Call
    arguments: tuple[Argument, ...]
    nodes: tuple[Node, ...]
    flops: int


def schedule(steps: list[Step], in_place: bool) -> tuple[list[Scheduled], int]:
    """Also returns the bytes of the arena."""
    steps = _needed(steps)
    buffers = _lifetimes(steps)
    for index, step in enumerate(steps if in_place else ()):
        if step.in_place:
            _overwrite(step, index)
    size = place(buffer for buffer in buffers if not buffer.takes_over)
    for buffer in buffers:
        if buffer.takes_over:
            buffer.offset = buffer.takes_over.offset
    scheduled = [
        Scheduled(
            step.call(),
            tuple([_argument(name, tensor) for name, tensor in step.arguments.items()]),
            tuple(step.nodes),
            step.flops,
        )
        for step in steps
    ]
    return scheduled, size


def _needed(steps: list[Step]) -> list[Step]:
    read: set[Buffer] = set()
    kept = []
    for step in reversed(steps):
        for tensor in step.written():
            if tensor.buffer in read or tensor.buffer.region != ARENA:
                step.complete()
                read.update([each.buffer for each in step.arguments.values()])
                kept.append(step)
                break
    return kept[::-1]


def _lifetimes(steps: list[Step]) -> list[Buffer]:
    buffers = []
    for index, step in enumerate(steps):
        for tensor in step.arguments.values():
            if (buffer := tensor.buffer).region == ARENA:
                if buffer.first < 0:
                    buffer.first = index
                    buffers.append(buffer)
                buffer.last = index
    return buffers


def _overwrite(step: Step, index: int) -> None:
    """Lets dst take the place of an argument that ends here, which halves what must be cached."""
    dst = step.arguments["dst"]
    if dst.buffer.first != index:
        return
    for name in step.in_place:
        src = step.arguments[name]
        old, new = src.buffer, dst.buffer
        if (
            old.last == index
            and (old.size, src.shape, src.offset) == (new.size, dst.shape, dst.offset)
            and src.dtype == dst.dtype
            and same_strides(src.shape, src.strides, dst.strides)
            and [each.buffer for each in step.arguments.values()].count(old) == 1
        ):
            new.takes_over = old.takes_over or old
            new.takes_over.last = new.last
            step.overwrite(name)
            return


def _argument(name: str, tensor: Tensor) -> Argument:
    buffer, desc = tensor.buffer, describe(tensor)
    offset = buffer.offset + tensor.offset * tensor.dtype.itemsize
    if buffer.constant is None:
        return Argument(name, desc, buffer.region, offset)
    root = tensor
    while root.parent:
        root = root.parent
    stored = desc if root is tensor else describe(root)
    return Argument(name, desc, buffer.region, offset, buffer.constant, stored)

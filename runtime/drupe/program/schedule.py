"""Finds when each buffer of the arena is alive, and which can take the place of another."""

from typing import NamedTuple

from .dims import all_same, same
from .dtypes import F32
from .layouts import same_strides
from .steps import PostDepthwise, PostOperand, PostSum, Product, Step
from .tensors import Buffer, Tensor


class Schedule(NamedTuple):
    lifetimes: dict[Buffer, list[int]]  # the first and last step of each, in the order of the first
    overwrites: dict[Buffer, Buffer]  # the one in `lifetimes` whose memory each of the others takes


def schedule(steps: list[Step], in_place: bool) -> Schedule:
    result = Schedule({}, {})
    for index, step in enumerate(steps):
        for _, tensor in step.tensors():
            if type(tensor) is Tensor and tensor.buffer.home == "arena":
                result.lifetimes.setdefault(tensor.buffer, [index, index])[1] = index
    for index, step in enumerate(steps if in_place else ()):
        _overwrite(step, index, result)
    return result


def _overwrite(step: Step, index: int, found: Schedule) -> None:
    """Lets dst overwrite an argument that no later step reads, which halves what is cached."""
    addend = _addend(step)
    if addend is None and not step.IN_PLACE:
        return
    arguments, (dst,) = step.arguments(), step.written()
    if found.lifetimes.get(dst.buffer, (-1,))[0] != index:
        return
    buffers = [each.buffer for each in arguments.values() if type(each) is Tensor]
    for name in step.IN_PLACE if addend is None else (f"post{addend}_src",):
        src = arguments.get(name)
        if src is None or src.buffer.home != "arena" or buffers.count(src.buffer) > 1:
            continue
        if src.buffer.is_shared:
            continue
        owner = found.overwrites.get(src.buffer, src.buffer)
        if found.lifetimes[owner][1] == index and _coincide(src, dst):
            found.lifetimes[owner][1] = found.lifetimes.pop(dst.buffer)[1]
            found.overwrites[dst.buffer] = owner
            if isinstance(step, Product) and addend is not None:
                step.post_ops[addend] = PostSum()
            return


def _addend(step: Step) -> int | None:
    """The last post-op that could add dst's own content instead of another tensor."""
    if not isinstance(step, Product) or step.dst.dtype != F32:
        return None
    # Winograd's lines write dst before any post-op but the first, and gain more than this does.
    candidates = step.post_ops[:1] if "lines" in step.algorithms else step.post_ops
    for index, post_op in reversed(list(enumerate(candidates))):
        if isinstance(post_op, PostDepthwise):
            break
        if isinstance(post_op, PostOperand) and post_op.kind == "add":
            return index
    return None


def _coincide(src: Tensor, dst: Tensor) -> bool:
    return (
        src.dtype == dst.dtype
        and all_same((src.buffer.size, *src.shape), (dst.buffer.size, *dst.shape))
        and same(src.offset, dst.offset)
        and same_strides(src.shape, src.strides, dst.strides)
    )

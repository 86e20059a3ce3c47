"""Gives all of attention's tensors the same leading axes, and spares the copies of reshapes.

Models merge the batch with the heads, or repeat heads of keys, by reshapes that need a copy. The
primitive takes any number of leading axes with any strides, so it can keep those axes apart.
"""

from typing import Any

from ...dims import Size, all_same, same
from ...layouts import Shape
from ...steps import Attention, Copy, Step
from ...tensors import Tensor, seen_as
from ..uses import Uses


def read_in_place(step: Attention, uses: Uses, dropped: set[Step]) -> bool:
    """Returns whether its tensors could be made to agree. A copy of dst may join `dropped`."""
    tensors = [x for _, x in step.tensors()]
    direct = {}
    for x in (step.query, step.key, step.value):
        writers = uses.writers.get(x.buffer, ())
        copy: Any = writers[0] if len(writers) == 1 else None
        if _is_for_reshape(copy) and copy not in dropped:
            direct[x] = _moved(x, copy.dst, copy.src) or x
    readers = uses.readers.get(step.dst.buffer, ())
    copy = readers[0] if len(readers) == 1 else None
    if _is_for_reshape(copy) and uses.may_rewrite(copy) and uses.source(copy.src):
        direct[step.dst] = _moved(step.dst, copy.src, copy.dst) or step.dst

    for chosen in ([direct.get(x, x) for x in tensors], tensors):
        if views := _agreeing(step, chosen):
            written = step.dst.buffer
            step.replace_tensors(dict(zip(tensors, views, strict=True)).__getitem__)
            if step.dst.buffer is not written:
                dropped.add(copy)
            return True
    return False


def _is_for_reshape(step: Step | None) -> bool:
    return type(step) is Copy and step.dst.buffer.copy_of is step.src


def _moved(x: Tensor, near: Tensor, far: Tensor) -> Tensor | None:
    """The elements of x, a view of all of `near`, where they lie in `far`, which has near's shape.

    Leading axes that x merged come apart again if they must.
    """
    if x.lineage()[-1] is not near.lineage()[-1]:
        return None
    if seen := seen_as(far, near, x):
        return seen
    unused = [axis for axis, size in enumerate(near.shape) if not same(size, 1)]
    ones = [axis for axis in range(len(near.shape)) if axis not in unused]
    parts: list[list[int]] = []  # for each axis of x, those of `near` that it is made of
    for size, stride in zip(x.shape, x.strides, strict=True):
        parts.append([])
        have: Size = 1
        while not same(have, size):
            axis = next((i for i in unused if same(near.strides[i], stride * have)), None)
            if axis is None:
                return None
            unused.remove(axis)
            parts[-1].insert(0, axis)
            have *= near.shape[axis]
    leading = [near.shape[axis] for part in parts[:-2] for axis in part]
    order = (*ones, *unused, *(axis for part in parts for axis in part))
    return far.transpose(order).reshape((*leading, *x.shape[-2:]))


def _agreeing(step: Attention, tensors: list[Tensor]) -> list[Tensor] | None:
    """Views of them with the finest of their leading dims that all can have."""
    scores = step.query.shape[-2], step.key.shape[-2]
    matrices = [x.shape[-2:] for x in tensors[:4]] + [scores] * (len(tensors) - 4)
    pairs = list(zip(tensors, matrices, strict=True))
    choices: list[Shape] = [x.shape[:-2] for x, own in pairs if all_same(x.shape[-2:], own)]
    for leading in sorted(choices, key=lambda shape: -sum(not same(size, 1) for size in shape)):
        views: list[Any] = [x.reshape((*leading, *own)) for x, own in pairs]
        if all(views):
            return views
    return None

"""Gives all of attention's tensors the same leading axes, and spares the copies of reshapes.

Models merge the batch with the heads, or repeat heads of keys, by reshapes that need a copy. The
primitive takes any number of leading axes with any strides, so it can keep those axes apart.
"""

import math
from typing import Any

from ...dims import Size, all_same, same, simplest
from ...layouts import Shape
from ...steps import Attention, Copy, Step
from ...tensors import Tensor, seen_as
from ..uses import Uses


def read_in_place(step: Attention, uses: Uses, dropped: set[Step]) -> bool:
    """Returns whether its tensors could be made to agree. A copy of dst may join `dropped`."""
    tensors = [x for _, x in step.tensors()]
    direct = {x: _before_copy(x, uses, dropped) or x for x in step.read()}
    readers = uses.readers.get(step.dst.buffer, ())
    copy: Any = readers[0] if len(readers) == 1 else None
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


def _before_copy(x: Tensor, uses: Uses, dropped: set[Step]) -> Tensor | None:
    writers = uses.writers.get(x.buffer, ())
    copy: Any = writers[0] if len(writers) == 1 else None
    if not _is_for_reshape(copy) or copy in dropped:
        return None
    if x.parent and x.move == "expand" and all_same(x.parent.shape[:-2], x.shape[:-2]):
        mask = _moved(x.parent, copy.dst, copy.src)
        return mask and mask.expand((*mask.shape[:-2], *x.shape[-2:]))
    return _moved(x, copy.dst, copy.src)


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
    if not (x.is_dense(x.order) and near.is_dense(near.order)):
        return None
    parts = _common_factors([x.shape[a] for a in x.order], [near.shape[a] for a in near.order])
    fine = parts and far.transpose(near.order).reshape(tuple(n for part in parts for n in part))
    if not (parts and fine):
        return None
    places = iter(range(len(fine.shape)))
    axes = dict(zip(x.order, [[next(places) for _ in part] for part in parts], strict=True))
    fine = fine.transpose(tuple(place for axis in sorted(axes) for place in axes[axis]))
    leading = sum(len(axes[axis]) for axis in range(len(x.shape) - 2))
    return fine.reshape((*fine.shape[:leading], *x.shape[-2:]))


def _common_factors(sizes: list[Size], others: list[Size]) -> list[list[Size]] | None:
    """Splits each of `sizes` so that, all in a row, the factors split each of `others` too."""
    left = [size for size in others if not same(size, 1)]
    parts: list[list[Size]] = []
    for size in reversed(sizes):
        part: list[Size] = []
        while not same(have := math.prod(part), size):
            if not left:
                return None
            factor, whole = left.pop(), simplest(size)
            if type(factor) is type(whole) is type(have) is int:
                wanted = whole // have if have and not whole % have else 0
                if 0 < wanted < factor and not factor % wanted:
                    left.append(factor // wanted)
                    factor = wanted
            part.insert(0, factor)
        parts.insert(0, part)
    return None if left else parts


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

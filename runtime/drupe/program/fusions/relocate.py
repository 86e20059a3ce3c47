"""Drops a copy into a concatenation or an output, and has the tensor computed there instead."""

from ..layouts import innermost, same_strides
from ..steps import Copy, Step
from ..tensors import Tensor, seen_as
from .uses import Uses


def relocate(steps: list[Step], uses: Uses) -> list[Step]:
    """Goes from the last step back, so that a target that itself moves has moved already."""
    dropped: set[Step] = set()
    for step in reversed(steps):
        if type(step) is not Copy or not (step.is_final and uses.may_rewrite(step)):
            continue
        if _move_to_target(step, uses, dropped):
            dropped.add(step)
    return [step for step in steps if step not in dropped] if dropped else steps


def _move_to_target(copy: Copy, uses: Uses, dropped: set[Step]) -> bool:
    root, buffer = copy.src.lineage()[-1], copy.src.buffer
    if root.parent or buffer.home != "arena" or buffer not in uses.writers:
        return False
    if not (target := seen_as(copy.dst, copy.src, root)):
        return False
    if buffer.is_shared and not same_strides(root.shape, root.strides, target.strides):
        return False
    # A step is slow if its innermost axis changes, unless it is itself only a copy.
    is_free = type(uses.source(copy.src)) is Copy
    if not is_free and innermost(root.shape, root.strides) != innermost(root.shape, target.strides):
        return False
    moved: dict[Tensor, Tensor | None] = {root: target}

    def move(tensor: Tensor) -> Tensor | None:
        if tensor.buffer is not buffer:
            return tensor
        if tensor not in moved:
            parent = tensor.parent and move(tensor.parent)
            moved[tensor] = parent and tensor.redo(parent)
        return moved[tensor]

    users = uses.writers[buffer] + uses.readers[buffer]
    users = [step for step in users if step is not copy and step not in dropped]
    for step in users:
        for name, tensor in step.tensors():
            if type(tensor) is Tensor and tensor.buffer is buffer:
                new = move(tensor)
                if not new or (name in step.DENSE and not new.is_dense()):
                    return False
    for step in dict.fromkeys(users):
        step.replace_tensors(lambda tensor: move(tensor) or tensor)
    for side in (uses.writers, uses.readers):
        side[target.buffer] += side.pop(buffer, ())
    return True

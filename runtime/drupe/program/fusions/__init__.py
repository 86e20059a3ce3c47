"""Rewrites of a program's steps. Each is in a file of its own, and may be left out."""

from collections.abc import Callable, Collection, Set

from ..steps import Attention, Origin, Step
from .attention import fuse_attention
from .depthwise import fuse_depthwise
from .elementwise import fuse_elementwise
from .pads import fold_pads
from .relocate import relocate
from .shortcuts import take_shortcuts
from .uses import Uses, needed

FUSIONS: dict[str, Callable[[list[Step], Uses], list[Step]]] = {
    "attention": fuse_attention,
    "fold_pads": fold_pads,
    "shortcuts": take_shortcuts,
    "fuse": fuse_elementwise,
    "fuse_depthwise": fuse_depthwise,
    "relocate": relocate,
}


def fused(
    steps: list[Step], without: Set[str], apart: Collection[Origin], precision: str = "f32"
) -> list[Step]:
    """The steps of the nodes in `apart` are left as they are. `precision` is for attention,
    which no lowering makes."""
    steps = needed(steps)
    uses = Uses(steps, apart)
    for name, rewrite in FUSIONS.items():
        if name not in without and (rewritten := rewrite(steps, uses)) is not steps:
            steps = needed(rewritten)
            uses = Uses(steps, apart)
    for step in steps:
        if type(step) is Attention:
            step.precision = precision
    return steps

"""Makes a Pad of zeros around the pixels a convolution's own padding."""

from ..dims import at_least, same
from ..layouts import Shape
from ..steps import Conv, Pad, Step
from .uses import Uses


def fold_pads(steps: list[Step], uses: Uses) -> list[Step]:
    changed = False
    for conv in steps:
        if type(conv) is not Conv or type(pad := uses.source(conv.src)) is not Pad:
            continue
        if pad.dst is conv.src and _is_padding(pad) and uses.may_rewrite(conv):
            conv.src, changed = pad.src, True
            conv.before = _sums(conv.before, pad.before[2:])
            conv.after = _sums(conv.after, pad.after[2:])
            conv.origins[:0] = pad.origins
    return steps.copy() if changed else steps


def _is_padding(pad: Pad) -> bool:
    return (
        pad.mode == "constant"
        and pad.value == 0
        and pad.src.dtype.itemsize > 1  # 8 bits may have a zero point
        and all(same(amount, 0) for amount in pad.before[:2] + pad.after[:2])
        and all(at_least(amount, 0) for amount in pad.before + pad.after)
    )


def _sums(first: Shape, second: Shape) -> Shape:
    return tuple(a + b for a, b in zip(first, second, strict=True))

"""What a model's steps rule out, whichever CPU plans them.

The driver chooses among algorithms and types at run time, so its code reaches them all.
"""

import re
from collections.abc import Iterable
from typing import Any

from drupe_gen.model import Family, Kernel

from ..graph.schedule import Scheduled
from ..graph.steps import Chain, Struct

_EIGHT_BITS = {"i8", "u8"}
# For a word in a kernel's name, the dtypes that it serves.
_SERVES = {"bf16": {"bf16"}, "f16": {"f16"}, "i32": {"i32", *_EIGHT_BITS}}
_SERVES |= dict.fromkeys(("i8", "u8", "i16", "bytes"), _EIGHT_BITS)


class Needs:
    def __init__(self, steps: Iterable[Scheduled]) -> None:
        steps = list(steps)
        products = [step for step in steps if _dims(step, "weights")]
        self._dtypes = {argument.desc.dtype for step in steps for argument in step.arguments}
        self._product_dtypes = {
            a.desc.dtype for step in steps if step.flops for a in step.arguments
        }
        unused = {
            r"(?!drupe_)(\w+_)?explain(_\w+)?": True,
            "winograd_create": not any(map(_may_be_winograd, products)),
            "fused_depthwise_create": not any(map(_has_depthwise_post_op, products)),
        }
        self._unused = re.compile("|".join(name for name, is_unused in unused.items() if is_unused))
        self._has_lanewise = any(map(_may_be_lanewise, products))

    def lacks_use_for(self, function: str) -> bool:
        return bool(self._unused.fullmatch(function))

    def may_call(self, family: Family, kernel: Kernel) -> bool:
        if family.name in ("f32_depthwise", "f32_lanewise"):
            return self._has_lanewise
        dtypes = self._product_dtypes if re.search("gem[mv]", family.name) else self._dtypes
        return all(_SERVES[word] & dtypes for word in kernel.stem.split("_") if word in _SERVES)


def _dims(step: Scheduled, name: str) -> tuple[int, ...]:
    return next((argument.desc.dims for argument in step.arguments if argument.name == name), ())


def options_of(step: Scheduled) -> dict[str, Any]:
    return dict(next((each.fields for each in step.call.parameters if type(each) is Struct), ()))


def _has_groups(step: Scheduled) -> bool:
    return "conv" in step.call.function and len(_dims(step, "weights")) > len(_dims(step, "src"))


def _may_be_winograd(step: Scheduled) -> bool:
    options, weights = options_of(step), _dims(step, "weights")
    algorithm = options.get("algorithm", "").rpartition("_")[2]
    is_depthwise = _has_groups(step) and weights[1:3] == (1, 1) and algorithm == "AUTO"
    fits = weights[-2:] == (3, 3) and options.get("stride") == (1, 1)
    return fits and algorithm in ("AUTO", "WINOGRAD") and not is_depthwise


def _has_depthwise_post_op(step: Scheduled) -> bool:
    chain = options_of(step).get("post_ops")
    return type(chain) is Chain and any("depthwise" in call.function for call in chain.calls)


def _may_be_lanewise(step: Scheduled) -> bool:
    return _has_groups(step) or _has_depthwise_post_op(step)

"""What a model's steps rule out, whichever CPU plans them.

The driver chooses among algorithms and types at run time, so its code reaches them all. A rule that
drops kernels also stubs the function that would choose them, unless the types rule them out. If a
rule is wrong, NAME_create refuses: see templates/left_out.h.
"""

import math
import re
from collections.abc import Iterable
from typing import Any

from drupe_gen.model import Family, Kernel

from ..graph.schedule import Scheduled
from ..graph.steps import Chain, Struct

_TRAP = "void note_left_out(const char *);\n    note_left_out(__func__);"
_REFUSAL = 'return fail(DRUPE_UNSUPPORTED, "%s was left out of this model", __func__);'
_PLANNERS_CHOICE = ("auto", "inference")
_EIGHT_BITS = {"i8", "u8"}
_NARROW = {"bf16", "f16", *_EIGHT_BITS}
# For a word in a kernel's name, the dtypes that it serves.
_SERVES = {"bf16": {"bf16"}, "f16": {"f16"}, "i32": {"i32", *_EIGHT_BITS}, "finish": _NARROW}
_SERVES |= dict.fromkeys(("i8", "u8", "i16", "bytes", "winograd16"), _EIGHT_BITS)


class Needs:
    def __init__(self, steps: Iterable[Scheduled]) -> None:
        steps = list(steps)
        layers = [step for step in steps if _dims(step, "weights") and options_of(step)]
        self._dtypes = _dtypes(steps)
        self._product_dtypes = _dtypes(step for step in steps if "weights" in _names(step))
        self._has_pairs = any(_algorithm(step) == "paired" for step in layers)
        self._lanewise_taps = {taps for step in layers for taps in _lanewise_taps(step)}
        self._stubs = {
            r"(ops|model)/\S+ (\w+_)?explain(_\w+)?": _TRAP,
            r"\S+ load_tuning": "(void)cpu; /* a compiled model reads no tuning file */",
        }
        if not any(map(_may_be_winograd, layers)):
            self._stubs[r"\S+ winograd_choose"] = "return *layout = (winograd_layout){0}, DRUPE_OK;"
            self._stubs |= {r"\S+ winograd_create": _REFUSAL, r"\S+ winograd_fill\w*": _TRAP}
        if not self._has_pairs:
            self._stubs[r"\S+ paired_(open|pack_\w+|multiply)"] = _TRAP
        if not any(map(_depthwise_post_ops, layers)):
            self._stubs[r"\S+ fused_depthwise_create"] = _REFUSAL
        if _NARROW.isdisjoint(_dtypes(layers)):
            self._stubs[r"\S+ narrow_(create|plan_init|run)"] = _REFUSAL
            self._stubs[r"\S+ narrow_weights_blocks"] = _TRAP

    def stub_for(self, path: str, function: str) -> str | None:
        """The body that stands in for that of a function which the model has no use for."""
        stubs = self._stubs.items()
        return next(
            (body for names, body in stubs if re.fullmatch(names, f"{path} {function}")), None
        )

    def may_call(self, family: Family, kernel: Kernel) -> bool:
        if family.name == "f32_paired":
            return self._has_pairs
        if family.name == "f32_lanewise":
            return bool(self._lanewise_taps)
        if family.name == "f32_depthwise":  # without one of these, a planner takes the lanewise
            return kernel.index[0] in self._lanewise_taps
        is_product = re.search("gem[mv]|finish|recurrence|winograd|depthwise", family.name)
        dtypes = self._product_dtypes if is_product else self._dtypes
        return all(_SERVES[word] & dtypes for word in kernel.stem.split("_") if word in _SERVES)


def options_of(step: Scheduled) -> dict[str, Any]:
    """The members of the struct that its primitive is created with."""
    return dict(next((each.fields for each in step.call.parameters if type(each) is Struct), ()))


def _dtypes(steps: Iterable[Scheduled]) -> set[str]:
    return {argument.desc.dtype for step in steps for argument in step.arguments}


def _names(step: Scheduled) -> str:
    return " ".join(argument.name for argument in step.arguments)


def _dims(step: Scheduled, name: str) -> tuple[int, ...]:
    return next((argument.desc.dims for argument in step.arguments if argument.name == name), ())


def _algorithm(step: Scheduled) -> str:
    return str(options_of(step).get("algorithm", "")).rpartition("_")[2].lower()


def _has_groups(step: Scheduled) -> bool:
    return "conv" in step.call.function and len(_dims(step, "weights")) > len(_dims(step, "src"))


def _may_be_winograd(step: Scheduled) -> bool:
    weights, algorithm = _dims(step, "weights"), _algorithm(step)
    if algorithm not in _PLANNERS_CHOICE or "conv" not in step.call.function:
        return algorithm == "winograd"
    strides = options_of(step)["stride"]
    taps = weights[-len(strides) :]
    if taps == (3, 3) and strides == (1, 1):
        return not (_has_groups(step) and weights[1:3] == (1, 1))
    # Along one axis it needs channels and pixels enough to pay for its transforms.
    has_line = any(n > 2 and stride == 1 for n, stride in zip(taps, strides, strict=True))
    is_large = min(*weights[:2], math.prod(_dims(step, "dst")) // weights[0]) >= 16
    return algorithm == "inference" and has_line and is_large and not _has_groups(step)


def _depthwise_post_ops(step: Scheduled) -> list[int]:
    """Their kernels' sizes."""
    chain = options_of(step).get("post_ops")
    calls = chain.calls if type(chain) is Chain else ()
    return [call.parameters[0] for call in calls if "depthwise" in call.function]


def _lanewise_taps(step: Scheduled) -> list[int]:
    """How many a row may have, where each lane of a vector is a group."""
    if not _has_groups(step):
        return _depthwise_post_ops(step)
    taps = _dims(step, "weights")[3:]
    return list(range(1, max(taps) + 1) if "transpose" in step.call.function else taps)

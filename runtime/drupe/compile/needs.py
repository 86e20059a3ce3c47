"""What a model's steps allow, whichever CPU and sizes they are bound for.

Nothing here guesses a planner's choice: a planner takes only what its step allows. The driver
refuses to create a step that needs more than was kept: see `templates/base/left_out.h`.
"""

from collections.abc import Iterable, Iterator

from drupe_gen.api import REDUCTION
from drupe_gen.dtypes import DTYPES
from drupe_gen.families.convert import SOURCES, TARGETS
from drupe_gen.model import Family, Kernel

from ..program.algorithms import ALGORITHMS
from ..program.dims import Size, bounds, same
from ..program.dtypes import LIBRARY_NAMES
from ..program.steps import Conv, ConvTranspose, PostDepthwise, Product, Reduce, Step

_OPTIONAL_WEIGHTS = ("i32", "i8", "bf16", "f16")


class Needs:
    def __init__(self, steps: Iterable[Step]) -> None:
        steps = list(steps)
        products = [step for step in steps if isinstance(step, Product)]
        tensors = [(name, LIBRARY_NAMES[x.dtype]) for step in steps for name, x in step.tensors()]
        allowed = {name for step in products for name in step.algorithms}
        weights = {dtype for name, dtype in tensors if "weights" in name}
        reductions = {step.kind for step in steps if isinstance(step, Reduce)}
        self.algorithms_left_out = [name for name in ALGORITHMS if name not in allowed]
        self.weights_left_out = [name for name in _OPTIONAL_WEIGHTS if name not in weights]

        # Whether to keep the code under each `#ifndef WITHOUT_...` of the driver.
        self.switches = {
            **{name.upper(): name in allowed for name in ALGORITHMS},
            **{name.upper(): name in weights for name in _OPTIONAL_WEIGHTS},
            **{f"REDUCTION_{kind.upper()}": kind in reductions for kind in REDUCTION.members},
            "WINOGRAD": not allowed.isdisjoint(("squares", "lines")),
            "POST_DEPTHWISE": any(type(op) is PostDepthwise for p in products for op in p.post_ops),
            "TUNING": False,
            "EXPLAIN": False,
        }
        self._forms = {"f32", *(dtype for _, dtype in tensors)}
        self._forms |= {"i16", "shifted"} if "i8" in weights else set()
        self._strips = [each for step in products for each in _strips(step)]

    def may_call(self, family: Family, kernel: Kernel) -> bool:
        """Of a family that the driver names. It keeps all kernels of any other than these."""
        index = dict(zip(family.table, kernel.index, strict=True))
        if family.name == "convert":  # the driver converts in C where there is no kernel
            return self._forms.issuperset((SOURCES[index["from"]], TARGETS[index["to"]]))
        if family.name == "f32_depthwise":  # a planner takes strips only where there is one
            return any(
                index["taps"] in taps
                and not (index["masked"] and same(groups % kernel.isa.lanes, 0))
                for taps, groups in self._strips
            )
        return "dtype" not in index or DTYPES[index["dtype"]].name not in self.weights_left_out


def _strips(step: Product) -> Iterator[tuple[range, Size]]:
    """How many taps a row of its strips may have, and how many channels there are."""
    for post_op in step.post_ops:
        if isinstance(post_op, PostDepthwise):
            yield range(post_op.kernel, post_op.kernel + 1), post_op.weights.shape[0]
    has_strips = "strips" in step.algorithms or "narrow_depthwise" in step.algorithms
    if has_strips and isinstance(step, Conv | ConvTranspose):
        for least, most in map(bounds, step.weights.shape[-len(step.stride) :]):
            # A transposed stride deals the taps out among phases.
            yield (
                range(1 if isinstance(step, ConvTranspose) else least, most + 1),
                step.weights.shape[0],
            )

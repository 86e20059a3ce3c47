"""The algorithms that a product allows. The library knows which of them a layer can take."""

from functools import cache, lru_cache
from typing import Any, Literal, TypeAlias

from .._library import ffi, lib
from .dims import simplest, varies
from .dtypes import LIBRARY_NAMES
from .steps import Conv, ConvTranspose, Product, Step
from .tensors import Packed

# Which dims of its inputs a model leaves open: none, only the batch of images, or others.
Varying: TypeAlias = Literal["none", "batch", "any"]

_PREFIX = "DRUPE_ALLOW_"
# The bit of each, by its name in a step. `templates/ops/conv/algorithms.h` describes them.
ALGORITHMS: dict[str, int] = {
    name.removeprefix(_PREFIX).lower(): bit
    for bit, name in sorted(ffi.typeof("drupe_allow").elements.items())
}
_BY_SIZE = frozenset(("squares", "lines", "narrow_winograd"))


def allowed(step: Product, algorithm: str, varying: Varying = "none") -> tuple[str, ...]:
    """What a drupe_algorithm leaves to that layer. A program may have a fixed size where the model
    has none, so `varying` is needed too."""
    mask = _mask(algorithm, _layer(step))
    is_fixed = varying == "none" and not any(map(varies, step.src.shape))
    # The sweep's layout and two tiles' would be three copies of the weights.
    if mask & ALGORITHMS["tiles"] and not is_fixed:
        mask &= ~ALGORITHMS["any_tile"]
        is_one_image = varying == "batch" and not any(map(varies, step.src.shape[1:]))
        if mask & ALGORITHMS["squares"] and is_one_image:
            mask |= ALGORITHMS["tile_by_batch"]
    return names_of(mask)


def has_one_layout(step: Step) -> bool:
    """Whether its weights are packed in the same way at all sizes."""
    return not isinstance(step, Product) or _BY_SIZE.isdisjoint(step.algorithms)


@lru_cache(maxsize=256)
def names_of(mask: int) -> tuple[str, ...]:
    return tuple(name for name, bit in ALGORITHMS.items() if mask & bit)


def _layer(step: Product) -> tuple[Any, ...] | None:
    """The members of a drupe_layer, or None if some of them vary."""
    dtypes = (_constant(LIBRARY_NAMES[each.dtype]) for each in (step.src, step.weights))
    start = *dtypes, isinstance(step.weights, Packed), isinstance(step, ConvTranspose)
    if not isinstance(step, Conv | ConvTranspose):
        return *start, 1, 1, 1, 1, (1,), (1,), (1,)  # its channels rule nothing out
    shape, axes = tuple(map(simplest, step.weights.shape)), len(step.stride)
    if any(map(varies, shape)):
        return None
    groups, oc, ic = (1, *shape[:-axes])[-3:]
    if isinstance(step, ConvTranspose):
        oc, ic = ic, oc
    return *start, groups, oc, ic, axes, shape[-axes:], step.stride, step.dilation


@lru_cache(maxsize=1024)
def _mask(algorithm: str, layer: tuple[Any, ...] | None) -> int:
    if layer is None:
        return int(lib.drupe_algorithms_of(lib.DRUPE_ALGORITHM_DIRECT))
    asked = _constant(f"algorithm_{algorithm}")
    return int(lib.drupe_algorithms_for(asked, ffi.new("drupe_layer *", layer)))


@cache
def _constant(name: object) -> int:
    return int(getattr(lib, f"DRUPE_{str(name).upper()}"))

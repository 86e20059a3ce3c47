"""Operators that take a statistic along some axes."""

from collections.abc import Iterable
from typing import Any

from ..._library import lib
from ..._public import public
from ...descriptor import MemoryDesc, per_axis_integers
from ...errors import InvalidArgument
from ...options import flag, integer, real
from ..arguments import create_operator, int64_array, member, optional_handle
from ..post_ops import PostOp, chain_handle
from ..primitive import Primitive

Axes = int | Iterable[int] | None


def _axes_fields(axes: Axes) -> dict[str, Any]:
    if axes is None:
        return {}
    listed = per_axis_integers(axes if isinstance(axes, Iterable) else (axes,), "axes")
    return {"axis_count": len(listed), "axes": int64_array([*listed, 0])}


@public
class Reduction(Primitive):
    """The "sum", "mean", "max", "min", "prod", "l1", "l2" or "sum_square" over `axes`, or over all.

    dst keeps those axes, at size 1.
    """

    def __init__(
        self, src_md: MemoryDesc, kind: str, axes: Axes = None, *, dst_md: MemoryDesc | None = None
    ) -> None:
        fields = {"kind": member("drupe_reduction", kind, "Reduction"), **_axes_fields(axes)}
        super().__init__(
            create_operator(
                lib.drupe_reduction_create, "drupe_reduction_options", src_md, dst_md, **fields
            )
        )


@public
class CumSum(Primitive):
    """Running sums of f32 or i64 along `axis`. An `exclusive` one leaves its own element out."""

    def __init__(
        self,
        src_md: MemoryDesc,
        axis: int = -1,
        *,
        exclusive: bool = False,
        reverse: bool = False,
        dst_md: MemoryDesc | None = None,
    ) -> None:
        fields = {
            "axis": integer(axis, "axis"),
            "exclusive": flag(exclusive, "exclusive"),
            "reverse": flag(reverse, "reverse"),
        }
        super().__init__(
            create_operator(
                lib.drupe_cumsum_create, "drupe_cumsum_options", src_md, dst_md, **fields
            )
        )


@public
class Softmax(Primitive):
    """exp(src) over its sum along `axis`, or the logarithm of that. dst may be src."""

    def __init__(
        self,
        src_md: MemoryDesc,
        axis: int = -1,
        *,
        log: bool = False,
        dst_md: MemoryDesc | None = None,
    ) -> None:
        fields = {"axis": integer(axis, "axis"), "log": flag(log, "log")}
        super().__init__(
            create_operator(
                lib.drupe_softmax_create, "drupe_softmax_options", src_md, dst_md, **fields
            )
        )


@public
class Normalization(Primitive):
    """dst = post_ops((src - mean) / sqrt(variance + epsilon) * scale + bias). dst may be src.

    The mean and variance are over `axes`, by default the last, as in a layer norm. With `groups`
    they are over each group of an image's channels; a group for each channel is an instance norm.
    `rms` takes the mean as 0. `scale` and `bias` broadcast as in NumPy.
    """

    def __init__(
        self,
        src_md: MemoryDesc,
        axes: Axes = None,
        *,
        groups: int | None = None,
        epsilon: float = 1e-5,
        rms: bool = False,
        scale_md: MemoryDesc | None = None,
        bias_md: MemoryDesc | None = None,
        post_ops: Iterable[PostOp] = (),
        dst_md: MemoryDesc | None = None,
    ) -> None:
        if groups is not None and integer(groups, "groups") < 1:
            raise InvalidArgument(f"groups is {groups}, but must be at least 1")
        created = create_operator(
            lib.drupe_normalization_create,
            "drupe_normalization_options",
            src_md,
            dst_md,
            **_axes_fields(axes),
            groups=integer(groups or 0, "groups"),
            epsilon=real(epsilon, "epsilon"),
            rms=flag(rms, "rms"),
            scale=optional_handle(scale_md, "scale_md"),
            bias=optional_handle(bias_md, "bias_md"),
            post_ops=chain_handle(post_ops),
        )
        super().__init__(created)

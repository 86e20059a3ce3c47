"""Operators over the pixels of (N, C, *spatial) tensors."""

from collections.abc import Sequence

from ..._library import ffi, lib
from ..._public import public
from ...descriptor import MemoryDesc
from ...errors import InvalidArgument
from ...options import Padding, PerAxis, flag, is_sequence, padding_pairs, per_axis, real
from ..arguments import create_operator, int64_array, member, spatial_axes
from ..primitive import Primitive


@public
class Pooling(Primitive):
    """The "max" or "average" of each window, with PyTorch's meanings.

    `stride` is the kernel unless given, and `padding` is as a convolution's. With no kernel the
    pooling is adaptive, to `output_size`, or with no size either global.
    """

    def __init__(
        self,
        src_md: MemoryDesc,
        kind: str,
        kernel: PerAxis | None = None,
        *,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
        count_padding: bool = False,
        output_size: PerAxis | None = None,
        dst_md: MemoryDesc | None = None,
    ) -> None:
        axes = spatial_axes(src_md)
        before, after = zip(*padding_pairs(padding, axes), strict=True)
        dilations = per_axis(dilation, axes, "dilation")
        given = {"kernel": kernel, "stride": stride, "output_size": output_size}
        arrays = {name: per_axis(v, axes, name) for name, v in given.items() if v is not None}
        if any(before + after):
            arrays |= {"padding_before": before, "padding_after": after}
        if dilations != (1,) * axes:
            arrays["dilation"] = dilations
        created = create_operator(
            lib.drupe_pooling_create,
            "drupe_pooling_options",
            src_md,
            dst_md,
            kind=member("drupe_pooling", kind, "Pooling"),
            ceil_mode=flag(ceil_mode, "ceil_mode"),
            count_padding=flag(count_padding, "count_padding"),
            **{name: int64_array(values) for name, values in arrays.items()},
        )
        super().__init__(created)


@public
class Resize(Primitive):
    """Resamples the spatial axes to `size`, by "nearest", "linear" or "cubic", as ONNX does.

    `scales` are those of dst to src along each spatial axis, where they are not the sizes' ratios.
    """

    def __init__(
        self,
        src_md: MemoryDesc,
        size: PerAxis,
        kind: str = "nearest",
        *,
        coordinates: str = "half_pixel",
        rounding: str = "round_prefer_floor",
        scales: Sequence[float] | None = None,
        antialias: bool = False,
        cubic_coefficient: float = -0.75,
        exclude_outside: bool = False,
        dst_md: MemoryDesc | None = None,
    ) -> None:
        axes, factors = spatial_axes(src_md), ffi.NULL
        if scales is not None:
            if not is_sequence(scales) or len(scales) != axes:
                raise InvalidArgument(f"scales needs a number for each of {axes} spatial axes")
            factors = ffi.new("double[]", [real(scale, "each of scales") for scale in scales])
        created = create_operator(
            lib.drupe_resize_create,
            "drupe_resize_options",
            src_md,
            dst_md,
            kind=member("drupe_resize", kind, "Resize"),
            coordinates=member("drupe_coordinates", coordinates, "Resize", "coordinate mode"),
            rounding=member("drupe_rounding", rounding, "Resize", "rounding"),
            output_size=int64_array(per_axis(size, axes, "size")),
            scales=factors,
            cubic_coefficient=ffi.new("double *", real(cubic_coefficient, "cubic_coefficient")),
            antialias=flag(antialias, "antialias"),
            exclude_outside=flag(exclude_outside, "exclude_outside"),
        )
        super().__init__(created)

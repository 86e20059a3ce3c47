"""The convolution primitives."""

from collections.abc import Iterable
from typing import Any

from .._library import ffi, lib
from .._public import public
from ..descriptor import MemoryDesc, encode_format
from ..options import Padding, PerAxis, flag, padding_pairs, per_axis
from .arguments import create, handle, int64_array, option_code, sized_struct, spatial_axes
from .narrow import narrow_options
from .post_ops import PostOp, chain_handle
from .primitive import Primitive, create_backward

_EXTRAS_SIZE = ffi.sizeof("drupe_conv_extras")


@public
class ConvForward(Primitive):
    """dst = post_ops(src * weights + bias), over one to three spatial axes.

    `src_md` is (N, C, *spatial). `weights_md` is (OC, IC, *kernel) or, with groups,
    (G, OC/G, IC/G, *kernel). `stride` and `dilation` are an int or one per axis; `padding` may
    also be a (before, after) pair per axis. `precision="int16"` lets f32 tensors be multiplied in
    fixed point. The last four options are for tensors of 8 and 16 bits. docs/precision.md describes
    both.
    """

    def __init__(
        self,
        src_md: MemoryDesc,
        weights_md: MemoryDesc,
        *,
        bias: bool = False,
        dst_format: str = "any",
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        post_ops: Iterable[PostOp] = (),
        algorithm: str = "direct",
        precision: str = "f32",
        dst_dtype: str | None = None,
        src_zero_point: int | str = 0,
        dst_scale: float = 1.0,
        dst_zero_point: int = 0,
    ) -> None:
        axes = spatial_axes(src_md)
        fields = _shared_options(axes, bias, dst_format, stride, padding, dilation, post_ops)
        fields["algorithm"] = option_code("algorithm", algorithm)
        options = ffi.new("drupe_conv_options *", fields)
        narrow = narrow_options(dst_dtype, src_zero_point, dst_scale, dst_zero_point)
        more = _EXTRAS_SIZE, option_code("precision", precision), narrow
        mds = src_md._handle, handle(weights_md, "weights_md"), ffi.NULL
        extras = ffi.new("drupe_conv_extras *", more)
        super().__init__(create(lib.drupe_conv_forward_create_with, *mds, options, extras))


@public
class ConvTranspose(Primitive):
    """A transposed convolution, with PyTorch's meanings, over one to three spatial axes.

    `src_md` is (N, C, *spatial). `weights_md` is (IC, OC, *kernel) or, with groups,
    (G, IC/G, OC/G, *kernel). `padding` cuts outputs off, and `output_padding` adds some at the end.
    `ConvBackwardData` and `ConvBackwardWeights` give its gradients.
    """

    def __init__(
        self,
        src_md: MemoryDesc,
        weights_md: MemoryDesc,
        *,
        bias: bool = False,
        dst_format: str = "any",
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        post_ops: Iterable[PostOp] = (),
        precision: str = "f32",
        dst_dtype: str | None = None,
        src_zero_point: int | str = 0,
        dst_scale: float = 1.0,
        dst_zero_point: int = 0,
    ) -> None:
        axes = spatial_axes(src_md)
        fields = _shared_options(axes, bias, dst_format, stride, padding, dilation, post_ops)
        fields["output_padding"] = int64_array(per_axis(output_padding, axes, "output_padding"))
        fields["narrow"] = narrow_options(dst_dtype, src_zero_point, dst_scale, dst_zero_point)
        fields["precision"] = option_code("precision", precision)
        options = sized_struct("drupe_conv_transpose_options", fields)
        mds = src_md._handle, handle(weights_md, "weights_md")
        super().__init__(create(lib.drupe_conv_transpose_create, *mds, options))


_FORWARD = ConvForward, ConvTranspose


@public
class ConvBackwardData(Primitive):
    """diff_src from diff_dst and weights, in the layouts of the forward primitive."""

    def __init__(self, fwd: ConvForward | ConvTranspose) -> None:
        super().__init__(create_backward(lib.drupe_conv_backward_data_create, fwd, _FORWARD))


@public
class ConvBackwardWeights(Primitive):
    """diff_weights and diff_bias from src and diff_dst, in the layouts of the forward primitive.

    With `accumulate` they must be passed, and the gradients are added to what they hold.
    """

    def __init__(self, fwd: ConvForward | ConvTranspose, accumulate: bool = False) -> None:
        function, adds = lib.drupe_conv_backward_weights_create, flag(accumulate, "accumulate")
        super().__init__(create_backward(function, fwd, _FORWARD, adds))


def _shared_options(
    axes: int,
    bias: bool,
    dst_format: str,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    post_ops: Iterable[PostOp],
) -> dict[str, Any]:
    """The members that both structs of options have. The dict keeps alive what they point to."""
    before, after = zip(*padding_pairs(padding, axes), strict=True)
    return {
        "stride": int64_array(per_axis(stride, axes, "stride")),
        "dilation": int64_array(per_axis(dilation, axes, "dilation")),
        "padding_before": int64_array(before),
        "padding_after": int64_array(after),
        "dst_format": ffi.new("char[]", encode_format(dst_format, "dst_format")),
        "post_ops": chain_handle(post_ops),
        "bias": flag(bias, "bias"),
    }

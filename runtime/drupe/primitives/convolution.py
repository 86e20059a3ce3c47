"""The convolution primitives."""

from collections.abc import Iterable
from typing import Any

from .._library import check, ffi, lib
from .._public import public
from ..descriptor import MemoryDesc, encode_format
from ..errors import InvalidArgument
from ..options import Padding, PerAxis, flag, padding_pairs, per_axis
from .narrow import narrow_options
from .post_ops import PostOp
from .primitive import Primitive
from .product_options import algorithm_code, chain_handle, check_descs, precision_code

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
        axes = _spatial_axes(src_md, weights_md)
        fields = _shared_options(axes, bias, dst_format, stride, padding, dilation, post_ops)
        fields["algorithm"] = algorithm_code(algorithm)
        options, out = ffi.new("drupe_conv_options *", fields), ffi.new("drupe_primitive **")
        narrow = narrow_options(dst_dtype, src_zero_point, dst_scale, dst_zero_point)
        extras = ffi.new("drupe_conv_extras *", (_EXTRAS_SIZE, precision_code(precision), narrow))
        tensors = (src_md._handle, weights_md._handle, ffi.NULL)
        check(lib.drupe_conv_forward_create_with(out, *tensors, options, extras))
        super().__init__(out[0])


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
        axes = _spatial_axes(src_md, weights_md)
        fields = _shared_options(axes, bias, dst_format, stride, padding, dilation, post_ops)
        fields["output_padding"] = _numbers(per_axis(output_padding, axes, "output_padding"))
        fields["narrow"] = narrow_options(dst_dtype, src_zero_point, dst_scale, dst_zero_point)
        fields["precision"] = precision_code(precision)
        fields["size"] = ffi.sizeof("drupe_conv_transpose_options")
        options = ffi.new("drupe_conv_transpose_options *", fields)
        out = ffi.new("drupe_primitive **")
        check(lib.drupe_conv_transpose_create(out, src_md._handle, weights_md._handle, options))
        super().__init__(out[0])


@public
class ConvBackwardData(Primitive):
    """diff_src from diff_dst and weights, in the layouts of the forward primitive."""

    def __init__(self, fwd: ConvForward | ConvTranspose) -> None:
        out = ffi.new("drupe_primitive **")
        check(lib.drupe_conv_backward_data_create(out, _forward_handle(fwd)))
        super().__init__(out[0])


@public
class ConvBackwardWeights(Primitive):
    """diff_weights and diff_bias from src and diff_dst, in the layouts of the forward primitive.

    With `accumulate` they must be passed, and the gradients are added to what they hold.
    """

    def __init__(self, fwd: ConvForward | ConvTranspose, accumulate: bool = False) -> None:
        out, adds = ffi.new("drupe_primitive **"), flag(accumulate, "accumulate")
        check(lib.drupe_conv_backward_weights_create(out, _forward_handle(fwd), adds))
        super().__init__(out[0])


def _spatial_axes(src_md: MemoryDesc, weights_md: MemoryDesc) -> int:
    check_descs(src_md, weights_md)
    if not 3 <= src_md.ndims <= 5:
        raise InvalidArgument(
            f"src has dims {src_md.dims}, but needs (N, C) and one to three spatial axes"
        )
    return src_md.ndims - 2


def _numbers(values: tuple[int, ...]) -> Any:
    return ffi.new("int64_t[]", values)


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
        "stride": _numbers(per_axis(stride, axes, "stride")),
        "dilation": _numbers(per_axis(dilation, axes, "dilation")),
        "padding_before": _numbers(before),
        "padding_after": _numbers(after),
        "dst_format": ffi.new("char[]", encode_format(dst_format, "dst_format")),
        "post_ops": chain_handle(post_ops),
        "bias": flag(bias, "bias"),
    }


def _forward_handle(fwd: ConvForward | ConvTranspose) -> Any:
    if not isinstance(fwd, ConvForward | ConvTranspose):
        raise InvalidArgument(
            f"fwd must be a ConvForward or a ConvTranspose, not {type(fwd).__name__}"
        )
    return fwd._handle

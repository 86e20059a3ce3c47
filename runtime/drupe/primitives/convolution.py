"""The convolution primitives."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from .._library import check, ffi, lib
from ..descriptor import MemoryDesc, encode_format
from ..errors import InvalidArgument
from ..options import Padding, PerAxis, flag, padding_pairs, per_axis
from .post_ops import PostOp, make_chain
from .primitive import Primitive

_ALGORITHMS = {
    "direct": lib.DRUPE_ALGORITHM_DIRECT,
    "winograd": lib.DRUPE_ALGORITHM_WINOGRAD,
    "auto": lib.DRUPE_ALGORITHM_AUTO,
}


class ConvForward(Primitive):
    """dst = post_ops(src * weights + bias), over one to three spatial axes.

    `src_md` is (N, C, *spatial). `weights_md` is (OC, IC, *kernel) or, with groups,
    (G, OC/G, IC/G, *kernel). `stride` and `dilation` are an int or one per axis; `padding` may
    also be a (before, after) pair per axis.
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
    ) -> None:
        for name, md in (("src_md", src_md), ("weights_md", weights_md)):
            if not isinstance(md, MemoryDesc):
                raise InvalidArgument(f"{name} must be a MemoryDesc, not {type(md).__name__}")
        axes = src_md.ndims - 2
        if not 1 <= axes <= 3:
            raise InvalidArgument(
                f"src has dims {src_md.dims}, but needs (N, C) and one to three spatial axes"
            )
        if not (isinstance(algorithm, str) and algorithm in _ALGORITHMS):
            raise InvalidArgument(
                f"algorithm is {algorithm!r}, but must be one of {', '.join(_ALGORITHMS)}"
            )

        before, after = zip(*padding_pairs(padding, axes), strict=True)
        steps = per_axis(stride, axes, "stride") + per_axis(dilation, axes, "dilation")
        # These three hold what the struct points to.
        numbers = ffi.new("int64_t[]", steps + before + after)
        tag = ffi.new("char[]", encode_format(dst_format, "dst_format"))
        chain = _chain(post_ops)
        fields = {
            "stride": numbers,
            "dilation": numbers + axes,
            "padding_before": numbers + 2 * axes,
            "padding_after": numbers + 3 * axes,
            "bias": flag(bias, "bias"),
            "dst_format": tag,
            "post_ops": chain,
            "algorithm": _ALGORITHMS[algorithm],
        }
        options, out = ffi.new("drupe_conv_options *", fields), ffi.new("drupe_primitive **")
        check(lib.drupe_conv_forward_create(out, src_md._handle, weights_md._handle, options))
        super().__init__(out[0])


class ConvBackwardData(Primitive):
    """diff_src from diff_dst and weights, in the layouts of the forward primitive."""

    def __init__(self, fwd: ConvForward) -> None:
        out = ffi.new("drupe_primitive **")
        check(lib.drupe_conv_backward_data_create(out, _forward_handle(fwd)))
        super().__init__(out[0])


class ConvBackwardWeights(Primitive):
    """diff_weights and diff_bias from src and diff_dst, in the layouts of the forward primitive.

    With `accumulate` they must be passed, and the gradients are added to what they hold.
    """

    def __init__(self, fwd: ConvForward, accumulate: bool = False) -> None:
        out, adds = ffi.new("drupe_primitive **"), flag(accumulate, "accumulate")
        check(lib.drupe_conv_backward_weights_create(out, _forward_handle(fwd), adds))
        super().__init__(out[0])


def _forward_handle(fwd: ConvForward) -> Any:
    if not isinstance(fwd, ConvForward):
        raise InvalidArgument(f"fwd must be a ConvForward, not {type(fwd).__name__}")
    return fwd._handle


def _chain(post_ops: Iterable[PostOp]) -> Any:
    if type(post_ops) is tuple and not post_ops:
        return ffi.NULL
    if not isinstance(post_ops, Iterable) or isinstance(post_ops, str):
        raise InvalidArgument(f"post_ops must be a list of post-ops, not {post_ops!r}")
    ops = list(islice(post_ops, lib.DRUPE_MAX_POST_OPS + 1))  # one too many is refused
    for index, op in enumerate(ops):
        if not isinstance(op, PostOp):
            raise InvalidArgument(
                f"post_ops[{index}] must be an Eltwise, Sum, Binary or Depthwise, not {op!r}"
            )
    return make_chain(ops) if ops else ffi.NULL

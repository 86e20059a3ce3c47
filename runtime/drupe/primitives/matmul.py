"""The matrix product."""

from collections.abc import Iterable

from .._library import ffi, lib
from .._public import public
from ..descriptor import MemoryDesc, encode_format
from ..options import flag
from .arguments import create, handle, option_code, sized_struct
from .narrow import narrow_options
from .post_ops import PostOp, chain_handle
from .primitive import Primitive, create_backward


@public
class MatMul(Primitive):
    """dst = post_ops(src @ weights + bias).

    `src_md` is (..., M, K) and `weights_md` is (..., K, N); their leading axes broadcast as in
    NumPy. `bias` is (N,). Weights of format "any" are packed, and dst is row-major by default.
    With those, `precision="int16"` lets f32 tensors be multiplied in fixed point.
    """

    def __init__(
        self,
        src_md: MemoryDesc,
        weights_md: MemoryDesc,
        *,
        bias: bool = False,
        dst_format: str = "any",
        post_ops: Iterable[PostOp] = (),
        algorithm: str = "direct",
        precision: str = "f32",
        dst_dtype: str | None = None,
        src_zero_point: int | str = 0,
        dst_scale: float = 1.0,
        dst_zero_point: int = 0,
    ) -> None:
        mds = handle(src_md, "src_md"), handle(weights_md, "weights_md"), ffi.NULL
        fields = {
            "bias": flag(bias, "bias"),
            "dst_format": ffi.new("char[]", encode_format(dst_format, "dst_format")),
            "post_ops": chain_handle(post_ops),
            "algorithm": option_code("algorithm", algorithm),
            "precision": option_code("precision", precision),
            "narrow": narrow_options(dst_dtype, src_zero_point, dst_scale, dst_zero_point),
        }
        options = sized_struct("drupe_matmul_options", fields)
        super().__init__(create(lib.drupe_matmul_create, *mds, options))


@public
class MatMulBackwardData(Primitive):
    """diff_src from diff_dst and weights, in the layouts of the forward primitive."""

    def __init__(self, fwd: MatMul) -> None:
        super().__init__(create_backward(lib.drupe_matmul_backward_data_create, fwd, [MatMul]))


@public
class MatMulBackwardWeights(Primitive):
    """diff_weights and diff_bias from src and diff_dst, in the layouts of the forward primitive.

    With `accumulate` they must be passed, and the gradients are added to what they hold.
    """

    def __init__(self, fwd: MatMul, accumulate: bool = False) -> None:
        function, adds = lib.drupe_matmul_backward_weights_create, flag(accumulate, "accumulate")
        super().__init__(create_backward(function, fwd, [MatMul], adds))

"""The matrix product."""

from collections.abc import Iterable

from .._library import check, ffi, lib
from .._public import public
from ..descriptor import MemoryDesc, encode_format
from ..options import flag
from .narrow import narrow_options
from .post_ops import PostOp
from .primitive import Primitive, create_backward
from .product_options import algorithm_code, chain_handle, check_descs, precision_code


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
        check_descs(src_md, weights_md)
        fields = {  # which keeps alive what the struct points to
            "size": ffi.sizeof("drupe_matmul_options"),
            "bias": flag(bias, "bias"),
            "dst_format": ffi.new("char[]", encode_format(dst_format, "dst_format")),
            "post_ops": chain_handle(post_ops),
            "algorithm": algorithm_code(algorithm),
            "precision": precision_code(precision),
            "narrow": narrow_options(dst_dtype, src_zero_point, dst_scale, dst_zero_point),
        }
        options, out = ffi.new("drupe_matmul_options *", fields), ffi.new("drupe_primitive **")
        check(lib.drupe_matmul_create(out, src_md._handle, weights_md._handle, ffi.NULL, options))
        super().__init__(out[0])


@public
class MatMulBackwardData(Primitive):
    """diff_src from diff_dst and weights, in the layouts of the forward primitive."""

    def __init__(self, fwd: MatMul) -> None:
        super().__init__(create_backward(lib.drupe_matmul_backward_data_create, fwd, MatMul))


@public
class MatMulBackwardWeights(Primitive):
    """diff_weights and diff_bias from src and diff_dst, in the layouts of the forward primitive.

    With `accumulate` they must be passed, and the gradients are added to what they hold.
    """

    def __init__(self, fwd: MatMul, accumulate: bool = False) -> None:
        function, adds = lib.drupe_matmul_backward_weights_create, flag(accumulate, "accumulate")
        super().__init__(create_backward(function, fwd, MatMul, adds))

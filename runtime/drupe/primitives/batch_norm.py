"""Batch normalisation, for training."""

from collections.abc import Iterable

from .._library import ffi, lib
from .._public import public
from ..descriptor import MemoryDesc
from ..options import flag, real
from .arguments import create_operator
from .post_ops import PostOp, chain_handle
from .primitive import Primitive, create_backward


@public
class BatchNormForward(Primitive):
    """dst = post_ops((src - mean) / sqrt(variance + epsilon) * scale + bias), for each channel.

    `src_md` is (N, C, *spatial), and `post_ops` is at most one relu or clip. `scale`, `bias`,
    `running_mean` and `running_variance` are optional. The last two are updated by `momentum` or,
    with `use_running`, stand in for the batch's statistics.
    """

    def __init__(
        self,
        src_md: MemoryDesc,
        *,
        epsilon: float = 1e-5,
        momentum: float = 0.1,
        use_running: bool = False,
        post_ops: Iterable[PostOp] = (),
        dst_md: MemoryDesc | None = None,
    ) -> None:
        created = create_operator(
            lib.drupe_batch_norm_forward_create,
            "drupe_batch_norm_options",
            src_md,
            dst_md,
            epsilon=ffi.new("float *", real(epsilon, "epsilon")),
            momentum=ffi.new("float *", real(momentum, "momentum")),
            use_running=flag(use_running, "use_running"),
            post_ops=chain_handle(post_ops),
        )
        super().__init__(created)


@public
class BatchNormBackward(Primitive):
    """diff_src, diff_scale and diff_bias, from src, diff_dst and the forward's workspace.

    With `accumulate`, the last two are added to what they hold, if they are passed.
    """

    def __init__(self, fwd: BatchNormForward, accumulate: bool = False) -> None:
        function, adds = lib.drupe_batch_norm_backward_create, flag(accumulate, "accumulate")
        super().__init__(create_backward(function, fwd, [BatchNormForward], adds))

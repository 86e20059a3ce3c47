"""The LSTM primitives."""

from typing import Any

from .._library import check, ffi, lib
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument
from ..options import flag
from .primitive import Primitive

__all__ = ["LSTMBackward", "LSTMForward"]

_DIRECTIONS = {
    "forward": lib.DRUPE_DIRECTION_FORWARD,
    "reverse": lib.DRUPE_DIRECTION_REVERSE,
    "concat": lib.DRUPE_DIRECTION_CONCAT,
    "sum": lib.DRUPE_DIRECTION_SUM,
}


class LSTMForward(Primitive):
    """T steps of N sequences of C inputs, through L layers of H cells with P outputs.

    `src_layer_md` is (T, N, C), `weights_layer_md` (L, D, C, 4, H), `weights_iter_md`
    (L, D, P, 4, H) and `weights_projection` (L, D, H, P); without that, P is H. The gates are
    i, f, g and o. D is 2 if `direction` is "concat" or "sum", and 1 if "forward" or "reverse".
    Each direction is a stack of layers of its own, so L > 1 needs C = P.
    """

    def __init__(
        self,
        src_layer_md: MemoryDesc,
        weights_layer_md: MemoryDesc,
        weights_iter_md: MemoryDesc,
        *,
        weights_projection: MemoryDesc | None = None,
        peephole: bool = False,
        direction: str = "forward",
        training: bool = False,
    ) -> None:
        if not (isinstance(direction, str) and direction in _DIRECTIONS):
            raise InvalidArgument(
                f"direction is {direction!r}, but must be one of {', '.join(_DIRECTIONS)}"
            )
        options, out = ffi.new("drupe_lstm_options *"), ffi.new("drupe_primitive **")
        if weights_projection is not None:
            options.weights_projection = _handle(weights_projection, "weights_projection")
        options.peephole = flag(peephole, "peephole")
        options.direction = _DIRECTIONS[direction]
        options.training = flag(training, "training")
        src = _handle(src_layer_md, "src_layer_md")
        layer = _handle(weights_layer_md, "weights_layer_md")
        recurrent = _handle(weights_iter_md, "weights_iter_md")
        check(lib.drupe_lstm_forward_create(out, src, layer, recurrent, options))
        super().__init__(out[0])


class LSTMBackward(Primitive):
    """The gradient of every f32 input of `fwd`, in that input's layout.

    It takes the forward pass's inputs and outputs, `diff_dst_layer` and, optionally,
    `diff_dst_iter` and `diff_dst_iter_c`. With `accumulate`, the gradients of the weights and the
    bias must be passed, and are added to.
    """

    def __init__(self, fwd: LSTMForward, accumulate: bool = False) -> None:
        if not isinstance(fwd, LSTMForward):
            raise InvalidArgument(f"fwd must be an LSTMForward, not {type(fwd).__name__}")
        out = ffi.new("drupe_primitive **")
        check(lib.drupe_lstm_backward_create(out, fwd._handle, flag(accumulate, "accumulate")))
        super().__init__(out[0])


def _handle(md: MemoryDesc, name: str) -> Any:
    if not isinstance(md, MemoryDesc):
        raise InvalidArgument(f"{name} must be a MemoryDesc, not {type(md).__name__}")
    return md._handle

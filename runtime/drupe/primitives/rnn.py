"""The recurrent primitives: LSTM and GRU."""

from typing import Any

from .._library import ffi, lib
from .._public import public
from ..descriptor import MemoryDesc
from ..options import flag
from .arguments import create, handle, option_code, optional_handle, sized_struct
from .primitive import Primitive, create_backward


@public
class LSTMForward(Primitive):
    """T steps of N sequences of C inputs, through L layers of H cells with P outputs.

    `src_layer_md` is (T, N, C), `weights_layer_md` (L, D, C, 4, H), `weights_iter_md`
    (L, D, P, 4, H) and `weights_projection` (L, D, H, P); without that, P is H. The gates are
    i, f, g and o. D is 2 if `direction` is "concat" or "sum", and 1 if "forward" or "reverse".
    Each direction is a stack of layers of its own, so L > 1 needs C = P. For inference, the
    weights may be f16 or bf16, or `precision` may be "int16", with f32 weights of format "any".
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
        precision: str = "f32",
    ) -> None:
        options = ffi.new("drupe_lstm_options *", _shared_options(direction, training))
        options.weights_projection = optional_handle(weights_projection, "weights_projection")
        options.peephole = flag(peephole, "peephole")
        more = {"precision": option_code("precision", precision)}
        extras = sized_struct("drupe_lstm_extras", more)
        mds = _handles(src_layer_md, weights_layer_md, weights_iter_md)
        super().__init__(create(lib.drupe_lstm_forward_create_with, *mds, options, extras))


@public
class LSTMBackward(Primitive):
    """The gradient of every f32 input of `fwd`, in that input's layout.

    It takes the forward pass's inputs and outputs, `diff_dst_layer` and, optionally,
    `diff_dst_iter` and `diff_dst_iter_c`. With `accumulate`, the gradients of the weights and the
    bias must be passed, and are added to.
    """

    def __init__(self, fwd: LSTMForward, accumulate: bool = False) -> None:
        function, adds = lib.drupe_lstm_backward_create, flag(accumulate, "accumulate")
        super().__init__(create_backward(function, fwd, [LSTMForward], adds))


@public
class GRUForward(Primitive):
    """T steps of N sequences of C inputs, through L layers of H cells. Directions are an LSTM's.

    `src_layer_md` is (T, N, C), `weights_layer_md` (L, D, C, 3, H) and `weights_iter_md`
    (L, D, H, 3, H). The gates are update, reset and output. `bias` is (L, D, 3, H) or, with
    `linear_before_reset` (PyTorch's form), (L, D, 4, H): the last row is added to the output
    gate's recurrent product, before the reset gate scales it. With `reset_gate_first`, the
    first two gates change places, as in PyTorch's parameters. `precision` is an LSTM's.
    """

    def __init__(
        self,
        src_layer_md: MemoryDesc,
        weights_layer_md: MemoryDesc,
        weights_iter_md: MemoryDesc,
        *,
        direction: str = "forward",
        linear_before_reset: bool = True,
        training: bool = False,
        reset_gate_first: bool = False,
        precision: str = "f32",
    ) -> None:
        options = sized_struct("drupe_gru_options", _shared_options(direction, training))
        options.linear_before_reset = flag(linear_before_reset, "linear_before_reset")
        options.reset_gate_first = flag(reset_gate_first, "reset_gate_first")
        options.precision = option_code("precision", precision)
        mds = _handles(src_layer_md, weights_layer_md, weights_iter_md)
        super().__init__(create(lib.drupe_gru_forward_create, *mds, options))


@public
class GRUBackward(Primitive):
    """As `LSTMBackward`, with no cell state."""

    def __init__(self, fwd: GRUForward, accumulate: bool = False) -> None:
        function, adds = lib.drupe_gru_backward_create, flag(accumulate, "accumulate")
        super().__init__(create_backward(function, fwd, [GRUForward], adds))


def _shared_options(direction: str, training: bool) -> dict[str, int]:
    code = option_code("direction", direction)
    return {"direction": code, "training": flag(training, "training")}


def _handles(*mds: MemoryDesc) -> list[Any]:
    return [*map(handle, mds, ("src_layer_md", "weights_layer_md", "weights_iter_md"))]

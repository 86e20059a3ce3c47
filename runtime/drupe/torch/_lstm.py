# mypy: allow-untyped-calls
"""One direction of one LSTM layer, as operations of PyTorch's.

Sequences are (T, N, C), states are (1, N, ...), and both are contiguous.
Weights are the parameters transposed, which is a view: Drupe reads them where they lie.
"""

from typing import Any

import torch
from torch import Tensor

from ..descriptor import MemoryDesc
from ..primitives.rnn import LSTMBackward, LSTMForward
from ._operation import Gradients, Operation, gradients_by_pytorch
from ._tensors import describe

_GATES = 4
_WEIGHTS = "Tensor weights_layer, Tensor weights_iter, Tensor? weights_projection"


def logical_weights(layer: Any, recurrent: Any, projection: Any) -> dict[str, Tensor]:
    """Views with the primitive's dims, by argument."""
    weights = {"weights_layer": layer, "weights_iter": recurrent}
    weights = {name: tensor.unflatten(1, (_GATES, -1)) for name, tensor in weights.items()}
    if projection is not None:
        weights["weights_projection"] = projection
    return {name: tensor[None, None] for name, tensor in weights.items()}


def plan_lstm(src: Tensor, *args: Any, packed: bool = False) -> LSTMForward:
    """Takes the forward operation's arguments. If `packed`, it chooses the weights' layout."""
    *_, reverse, training = args
    mds = {
        name: MemoryDesc(tensor.shape) if packed else describe(tensor, name)
        for name, tensor in logical_weights(*args[:3]).items()
    }
    return LSTMForward(
        describe(src, "src_layer"),
        mds["weights_layer"],
        mds["weights_iter"],
        weights_projection=mds.get("weights_projection"),
        direction="reverse" if reverse else "forward",
        training=training,
    )


def _empty_sequences(src: Tensor, recurrent: Tensor) -> Tensor:
    return src.new_empty(*src.shape[:2], recurrent.shape[0])


def _empty_states(src: Tensor, recurrent: Tensor) -> tuple[Tensor, Tensor]:
    batch, (outputs, gates) = src.shape[1], recurrent.shape
    return src.new_empty(1, batch, outputs), src.new_empty(1, batch, gates // _GATES)


# Forward


def _allocate(*args: Any) -> tuple[Tensor, ...]:
    src, _, recurrent, *_, training = args
    workspace = src.new_empty(plan_lstm(*args).query_md("workspace").dims if training else 0)
    return _empty_sequences(src, recurrent), *_empty_states(src, recurrent), workspace


lstm = Operation(
    f"lstm(Tensor src_layer, {_WEIGHTS}, Tensor? bias, Tensor? src_iter, Tensor? src_iter_c,"
    " Tensor? lengths, bool reverse, bool training)"
    " -> (Tensor dst_layer, Tensor dst_iter, Tensor dst_iter_c, Tensor workspace)",
    _allocate,
    plan_lstm,
)


# Backward


def _plan_backward(*args: Any) -> LSTMBackward:
    *_, reverse, _ = args
    return LSTMBackward(plan_lstm(*args[:4], reverse, True))


def _allocate_backward(*args: Any) -> tuple[Tensor, ...]:
    src, layer, recurrent, projection, *_, needs_src = args
    return (
        torch.empty_like(src) if needs_src else src.new_empty(0),
        torch.empty_like(layer),
        torch.empty_like(recurrent),
        src.new_empty(0) if projection is None else torch.empty_like(projection),
        src.new_empty(layer.shape[1]),
        *_empty_states(src, recurrent),
    )


_lstm_backward = Operation(
    f"lstm_backward(Tensor src_layer, {_WEIGHTS}, Tensor? lengths, Tensor workspace,"
    " Tensor diff_dst_layer, Tensor? diff_dst_iter, Tensor? diff_dst_iter_c, bool reverse,"
    " bool needs_src) -> (Tensor diff_src_layer, Tensor diff_weights_layer,"
    " Tensor diff_weights_iter, Tensor diff_weights_projection, Tensor diff_bias,"
    " Tensor diff_src_iter, Tensor diff_src_iter_c)",
    _allocate_backward,
    _plan_backward,
)


def _by_pytorch(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
    src, layer, recurrent, projection, bias, h, c, lengths, reverse = args
    if h is None:
        h, c = (state.zero_() for state in _empty_states(src, recurrent))
    inputs = (src @ layer + (0 if bias is None else bias)).unbind()
    outputs = {}
    for step in sorted(range(len(src)), reverse=reverse):
        i, f, g, o = (inputs[step] + h @ recurrent).chunk(_GATES, -1)
        new_c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        new_h = o.sigmoid() * new_c.tanh()
        outputs[step] = new_h = new_h if projection is None else new_h @ projection
        if lengths is not None:
            live = (step < lengths)[:, None]
            outputs[step] = new_h.where(live, 0)
            new_h, new_c = new_h.where(live, h), new_c.where(live, c)
        h, c = new_h, new_c
    return torch.cat([outputs[step] for step in range(len(src))]), h, c


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.reverse, _ = inputs
    ctx.save_for_backward(*tensors, output[-1])
    ctx.mark_non_differentiable(output[-1])
    ctx.set_materialize_grads(False)


def _backward(
    ctx: Any, diff_dst: Tensor | None, diff_h: Tensor | None, diff_c: Tensor | None, _: None
) -> Gradients:
    *tensors, lengths, workspace = ctx.saved_tensors
    src, layer, recurrent, projection = tensors[:4]
    if diff_dst is None:
        diff_dst = _empty_sequences(src, recurrent).zero_()

    def again(*tensors: Tensor | None) -> tuple[Tensor, ...]:
        return _by_pytorch(*tensors, lengths, ctx.reverse)

    if gradients := gradients_by_pytorch(
        ctx, "an LSTM", again, tensors, (diff_dst, diff_h, diff_c)
    ):
        return gradients

    states = (None if state is None else state.contiguous() for state in (diff_h, diff_c))
    needs = ctx.needs_input_grad
    given = src, layer, recurrent, projection, lengths, workspace, diff_dst.contiguous(), *states
    found = _lstm_backward(*given, ctx.reverse, needs[0])
    return tuple(found[index] if need else None for index, need in enumerate(needs))


lstm.differentiate(_save, _backward)

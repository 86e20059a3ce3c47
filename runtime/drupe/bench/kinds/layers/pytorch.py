"""PyTorch's side."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from ....shapes import ConvShape
from ...cases import Contender, Tensors
from . import models
from .case import LayerCase

_CONVOLUTIONS = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}


def forward(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    for label, tensors in _formats(case, inputs):
        run = convolution(case.conv, tensors["src"], tensors["weights"], tensors["bias"])
        yield Contender(label, run, partial(_dst, run))


call = layer = forward


def training(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    for label, tensors in _formats(case, inputs):
        leaves = {name: tensors[name].requires_grad_() for name in ("src", "weights", "bias")}
        run = partial(_step, convolution(case.conv, *leaves.values()), leaves, tensors["diff_dst"])
        yield Contender(label, run, partial(_arrays, case, run))


def fused(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    def run(given: Mapping[str, torch.Tensor]) -> torch.Tensor:
        middle = convolution(case.conv, given["src"], given["weights"], given["bias"])().relu_()
        parameters = given["depthwise_weights"], given["depthwise_bias"]
        return convolution(case.depthwise, middle, *parameters)().relu_()

    for label, tensors in _formats(case, inputs):
        yield Contender(label, partial(run, tensors), partial(_dst, partial(run, tensors)))


def lstm(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    loaded = LoadedLSTM.of(case, inputs)
    if loaded:
        run = loaded.train if "diff_dst_layer" in inputs else loaded.infer
        yield Contender("torch.nn.LSTM", run, lambda: loaded.arrays(run()))


lstm_training = lstm


def model(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    return models.eager(case)


model_frozen = model


def model_training(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    yield from models.eager(case)
    if case.uses_every_option:
        yield models.compiled_step(case)


def convolution(
    shape: ConvShape, x: torch.Tensor, w: torch.Tensor, b: torch.Tensor
) -> Callable[[], torch.Tensor]:
    function: Any = _CONVOLUTIONS[len(shape.size)]
    before, after = zip(*shape.padding, strict=True)
    if before == after:
        return partial(function, x, w, b, shape.stride, before, shape.dilation, shape.groups)
    pads = [pad for pair in reversed(shape.padding) for pad in pair]
    options = (shape.stride, 0, shape.dilation, shape.groups)
    return lambda: function(torch.nn.functional.pad(x, pads), w, b, *options)


def shared(case: LayerCase, inputs: Tensors) -> dict[str, torch.Tensor]:
    """The inputs themselves, with the groups of weights merged as PyTorch has them."""
    axes = len(case.conv.src_dims)
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    return {name: t.flatten(0, 1) if t.ndim > axes else t for name, t in tensors.items()}


class LoadedLSTM:
    """A torch.nn.LSTM that holds a case's weights."""

    OUTPUTS = ("dst_layer", "dst_iter", "dst_iter_c")

    def __init__(self, case: LayerCase, inputs: Tensors) -> None:
        self._case, shape = case, case.lstm
        self.module = models.lstm_module(shape)
        given = {name: torch.tensor(array) for name, array in inputs.items()}
        given |= {name: t.flatten(0, 1) for name, t in given.items() if "c_iter" in name}
        given |= {name: t.flatten(0, 1) for name, t in given.items() if "dst_iter" in name}
        self._sources = {name: given[name] for name in ("src_layer", "src_iter", "src_iter_c")}
        self._output_gradients = [given.get(f"diff_{name}") for name in self.OUTPUTS]
        self.arguments = given["src_layer"], (given["src_iter"], given["src_iter_c"])
        # For each of the case's weights, PyTorch's parameters: one per layer and direction.
        names = ("weights_layer", "weights_iter", "bias", None, "weights_projection")
        self._parameters: dict[Any, Any] = dict(
            zip(names, zip(*self.module.all_weights, strict=True), strict=False)
        )
        for second_bias in self._parameters.pop(None):
            second_bias.data.zero_()
        for name, parameters in self._parameters.items():
            for parameter, values in zip(parameters, given[name].flatten(0, 1), strict=True):
                parameter.data.copy_(values.reshape(parameter.t().shape).t())

    @classmethod
    def of(cls, case: LayerCase, inputs: Tensors) -> "LoadedLSTM | None":
        """None for a stack in two directions, which PyTorch joins after every layer."""
        return None if min(case.lstm.layers, case.lstm.directions) > 1 else cls(case, inputs)

    def infer(self) -> list[Any]:
        with torch.inference_mode():
            y, state = self.module(*self.arguments)
        return [y, *state]

    def train(self) -> list[Any]:
        leaves = [source.requires_grad_() for source in self._sources.values()]
        leaves += [parameter for group in self._parameters.values() for parameter in group]
        y, state = self.module(*self.arguments)
        gradients: Any = self._output_gradients
        return [y, *state, *torch.autograd.grad([y, *state], leaves, gradients)]

    def arrays(self, results: list[Any]) -> Tensors:
        """What `infer` or `train` returned, under the case's names and dims."""
        rest = (torch.as_tensor(result).detach() for result in results)
        tensors = {name: next(rest) for name in self.OUTPUTS}
        if len(results) > len(tensors):
            tensors |= {f"diff_{name}": next(rest) for name in self._sources}
            for name, group in self._parameters.items():
                tensors[f"diff_{name}"] = torch.stack([next(rest).t() for _ in group])
        return _arrays(self._case, lambda: tensors)


def _formats(case: LayerCase, inputs: Tensors) -> Iterator[tuple[str, dict[str, torch.Tensor]]]:
    """Channels-first arrays are taken as they are; otherwise both memory formats compete."""
    yield "contiguous", {name: t.contiguous() for name, t in shared(case, inputs).items()}
    if case.layout != "nchw":
        moved = {n: t.movedim(1, -1) if t.ndim > 1 else t for n, t in shared(case, inputs).items()}
        yield (
            "channels_last",
            {n: t.contiguous().movedim(-1, 1) if t.ndim > 1 else t for n, t in moved.items()},
        )


def _step(
    forward: Callable[[], torch.Tensor], leaves: Mapping[str, torch.Tensor], diff_dst: torch.Tensor
) -> dict[str, torch.Tensor]:
    dst = forward()
    gradients = torch.autograd.grad(dst, list(leaves.values()), diff_dst)
    return {"dst": dst} | {f"diff_{name}": g for name, g in zip(leaves, gradients, strict=True)}


def _dst(run: Callable[[], torch.Tensor]) -> Tensors:
    return {"dst": run().numpy()}


def _arrays(case: LayerCase, run: Callable[[], Mapping[str, torch.Tensor]]) -> Tensors:
    dims = case.tensors()[1]
    return {name: np.reshape(t.detach().numpy(), dims[name]) for name, t in run().items()}

"""ONNX Runtime's side: PyTorch's modules, exported."""

from collections.abc import Iterator

import torch

from ...cases import Contender, Tensors
from ...sides import ort
from . import models, pytorch
from .case import LayerCase


def forward(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    given = pytorch.shared(case, inputs)

    class Layer(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return pytorch.convolution(case.conv, x, given["weights"], given["bias"])()

    run = ort.exported(Layer(), given["src"].contiguous())
    yield Contender(ort.PROVIDER, run, lambda: {"dst": run()[0]})


call = layer = forward


def lstm(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    loaded = pytorch.LoadedLSTM.of(case, inputs)
    if loaded and not case.lstm.projection:
        run = ort.exported(loaded.module, *loaded.arguments)
        yield Contender(ort.PROVIDER, run, lambda: loaded.arrays(run()))


def model(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    run = ort.exported(*models.build(case))
    yield Contender(ort.PROVIDER, run, lambda: {"output": run()[0]})


model_frozen = model

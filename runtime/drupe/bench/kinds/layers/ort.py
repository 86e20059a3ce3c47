"""ONNX Runtime's side: PyTorch's modules, exported."""

import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import onnx  # noqa: F401  (the exporter needs it)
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

    run = _session(Layer(), given["src"].contiguous())
    yield Contender(ort.PROVIDER, run, lambda: {"dst": run()[0]})


call = layer = forward


def lstm(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    loaded = pytorch.LoadedLSTM.of(case, inputs)
    if loaded and not case.lstm.projection:
        run = _session(loaded.module, *loaded.arguments)
        yield Contender(ort.PROVIDER, run, lambda: loaded.arrays(run()))


def model(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    run = _session(*models.build(case))
    yield Contender(ort.PROVIDER, run, lambda: {"output": run()[0]})


model_frozen = model


def _session(module: torch.nn.Module, x: torch.Tensor, *state: Any) -> Callable[[], Any]:
    exported: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (x, *state), exported, dynamo=False)
    session = ort.session(exported.getvalue())
    tensors = zip(session.get_inputs(), (x, *(state[0] if state else ())), strict=True)
    return partial(session.run, None, {port.name: tensor.numpy() for port, tensor in tensors})

"""ONNX Runtime's side: PyTorch's modules, exported. It cannot be held to an instruction set."""

import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import onnx  # noqa: F401  (the exporter needs it)
import onnxruntime
import torch

from ..cases import Case, Contender, Tensors
from . import models, pytorch

_LABEL = "CPUExecutionProvider"
_options = onnxruntime.SessionOptions()
_options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
_options.log_severity_level = 3


def prepare(threads: int) -> str:
    _options.intra_op_num_threads = threads
    return str(onnxruntime.__version__)


def forward(case: Case, inputs: Tensors) -> Iterator[Contender]:
    given = pytorch.shared(case, inputs)

    class Layer(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return pytorch.convolution(case.conv, x, given["weights"], given["bias"])()

    run = _session(Layer(), given["src"].contiguous())
    yield Contender(_LABEL, run, lambda: {"dst": run()[0]})


call = layer = forward


def lstm(case: Case, inputs: Tensors) -> Iterator[Contender]:
    loaded = pytorch.LoadedLSTM.of(case, inputs)
    if loaded and not case.lstm.projection:
        run = _session(loaded.module, *loaded.arguments)
        yield Contender(_LABEL, run, lambda: loaded.arrays(run()))


def model(case: Case, inputs: Tensors) -> Iterator[Contender]:
    run = _session(*models.build(case))
    yield Contender(_LABEL, run, lambda: {"output": run()[0]})


model_frozen = model


def _session(module: torch.nn.Module, x: torch.Tensor, *state: Any) -> Callable[[], Any]:
    exported: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (x, *state), exported, dynamo=False)
    session = onnxruntime.InferenceSession(exported.getvalue(), _options, [_LABEL])
    tensors = zip(session.get_inputs(), (x, *(state[0] if state else ())), strict=True)
    return partial(session.run, None, {port.name: tensor.numpy() for port, tensor in tensors})

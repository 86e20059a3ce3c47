"""PyTorch modules to time, with random weights. Every side starts from a copy of the same one."""

import copy
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, cast

import torch

from ....errors import Unsupported
from ....shapes import LSTMShape
from ...cases import Contender, Tensors
from .case import LayerCase, Network, Task

FORMATS = {"channels_last": torch.channels_last, "contiguous": torch.contiguous_format}


def build(
    case: LayerCase, memory_format: str = "contiguous"
) -> tuple[torch.nn.Module, torch.Tensor]:
    """The module and its input."""
    module, x = copy.deepcopy(_original(case.shape))
    module.train(case.task is Task.MODEL_TRAINING)
    if isinstance(case.shape, Network):
        module.to(memory_format=FORMATS[memory_format])  # type: ignore[call-overload]
        x = x.contiguous(memory_format=FORMATS[memory_format])
    return module, x


def eager(
    case: LayerCase, change: Callable[[Any], Any] = lambda module: module
) -> Iterator[Contender]:
    """The changed module, in each memory format that applies."""
    for memory_format in FORMATS if isinstance(case.shape, Network) else ["contiguous"]:
        module, x = build(case, memory_format)
        make = _training_step if case.task is Task.MODEL_TRAINING else inference
        yield make(memory_format, change(module), x)


def compiled_step(case: LayerCase) -> Contender:
    """In channels-last alone, to which the compiler would change the convolutions anyway."""
    module, x = build(case, "channels_last")
    module.compile(dynamic=False)
    return _training_step("compiled", module, x)


def inference(label: str, module: Callable[..., Any], x: torch.Tensor) -> Contender:
    def run() -> Any:
        with torch.inference_mode():
            return module(x)[0]

    return Contender(label, run, lambda: {"output": run().numpy()})


def _training_step(label: str, module: torch.nn.Module, x: torch.Tensor) -> Contender:
    parameters = list(module.parameters())
    optimizer = torch.optim.SGD(parameters, lr=1e-6)  # the weights change, and stay as they began

    def run() -> Any:
        optimizer.zero_grad()
        output = module(x)[0]
        (output - 1).square().mean().backward()
        optimizer.step()
        return output.detach()

    def results() -> Tensors:
        tensors = {"output": run(), "first gradient": parameters[0].grad}
        tensors["last gradient"] = parameters[-2].grad
        return {name: tensor.numpy().copy() for name, tensor in tensors.items()}

    return Contender(label, run, results)


@lru_cache(maxsize=1)
def _original(shape: Network | LSTMShape) -> tuple[torch.nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    if isinstance(shape, LSTMShape):
        return lstm_module(shape), torch.randn(shape.src_dims)
    module = _classifier(shape.name)
    # Batch norm learns its statistics from one batch, or the activations would vanish or explode.
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        module.train()(torch.randn(2, 3, 224, 224))
    return module, torch.randn(shape.batch, 3, 224, 224)


def lstm_module(shape: LSTMShape) -> torch.nn.LSTM:
    options = {"bidirectional": shape.directions == 2, "proj_size": shape.projection}
    return torch.nn.LSTM(shape.inputs, shape.cells, shape.layers, **options)


def _classifier(name: str) -> torch.nn.Module:
    try:
        import transformers
    except ImportError:
        raise Unsupported("the model suites need transformers: install drupe[models]") from None
    hub: Any = transformers
    if name == "mobilenetv2":
        config = hub.MobileNetV2Config(num_labels=1000, classifier_dropout_prob=0.0)
        module = hub.MobileNetV2ForImageClassification(config)
    else:
        small = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
        config = hub.ResNetConfig(num_labels=1000, **(small if name == "resnet18" else {}))
        module = hub.ResNetForImageClassification(config)
    return cast(torch.nn.Module, module)

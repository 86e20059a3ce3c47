# mypy: allow-untyped-calls
"""Builds the catalogue's modules, and each side's way of running them."""

import copy
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from .... import torch as drupe_torch
from ... import sides
from ...cases import Contender, Tensors
from .catalogue import HELD_OUT, LAYERS, TUNED

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class _First(nn.Module):
    """Returns only a model's first result, so that every side computes the same."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Any:
        result = self.model(x)
        return result if isinstance(result, Tensor) else result[0]


@lru_cache(maxsize=1)
def build(name: str) -> tuple[nn.Module, Tensor]:
    import transformers

    kind, shape, config, takes_tokens = (TUNED | HELD_OUT)[name]
    torch.manual_seed(0)
    make = getattr(transformers, kind)
    model = _First(make(make.config_class(**config))).eval().requires_grad_(False)
    x = torch.randint(1000, shape) if takes_tokens else torch.randn(shape)
    # With the library's initial weights activations vanish, and equal biases could be merged.
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.modules.conv._ConvNd):
            layer.reset_parameters()
        elif isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.reset_parameters()
            layer.train().momentum = 1.0
    model(torch.cat([x, x.flip(-1), -x.flip(-2)]) if x.is_floating_point() else x)
    return model.eval(), x


def _inference(label: str, module: nn.Module, x: Tensor) -> Contender:
    def run() -> Any:
        with torch.inference_mode():
            return module(x)

    return Contender(label, run, lambda: {"output": run().numpy()})


def _training(label: str, module: nn.Module, x: Tensor) -> Contender:
    sources = [x.requires_grad_(), *module.parameters()]
    with torch.no_grad():
        gradient = module(x).cos()

    def run() -> Any:
        return torch.autograd.grad(module(x), sources, gradient)

    def results() -> Tensors:
        return {f"gradient {index}": each.numpy() for index, each in enumerate(run())}

    return Contender(label, run, results)


def _in_each_layout(module: nn.Module, x: Tensor) -> Iterator[tuple[str, nn.Module, Tensor]]:
    yield "contiguous", module, x
    if layout := _CHANNELS_LAST.get(x.dim()):
        other = copy.deepcopy(module).to(memory_format=layout)  # type: ignore[call-overload]
        yield "channels_last", other, x.detach().contiguous(memory_format=layout)


def eager(name: str) -> Iterator[Contender]:
    return (_inference(*each) for each in _in_each_layout(*build(name)))


def frozen(name: str) -> Contender:
    model, x = build(name)
    return _inference("frozen", drupe_torch.freeze(model, x, strict=True), x)


def exported(name: str) -> Contender:
    ort = sides.load("onnxruntime")
    run = ort.exported(*build(name))
    return Contender(ort.PROVIDER, run, lambda: {"output": run()[0]})


def layer(name: str, training: bool, converted: bool) -> Iterator[Contender]:
    kind, arguments, shape = LAYERS[name]
    torch.manual_seed(0)
    module = _First(getattr(nn, kind)(*arguments))
    if converted:
        drupe_torch.convert(module, layers="all")
    for each in _in_each_layout(module, torch.randn(shape)):
        yield (_training if training else _inference)(*each)

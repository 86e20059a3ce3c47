"""PyTorch models on drupe.torch: frozen architectures, and single converted layers."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from ... import sides
from ...cases import Case, Contender, Dims, Suite, Tensors
from .catalogue import HELD_OUT, LAYERS, TUNED


def _modules() -> Any:
    """Imports modules.py, which needs PyTorch, on first use."""
    sides.prepare("torch", sides.thread_count())
    return import_module(f"{__name__}.modules")


@dataclass(frozen=True)
class _PyTorchCase(Case):
    shape: Dims  # of the input

    @property
    def uses_pytorch(self) -> bool:
        return True

    @property
    def witness(self) -> str:
        return "torch"

    def tolerance(self, output: str) -> float:
        return 2e-3


@dataclass(frozen=True)
class FrozenCase(_PyTorchCase):
    def own(self, inputs: Tensors) -> Iterator[Contender]:
        yield _modules().frozen(self.name)

    def torch(self, inputs: Tensors) -> Iterator[Contender]:
        yield from _modules().eager(self.name)

    def onnxruntime(self, inputs: Tensors) -> Iterator[Contender]:
        yield _modules().exported(self.name)


@dataclass(frozen=True)
class ConvertedCase(_PyTorchCase):
    layer: str = ""  # in `LAYERS`
    training: bool = False

    def own(self, inputs: Tensors) -> Iterator[Contender]:
        yield from _modules().layer(self.layer, self.training, converted=True)

    def torch(self, inputs: Tensors) -> Iterator[Contender]:
        yield from _modules().layer(self.layer, self.training, converted=False)


def _frozen(models: dict[str, Any]) -> list[Case]:
    return [FrozenCase(name, model.shape) for name, model in models.items()]


def _converted() -> Iterator[Case]:
    for name, layer in LAYERS.items():
        yield ConvertedCase(name, layer.shape, name)
        yield ConvertedCase(f"{name}.training", layer.shape, name, training=True)


SUITES = [
    Suite(
        "architectures",
        "drupe.torch.freeze: models of transformers, with random weights",
        lambda: _frozen(TUNED),
        {"onnxruntime": (1.4, 1.1)},
        seconds=1.0,
    ),
    Suite(
        "architectures-held-out",
        "the same, on models that were chosen after tuning",
        lambda: _frozen(HELD_OUT),
        {"onnxruntime": (1.4, 1.1)},
        seconds=1.0,
    ),
    Suite(
        "convert-all",
        "drupe.torch's Linear, GRU and transposed convolutions, forward and training",
        _converted,
        {"torch": (None, 1.0)},
    ),
]

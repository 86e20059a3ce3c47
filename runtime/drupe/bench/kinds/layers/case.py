"""A convolution, an LSTM or a PyTorch module, and what is done with it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from importlib import import_module
from math import prod
from typing import Any, Self

import numpy as np

from ....shapes import ConvShape, LSTMShape, Shape
from ...cases import Array, Case, Contender, Dims, Tensors

_MODULES = {
    "own": "own",
    "torch": "pytorch",
    "onnxruntime": "ort",
    "bare": "baselines",
    "memcpy": "baselines",
}


class Task(StrEnum):
    """A side offers a task by having a function of its name."""

    FORWARD = "forward"  # a convolution with bias, planned and packed beforehand
    TRAINING = "training"  # forward, backward data and backward weights
    FUSED = "fused"  # 1x1, ReLU, depthwise 3x3, ReLU
    EPILOGUE = "epilogue"  # bias, sum, ReLU
    CALL = "call"  # a function call on plain arrays, which allocates its result
    LAYER = "layer"  # the same, through an object that may keep packed weights
    CREATE = "create"  # planning a shape never seen before
    REORDER = "reorder"
    LSTM = "lstm"
    LSTM_TRAINING = "lstm_training"
    MODEL = "model"  # inference of a PyTorch module
    MODEL_FROZEN = "model_frozen"
    MODEL_TRAINING = "model_training"


MODEL_TASKS = (Task.MODEL, Task.MODEL_FROZEN, Task.MODEL_TRAINING)


@dataclass(frozen=True)
class Network:
    """An image classifier on 224x224 pixels."""

    name: str
    batch: int

    def __str__(self) -> str:
        return f"{self.batch}x3x224x224"


@dataclass(frozen=True)
class LayerCase(Case):
    shape: Shape | Network
    task: Task = Task.FORWARD
    layout: str = "nhwc"  # of the activations, spelled as for two spatial axes
    algorithm: str = "direct"
    precision: str = "f32"
    depthwise_stride: int = 1  # of Task.FUSED
    to_layout: str = "nchw"  # of Task.REORDER

    @property
    def conv(self) -> ConvShape:
        assert isinstance(self.shape, ConvShape)
        return self.shape

    @property
    def lstm(self) -> LSTMShape:
        assert isinstance(self.shape, LSTMShape)
        return self.shape

    @property
    def depthwise(self) -> ConvShape:
        """The second convolution of Task.FUSED."""
        channels = self.conv.out_channels
        return replace(
            self.conv,
            channels=channels,
            size=self.conv.out_size,
            kernel=(3, 3),
            stride=(self.depthwise_stride,) * 2,
            padding=((1, 1),) * 2,
            groups=channels,
        )

    @property
    def flops(self) -> int:
        if isinstance(self.shape, Network) or self.task in (Task.CREATE, Task.REORDER):
            return 0
        if self.task is Task.FUSED:
            return self.shape.flops + self.depthwise.flops
        return self.shape.flops * (3 if self.task.endswith("training") else 1)

    @property
    def reference_steps(self) -> int:
        if isinstance(self.shape, LSTMShape):
            return self.shape.steps * self.shape.layers * self.shape.directions
        return prod(self.shape.kernel) if isinstance(self.shape, ConvShape) else 0

    @property
    def uses_pytorch(self) -> bool:
        return self.task in MODEL_TASKS

    @property
    def uses_every_option(self) -> bool:
        """Whether a training step is timed with all that each side offers: every layer converted,
        against `torch.compile` as well as eager PyTorch.
        """
        return self.task is Task.MODEL_TRAINING and self.algorithm == "training"

    @property
    def witness(self) -> str | None:
        return "torch" if self.uses_pytorch else None

    def tensors(self) -> tuple[dict[str, Dims], dict[str, Dims]]:
        if self.task is Task.CREATE or self.task in MODEL_TASKS:
            return {}, {}
        if self.task is Task.REORDER:
            return {"src": self.conv.src_dims}, {"dst": self.conv.src_dims}
        if isinstance(self.shape, LSTMShape):
            inputs, outputs = _lstm_tensors(self.shape)
        else:
            inputs, outputs = _conv_tensors(self.conv, "")
        if self.task is Task.FUSED:
            second, outputs = _conv_tensors(self.depthwise, "depthwise_")
            inputs = second | inputs
        if self.task is Task.EPILOGUE:
            inputs |= outputs
        if self.task.endswith("training"):
            inputs, outputs = inputs | _gradients(outputs), outputs | _gradients(inputs)
        return inputs, outputs

    def empty(self, name: str, dims: Dims) -> Array:
        """An array for a tensor, channels-last if the case is, which makes copies cheap."""
        if self.layout == "nhwc" and name in ("src", "dst", "diff_src", "diff_dst"):
            return np.moveaxis(np.empty((dims[0], *dims[2:], dims[1]), np.float32), -1, 1)
        return np.empty(dims, np.float32)

    def terms(self, weights_dims: Dims) -> int:
        if isinstance(self.shape, LSTMShape):
            return weights_dims[2]
        return prod(weights_dims[-1 - len(self.conv.size) :])

    def expected(self, inputs: Tensors) -> Tensors:
        expected: Tensors = _sibling("reference").expected(self, inputs)
        return expected

    def tolerance(self, output: str) -> float:
        """Rounding builds up through a whole model, and each ReLU that it flips adds more on the
        way back: at the first layer, even PyTorch's two memory formats differ by 5% on ResNet-50.
        """
        if not isinstance(self.shape, Network):
            return super().tolerance(output)
        return 0.2 if output == "first gradient" else 2e-3

    def contenders(self, side: str, inputs: Tensors) -> Iterable[Contender]:
        offer = getattr(_sibling(_MODULES[side]), self.task, None) if side in _MODULES else None
        return offer(self, inputs) if offer else ()

    def adjusted(self, **options: Any) -> Self:
        if options.pop("training", False):
            steps = {Task.FORWARD: Task.TRAINING, Task.LSTM: Task.LSTM_TRAINING}
            options["task"] = steps.get(self.task, self.task)
        if self.task is Task.REORDER:
            options.pop("layout", None)
        return super().adjusted(**options)


def _sibling(name: str) -> Any:
    return import_module(f"{__package__}.{name}")


def _conv_tensors(shape: ConvShape, prefix: str) -> tuple[dict[str, Dims], dict[str, Dims]]:
    parameters = {f"{prefix}weights": shape.weights_dims, f"{prefix}bias": (shape.out_channels,)}
    return {"src": shape.src_dims, **parameters}, {"dst": shape.dst_dims}


def _lstm_tensors(shape: LSTMShape) -> tuple[dict[str, Dims], dict[str, Dims]]:
    stacks = (shape.layers, shape.directions)
    hidden, cell = (*stacks, shape.batch, shape.outputs), (*stacks, shape.batch, shape.cells)
    inputs = {
        "src_layer": shape.src_dims,
        "src_iter": hidden,
        "src_iter_c": cell,
        "weights_layer": shape.weights_layer_dims,
        "weights_iter": shape.weights_iter_dims,
        "bias": (*stacks, shape.biases, shape.cells),
    }
    if shape.weights_projection_dims:
        inputs["weights_projection"] = shape.weights_projection_dims
    return inputs, {"dst_layer": shape.dst_dims, "dst_iter": hidden, "dst_iter_c": cell}


def _gradients(tensors: Mapping[str, Dims]) -> dict[str, Dims]:
    return {f"diff_{name}": dims for name, dims in tensors.items()}

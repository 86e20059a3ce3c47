"""A piece of work to time, and the data that every side gets for it."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from ..shapes import ConvShape, LSTMShape, Shape

Array = NDArray[np.float32]
Tensors = Mapping[str, Array]
Dims = tuple[int, ...]

LAYOUTS = ("nhwc", "nchw", "nChw8c", "nChw16c")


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
class Case:
    task: Task
    name: str
    shape: Shape | Network
    layout: str = "nhwc"  # of the activations, spelled as for two spatial axes
    algorithm: str = "direct"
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
        """Of the direct algorithm; 0 where arithmetic is not the point."""
        if isinstance(self.shape, Network) or self.task in (Task.CREATE, Task.REORDER):
            return 0
        if self.task is Task.FUSED:
            return self.shape.flops + self.depthwise.flops
        return self.shape.flops * (3 if self.task.endswith("training") else 1)

    @property
    def bytes(self) -> int:
        """The size of its inputs and outputs."""
        return 4 * sum(prod(dims) for part in self.tensors() for dims in part.values())

    def tensors(self) -> tuple[dict[str, Dims], dict[str, Dims]]:
        """The dims of the inputs and of the outputs, by name."""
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

    def inputs(self) -> Tensors:
        """Seeded values, scaled so that results stay near 1."""
        inputs = {}
        for name, dims in self.tensors()[0].items():
            inputs[name] = array = self.empty(name, dims)
            _fill(array.ravel(order="K"), zlib.crc32(name.encode()))
            if "weights" in name:
                terms = dims[2] if isinstance(self.shape, LSTMShape) else self._conv_terms(dims)
                array *= np.float32(terms**-0.5)
        return inputs

    def empty(self, name: str, dims: Dims) -> Array:
        """An array for a tensor, channels-last if the case is, which makes copies cheap."""
        if self.layout == "nhwc" and name in ("src", "dst", "diff_src", "diff_dst"):
            return np.moveaxis(np.empty((dims[0], *dims[2:], dims[1]), np.float32), -1, 1)
        return np.empty(dims, np.float32)

    def _conv_terms(self, weights_dims: Dims) -> int:
        return prod(weights_dims[-1 - len(self.conv.size) :])


@dataclass(frozen=True)
class Contender:
    """One way in which a side can do a case."""

    label: str
    run: Callable[[], object]
    results: Callable[[], Tensors]  # of a first run, which this makes


def spelled(layout: str, shape: ConvShape) -> str:
    """A layout's tag for this many spatial axes."""
    return layout.replace("hw", "dhw"[-len(shape.size) :])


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
        "bias": (*stacks, 4, shape.cells),
    }
    if shape.weights_projection_dims:
        inputs["weights_projection"] = shape.weights_projection_dims
    return inputs, {"dst_layer": shape.dst_dims, "dst_iter": hidden, "dst_iter_c": cell}


def _gradients(tensors: Mapping[str, Dims]) -> dict[str, Dims]:
    return {f"diff_{name}": dims for name, dims in tensors.items()}


@cache
def _noise() -> Array:
    """Of prime length, so that its repeats line up with no axis."""
    return np.random.default_rng(0).uniform(-1, 1, 100_003).astype(np.float32)


def _fill(flat: Array, seed: int) -> None:
    """Repeats one run of noise, since drawing every value would take longer than the timing."""
    noise = np.roll(_noise(), seed)
    for start in range(0, flat.size, noise.size):
        flat[start : start + noise.size] = noise[: flat.size - start]

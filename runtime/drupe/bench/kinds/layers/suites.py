"""The named suites, each with the peers that it is judged against and its targets."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from ....shapes import ConvShape, LSTMShape
from ...cases import Dims, Suite
from . import networks
from .case import LayerCase, Network, Task
from .networks import STREAMING, Layer, conv, distinct


def layer_cases(
    task: Task, layers: Iterable[Layer], batches: Iterable[int] = (1, 8), **options: Any
) -> Callable[[], list[LayerCase]]:
    shapes = distinct(layers)
    return lambda: [
        LayerCase(name, replace(shape, batch=batch), task, **options)
        for batch in batches
        for name, shape in shapes
    ]


def _pointwise(layers: Iterable[Layer]) -> list[Layer]:
    return [(name, shape) for name, shape in layers if shape.kernel == (1, 1)]


def _blocks() -> Iterator[LayerCase]:
    pairs: dict[tuple[ConvShape, int], str] = {}
    for (name, first), (_, second) in pairwise(networks.mobilenet_v2()):
        if name.endswith("expand"):
            pairs.setdefault((first, second.stride[0]), name.removesuffix(".expand"))
    for (shape, stride), name in pairs.items():
        yield LayerCase(f"{name}.stride{stride}", shape, Task.FUSED, depthwise_stride=stride)


def _reorders() -> Iterator[LayerCase]:
    for shape in (conv(64, 56, 64), replace(conv(256, 56, 256), batch=8), conv(100, 37, 100)):
        for one, other in (("nchw", "nhwc"), ("nchw", "nChw8c"), ("nhwc", "nChw16c")):
            for source, to in ((one, other), (other, one)):
                yield LayerCase(f"{source}-{to}", shape, Task.REORDER, layout=source, to_layout=to)


def _random(count: int = 200, seed: int = 1) -> Iterator[LayerCase]:
    return (LayerCase(*layer, Task.FORWARD) for layer in networks.random_layers(count, seed))


def _lstms(task: Task, sizes: Mapping[str, Dims]) -> Callable[[], list[LayerCase]]:
    return lambda: [LayerCase(name, LSTMShape(*size), task) for name, size in sizes.items()]


def model_cases(
    task: Task, names: Iterable[str], batch: int = 1, **options: Any
) -> Callable[[], list[LayerCase]]:
    return lambda: [LayerCase(name, Network(name, batch), task, **options) for name in names]


_NETWORKS = networks.both_networks()
_POINTWISE = _pointwise(_NETWORKS)
_ALL_POINTWISE = [*_POINTWISE, *networks.odd_channels()]
_COMPUTE_BOUND = [layer for layer in _pointwise(networks.resnet50()) if layer[1].channels >= 256]
_WIDE = [layer for layer in _COMPUTE_BOUND if layer[1].out_channels >= 256]
_SPATIAL = [layer for layer in _NETWORKS if layer not in _POINTWISE]
DENSE_3X3 = [(n, s) for n, s in networks.resnet50() if s.kernel == (3, 3) and s.stride == (1, 1)]
_TINY = [("tiny.1x1", conv(8, 4, 8)), ("tiny.3x3", conv(4, 6, 8, kernel=3))]
_BATCHED = networks.BATCHED | {"batch.650-650": (35, 20, 650, 650)}
_MODELS = ("resnet50", "mobilenetv2")

SUITES = (
    Suite(
        "1x1",
        "1x1 forward: ResNet-50, MobileNetV2 and odd channel counts, batch 1 and 8",
        layer_cases(Task.FORWARD, _ALL_POINTWISE),
        {"onednn": (1.0, 0.95)},
        seconds=0.1,
    ),
    *(
        Suite(
            f"{name}-1x1",
            f"1x1 forward: {title} alone, batch 1",
            layer_cases(Task.FORWARD, _pointwise(layers), [1]),
            {"onednn": (1.0, 0.95)},
            seconds=0.15,
            in_all=False,
        )
        for name, title, layers in (
            ("resnet50", "ResNet-50", networks.resnet50()),
            ("mobilenetv2", "MobileNetV2", networks.mobilenet_v2()),
            ("odd", "odd channel counts", networks.odd_channels()),
        )
    ),
    Suite(
        "wide-1x1",
        'those 1x1 with 256 or more channels on each side, with algorithm="auto"',
        layer_cases(Task.FORWARD, _WIDE, algorithm="auto"),
        {"onednn": (1.08, 1.0)},
        seconds=0.15,
    ),
    Suite(
        "wide-1x1-training",
        "their three passes, batch 8",
        layer_cases(Task.TRAINING, _WIDE, [8], algorithm="auto"),
        {"onednn": (1.1, None)},
        seconds=0.15,
        in_all=False,
    ),
    Suite(
        "1x1-training",
        "1x1 forward, backward data and backward weights, batch 8",
        layer_cases(Task.TRAINING, _POINTWISE, [8]),
        {"onednn": (1.03, 0.95)},
        seconds=0.15,
    ),
    Suite(
        "fused",
        "1x1, ReLU, depthwise 3x3 and ReLU: MobileNetV2's blocks, batch 1",
        _blocks,
        {"onednn": (1.1, 1.0)},
    ),
    Suite(
        "spatial",
        "forward: ResNet-50's 3x3 and 7x7, MobileNetV2's depthwise, batch 1 and 8",
        layer_cases(Task.FORWARD, _SPATIAL),
        {"onednn": (1.05, 0.95)},
        seconds=0.15,
    ),
    Suite(
        "spatial-training",
        "the three passes of those layers, batch 8",
        layer_cases(Task.TRAINING, _SPATIAL, [8]),
        {"onednn": (1.0, None)},
        seconds=0.15,
    ),
    Suite(
        "winograd",
        'ResNet-50\'s 3x3 of stride 1 with algorithm="auto", batch 1 and 8',
        layer_cases(Task.FORWARD, DENSE_3X3, algorithm="auto"),
        {"onednn": (1.5, 1.2)},
    ),
    Suite(
        "random", "200 seeded random convolutions, forward", _random, {"onednn": (1.15, 0.9)}, 0.04
    ),
    Suite(
        "random-unseen",
        "100 more, on which nothing was tuned",
        partial(_random, 100, seed=20),
        {"onednn": (1.15, 0.9)},
        seconds=0.04,
    ),
    Suite(
        "lstm-streaming",
        "LSTM inference, batch 1",
        _lstms(Task.LSTM, STREAMING),
        {"onednn": (1.6, 1.2)},
        seconds=0.4,
    ),
    Suite(
        "lstm-batched",
        "LSTM inference, batch 4 to 20",
        _lstms(Task.LSTM, _BATCHED),
        {"onednn": (1.0, 0.9)},
        seconds=0.6,
    ),
    Suite(
        "lstm-training",
        "LSTM forward and backward, all those shapes",
        _lstms(Task.LSTM_TRAINING, STREAMING | _BATCHED),
        {"onednn": (1.3, 1.0)},
        seconds=0.4,
    ),
    Suite(
        "create",
        "creating a convolution of a new shape",
        layer_cases(Task.CREATE, _NETWORKS[::5], [1]),
        {"onednn": (10.0, None)},
        seconds=0.1,
    ),
    Suite(
        "epilogue",
        "bias, sum and ReLU over the bare convolution: ResNet-50's compute-bound 1x1",
        layer_cases(Task.EPILOGUE, _COMPUTE_BOUND, [1]),
        {"bare": (None, 1 / 1.05)},
        seconds=0.2,
    ),
    Suite(
        "reorder", "reorders between the common layouts", _reorders, {"memcpy": (None, 0.5)}, 0.1
    ),
    Suite(
        "channels-first",
        "drupe.conv on plain nchw arrays: the 1x1 layers, batch 1 and 8",
        layer_cases(Task.CALL, _ALL_POINTWISE, layout="nchw"),
        {"torch": (1.0, None)},
        seconds=0.08,
    ),
    Suite(
        "tiny-layer",
        "a call of drupe.Conv on a tiny image",
        layer_cases(Task.LAYER, _TINY, [1], layout="nchw"),
        {"torch": (None, 1.0)},
    ),
    Suite(
        "tiny-bound",
        "a bound call on a tiny image",
        layer_cases(Task.FORWARD, _TINY, [1], layout="nchw"),
        {"torch": (None, 4.0)},
    ),
    Suite(
        "convert",
        "drupe.torch.convert: ResNet-50 and MobileNetV2 inference, batch 1",
        model_cases(Task.MODEL, _MODELS),
        {"torch": (None, 1.0)},
        seconds=1.5,
    ),
    Suite(
        "convert-training",
        "drupe.torch.convert: a training step of ResNet-50, batch 8",
        model_cases(Task.MODEL_TRAINING, _MODELS[:1], batch=8),
        {"torch": (None, 1.0)},
    ),
    Suite(
        "convert-training-18",
        "the same with ResNet-18, which is quicker",
        model_cases(Task.MODEL_TRAINING, ["resnet18"], batch=8),
        {"torch": (None, 1.0)},
        in_all=False,
    ),
    Suite(
        "torch-lstm",
        "drupe.torch.LSTM, inference",
        _lstms(Task.MODEL, STREAMING | _BATCHED),
        {"torch": (1.3, None)},
    ),
    Suite(
        "torch-lstm-training",
        "drupe.torch.LSTM, forward and backward",
        _lstms(Task.MODEL_TRAINING, STREAMING | _BATCHED),
        {"torch": (1.3, None)},
    ),
    Suite(
        "freeze",
        "drupe.torch.freeze: ResNet-50 and MobileNetV2, batch 1",
        model_cases(Task.MODEL_FROZEN, _MODELS),
        {"torch": (None, 1.5), "onnxruntime": (None, 1.2)},
        seconds=1.5,
    ),
)

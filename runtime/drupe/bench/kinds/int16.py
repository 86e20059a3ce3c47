"""Convolutions and matrix products with `precision="int16"`, beside the peer in f32."""

from dataclasses import replace

from ..cases import Case, Suite
from .layers import networks
from .layers.case import LayerCase
from .matmul import MatMulCase, ProductShape

_LAYERS = networks.distinct([*networks.resnet50(), *networks.mobilenet_v2()])
_PRODUCTS = (
    *((1, 2048, 1000), (16, 1024, 1000), (49, 768, 3072), (128, 384, 1536), (197, 384, 1152)),
    *((197, 1536, 384), (1500, 384, 384), (4096, 128, 128), (333, 257, 131), (1024, 1024, 1024)),
)


def _pointwise() -> list[Case]:
    layers = [
        LayerCase(name, replace(shape, batch=batch), precision="int16")
        for batch in (1, 8)
        for name, shape in _LAYERS
        if shape.kernel == (1, 1) and min(shape.channels, shape.out_channels) >= 128
    ]
    shapes = [ProductShape(*sizes) for sizes in _PRODUCTS]
    return [*layers, *(MatMulCase(str(shape), shape, precision="int16") for shape in shapes)]


def _squares() -> list[Case]:
    return [
        LayerCase(name, replace(shape, batch=batch), algorithm="auto", precision="int16")
        for batch in (1, 8)
        for name, shape in _LAYERS
        if shape.kernel == (3, 3) and shape.stride == (1, 1) and shape.groups == 1
    ]


SUITES = [
    Suite(
        "int16-1x1",
        "1x1 layers and matrix products with 128 or more channels on each side, in int16",
        _pointwise,
        {"onednn": (1.35, 1.2)},
        seconds=0.15,
        with_vnni=(1.7, 1.5),
    ),
    Suite(
        "int16-3x3",
        'ResNet-50\'s 3x3 of stride 1 with algorithm="auto", in int16, batch 1 and 8',
        _squares,
        {"onednn": (3.6, 3.0)},
        with_vnni=(4.2, 3.3),
    ),
]

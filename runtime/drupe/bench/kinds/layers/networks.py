"""The layers that the suites are made of: those of two networks, and some that no network has."""

import random
from collections.abc import Iterable, Iterator
from math import exp, log, prod

from ....shapes import ConvShape
from ...cases import Dims

Layer = tuple[str, ConvShape]

# Of both LSTMs and GRUs: steps, sequences, inputs, cells and directions.
STREAMING: dict[str, Dims] = {
    "stream.53-256": (50, 1, 53, 256, 2),
    "stream.64-64": (100, 1, 64, 64),
    "stream.128-128": (1, 1, 128, 128),
    "stream.256-384": (100, 1, 256, 384),
}
BATCHED: dict[str, Dims] = {
    "batch.53-256": (50, 16, 53, 256, 2),
    "batch.512-512": (25, 4, 512, 512),
}


def conv(
    channels: int, size: int, out: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> ConvShape:
    """A square layer at batch 1, padded by half its kernel."""
    padding = ((kernel // 2, kernel // 2),) * 2
    return ConvShape(
        1, channels, (size,) * 2, out, (kernel,) * 2, (stride,) * 2, padding, (1, 1), groups
    )


def distinct(layers: Iterable[Layer]) -> list[Layer]:
    """Each shape once, under its first name."""
    names: dict[ConvShape, str] = {}
    for name, shape in layers:
        names.setdefault(shape, name)
    return [(name, shape) for shape, name in names.items()]


def resnet50() -> Iterator[Layer]:
    """Version 1.5, which strides in the 3x3. A stage's later blocks repeat its second."""
    yield "resnet.stem", conv(3, 224, 64, kernel=7, stride=2)
    channels, size = 64, 56
    for stage, width in enumerate((64, 128, 256, 512), start=2):
        for block in "ab":
            name, stride = f"resnet.{stage}{block}", 2 if block == "a" and stage > 2 else 1
            yield f"{name}.reduce", conv(channels, size, width)
            yield f"{name}.3x3", conv(width, size, width, kernel=3, stride=stride)
            yield f"{name}.expand", conv(width, size // stride, 4 * width)
            if block == "a":
                yield f"{name}.shortcut", conv(channels, size, 4 * width, stride=stride)
            channels, size = 4 * width, size // stride


def mobilenet_v2() -> Iterator[Layer]:
    """Without its stem."""
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    blocks = [(out, first if i == 0 else 1) for out, count, first in stages for i in range(count)]
    channels, size = 32, 112
    for block, (out, stride) in enumerate(blocks):
        name, wide = f"mobilenet.{block}", channels * (6 if block else 1)
        if block:
            yield f"{name}.expand", conv(channels, size, wide)
        yield f"{name}.depthwise", conv(wide, size, wide, kernel=3, stride=stride, groups=wide)
        yield f"{name}.project", conv(wide, size // stride, out)
        channels, size = out, size // stride
    yield "mobilenet.head", conv(channels, size, 1280)


def both_networks() -> list[Layer]:
    return distinct([*resnet50(), *mobilenet_v2()])


def odd_channels() -> Iterator[Layer]:
    """1x1 layers whose channels fill no whole number of vectors."""
    for channels, size, out in (
        (3, 112, 17),
        (35, 56, 67),
        (58, 28, 58),
        (100, 28, 200),
        (255, 13, 129),
        (513, 7, 1001),
    ):
        yield f"odd.{channels}-{out}", conv(channels, size, out)


def random_layers(count: int, seed: int) -> Iterator[Layer]:
    """Convolutions of every kind, of 2 to 200 MFLOP and at most a million values a tensor."""
    generator = random.Random(seed)
    for index in range(count):
        shape = _random_shape(generator)
        while not _moderate(shape):
            shape = _random_shape(generator)
        yield f"random.{index}", shape


def _moderate(shape: ConvShape) -> bool:
    largest = max(map(prod, (shape.src_dims, shape.weights_dims, shape.dst_dims)))
    return min(shape.out_size) > 0 and 2e6 <= shape.flops <= 2e8 and largest <= 2**20


def _random_shape(generator: random.Random) -> ConvShape:
    def between(low: int, high: int) -> int:
        """Uniform in its logarithm."""
        return round(low * exp(generator.uniform(0, log(high / low))))

    def channels(most: int) -> int:
        unit = generator.choice((1, 8, 16))
        return max(1, between(3, most) // unit) * unit

    axes = generator.choice((1, 2, 2, 2, 2, 2, 2, 3))
    size = tuple(between(5, {1: 4000, 2: 128, 3: 32}[axes]) for _ in range(axes))
    kernel = generator.choice((1, 1, 1, 3, 3, 3, 3, 5, 7))
    stride = generator.choice((1, 1, 1, 2))
    dilation = generator.choice((1, 1, 1, 1, 1, 2)) if kernel > 1 else 1
    pad = generator.choice((0, 1, 1, 1)) * (kernel // 2) * dilation
    groups = generator.choice((1, 1, 1, 1, 1, 2, 8, 32, 0))
    if groups:
        inputs, outputs = (groups * channels(1024 // groups) for _ in range(2))
    else:
        groups = inputs = outputs = channels(1024)
    return ConvShape(
        batch=generator.choice((1, 1, 1, 2, 4, 8)),
        channels=inputs,
        size=size,
        out_channels=outputs,
        kernel=(kernel,) * axes,
        stride=(stride,) * axes,
        padding=((pad, pad),) * axes,
        dilation=(dilation,) * axes,
        groups=groups,
    )

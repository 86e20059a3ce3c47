"""Layers and models with `precision="int16"`, beside the peer in f32."""

from drupe.bench.cases import Case, Suite
from drupe.bench.kinds.layers import Task, networks
from drupe.bench.kinds.layers.suites import DENSE_3X3, layer_cases
from drupe.bench.kinds.matmul import MatMulCase, ProductShape
from drupe.bench.kinds.onnx_models import (
    FOLDER_VARIABLE,
    HOW_TO_GET_MODELS,
    ModelCase,
    models_folder,
)
from drupe.bench.kinds.recurrent import STREAMING, RecurrentCase, grus
from drupe.errors import InvalidArgument
from drupe.shapes import LSTMShape

_PRODUCTS = (
    *((1, 2048, 1000), (16, 1024, 1000), (49, 768, 3072), (128, 384, 1536), (197, 384, 1152)),
    *((197, 1536, 384), (1500, 384, 384), (4096, 128, 128), (333, 257, 131), (1024, 1024, 1024)),
)


def _pointwise() -> list[Case]:
    wide = [
        (name, shape)
        for name, shape in networks.both_networks()
        if shape.kernel == (1, 1) and min(shape.channels, shape.out_channels) >= 128
    ]
    layers = layer_cases(Task.FORWARD, wide, precision="int16")()
    shapes = [ProductShape(*sizes) for sizes in _PRODUCTS]
    return [*layers, *(MatMulCase(str(shape), shape, precision="int16") for shape in shapes)]


def _models() -> list[Case]:
    """Five that are mostly wide products. The last two are among those of varying size."""
    names = ("resnet50", "minilm", "ocr-recogniser", "yolov8n", "whisper-encoder")
    folder = models_folder()
    paths = {path.stem: path for path in (*folder.glob("varying/*.onnx"), *folder.glob("*.onnx"))}
    if missing := [name for name in names if name not in paths]:
        raise InvalidArgument(f"{folder} lacks {', '.join(missing)}: {HOW_TO_GET_MODELS}")
    return [ModelCase.of(paths[name], "int16") for name in names]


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
        layer_cases(Task.FORWARD, DENSE_3X3, algorithm="auto", precision="int16"),
        {"onednn": (3.6, 3.0)},
        with_vnni=(4.2, 3.3),
    ),
    Suite(
        "lstm-int16",
        "LSTM inference in int16 beside the peer in f32, batch 1",
        lambda: [
            RecurrentCase(name, LSTMShape(*size), precision="int16")
            for name, size in STREAMING.items()
        ],
        {"onednn": (2.6, 2.0)},
    ),
    Suite(
        "gru-int16",
        "GRU inference in int16 beside the peer in f32, batch 1",
        lambda: grus(STREAMING, precision="int16"),
        {"onednn": (2.6, 2.0)},
    ),
    Suite(
        "onnx-int16",
        f"five models in ${FOLDER_VARIABLE} in int16, beside the peers in f32",
        _models,
        {"fastest": (1.7, 1.35)},
        seconds=1.0,
        in_all=False,
        with_vnni=(2.1, 1.6),
    ),
]

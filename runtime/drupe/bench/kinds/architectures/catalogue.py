"""What the suites run, as names and numbers."""

from typing import Any, NamedTuple

from ...cases import Dims

_IMAGE = (1, 3, 224, 224)


class Model(NamedTuple):
    kind: str  # a class of transformers
    shape: Dims = _IMAGE
    config: dict[str, Any] = {}  # noqa: RUF012
    takes_tokens: bool = False


class Layer(NamedTuple):
    kind: str  # a class of torch.nn
    arguments: tuple[int, ...]
    shape: Dims


def _transformer(width: int, layers: int, heads: int) -> dict[str, Any]:
    sizes = {"hidden_size": width, "intermediate_size": 4 * width}
    return sizes | {"num_hidden_layers": layers, "num_attention_heads": heads}


_EFFICIENTNET_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
_REGNET_Y_800MF = {"hidden_sizes": [64, 128, 320, 768], "depths": [1, 3, 8, 2], "groups_width": 16}

TUNED = {
    "resnet50": Model("ResNetModel"),
    "mobilenetv2": Model("MobileNetV2Model"),
    "efficientnet-b0": Model("EfficientNetModel", config=_EFFICIENTNET_B0),
    "regnet-y": Model("RegNetModel", config=_REGNET_Y_800MF),
    "convnext-t": Model("ConvNextModel"),
    "bit-50": Model("BitModel"),
    "mobilevit-s": Model("MobileViTModel", (1, 3, 256, 256)),
    "swin-t": Model("SwinModel"),
    "vit-ti": Model("ViTModel", config=_transformer(192, 12, 3)),
    "segformer-b0": Model("SegformerForSemanticSegmentation", (1, 3, 256, 256)),
    "minilm": Model("BertModel", (1, 128), _transformer(384, 6, 12), takes_tokens=True),
    "hifigan": Model("SpeechT5HifiGan", (1, 32, 80)),
}
# Nothing is to be tuned on these.
HELD_OUT = {
    "poolformer-s12": Model("PoolFormerModel"),
    "levit-128s": Model("LevitModel"),
    "cvt-13": Model("CvtModel"),
    "swiftformer-xs": Model("SwiftFormerModel"),
    "pvtv2-b0": Model("PvtV2Model"),
}

LAYERS = {
    "linear.row": Layer("Linear", (2048, 1000), (1, 2048)),
    "linear.small": Layer("Linear", (128, 128), (32, 128)),
    "linear.batch": Layer("Linear", (1024, 1024), (32, 1024)),
    "linear.tokens": Layer("Linear", (384, 1536), (4, 128, 384)),
    "gru.step": Layer("GRU", (256, 256), (1, 1, 256)),
    "gru.stream": Layer("GRU", (128, 256), (100, 1, 128)),
    "gru.batch": Layer("GRU", (256, 256, 2), (50, 16, 256)),
    "transposed.vocoder": Layer("ConvTranspose1d", (256, 128, 16, 8, 4), (1, 256, 200)),
    "transposed.unet": Layer("ConvTranspose2d", (128, 64, 2, 2), (2, 128, 56, 56)),
    "transposed.gan": Layer("ConvTranspose2d", (256, 128, 4, 2, 1), (8, 256, 8, 8)),
    "transposed.volume": Layer("ConvTranspose3d", (64, 32, 2, 2), (1, 64, 16, 16, 16)),
}

"""The models that fetch.py exports from PyTorch. Only ResNet-50 has trained weights."""

import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x).logits


class Upscaler(nn.Module):
    """A plain stack of convolutions and a pixel shuffle, as in the compact Real-ESRGAN."""

    def __init__(self, width: int = 64, depth: int = 16) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for channels in [3] + [width] * depth:
            self.body.extend([nn.Conv2d(channels, width, 3, padding=1), nn.PReLU(width)])
        self.body.extend([nn.Conv2d(width, 48, 3, padding=1), nn.PixelShuffle(4)])

    def forward(self, x: torch.Tensor) -> Any:
        return self.body(x) + functional.interpolate(x, scale_factor=4.0)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128, 256)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(self.stage, (3, *widths), widths))
        narrower = widths[-2::-1]
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, stride=2) for n in narrower)
        self.up = nn.ModuleList(self.stage(2 * n, n) for n in narrower)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def stage(channels: int, width: int) -> nn.Module:
        layers = nn.Sequential()
        for n in (channels, width):
            layers.extend([nn.Conv2d(n, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()])
        return layers

    def forward(self, x: torch.Tensor) -> Any:
        skips = []
        for stage in self.down[:-1]:
            skips.append(stage(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for widen, stage in zip(self.widen, self.up, strict=True):
            x = stage(torch.cat([skips.pop(), widen(x)], 1))
        return self.head(x)


class Denoiser(nn.Module):
    """Strided convolutions around an LSTM, on a waveform, as in Demucs."""

    def __init__(self, widths: tuple[int, ...] = (48, 96, 192, 384)) -> None:
        super().__init__()
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        for outer, n in zip((1, *widths), widths, strict=False):
            down = nn.Conv1d(outer, n, 8, 4), nn.ReLU(), nn.Conv1d(n, 2 * n, 1), nn.GLU(1)
            up = nn.Conv1d(n, 2 * n, 1), nn.GLU(1), nn.ConvTranspose1d(n, outer, 8, 4)
            self.encoder.append(nn.Sequential(*down))
            self.decoder.insert(0, nn.Sequential(*up, *[nn.ReLU()] * (outer > 1)))
        self.lstm = nn.LSTM(widths[-1], widths[-1], 2)

    def forward(self, x: torch.Tensor) -> Any:
        skips = []
        for stage in self.encoder:
            skips.append(x := stage(x))
        x = self.lstm(x.permute(2, 0, 1))[0].permute(1, 2, 0)
        for stage in self.decoder:
            x = stage(x + skips.pop()[..., : x.shape[-1]])
        return x


def _mobilenet(kind: Any, **options: Any) -> nn.Module:
    return Logits(kind(transformers.MobileNetV2Config(tf_padding=False, **options)))


BUILDERS = {
    "resnet50": lambda: Logits(
        transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    ),
    "mobilenetv2-untrained": lambda: _mobilenet(
        transformers.MobileNetV2ForImageClassification, num_labels=1000
    ),
    "deeplabv3-untrained": lambda: _mobilenet(
        transformers.MobileNetV2ForSemanticSegmentation, num_labels=21, output_stride=16
    ),
    "upscaler-untrained": Upscaler,
    "unet-untrained": UNet,
    "denoiser-untrained": Denoiser,
}


def _settle(model: nn.Module, x: torch.Tensor) -> None:
    """Keeps random layers' activations near 1: vanishing ones would time denormal arithmetic."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
        elif isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
    model.train()(torch.cat([x, torch.randn_like(x)]))


@torch.no_grad()
def export(name: str, example: Any, path: Path) -> None:
    torch.manual_seed(0)
    model, x = BUILDERS[name](), torch.from_numpy(example)
    if name.endswith("-untrained"):
        _settle(model, x)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.eval(),
            (x,),
            str(path),
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )

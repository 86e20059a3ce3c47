"""Transposed convolution."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod

import numpy as np

from ...descriptor import MemoryDesc
from ...primitives.convolution import ConvTranspose
from ...shapes import TransposedShape, parse_shape
from ..cases import Case, Contender, Dims, Suite, Tensors
from ..sides import own as ours


@dataclass(frozen=True)
class TransposedCase(Case):
    shape: TransposedShape
    layout: str = "nhwc"

    def tensors(self) -> tuple[dict[str, Dims], dict[str, Dims]]:
        s = self.shape
        inputs = {"src": s.src_dims, "weights": s.weights_dims, "bias": (s.out_channels,)}
        return inputs, {"dst": s.dst_dims}

    def terms(self, weights_dims: Dims) -> int:
        s = self.shape
        return max(s.channels // s.groups * prod(s.kernel) // prod(s.stride), 1)

    def expected(self, inputs: Tensors) -> Tensors:
        """Adds each tap's product to the outputs that it reaches, and cuts the padding off."""
        s = self.shape
        src = inputs["src"].astype(np.float64).reshape(s.batch, s.groups, -1, prod(s.size))
        weights = inputs["weights"].reshape(s.groups, s.channels // s.groups, -1, *s.kernel)
        whole = [size + sum(pads) for size, pads in zip(s.out_size, s.padding, strict=True)]
        dst = np.zeros((s.batch, s.out_channels, *whole))
        for tap in np.ndindex(s.kernel):
            axes = zip(tap, s.dilation, s.size, s.stride, strict=True)
            reached = [slice(t * d, t * d + (n - 1) * step + 1, step) for t, d, n, step in axes]
            product = weights[..., *tap].swapaxes(1, 2) @ src
            dst[:, :, *reached] += product.reshape(s.batch, -1, *s.size)
        kept = [slice(a, a + size) for (a, _), size in zip(s.padding, s.out_size, strict=True)]
        return {"dst": dst[:, :, *kept] + inputs["bias"].reshape(-1, *[1] * len(s.size))}

    def own(self, inputs: Tensors) -> Iterable[Contender]:
        s = self.shape
        src = ours.activations(s.src_dims, self.layout)
        options = ours.geometry(s)
        options["output_padding"] = s.output_padding
        primitive = ConvTranspose(src, MemoryDesc(s.weights_dims), bias=True, **options)
        yield ours.bound(self, inputs, [primitive])


def _case(name: str, spelling: str) -> TransposedCase:
    shape = parse_shape(spelling)
    assert isinstance(shape, TransposedShape)
    return TransposedCase(name or str(shape), shape)


def parse(word: str) -> list[Case] | None:
    return [_case("", word)] if word.strip().lower().startswith("transposed,") else None


_LAYERS = {
    "unet.up1": "1x1024x16x16,o512,k2,s2",
    "unet.up4": "1x128x128x128,o64,k2,s2",
    "unet3d.up": "1x128x12x12x12,o64,k2,s2",
    "text.up": "1x24x184x184,o24,k2,s2",
    "text.mask": "1x24x368x368,o1,k2,s2",
    "dcgan.seed": "8x100x1x1,o512,k4",
    "dcgan.up1": "8x512x4x4,o256,k4,s2,p1",
    "dcgan.up3": "8x128x16x16,o64,k4,s2,p1",
    "dcgan.image": "8x64x32x32,o3,k4,s2,p1",
    "pose.up": "1x256x32x24,o256,k4,s2,p1",
    "decoder.up": "1x128x64x64,o64,k3,s2,p1,e1",
    "depthwise.up": "1x64x64x64,o64,k4,s2,p1,g64",
    "vocoder.up1": "1x512x100,o256,k16,s8,p4",
    "vocoder.up2": "1x256x800,o128,k16,s8,p4",
    "vocoder.up4": "1x64x12800,o32,k4,s2,p1",
    "separator.decode": "1x512x2000,o1,k16,s8",
}

SUITES = [
    Suite(
        "transposed",
        "transposed convolution: U-Nets, generators, a text detector and vocoders",
        lambda: [_case(name, f"transposed,{shape}") for name, shape in _LAYERS.items()],
        {"onednn": (1.1, 0.95)},
    )
]

"""Batch normalisation with a ReLU, forward and then backward, as in a training step."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

import drupe
from drupe.bench.cases import LAYOUTS, Array, Case, Contender, Dims, Suite, Tensors, spelled
from drupe.bench.sides import own as ours

from ..sides.onednn.driver import Driver, offered

_DRIVER = Driver("batch_norm", "work *peer_batch_norm(allocator, name layout, int rank, list);")


@dataclass(frozen=True)
class BatchNormCase(Case):
    """Against channels-last, oneDNN may take any layout. Against channels-first, it takes that."""

    dims: Dims
    channels_last: bool

    def tensors(self) -> tuple[dict[str, Dims], dict[str, Dims]]:
        whole, vector = self.dims, self.dims[1:2]
        inputs = {"src": whole, "diff_dst": whole, "scale": vector, "bias": vector}
        outputs = {"dst": whole, "diff_src": whole, "diff_scale": vector, "diff_bias": vector}
        return inputs, outputs | {"mean": vector, "variance": vector}

    def inputs(self) -> Tensors:
        """No gradient reaches an element so near the ReLU's corner that rounding picks its side."""
        inputs = super().inputs()
        inputs["diff_dst"][np.abs(self._forward(inputs)["dst"]) < 1e-3] = 0
        return inputs

    def _over_batch(self, values: Array) -> Array:
        return np.asarray(values.mean((0, *range(2, values.ndim)), np.float64, keepdims=True))

    def _forward(self, inputs: Tensors) -> dict[str, Array]:
        """Before the ReLU."""
        mean = self._over_batch(inputs["src"])
        variance = self._over_batch(np.square(centred := inputs["src"] - mean))
        gain = inputs["scale"].reshape(mean.shape) / np.sqrt(variance + 1e-5)
        dst = centred * gain + inputs["bias"].reshape(mean.shape)
        return {"mean": mean, "variance": variance, "centred": centred, "gain": gain, "dst": dst}

    def expected(self, inputs: Tensors) -> Tensors:
        known = self._forward(inputs)
        normal = known["centred"] / np.sqrt(known["variance"] + 1e-5)
        gradient = inputs["diff_dst"] * (known["dst"] > 0)
        of_bias, of_scale = self._over_batch(gradient), self._over_batch(gradient * normal)
        pixels = gradient.size // self.dims[1]
        return {
            "dst": np.maximum(known["dst"], 0),
            "diff_src": known["gain"] * (gradient - of_bias - normal * of_scale),
            "diff_scale": of_scale.ravel() * pixels,
            "diff_bias": of_bias.ravel() * pixels,
            **{name: known[name].ravel() for name in ("mean", "variance")},
        }

    def own(self, inputs: Tensors) -> Iterable[Contender]:
        axes = len(self.dims) - 2
        tag = spelled("nhwc" if self.channels_last else "nchw", axes) if axes else "ab"
        md = drupe.MemoryDesc(self.dims, "f32", tag)
        fwd = drupe.BatchNormForward(md, post_ops=[drupe.Eltwise("relu")])
        yield ours.bound(self, inputs, [fwd, drupe.BatchNormBackward(fwd)])

    def onednn(self, inputs: Tensors) -> Iterable[Contender]:
        works = (
            _DRIVER.work("peer_batch_norm", layout.encode(), len(self.dims), self.dims)
            for layout in (LAYOUTS if self.channels_last else ["nchw"])
        )
        return offered(self, inputs, works)


_CHANNELS_LAST = (
    *((8, 64, 112, 112), (16, 64, 56, 56), (16, 128, 28, 28), (32, 256, 14, 14), (32, 512, 7, 7)),
    *((8, 24, 56, 56), (8, 144, 56, 56), (16, 384, 14, 14), (8, 960, 7, 7), (128, 16, 32, 32)),
    *((8, 100, 19, 19), (16, 80, 500), (2, 32, 16, 32, 32), (256, 1024)),
)
_CHANNELS_FIRST = ((16, 64, 56, 56), (32, 256, 14, 14), (8, 960, 7, 7))


def _cases(all_dims: Iterable[Dims], channels_last: bool) -> Iterable[Case]:
    for dims in all_dims:
        name = "x".join(map(str, dims)) + ("" if channels_last else ",plain")
        yield BatchNormCase(name, f"batch-norm:{name}", dims, channels_last)


SUITES = [
    Suite(
        "batch-norm",
        "batch normalisation with a ReLU, forward and backward, channels-last",
        partial(_cases, _CHANNELS_LAST, True),
        {"onednn": (1.0, 0.85)},
    ),
    Suite(
        "batch-norm-plain",
        "the same with the channels first, on both sides",
        partial(_cases, _CHANNELS_FIRST, False),
        {"onednn": (1.0, 0.85)},
    ),
]

"""Convolutions and matrix products in 8 and 16 bits, each with a bias and a ReLU."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ...descriptor import NUMPY_DTYPES, MemoryDesc
from ...errors import InvalidArgument
from ...primitives.convolution import ConvForward
from ...primitives.matmul import MatMul
from ...primitives.post_ops import Eltwise
from ...primitives.primitive import Primitive
from ...shapes import ConvShape, parse_shape
from ..cases import Array, Case, Contender, Dims, Suite, Tensors
from ..sides import own as ours
from . import matmul
from .layers import networks
from .layers.case import LayerCase, Task
from .matmul import ProductShape

# For each precision: the type of src and dst, and that of the weights.
DTYPES = {"int8": ("u8", "i8"), "bf16": ("bf16", "bf16"), "f16": ("f32", "f16")}


@dataclass(frozen=True)
class NarrowCase(Case):
    shape: ConvShape | ProductShape
    precision: str
    layout: str = "nhwc"

    precisions = ("bf16", "int8")

    @property
    def bytes(self) -> int:
        parts = (item for part in self.tensors() for item in part.items())
        return sum(prod(dims) * self._dtype(name).itemsize for name, dims in parts)

    def tensors(self) -> tuple[dict[str, Dims], dict[str, Dims]]:
        s = self.shape
        if isinstance(s, ConvShape):
            src, weights, dst = s.src_dims, s.weights_dims, s.dst_dims
        else:
            src, weights, dst = (s.m, s.k), (s.k, s.n), (s.m, s.n)
        scale = {"scale": dst[1:2]} if self.precision == "int8" else {}
        return {"src": src, "weights": weights, "bias": dst[1:2], **scale}, {"dst": dst}

    def _dtype(self, name: str) -> np.dtype[np.generic]:
        data, weights = DTYPES[self.precision]
        return NUMPY_DTYPES[{"src": data, "dst": data, "weights": weights}.get(name, "f32")]

    def empty(self, name: str, dims: Dims) -> Array:
        return np.empty(dims, self._dtype(name))

    def inputs(self, weights_bits: int = 7) -> Tensors:
        """With weights of 7 bits the peer cannot saturate, so its results can be checked."""
        random, dims = np.random.default_rng(0), self.tensors()[0]
        terms = prod(dims["weights"]) // dims["bias"][0]
        values = {name: random.random(sizes, np.float32) for name, sizes in dims.items()}
        weights = values["weights"] * 2 - 1
        if self.precision == "int8":
            most = 2 ** (weights_bits - 1) - 1
            values["src"] *= 255
            values["weights"] = np.rint(weights * most)
            values["scale"] = (1 + values["scale"]) * terms**-0.5 / most / 2
        else:
            values["weights"] = weights * terms**-0.5
        return {name: array.astype(self._dtype(name)) for name, array in values.items()}

    def tolerance(self, output: str) -> float:
        return 2e-4 if self.precision == "f16" else 0.01

    def expected(self, inputs: Tensors) -> Tensors:
        wide = {name: array.astype(np.float64) for name, array in inputs.items()}
        if isinstance(self.shape, ConvShape):
            layer = LayerCase(self.name, self.shape, Task.FORWARD)
            sums = layer.expected({**wide, "bias": 0 * wide["bias"]})["dst"]
        else:
            sums = wide["src"] @ wide["weights"]
        y = np.moveaxis(np.moveaxis(sums, 1, -1) * wide.get("scale", 1) + wide["bias"], -1, 1)
        return {"dst": y.clip(0, 255 if self.precision == "int8" else None)}

    def _primitive(self) -> Primitive:
        (data, weights_dtype), dims, s = DTYPES[self.precision], self.tensors()[0], self.shape
        weights = MemoryDesc(dims["weights"], weights_dtype)
        options: Any = {"bias": True, "post_ops": [Eltwise("relu")], "dst_dtype": data}
        if not isinstance(s, ConvShape):
            return MatMul(MemoryDesc(dims["src"], data), weights, **options)
        src = ours.activations(dims["src"], self.layout, data)
        return ConvForward(src, weights, **ours.geometry(s), **options)

    def own(self, inputs: Tensors) -> Iterable[Contender]:
        yield ours.bound(self, inputs, [self._primitive()])


def parse(word: str) -> list[Case] | None:
    """Reads int8:SHAPE, bf16:SHAPE and f16:matmul:MxKxN."""
    precision, _, rest = word.strip().lower().partition(":")
    if precision not in DTYPES or not rest:
        return None
    products = matmul.parse(rest)
    shape = products[0].shape if products else parse_shape(rest)
    is_conv = isinstance(shape, ConvShape) and len(shape.size) == 2 and precision != "f16"
    if not (is_conv or (isinstance(shape, ProductShape) and shape.count == 1)):
        raise InvalidArgument(
            f"{word}: expected one matrix product or, unless in f16, a 2D convolution"
        )
    assert isinstance(shape, ConvShape | ProductShape)
    return [NarrowCase(word, shape, precision)]


_PRODUCTS = ((1, 2048, 1000), (4, 768, 768), (40, 120, 6625), (197, 384, 1152), (128, 3072, 768))


def _products(precision: str) -> list[NarrowCase]:
    shapes = [ProductShape(*sizes) for sizes in _PRODUCTS]
    return [NarrowCase(str(shape), shape, precision) for shape in shapes]


def _layers(precision: str) -> list[NarrowCase]:
    layers = networks.both_networks()
    return [*(NarrowCase(*layer, precision) for layer in layers), *_products(precision)]


_ABOUT = "ResNet-50's and MobileNetV2's layers and some matrix products, batch 1, in"
SUITES = [
    Suite(
        "int8",
        f"{_ABOUT} 8 bits",
        lambda: _layers("int8"),
        {"onednn": (0.95, 0.75)},
        0.1,
        with_vnni=(1.0, 0.85),
    ),
    Suite("bf16", f"{_ABOUT} bf16", lambda: _layers("bf16"), {"onednn": (1.0, 0.85)}, 0.1),
    Suite(
        "f16",
        "matrix products with f16 weights",
        lambda: _products("f16"),
        {"onednn": (None, None)},
    ),
]

"""A case for each of the small operators."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import drupe

from ...._library import ffi
from ...cases import Array, Case, Contender, Dims, Tensors, spelled
from ...sides import own as ours


@dataclass(frozen=True)
class OperatorCase(Case):
    """Images are channels-last for Drupe and in every layout for oneDNN. Others are row-major."""

    dims: Dims
    image: bool

    def primitive(self, src: drupe.MemoryDesc) -> drupe.Primitive:
        raise NotImplementedError

    def reference(self, src: Array, inputs: Tensors) -> Array:
        raise NotImplementedError

    @property
    def dst_dims(self) -> Dims:
        return self.dims

    def operands(self) -> dict[str, Dims]:
        return {}

    def tensors(self) -> tuple[dict[str, Dims], dict[str, Dims]]:
        return {"src": self.dims, **self.operands()}, {"dst": self.dst_dims}

    def md(self, dims: Dims) -> drupe.MemoryDesc:
        tag = spelled("nhwc", len(dims) - 2) if self.image else "abcde"[: len(dims)]
        return drupe.MemoryDesc(dims, "f32", tag)

    def expected(self, inputs: Tensors) -> Tensors:
        return {"dst": self.reference(inputs["src"].astype(np.float64), inputs)}

    def own(self, inputs: Tensors) -> Iterable[Contender]:
        yield ours.bound(self, inputs, [self.primitive(self.md(self.dims))])

    def memcpy(self, inputs: Tensors) -> Iterable[Contender]:
        """Of as many bytes as dst has."""
        src, dst = (drupe.Memory(self.md(self.dst_dims)).data for _ in range(2))
        src[:] = 1
        pointers = ffi.from_buffer(dst), ffi.from_buffer(src)
        yield Contender("memcpy", partial(ffi.memmove, *pointers, dst.nbytes), dict)


@dataclass(frozen=True)
class PoolingCase(OperatorCase):
    kind: str
    kernel: int  # 0 for global pooling
    stride: int = 1
    padding: int = 0

    @property
    def window(self) -> Dims:
        return tuple(self.kernel or size for size in self.dims[2:])

    @property
    def dst_dims(self) -> Dims:
        sizes = zip(self.dims[2:], self.window, strict=True)
        return *self.dims[:2], *((n + 2 * self.padding - k) // self.stride + 1 for n, k in sizes)

    def primitive(self, src: drupe.MemoryDesc) -> drupe.Primitive:
        return drupe.Pooling(src, self.kind, self.window, stride=self.stride, padding=self.padding)

    def reference(self, src: Array, inputs: Tensors) -> Array:
        src = np.pad(
            src, [(0, 0)] * 2 + [(self.padding,) * 2] * (src.ndim - 2), constant_values=np.nan
        )
        for axis, kernel in enumerate(self.window, 2):
            windows = np.lib.stride_tricks.sliding_window_view(src, kernel, axis)
            windows = windows[(slice(None),) * axis + (slice(None, None, self.stride),)]
            if self.kind == "max":
                src = np.fmax.reduce(windows, -1)
                continue
            with np.errstate(invalid="ignore"):  # other axes still have their padding
                src = np.nansum(windows, -1) / np.isfinite(windows).sum(-1)
        return src


@dataclass(frozen=True)
class ReductionCase(OperatorCase):
    kind: str
    axes: Dims

    @property
    def dst_dims(self) -> Dims:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.dims))

    def primitive(self, src: drupe.MemoryDesc) -> drupe.Primitive:
        return drupe.Reduction(src, self.kind, self.axes)

    def reference(self, src: Array, inputs: Tensors) -> Array:
        if self.kind == "l2":
            return np.asarray(np.sqrt((src * src).sum(self.axes, keepdims=True)))
        return np.asarray(getattr(src, self.kind)(self.axes, keepdims=True))


@dataclass(frozen=True)
class SoftmaxCase(OperatorCase):
    axis: int
    log: bool = False

    def primitive(self, src: drupe.MemoryDesc) -> drupe.Primitive:
        return drupe.Softmax(src, self.axis, log=self.log)

    def reference(self, src: Array, inputs: Tensors) -> Array:
        logs = src - np.log(np.exp(src).sum(self.axis, keepdims=True))
        return np.asarray(logs if self.log else np.exp(logs))


@dataclass(frozen=True)
class NormalizationCase(OperatorCase):
    groups: int = 0  # 0 for a layer norm

    def operands(self) -> dict[str, Dims]:
        per_channel = self.dims[1], *[1] * (len(self.dims) - 2)
        return dict.fromkeys(("scale", "bias"), per_channel if self.groups else self.dims[-1:])

    def primitive(self, src: drupe.MemoryDesc) -> drupe.Primitive:
        md = drupe.MemoryDesc(self.operands()["scale"])
        return drupe.Normalization(src, groups=self.groups or None, scale_md=md, bias_md=md)

    def reference(self, src: Array, inputs: Tensors) -> Array:
        lines = src.reshape(len(src) * self.groups, -1) if self.groups else src
        lines = lines - lines.mean(-1, keepdims=True)
        lines /= np.sqrt(lines.var(-1, keepdims=True) + 1e-5)
        return np.asarray(lines.reshape(src.shape) * inputs["scale"] + inputs["bias"])


@dataclass(frozen=True)
class ResizeCase(OperatorCase):
    kind: str
    size: Dims

    @property
    def dst_dims(self) -> Dims:
        return *self.dims[:2], *self.size

    def primitive(self, src: drupe.MemoryDesc) -> drupe.Primitive:
        return drupe.Resize(src, self.size, self.kind, rounding="round_prefer_ceil")

    def reference(self, src: Array, inputs: Tensors) -> Array:
        for axis, size in enumerate(self.size, 2):
            last = src.shape[axis] - 1
            places = np.clip((np.arange(size) + 0.5) * (last + 1) / size - 0.5, 0, last)
            if self.kind == "nearest":
                places = np.floor(places + 0.5)
            lower, upper = (src.take(way(places).astype(int), axis) for way in (np.floor, np.ceil))
            src = lower + (upper - lower) * (places % 1).reshape(-1, *[1] * (src.ndim - axis - 1))
        return src


_FUNCTIONS: dict[str, Callable[[Array], Any]] = {
    "": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "exp": np.exp,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "swish": lambda x: x / (1 + np.exp(-x)),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "gelu_erf": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}


@dataclass(frozen=True)
class ElementwiseCase(OperatorCase):
    """A binary step with an operand of dims `other`, and then a unary one. Either may be ""."""

    unary: str
    binary: str = ""
    other: Dims = ()

    def operands(self) -> dict[str, Dims]:
        return {"src1": self.other} if self.binary else {}

    def primitive(self, src: drupe.MemoryDesc) -> drupe.Primitive:
        sources = [src, *map(self.md, self.operands().values())]
        steps = [drupe.Step(self.binary, 0, 1)] if self.binary else []
        if self.unary:
            steps.append(drupe.Step(self.unary, 2 * len(steps)))
        return drupe.Elementwise(sources, steps)

    def reference(self, src: Array, inputs: Tensors) -> Array:
        if self.binary:
            src = src + inputs["src1"] if self.binary == "add" else src * inputs["src1"]
        return np.asarray(_FUNCTIONS[self.unary](src))


@dataclass(frozen=True)
class PadCase(OperatorCase):
    """Pads each side of every spatial axis."""

    mode: Any
    amount: int

    @property
    def padding(self) -> list[tuple[int, int]]:
        return [(0, 0)] * 2 + [(self.amount, self.amount)] * (len(self.dims) - 2)

    @property
    def dst_dims(self) -> Dims:
        return tuple(size + sum(pair) for size, pair in zip(self.dims, self.padding, strict=True))

    def primitive(self, src: drupe.MemoryDesc) -> drupe.Primitive:
        return drupe.Pad(src, self.padding, self.mode)

    def reference(self, src: Array, inputs: Tensors) -> Array:
        return np.asarray(np.pad(src, self.padding, self.mode))


@dataclass(frozen=True)
class GatherCase(OperatorCase):
    """Picks rows at random."""

    count: int

    @property
    def dst_dims(self) -> Dims:
        return self.count, *self.dims[1:]

    @property
    def bytes(self) -> int:
        return 8 * math.prod(self.dst_dims)

    def inputs(self) -> Tensors:
        indices = np.random.default_rng(0).integers(self.dims[0], size=self.count, dtype=np.int32)
        return {**super().inputs(), "indices": indices}

    def primitive(self, src: drupe.MemoryDesc) -> drupe.Primitive:
        return drupe.Gather(src, drupe.MemoryDesc((self.count,), "i32"))

    def reference(self, src: Array, inputs: Tensors) -> Array:
        return np.asarray(src[inputs["indices"]])

"""Convolution problems, their answers by PyTorch in float64, and buffers that catch strays."""

from dataclasses import dataclass

import numpy as np
import torch

import drupe
from support.layouts import guarded, random_layout, strided, tagged


@dataclass
class Case:
    src: tuple
    weights: tuple  # (OC, IC, *kernel) or (G, OC/G, IC/G, *kernel)
    stride: object = 1
    padding: object = 0
    dilation: object = 1
    bias: bool = True

    primitive = drupe.ConvForward

    @property
    def options(self):
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}

    @property
    def groups(self):
        return self.weights[0] if len(self.weights) > len(self.src) else 1

    @property
    def channels(self):
        return self.groups * self.weights[-len(self.src)]

    def torch_forward(self, x, w, b):
        axes = len(self.src) - 2
        padding = [self.padding] * axes if isinstance(self.padding, int) else self.padding
        pairs = [(p, p) if isinstance(p, int) else p for p in padding]
        x = torch.nn.functional.pad(x, [side for pair in reversed(pairs) for side in pair])
        w = w.reshape(self.channels, *self.weights[1 - len(self.src) :])
        conv = getattr(torch.nn.functional, f"conv{axes}d")
        return conv(x, w, b, self.stride, 0, self.dilation, self.groups)

    def forward(self, x, w, b=None):
        return self.torch_forward(*(_tensor(a) for a in (x, w, b))).detach().numpy()

    def gradients(self, x, w, dy):
        inputs = [_tensor(a) for a in (x, w, np.zeros(self.channels))]
        found = torch.autograd.grad(self.torch_forward(*inputs), inputs, _tensor(dy))
        return [gradient.numpy() for gradient in found]


@dataclass
class Transposed(Case):
    """Its weights are (IC, OC, *kernel) or (G, IC/G, OC/G, *kernel)."""

    output_padding: object = 0

    primitive = drupe.ConvTranspose

    @property
    def options(self):
        return super().options | {"output_padding": self.output_padding}

    @property
    def channels(self):
        return self.groups * self.weights[1 - len(self.src)]

    def torch_forward(self, x, w, b):
        axes = len(self.src) - 2
        w = w.reshape(self.src[1], *self.weights[1 - len(self.src) :])
        conv = getattr(torch.nn.functional, f"conv_transpose{axes}d")
        y = conv(x, w, b, self.stride, 0, self.output_padding, self.groups, self.dilation)
        padding = [(self.padding,) * 2] * axes if isinstance(self.padding, int) else self.padding
        return torch.nn.functional.pad(y, [-side for pair in reversed(padding) for side in pair])


def _tensor(array):
    return None if array is None else torch.tensor(np.array(array, float), requires_grad=True)


def small_integers(rng, dims):
    return rng.integers(-3, 4, dims).astype(np.float32)


def random_case(rng, pointwise=False):
    axes = int(rng.choice([1, 2, 2, 3]))
    groups, ic, oc = (
        (1, rng.integers(1, 80), rng.integers(1, 90)),
        (1, rng.choice([16, 32, 64]), rng.choice([16, 32, 64, 96])),
        (1, rng.integers(1, 5), rng.integers(1, 70)),  # a first layer
        (rng.integers(2, 80), 1, 1),  # depthwise
        (rng.integers(2, 40), 1, rng.integers(2, 5)),  # with a multiplier
        (rng.integers(2, 40), rng.integers(1, 5), rng.integers(1, 5)),  # narrow groups
        (rng.integers(1, 5), rng.choice([3, 8, 12, 16, 21]), rng.choice([5, 8, 16, 24, 32])),
    )[rng.integers(7)]
    sizes, kernel, stride, padding, dilation = [], [], [], [], []
    for _ in range(axes):
        kernel.append(1 if pointwise else int(rng.choice([1, 2, 3, 3, 5][: 7 - axes])))
        stride.append(int(rng.choice([1, 1, 1, 2, 2, 3, 6])))
        dilation.append(int(rng.choice([1, 1, 1, 2, 3, 7])))
        padding.append(tuple(int(p) for p in rng.choice([0, 0, 0, 1, 1, 2, 6], 2)))
        if pointwise and rng.random() < 0.6:
            stride[-1], padding[-1] = 1, (0, 0)
        least = max((kernel[-1] - 1) * dilation[-1] + 1 - sum(padding[-1]), 1)
        sizes.append(least + int(rng.integers([1, (150, 14, 5)[axes - 1]][rng.random() < 0.85])))
    weights = (*([groups] if groups > 1 or rng.random() < 0.2 else []), oc, ic, *kernel)
    src = (rng.integers(1, 4), groups * ic, *sizes)
    return Case(
        tuple(map(int, src)),
        tuple(map(int, weights)),
        stride,
        padding,
        dilation,
        rng.random() < 0.7,
    )


def activation_tags(ndims):
    """Channels-last, channels-first, and blocks of 8 and 16 channels."""
    spatial = "cde"[: ndims - 2]
    return [f"a{spatial}b", f"ab{spatial}", f"aB{spatial}8b", f"aB{spatial}16b"]


def random_activations(rng, dims):
    if rng.random() < 0.25:
        return random_layout(rng, dims).md
    return tagged(dims, rng.choice(activation_tags(len(dims)))).md


def layout_of(md):
    if md.inner_blocks:
        return tagged(md.dims, md_letters(md), md.dtype)
    return strided(md.dims, md.strides, md.dtype)


def md_letters(md):
    """A blocked descriptor's tag, from its strides and blocks."""
    blocked = {axis for axis, _ in md.inner_blocks}
    order = sorted(range(md.ndims), key=lambda axis: -md.strides[axis])
    outer = "".join(chr((65 if axis in blocked else 97) + axis) for axis in order)
    return outer + "".join(f"{size}{chr(97 + axis)}" for axis, size in md.inner_blocks)


class Buffer:
    """Storage for `md` beside a guard page, with NaN in its padding and gaps."""

    def __init__(self, rng, md, values=None):
        self.offsets = layout_of(md).offsets
        self.data = guarded(md.size // 4, np.float32, at_end=rng.random() < 0.7)
        self.data[:] = np.nan
        if values is not None:
            self.data[self.offsets] = values
        self.memory = drupe.Memory(md, self.data)

    def check(self, expected):
        """The elements are as expected, the padding is zero, and gaps are untouched."""
        np.testing.assert_array_equal(self.data[self.offsets], expected)
        rest = np.delete(self.data, self.offsets.ravel())
        np.testing.assert_array_equal(rest, 0 if self.memory.desc.inner_blocks else np.nan)


def run(rng, primitive, **values):
    """Executes on guarded buffers, and returns them by name."""
    buffers = {
        name: Buffer(rng, primitive.query_md(name), values.get(name)) for name in primitive.args
    }
    primitive.execute(**{name: buffer.memory for name, buffer in buffers.items()})
    return buffers


def all_passes(fwd, accumulate=False):
    return fwd, drupe.ConvBackwardData(fwd), drupe.ConvBackwardWeights(fwd, accumulate)


def check_all_passes(rng, case, src_md, weights_md, dst_format="any"):
    fwd = case.primitive(src_md, weights_md, bias=case.bias, dst_format=dst_format, **case.options)
    x, w = small_integers(rng, case.src), small_integers(rng, case.weights)
    b = small_integers(rng, case.channels) if case.bias else None
    run(rng, fwd, src=x, weights=w, bias=b)["dst"].check(case.forward(x, w, b))

    dy = small_integers(rng, fwd.query_md("dst").dims)
    dx, dw, db = case.gradients(x, w, dy)
    run(rng, drupe.ConvBackwardData(fwd), diff_dst=dy, weights=w)["diff_src"].check(dx)

    accumulate = rng.random() < 0.3
    before = {"diff_weights": w, "diff_bias": b} if accumulate else {}
    found = run(rng, drupe.ConvBackwardWeights(fwd, accumulate), src=x, diff_dst=dy, **before)
    found["diff_weights"].check(dw + w * accumulate)
    if case.bias:
        found["diff_bias"].check(db + b * accumulate)
    return fwd


_EXACT_ELTWISE = {
    "relu": lambda op, y: np.maximum(y, 0),
    "clip": lambda op, y: np.clip(y, op.alpha, op.beta),
    "abs": lambda op, y: np.abs(y),
    "linear": lambda op, y: op.alpha * y + op.beta,
}
_EXACT_BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}


def check_forward(rng, case, src_md, weights_md, post_ops, dst_format="any"):
    """The forward pass, with post-ops that are exact on small integers."""
    options = {"bias": case.bias, "dst_format": dst_format, "post_ops": post_ops, **case.options}
    fwd = case.primitive(src_md, weights_md, **options)
    values = {name: small_integers(rng, fwd.query_md(name).dims) for name in fwd.args}
    y = case.forward(values["src"], values["weights"], values.get("bias"))
    for i, op in enumerate(post_ops):
        if isinstance(op, drupe.Eltwise):
            y = _EXACT_ELTWISE[op.kind](op, y)
        elif isinstance(op, drupe.Binary):
            y = _EXACT_BINARY[op.kind](y, values[f"post{i}_src"])
        elif isinstance(op, drupe.Sum):
            y = y + op.scale * values["dst"]
        else:
            second = Case(y.shape, (y.shape[1], 1, 1, op.kernel, op.kernel), op.stride, op.padding)
            assert (f"post{i}_bias" in values) == op.bias
            y = second.forward(y, values[f"post{i}_weights"], values.get(f"post{i}_bias"))
    if not any(isinstance(op, drupe.Sum) for op in post_ops):
        del values["dst"]
    run(rng, fwd, **values)["dst"].check(y)
    return fwd

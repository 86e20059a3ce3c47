"""The graph's operators in PyTorch's, for a node that the library cannot run.

Each takes the node's attributes and its inputs. The graph has NumPy forms of the others.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...graph.ir import Array, Fallback
from .._tensors import as_array, as_tensor

Attributes = dict[str, Any]
GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}  # PyTorch's number for each of the graph's


def fallback_for(op: str, attributes: Attributes) -> Fallback | None:
    return partial(_on_arrays, _FORMS[op], attributes) if op in _FORMS else None


def _on_arrays(form: Callable[..., Any], attributes: Attributes, *arrays: Any) -> list[Array]:
    results = form(attributes, *(None if each is None else as_tensor(each) for each in arrays))
    return [*map(as_array, results if isinstance(results, tuple) else [results])]


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, *inputs: function(*inputs)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, x, axes: function(x, dim=axes.tolist(), keepdim=bool(a["keepdims"]))


def _window(name: str, a: Attributes, x: Tensor) -> Any:
    axes = x.dim() - 2
    options = a["kernel_shape"], a["strides"], a["pads"][:axes]
    return partial(getattr(F, f"{name}{axes}d"), x, *options, ceil_mode=bool(a["ceil_mode"]))


def _adaptive(name: str, a: Attributes, x: Tensor) -> Any:
    return getattr(F, f"adaptive_{name}_pool{x.dim() - 2}d")(x, a.get("output_size", 1))


def _pad(a: Attributes, x: Tensor, pads: Tensor, value: Tensor | None = None) -> Tensor:
    options = {"constant_values": float(value or 0)} if a["mode"] == "constant" else {}
    return as_tensor(np.pad(as_array(x), pads.view(2, -1).T.tolist(), a["mode"], **options))


def _resize(a: Attributes, x: Tensor, _: None, factors: Any, sizes: Any = None) -> Any:
    size, factor = (None if each is None else each.tolist()[2:] for each in (sizes, factors))
    coordinates = a["coordinate_transformation_mode"]
    if a["mode"] == "nearest":
        mode = "nearest" if coordinates == "asymmetric" else "nearest-exact"
        return F.interpolate(x, size, factor, mode)
    mode = ("linear", "bilinear", "trilinear")[x.dim() - 3]
    return F.interpolate(x, size, factor, mode, coordinates == "align_corners")


def _recurrent(op: str, a: Attributes, x: Tensor, w: Tensor, r: Tensor, b: Any, *more: Any) -> Any:
    order = np.argsort(GATES[op]).tolist()
    state, projections = more[1:3], more[4:]
    weights = []
    for way in range(len(w)):
        gated = w[way], r[way], *(() if b is None else b[way].chunk(2))
        weights += [each.unflatten(0, (len(order), -1))[order].flatten(0, 1) for each in gated]
        weights += [each[way] for each in projections]
    options = weights, b is not None, 1, 0.0, False, len(w) == 2, False
    y, *last = torch.lstm(x, state, *options) if op == "LSTM" else torch.gru(x, state[0], *options)
    return torch.unflatten(y, 2, (len(w), -1)).transpose(1, 2), *last


_SAME_NAMES = [
    "Cos",
    "Erf",
    "Exp",
    "Log",
    "Log10",
    "Reciprocal",
    "Relu",
    "Round",
    "Rsqrt",
    "Selu",
    "Sigmoid",
    "Sin",
    "Tanh",
]
_FORMS: dict[str, Callable[..., Any]] = {
    **{name: _plain(getattr(torch, name.lower())) for name in _SAME_NAMES},
    "Celu": lambda a, x: F.celu(x, a["alpha"]),
    "Elu": lambda a, x: F.elu(x, a["alpha"]),
    "Gelu": lambda a, x: F.gelu(x, approximate=a["approximate"]),
    "LeakyRelu": lambda a, x: F.leaky_relu(x, a["alpha"]),
    "Mish": _plain(F.mish),
    "PRelu": lambda a, x, slope: x.where(x >= 0, x * slope),
    "Softplus": _plain(F.softplus),
    "DepthToSpace": lambda a, x: F.pixel_shuffle(x, a["blocksize"]),
    "Pad": _pad,
    "Resize": _resize,
    "Tile": lambda a, x, repeats: x.repeat(repeats.tolist()),
    "AdaptiveAveragePool": partial(_adaptive, "avg"),
    "AdaptiveMaxPool": partial(_adaptive, "max"),
    "GlobalAveragePool": partial(_adaptive, "avg"),
    "GlobalMaxPool": partial(_adaptive, "max"),
    "AveragePool": lambda a, x: _window("avg_pool", a, x)(
        count_include_pad=bool(a["count_include_pad"])
    ),
    "MaxPool": lambda a, x: _window("max_pool", a, x)(dilation=a["dilations"]),
    "ReduceL1": _reduction(partial(torch.linalg.vector_norm, ord=1)),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "ReduceSumSquare": _reduction(lambda x, **options: x.square().sum(**options)),
    "LogSoftmax": lambda a, x: x.log_softmax(a["axis"]),
    "Softmax": lambda a, x: x.softmax(a["axis"]),
    "BatchNormalization": lambda a, x, scale, bias, mean, variance: F.batch_norm(
        x, mean, variance, scale, bias, eps=a["epsilon"]
    ),
    "GroupNormalization": lambda a, x, scale, bias: torch.group_norm(
        x.contiguous(), a["num_groups"], scale, bias, a["epsilon"]
    ),
    "LayerNormalization": lambda a, x, scale, bias: F.layer_norm(
        x, scale.shape, scale, bias, a["epsilon"]
    ),
    "RMSNormalization": lambda a, x, scale: F.rms_norm(x, scale.shape, scale, a["epsilon"]),
    **{op: partial(_recurrent, op) for op in GATES},
}

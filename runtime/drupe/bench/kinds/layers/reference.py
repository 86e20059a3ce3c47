"""The results that a case must give, in NumPy's float64, for when no peer can vouch for them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from ....shapes import ConvShape, LSTMShape
from ...cases import Tensors
from .case import LayerCase, Task

Exact = NDArray[np.float64]


def expected(case: LayerCase, inputs: Tensors) -> Mapping[str, Exact]:
    given = {name: array.astype(np.float64) for name, array in inputs.items()}
    if case.task is Task.CREATE:
        return {}
    if case.task is Task.REORDER:
        return {"dst": given["src"]}
    if isinstance(case.shape, LSTMShape):
        return recurrent(case.shape, given, _LSTMLayer)
    dst = _conv(case.conv, given["src"], given["weights"], given["bias"])
    if case.task is Task.TRAINING:
        return {"dst": dst, **_conv_gradients(case.conv, given)}
    if case.task is Task.EPILOGUE:
        return {"dst": np.maximum(dst + given["dst"], 0)}
    if case.task is Task.FUSED:
        weights, bias = given["depthwise_weights"], given["depthwise_bias"]
        return {"dst": np.maximum(_conv(case.depthwise, np.maximum(dst, 0), weights, bias), 0)}
    return {"dst": dst}


def _taps(shape: ConvShape) -> Iterator[tuple[slice, ...]]:
    """For each tap, the part of the padded source that it multiplies."""
    for tap in np.ndindex(*shape.kernel):
        axes = zip(tap, shape.dilation, shape.stride, shape.out_size, strict=True)
        yield (slice(None),) * 2 + tuple(slice(t * d, t * d + s * n, s) for t, d, s, n in axes)


def _by_group(shape: ConvShape, activations: Exact) -> Exact:
    """As (batch, group, channel, pixel)."""
    return activations.reshape(shape.batch, shape.groups, activations.shape[1] // shape.groups, -1)


def _by_tap(shape: ConvShape, weights: Exact) -> Exact:
    """As (tap, group, output channel, input channel)."""
    channels = (shape.out_channels // shape.groups, shape.channels // shape.groups)
    return np.moveaxis(weights.reshape(shape.groups, *channels, -1), -1, 0).copy()


def _conv(shape: ConvShape, src: Exact, weights: Exact, bias: Exact) -> Exact:
    padded = np.pad(src, ((0, 0), (0, 0), *shape.padding))
    dst = np.zeros(shape.dst_dims)
    for window, matrices in zip(_taps(shape), _by_tap(shape, weights), strict=True):
        dst += (matrices @ _by_group(shape, padded[window])).reshape(dst.shape)
    dst += bias.reshape(-1, *[1] * len(shape.size))
    return dst


def _conv_gradients(shape: ConvShape, given: Mapping[str, Exact]) -> dict[str, Exact]:
    padded = np.pad(given["src"], ((0, 0), (0, 0), *shape.padding))
    diff_dst = _by_group(shape, given["diff_dst"])
    diff_padded, diff_taps = np.zeros_like(padded), []
    for window, matrices in zip(_taps(shape), _by_tap(shape, given["weights"]), strict=True):
        diff_padded[window] += (matrices.swapaxes(1, 2) @ diff_dst).reshape(padded[window].shape)
        diff_taps.append((diff_dst @ _by_group(shape, padded[window]).swapaxes(2, 3)).sum(axis=0))
    inside = (slice(p[0], p[0] + n) for p, n in zip(shape.padding, shape.size, strict=True))
    return {
        "diff_src": diff_padded[(slice(None), slice(None), *inside)],
        "diff_weights": np.stack(diff_taps, axis=-1).reshape(shape.weights_dims),
        "diff_bias": diff_dst.sum(axis=(0, 3)).ravel(),
    }


def recurrent(
    shape: LSTMShape, given: Mapping[str, Exact], cell: type["RecurrentLayer"]
) -> dict[str, Exact]:
    """The outputs, and the gradients too if those of the outputs are given."""
    training = "diff_dst_layer" in given
    results = {"dst_layer": np.empty(shape.dst_dims)}
    results |= {
        f"dst{n[3:]}": np.empty_like(a) for n, a in given.items() if n.startswith("src_iter")
    }
    if training:
        results |= {f"diff_{n}": np.zeros_like(a) for n, a in given.items() if "diff" not in n}
    for direction in range(shape.directions):
        order = slice(None, None, -1 if direction else 1)
        columns = slice(direction * shape.outputs, (direction + 1) * shape.outputs)
        stack = [cell(given, results, (layer, direction)) for layer in range(shape.layers)]
        sequence = given["src_layer"][order]
        for layer in stack:
            sequence = layer.forward(sequence)
        results["dst_layer"][order, :, columns] = sequence
        if training:
            sequence = given["diff_dst_layer"][order, :, columns]
            for layer in reversed(stack):
                sequence = layer.backward(sequence)
            results["diff_src_layer"][order] += sequence
    return results


class RecurrentLayer(ABC):
    """One layer in one direction. It fills its own part of the results."""

    def __init__(
        self, given: Mapping[str, Exact], results: Mapping[str, Exact], at: tuple[int, int]
    ) -> None:
        def own_parts(tensors: Mapping[str, Exact]) -> dict[str, Exact]:
            return {
                name: array[at].reshape(len(array[at]), -1)
                for name, array in tensors.items()
                if not name.endswith(("src_layer", "dst_layer"))
            }

        self.given, self.results = own_parts(given), own_parts(results)
        self.projection = self.given.get("weights_projection")

    @abstractmethod
    def forward(self, x: Exact) -> Exact: ...

    @abstractmethod
    def backward(self, dy: Exact) -> Exact: ...


class _LSTMLayer(RecurrentLayer):
    def forward(self, x: Exact) -> Exact:
        given = self.given
        h, c = [given["src_iter"]], [given["src_iter_c"]]
        self.x, self.gates = x, []
        for from_input in x @ given["weights_layer"] + given["bias"].ravel():
            i, f, g, o = np.split(from_input + h[-1] @ given["weights_iter"], 4, axis=1)
            i, f, g, o = logistic(i), logistic(f), np.tanh(g), logistic(o)
            c.append(f * c[-1] + i * g)
            output = o * np.tanh(c[-1])
            h.append(output if self.projection is None else output @ self.projection)
            self.gates.append((i, f, g, o))
        self.h, self.c = np.stack(h), c
        self.results["dst_iter"][:], self.results["dst_iter_c"][:] = h[-1], c[-1]
        return self.h[1:]

    def backward(self, dy: Exact) -> Exact:
        given, results = self.given, self.results
        dh, dc, steps = given["diff_dst_iter"], given["diff_dst_iter_c"], []
        for t in reversed(range(len(dy))):
            i, f, g, o = self.gates[t]
            squashed = np.tanh(self.c[t + 1])
            dh = dh + dy[t]
            if self.projection is not None:
                results["diff_weights_projection"] += (o * squashed).T @ dh
                dh = dh @ self.projection.T
            dc = dc + dh * o * (1 - squashed**2)
            di, df = dc * g * i * (1 - i), dc * self.c[t] * f * (1 - f)
            steps.append(np.hstack([di, df, dc * i * (1 - g**2), dh * squashed * o * (1 - o)]))
            dh, dc = steps[-1] @ given["weights_iter"].T, dc * f
        gates, over_steps = np.stack(steps[::-1]), ((0, 1), (0, 1))
        results["diff_src_iter"][:], results["diff_src_iter_c"][:] = dh, dc
        results["diff_weights_layer"][:] = np.tensordot(self.x, gates, over_steps)
        results["diff_weights_iter"][:] = np.tensordot(self.h[:-1], gates, over_steps)
        results["diff_bias"][:] = gates.sum(axis=(0, 1)).reshape(4, -1)
        dx: Exact = gates @ given["weights_layer"].T
        return dx


def logistic(x: Exact) -> Exact:
    return 0.5 + 0.5 * np.tanh(x / 2)

"""LSTM inference for people who want no descriptors: NumPy in, NumPy out, as torch.nn.LSTM."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from itertools import count
from typing import Any, Self

import numpy as np

from .. import settings
from .._library import lib
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument
from ..memory import Memory, reorder
from ..options import flag, integer
from ..primitives.rnn import LSTMForward
from .plan import Array, _Runner, checked_array

__all__ = ["LSTM"]

_Parameters = dict[str, Memory]  # one layer's, by the name of the primitive's argument

_KEY = re.compile(r"(?:weight_(?:ih|hh|hr)|bias_(?:ih|hh))_l(\d+)(?:_reverse)?")


def _floats(obj: Any, name: str) -> Array:
    array = checked_array(obj.detach() if hasattr(obj, "detach") else obj, name)
    if array.dtype != np.float32:
        raise InvalidArgument(
            f"{name} has dtype {array.dtype}; convert it with {name}.astype(np.float32)"
        )
    return array


class _StateDict:
    """The parameters of a torch.nn.LSTM, checked as they are read."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        if not isinstance(arrays, Mapping):
            raise InvalidArgument(
                f"arrays must map torch.nn.LSTM's keys to arrays, not be a {type(arrays).__name__}"
            )
        self._arrays = arrays
        self.layers = 1
        self._matrix("weight_ih_l0")  # if every key has a prefix, this is the more useful error
        for key in arrays:
            if not (match := _KEY.fullmatch(key) if isinstance(key, str) else None):
                raise InvalidArgument(f"{key!r} is not a key of torch.nn.LSTM's state dict")
            self.layers = max(self.layers, int(match[1]) + 1)
        self._suffixes = ["", "_reverse"] if any("reverse" in key for key in arrays) else [""]
        self._biased = any(key.startswith("bias") for key in arrays)
        self._projected = any(key.startswith("weight_hr") for key in arrays)
        self._inputs = self._matrix("weight_ih_l0").shape[1]
        gates, self._outputs = self._matrix("weight_hh_l0").shape
        if gates % 4 or (gates != 4 * self._outputs and not self._projected):
            raise InvalidArgument(
                f"weight_hh_l0 has shape {(gates, self._outputs)}, but must be (4H, H), "
                "or (4H, P) if there is a weight_hr_l0"
            )
        self._cells = gates // 4

    def _array(self, key: str) -> Array:
        if key not in self._arrays:
            raise InvalidArgument(f"the state dict has no key {key!r}")
        return _floats(self._arrays[key], key)

    def _matrix(self, key: str) -> Array:
        array = self._array(key)
        if array.ndim != 2 or not array.size:
            raise InvalidArgument(f"{key} has shape {array.shape}, but must be a matrix, not empty")
        return array

    def _stacked(self, stem: str, layer: int, *shape: int) -> Array:
        """(1, D, *shape)"""
        arrays = {key: self._array(key) for key in (f"{stem}_l{layer}{s}" for s in self._suffixes)}
        for key, array in arrays.items():
            if array.shape != shape:
                raise InvalidArgument(f"{key} has shape {array.shape}, but must have {shape}")
        return np.stack(list(arrays.values()))[None]

    def layer(self, index: int) -> dict[str, Array]:
        """In the dims of the primitive's arguments."""
        directions, cells, outputs = len(self._suffixes), self._cells, self._outputs
        inputs = directions * outputs if index else self._inputs

        def gated(stem: str, *columns: int) -> Array:
            stacked = self._stacked(stem, index, 4 * cells, *columns)
            return stacked.reshape(1, directions, 4, cells, *columns)

        arrays = {
            "weights_layer": np.moveaxis(gated("weight_ih", inputs), 4, 2),
            "weights_iter": np.moveaxis(gated("weight_hh", outputs), 4, 2),
        }
        if self._biased:
            arrays["bias"] = gated("bias_ih") + gated("bias_hh")
        if self._projected:
            projection = self._stacked("weight_hr", index, outputs, cells)
            arrays["weights_projection"] = projection.swapaxes(2, 3)
        return arrays


def _primitive(
    dims: Mapping[str, tuple[int, ...]], steps: int, batch: int, tag: str
) -> LSTMForward:
    mds = {name: MemoryDesc(shape) for name, shape in dims.items()}
    _, directions, inputs, _, _ = dims["weights_layer"]
    return LSTMForward(
        MemoryDesc((steps, batch, inputs), format=tag),
        mds["weights_layer"],
        mds["weights_iter"],
        weights_projection=mds.get("weights_projection"),
        direction="concat" if directions == 2 else "forward",
    )


def _packed(arrays: Mapping[str, Array]) -> _Parameters:
    """The packed layout does not depend on the input, so the smallest one will do."""
    primitive = _primitive({name: array.shape for name, array in arrays.items()}, 1, 1, "tnc")
    return {name: reorder(array, primitive.query_md(name)) for name, array in arrays.items()}


_DATA_ARGS = (
    *(lib.DRUPE_ARG_SRC_LAYER, lib.DRUPE_ARG_SRC_ITER, lib.DRUPE_ARG_SRC_ITER_C),
    *(lib.DRUPE_ARG_DST_LAYER, lib.DRUPE_ARG_DST_ITER, lib.DRUPE_ARG_DST_ITER_C),
)


def _plan(
    layers: list[_Parameters], tag: str, steps: int, batch: int, lengths: bool, generation: int
) -> list[tuple[_Runner, list[Array]]]:
    """For each layer, what runs it and its parameters. `generation` is part of the cache's key."""
    plan = []
    for layer in layers:
        primitive = _primitive({name: m.desc.dims for name, m in layer.items()}, steps, batch, tag)
        ids = [primitive._args[name].id for name in [*layer, *["lengths"] * lengths]]
        plan.append((_Runner(primitive, *_DATA_ARGS, *ids), [m.data for m in layer.values()]))
    return plan


def _lengths(lengths: Any, steps: int, batch: int) -> Array:
    given = lengths.tolist() if hasattr(lengths, "tolist") else lengths
    if not isinstance(given, Iterable) or isinstance(given, str | bytes):
        raise InvalidArgument(f"lengths must be a sequence of integers, not {lengths!r}")
    values = [integer(n, f"lengths[{i}]") for i, n in zip(range(batch + 1), given, strict=False)]
    if len(values) != batch:
        found = len(values) if len(values) < batch else "more"
        raise InvalidArgument(f"x has {batch} sequences, but lengths has {found} entries")
    for i, length in enumerate(values):
        if not 0 <= length <= min(steps, 2**31 - 1):
            raise InvalidArgument(f"lengths[{i}] is {length}, but must be from 0 to T = {steps}")
    return np.array(values, np.int32)


class LSTM:
    """Runs a trained torch.nn.LSTM: `y, (h, c) = lstm(x, state)`. Made by `from_state_dict`."""

    def __init__(self, *args: Any, **options: Any) -> None:
        raise InvalidArgument("make an LSTM with drupe.LSTM.from_state_dict(arrays)")

    @classmethod
    def from_state_dict(cls, arrays: Mapping[str, Any], batch_first: bool = False) -> Self:
        """Copies and packs the parameters, which are NumPy arrays or tensors under PyTorch's keys.

        The sizes, layers, directions, biases and projection are read from the keys and shapes.
        """
        given = _StateDict(arrays)
        self = object.__new__(cls)
        self._set_up(map(given.layer, range(given.layers)), flag(batch_first, "batch_first"))
        return self

    def _set_up(self, layers: Iterable[Mapping[str, Array]], batch_first: bool) -> None:
        self._layers = [_packed(layer) for layer in layers]
        self._batch_first = batch_first
        _, self._directions, self._inputs, _, self._cells = self._layers[0][
            "weights_layer"
        ].desc.dims
        self._outputs = self._layers[0]["weights_iter"].desc.dims[2]
        self._plan = lru_cache(32)(partial(_plan, self._layers, "ntc" if batch_first else "tnc"))

    def __call__(
        self, x: Any, state: Any = None, lengths: Any = None
    ) -> tuple[Array, tuple[Array, Array]]:
        """`x` is (T, N, C), or (N, T, C) with `batch_first`, or (T, C) for one sequence.

        `state` is (h, c), of shapes (L * D, N, P) and (L * D, N, H), without N for one sequence.
        Past a sequence's length y is zero, and the state returned is that at its length.
        """
        x = np.ascontiguousarray(_floats(x, "x"))
        if x.ndim not in (2, 3) or x.shape[-1] != self._inputs:
            axes = "N, T" if self._batch_first else "T, N"
            raise InvalidArgument(
                f"x has shape {x.shape}, but must be ({axes}, {self._inputs}) "
                f"or (T, {self._inputs})"
            )
        if x.ndim == 2:
            steps, batch = len(x), 1
        else:
            steps, batch = x.shape[1::-1] if self._batch_first else x.shape[:2]
        directions = self._directions
        lead = (len(self._layers) * directions, batch)[: x.ndim - 1]
        shapes = (*lead, self._outputs), (*lead, self._cells)
        h0, c0 = self._state(state, shapes)
        extra = [] if lengths is None else [_lengths(lengths, steps, batch)]

        h, c = np.empty(shapes[0], np.float32), np.empty(shapes[1], np.float32)
        plan = self._plan(steps, batch, bool(extra), settings.generation)
        for first, (run, parameters) in zip(count(0, directions), plan):
            own = slice(first, first + directions)
            y = np.empty((*x.shape[:-1], directions * self._outputs), np.float32)
            run(x, h0[own], c0[own], y, h[own], c[own], *parameters, *extra)
            x = y
        return x, (h, c)

    @staticmethod
    def _state(state: Any, shapes: tuple[tuple[int, ...], ...]) -> list[Array]:
        if state is None:
            return [np.zeros(shape, np.float32) for shape in shapes]
        if not (isinstance(state, tuple | list) and len(state) == 2):
            raise InvalidArgument(f"state must be a pair (h, c), not {type(state).__name__}")
        arrays = []
        for name, given, shape in zip(("state's h", "state's c"), state, shapes, strict=True):
            array = _floats(given, name)
            if array.shape != shape:
                raise InvalidArgument(f"{name} has shape {array.shape}, but must have {shape}")
            arrays.append(np.ascontiguousarray(array))
        return arrays

    def __getstate__(self) -> dict[str, Any]:
        """Plain weights, as another version may pack differently."""
        layers = [{name: m.numpy() for name, m in layer.items()} for layer in self._layers]
        return {"version": 1, "layers": layers, "batch_first": self._batch_first}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != 1:
            raise InvalidArgument("this LSTM was pickled by a newer Drupe")
        self._set_up(state["layers"], state["batch_first"])

    def __repr__(self) -> str:
        return (
            f"<drupe.LSTM: C={self._inputs} H={self._cells} P={self._outputs} "
            f"L={len(self._layers)} D={self._directions}>"
        )

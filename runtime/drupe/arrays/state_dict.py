"""Reads the parameters of a torch.nn.LSTM or GRU into the dims of the primitives' arguments."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..descriptor import name_of_dtype
from ..errors import InvalidArgument
from ..memory import as_array
from .bare import Array, checked_array


def floats(obj: Any, name: str) -> Array:
    array = checked_array(obj.detach() if hasattr(obj, "detach") else obj, name)
    if array.dtype != np.float32:
        raise InvalidArgument(
            f"{name} has dtype {array.dtype}; convert it with {name}.astype(np.float32)"
        )
    return array


def _parameter(obj: Any, name: str) -> Array:
    """An array of f32, f16 or bf16."""
    obj = obj.detach() if hasattr(obj, "detach") else obj
    if hasattr(obj, "__dlpack__"):
        array = as_array(obj, name)
        if name_of_dtype(array.dtype) in ("f16", "bf16"):
            return array
    return floats(obj, name)


class StateDict:
    """The parameters, checked as they are read. A subclass knows one kind of module."""

    module: str
    gates: tuple[int, ...]  # for each of Drupe's gates, its place among PyTorch's
    stems = "weight_ih|weight_hh|bias_ih|bias_hh"

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        if not isinstance(arrays, Mapping):
            raise InvalidArgument(
                f"arrays must map {self.module}'s keys to arrays, not be a {type(arrays).__name__}"
            )
        self._arrays = arrays
        self.layers = 1
        # Read first: if every key has a prefix, its error is the more useful one.
        self._inputs = self._matrix("weight_ih_l0").shape[1]
        pattern = re.compile(rf"(?:{self.stems})_l(\d+)(?:_reverse)?")
        for key in arrays:
            if not (match := pattern.fullmatch(key) if isinstance(key, str) else None):
                raise InvalidArgument(f"{key!r} is not a key of {self.module}'s state dict")
            self.layers = max(self.layers, int(match[1]) + 1)
        self._suffixes = ["", "_reverse"] if any("reverse" in key for key in arrays) else [""]
        self._biased = any(key.startswith("bias") for key in arrays)
        self._projected = any(key.startswith("weight_hr") for key in arrays)
        rows, self._outputs = self._matrix("weight_hh_l0").shape
        count = len(self.gates)
        if rows % count or (rows != count * self._outputs and not self._projected):
            hint = ", or (4H, P) if there is a weight_hr_l0" if "weight_hr" in self.stems else ""
            raise InvalidArgument(
                f"weight_hh_l0 has shape {(rows, self._outputs)}, but must be ({count}H, H){hint}"
            )
        self._cells = rows // count

    def _array(self, key: str) -> Array:
        if key not in self._arrays:
            raise InvalidArgument(f"the state dict has no key {key!r}")
        return _parameter(self._arrays[key], key)

    def _matrix(self, key: str) -> Array:
        array = self._array(key)
        if array.ndim != 2 or not array.size:
            raise InvalidArgument(f"{key} has shape {array.shape}, but must be a matrix, not empty")
        return array

    def _stacked(self, stem: str, layer: int, *shape: int) -> Array:
        """A layer's parameter in all D directions, as (1, D, *shape)."""
        arrays = {key: self._array(key) for key in (f"{stem}_l{layer}{s}" for s in self._suffixes)}
        for key, array in arrays.items():
            if array.shape != shape:
                raise InvalidArgument(f"{key} has shape {array.shape}, but must have {shape}")
        mixed = len({array.dtype for array in arrays.values()}) > 1
        return np.stack([a.astype(np.float32) if mixed else a for a in arrays.values()])[None]

    def _gated(self, stem: str, layer: int, *columns: int) -> Array:
        """As `_stacked`, with the gates apart and in Drupe's order: (1, D, gates, H, *columns)."""
        stacked = self._stacked(stem, layer, len(self.gates) * self._cells, *columns)
        return stacked.reshape(1, -1, len(self.gates), self._cells, *columns).take(self.gates, 2)

    def _bias(self, of_input: Array, of_state: Array) -> Array:
        return of_input + of_state

    def layer(self, index: int) -> dict[str, Array]:
        """A layer's parameters, by the names of the primitive's arguments."""
        inputs = len(self._suffixes) * self._outputs if index else self._inputs
        arrays = {
            "weights_layer": np.moveaxis(self._gated("weight_ih", index, inputs), 4, 2),
            "weights_iter": np.moveaxis(self._gated("weight_hh", index, self._outputs), 4, 2),
        }
        if self._biased:
            both = (self._gated(stem, index).astype(np.float32) for stem in ("bias_ih", "bias_hh"))
            arrays["bias"] = self._bias(*both)
        if self._projected:
            projection = self._stacked("weight_hr", index, self._outputs, self._cells)
            arrays["weights_projection"] = projection.swapaxes(2, 3)
        return arrays


class LSTMStateDict(StateDict):
    module = "torch.nn.LSTM"
    gates = (0, 1, 2, 3)
    stems = f"{StateDict.stems}|weight_hr"


class GRUStateDict(StateDict):
    module = "torch.nn.GRU"
    gates = (1, 0, 2)

    def _bias(self, of_input: Array, of_state: Array) -> Array:
        """The output gate's two biases stay apart, as the reset gate scales only the second."""
        sums = of_input[:, :, :2] + of_state[:, :, :2]
        return np.concatenate([sums, of_input[:, :, 2:], of_state[:, :, 2:]], axis=2)

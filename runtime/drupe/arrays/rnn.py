"""Recurrent inference for people who want no descriptors: NumPy in, NumPy out, as torch.nn."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import count
from typing import Any, ClassVar, Self

import numpy as np

from .. import settings
from .._library import lib
from .._public import public
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument
from ..memory import Memory, reorder
from ..options import flag, integer
from ..primitives.arguments import option_code
from ..primitives.primitive import Primitive
from ..primitives.rnn import GRUForward, LSTMForward
from .bare import Array, Runner
from .state_dict import GRUStateDict, LSTMStateDict, StateDict, floats

_Parameters = dict[str, Memory]  # one layer's, by the name of the primitive's argument
_Create = Callable[..., Primitive]


def _primitive(
    create: _Create, mds: Mapping[str, MemoryDesc], steps: int, batch: int, tag: str
) -> Primitive:
    _, directions, inputs, _, _ = mds["weights_layer"].dims
    return create(
        MemoryDesc((steps, batch, inputs), format=tag),
        mds["weights_layer"],
        mds["weights_iter"],
        direction="concat" if directions == 2 else "forward",
        **{name: md for name, md in mds.items() if name == "weights_projection"},
    )


def _packed(create: _Create, arrays: Mapping[str, Array], weights_dtype: Any) -> _Parameters:
    """Packs a layer's parameters. Their layout is the same for all inputs, so T = N = 1 serves."""
    types: dict[str, Any] = {
        name: array.dtype if weights_dtype is None else weights_dtype
        for name, array in arrays.items()
    }
    mds = {name: MemoryDesc(array.shape, types[name]) for name, array in arrays.items()}
    primitive = _primitive(create, mds, 1, 1, "tnc")
    packed = {name: reorder(array, primitive.query_md(name)) for name, array in arrays.items()}
    for name, array in arrays.items():
        narrowed = packed[name].data
        if narrowed.dtype != array.dtype and np.isinf(narrowed).sum() > np.isinf(array).sum():
            raise InvalidArgument(f"{name} has values that are too large for {mds[name].dtype}")
    return packed


def _plan(
    create: _Create,
    layers: list[_Parameters],
    tag: str,
    steps: int,
    batch: int,
    lengths: bool,
    generation: int,
) -> list[tuple[Runner, list[Array]]]:
    """Each layer's runner and parameters. `generation` is unused: it only keys the cache."""
    data = "src_layer", "dst_layer", "src_iter", "dst_iter", "src_iter_c", "dst_iter_c"
    plan = []
    for layer in layers:
        primitive = _primitive(create, {n: m.desc for n, m in layer.items()}, steps, batch, tag)
        names = [name for name in [*data, *layer, *["lengths"] * lengths] if name in primitive.args]
        runner = Runner(primitive, *(primitive._args[name].id for name in names))
        plan.append((runner, [m.data.view(np.uint8) for m in layer.values()]))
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


class _Recurrent:
    """A stack of packed layers, whose directions are joined after each."""

    _create: ClassVar[_Create]
    _state_dict: ClassVar[type[StateDict]]

    def __init__(self, *args: Any, **options: Any) -> None:
        name = type(self).__name__
        raise InvalidArgument(f"make one with drupe.{name}.from_state_dict(arrays)")

    @classmethod
    def from_state_dict(
        cls,
        arrays: Mapping[str, Any],
        batch_first: bool = False,
        *,
        weights_dtype: Any = None,
        precision: str = "f32",
    ) -> Self:
        """Copies and packs the parameters, which are NumPy arrays or tensors under PyTorch's keys.

        The sizes, layers, directions, biases and projection are read from the keys and shapes.
        The weights keep their type, or are rounded to `weights_dtype`: "f32", "f16" or "bf16".
        With `precision="int16"` the products run in fixed point, where that is faster.
        """
        given = cls._state_dict(arrays)
        layers = map(given.layer, range(given.layers))
        self = object.__new__(cls)
        self._set_up(layers, flag(batch_first, "batch_first"), weights_dtype, precision)
        return self

    def _set_up(
        self,
        layers: Iterable[Mapping[str, Array]],
        batch_first: bool,
        weights_dtype: Any,
        precision: str,
    ) -> None:
        create = partial(type(self)._create, precision=precision)
        rounds = option_code("precision", precision) != lib.DRUPE_PRECISION_F32
        if rounds:
            layers = [{name: a.astype(np.float32) for name, a in each.items()} for each in layers]
        self._unrounded = layers if rounds else None  # rounded weights cannot be read back
        self._layers = [_packed(create, layer, weights_dtype) for layer in layers]
        self._batch_first, self._precision = batch_first, precision
        first = self._layers[0]
        _, self._directions, self._inputs, _, self._cells = first["weights_layer"].desc.dims
        self._outputs = first["weights_iter"].desc.dims[2]
        tag = "ntc" if batch_first else "tnc"
        self._plan = lru_cache(32)(partial(_plan, create, self._layers, tag))

    def _run(
        self, x: Any, states: Sequence[tuple[str, Any, int]], lengths: Any
    ) -> tuple[Array, list[Array]]:
        """`states` has the name, the first value (or None) and the width of each state."""
        x = np.ascontiguousarray(floats(x, "x"))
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
        arrays: list[Array] = []  # each state's first and last value
        for name, given, width in states:
            shape = (*lead, width)
            arrays += _first_state(given, name, shape), np.empty(shape, np.float32)
        extra = [] if lengths is None else [_lengths(lengths, steps, batch)]

        plan = self._plan(steps, batch, bool(extra), settings.generation)
        for first, (run, parameters) in zip(count(0, directions), plan):
            own = arrays if len(plan) == 1 else [a[first : first + directions] for a in arrays]
            y = np.empty((*x.shape[:-1], directions * self._outputs), np.float32)
            run(x, y, *own, *parameters, *extra)
            x = y
        return x, arrays[1::2]

    def __getstate__(self) -> dict[str, Any]:
        """Plain weights, as another version may pack differently."""
        layers = self._unrounded or [
            {name: m.numpy() for name, m in layer.items()} for layer in self._layers
        ]
        return {
            "version": 1,
            "layers": layers,
            "batch_first": self._batch_first,
            "precision": self._precision,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != 1:
            raise InvalidArgument(f"this {type(self).__name__} was pickled by a newer Drupe")
        self._set_up(state["layers"], state["batch_first"], None, state.get("precision", "f32"))

    def __repr__(self) -> str:
        return (
            f"<drupe.{type(self).__name__}: C={self._inputs} H={self._cells} P={self._outputs} "
            f"L={len(self._layers)} D={self._directions}>"
        )


def _first_state(given: Any, name: str, shape: tuple[int, ...]) -> Array:
    if given is None:
        return np.zeros(shape, np.float32)
    array = floats(given, name)
    if array.shape != shape:
        raise InvalidArgument(f"{name} has shape {array.shape}, but must have {shape}")
    return np.ascontiguousarray(array)


@public
class LSTM(_Recurrent):
    """Runs a trained torch.nn.LSTM: `y, (h, c) = lstm(x, state)`. Made by `from_state_dict`."""

    _create = LSTMForward
    _state_dict = LSTMStateDict

    def __call__(
        self, x: Any, state: Any = None, lengths: Any = None
    ) -> tuple[Array, tuple[Array, Array]]:
        """`x` is (T, N, C), or (N, T, C) with `batch_first`, or (T, C) for one sequence.

        `state` is (h, c), of shapes (L * D, N, P) and (L * D, N, H), without N for one sequence.
        Past a sequence's length y is zero, and the state returned is that at its length.
        """
        if state is None:
            state = None, None
        elif not (isinstance(state, tuple | list) and len(state) == 2):
            raise InvalidArgument(f"state must be a pair (h, c), not {type(state).__name__}")
        elif state[0] is None or state[1] is None:
            raise InvalidArgument("state must have both h and c, or be None")
        states = ("state's h", state[0], self._outputs), ("state's c", state[1], self._cells)
        y, (h, c) = self._run(x, states, lengths)
        return y, (h, c)


@public
class GRU(_Recurrent):
    """Runs a trained torch.nn.GRU: `y, h = gru(x, state)`. Made by `from_state_dict`."""

    _create = GRUForward
    _state_dict = GRUStateDict

    def __call__(self, x: Any, state: Any = None, lengths: Any = None) -> tuple[Array, Array]:
        """`x` is (T, N, C), or (N, T, C) with `batch_first`, or (T, C) for one sequence.

        `state` is h, of shape (L * D, N, H), without N for one sequence. Past a sequence's length
        y is zero, and the state returned is that at its length.
        """
        y, (h,) = self._run(x, [("state", state, self._cells)], lengths)
        return y, h

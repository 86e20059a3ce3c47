"""Drupe's side: what several kinds need to plan and run its primitives."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import drupe

from ..._library import ffi
from ...primitives.primitive import Primitive
from ...shapes import ConvShape, GRUShape, LSTMShape
from ..cases import Case, Contender, Dims, Tensors, spelled


def prepare(threads: int) -> str:
    drupe.set_num_threads(threads)
    return drupe.__version__


def bound(
    case: Case,
    inputs: Tensors,
    primitives: Sequence[Primitive],
    names: Mapping[str, str] | None = None,
    memories: dict[str, drupe.Memory] | None = None,
) -> Contender:
    """Runs primitives in turn. An argument takes the tensor of its own name, or that in `names`.

    Tensors that are not yet in `memories` are added to it.
    """
    tensors, runs = {} if memories is None else memories, []
    for primitive in primitives:
        args = {}
        for arg in primitive.args:
            name = (names or {}).get(arg, arg)
            if name == "lengths":
                continue
            if name not in tensors:
                tensors[name] = drupe.Memory(primitive.query_md(arg))
                if name in inputs:
                    drupe.reorder(inputs[name], tensors[name])
            args[arg] = tensors[name]
        runs.append(primitive.bind(**args))

    def run_all() -> None:
        for run in runs:
            run()

    def results() -> Tensors:
        run_all()
        return {name: tensors[name].numpy() for name in case.tensors()[1]}

    return Contender(primitives[0].impl, runs[0] if len(runs) == 1 else run_all, results)


def activations(dims: Dims, layout: str, dtype: str = "f32") -> drupe.MemoryDesc:
    """`layout` is one of LAYOUTS, whatever the number of spatial axes."""
    return drupe.MemoryDesc(dims, dtype, spelled(layout, len(dims) - 2))


def geometry(shape: ConvShape) -> dict[str, Any]:
    """A convolution's keyword arguments as people would write them: with no defaults."""
    options = {"stride": shape.stride, "padding": shape.padding, "dilation": shape.dilation}
    return {name: value for name, value in options.items() if set(value) - {1, (0, 0)}}


def recurrent_passes(
    shape: LSTMShape, training: bool, precision: str, weights_dtype: str = "f32"
) -> list[Primitive]:
    """An LSTM's or a GRU's forward pass and, for training, its backward pass."""
    src = drupe.MemoryDesc(shape.src_dims, format="tnc")
    all_dims = shape.weights_layer_dims, shape.weights_iter_dims, shape.weights_projection_dims
    layer, state, *rest = (drupe.MemoryDesc(dims, weights_dtype) for dims in all_dims if dims)
    options: Any = {"direction": shape.direction, "training": training, "precision": precision}
    if isinstance(shape, GRUShape):
        linear = not shape.reset_first
        gru = drupe.GRUForward(src, layer, state, linear_before_reset=linear, **options)
        return [gru, drupe.GRUBackward(gru)] if training else [gru]
    projection = rest[0] if rest else None
    lstm = drupe.LSTMForward(src, layer, state, weights_projection=projection, **options)
    return [lstm, drupe.LSTMBackward(lstm)] if training else [lstm]


def memcpy(size: int) -> Callable[[], object]:
    """A copy of `size` bytes, between buffers aligned alike: else some AMD cores are 10x slower."""
    md = drupe.MemoryDesc((size // 4,), format="a")
    src, dst = drupe.Memory(md).data, drupe.Memory(md).data
    src[:] = 1  # untouched pages would all be the one page of zeros
    return partial(ffi.memmove, dst, src, size)

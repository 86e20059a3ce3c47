"""Drupe's side."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from itertools import count, islice
from typing import Any

import drupe

from ...primitives.primitive import Primitive
from ...shapes import ConvShape
from .. import sides
from ..cases import Case, Contender, Tensors, spelled

_prepared = {"threads": 1}


def prepare(threads: int) -> str:
    _prepared["threads"] = threads
    drupe.set_num_threads(threads)
    return drupe.__version__


def plan(case: Case, bias: bool = True, post_ops: Sequence[Any] = ()) -> drupe.ConvForward:
    shape = case.conv
    return drupe.ConvForward(
        drupe.MemoryDesc(shape.src_dims, format=spelled(case.layout, shape)),
        drupe.MemoryDesc(shape.weights_dims),
        bias=bias,
        post_ops=post_ops,
        algorithm=case.algorithm,
        **_geometry(shape),
    )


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


def forward(case: Case, inputs: Tensors) -> Iterator[Contender]:
    yield bound(case, inputs, [plan(case)])


def training(case: Case, inputs: Tensors) -> Iterator[Contender]:
    first = plan(case)
    passes = [first, drupe.ConvBackwardData(first), drupe.ConvBackwardWeights(first)]
    yield bound(case, inputs, passes)


def fused(case: Case, inputs: Tensors) -> Iterator[Contender]:
    relu = drupe.Eltwise("relu")
    chain = [relu, drupe.Depthwise(stride=case.depthwise_stride), relu]
    names = {"post1_weights": "depthwise_weights", "post1_bias": "depthwise_bias"}
    yield bound(case, inputs, [plan(case, post_ops=chain)], names)


def epilogue(case: Case, inputs: Tensors) -> Iterator[Contender]:
    yield bound(case, inputs, [plan(case, post_ops=[drupe.Sum(), drupe.Eltwise("relu")])])


def call(case: Case, inputs: Tensors) -> Iterator[Contender]:
    x, w, b = plain_operands(case, inputs)
    run = partial(drupe.conv, x, w, b, groups=case.conv.groups, **_geometry(case.conv))
    yield Contender("drupe.conv", run, lambda: {"dst": run()})


def layer(case: Case, inputs: Tensors) -> Iterator[Contender]:
    x, w, b = plain_operands(case, inputs)
    run = partial(drupe.Conv(w, b, groups=case.conv.groups, **_geometry(case.conv)), x)
    yield Contender("drupe.Conv", run, lambda: {"dst": run()})


def create(case: Case, inputs: Tensors) -> Iterator[Contender]:
    """Each call has a batch of its own, so that no cache can answer."""
    shape, layout = case.conv, spelled(case.layout, case.conv)
    batches, image = count(shape.batch), shape.src_dims[1:]
    weights, options = shape.weights_dims, _geometry(shape)

    def run() -> object:
        src = drupe.MemoryDesc((next(batches), *image), format=layout)
        return drupe.ConvForward(src, drupe.MemoryDesc(weights), bias=True, **options)

    yield Contender(plan(case).impl, run, dict)


def reorder(case: Case, inputs: Tensors) -> Iterator[Contender]:
    src, dst = (
        drupe.Memory(drupe.MemoryDesc(case.conv.src_dims, format=spelled(layout, case.conv)))
        for layout in (case.layout, case.to_layout)
    )
    drupe.reorder(inputs["src"], src)
    run = partial(drupe.reorder, src, dst)
    yield Contender("drupe.reorder", run, lambda: {"dst": run().numpy()})


def lstm(case: Case, inputs: Tensors) -> Iterator[Contender]:
    yield bound(case, inputs, [_plan_lstm(case, training=False)])


def lstm_training(case: Case, inputs: Tensors) -> Iterator[Contender]:
    first = _plan_lstm(case, training=True)
    yield bound(case, inputs, [first, drupe.LSTMBackward(first)])


def model(case: Case, inputs: Tensors) -> Iterator[Contender]:
    layers, models = _pytorch()
    yield from models.eager(case, layers.convert)


def model_training(case: Case, inputs: Tensors) -> Iterator[Contender]:
    """In the first memory format alone, as a step takes seconds."""
    return islice(model(case, inputs), 1)


def model_frozen(case: Case, inputs: Tensors) -> Iterator[Contender]:
    layers, models = _pytorch()
    module, x = models.build(case)
    yield models.inference("frozen", layers.freeze(module, x), x)


def _pytorch() -> tuple[Any, Any]:
    """drupe.torch and the models, which only their suites load. They follow PyTorch's threads."""
    threads = _prepared["threads"]
    sides.prepare("torch", threads)
    return import_module("drupe.torch"), sides.load("models")


def plain_operands(case: Case, inputs: Tensors) -> tuple[Any, Any, Any]:
    """x, w and b in PyTorch's shapes."""
    shape = case.conv
    weights = inputs["weights"].reshape(shape.out_channels, -1, *shape.kernel)
    return inputs["src"], weights, inputs["bias"]


def _geometry(shape: ConvShape) -> dict[str, Any]:
    """As people would write it: only what is not the default."""
    options = {"stride": shape.stride, "padding": shape.padding, "dilation": shape.dilation}
    return {name: value for name, value in options.items() if set(value) - {1, (0, 0)}}


def _plan_lstm(case: Case, training: bool) -> drupe.LSTMForward:
    shape = case.lstm
    projection = shape.weights_projection_dims
    return drupe.LSTMForward(
        drupe.MemoryDesc(shape.src_dims, format="tnc"),
        drupe.MemoryDesc(shape.weights_layer_dims),
        drupe.MemoryDesc(shape.weights_iter_dims),
        weights_projection=drupe.MemoryDesc(projection) if projection else None,
        direction=shape.direction,
        training=training,
    )

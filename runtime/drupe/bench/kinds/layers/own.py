"""Drupe's side."""

from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from itertools import count, islice
from typing import Any

import drupe

from ... import sides
from ...cases import Contender, Tensors, spelled
from ...sides.own import activations, bound, geometry, recurrent_passes
from .case import LayerCase


def plan(case: LayerCase, bias: bool = True, post_ops: Sequence[Any] = ()) -> drupe.ConvForward:
    shape = case.conv
    return drupe.ConvForward(
        activations(shape.src_dims, case.layout),
        drupe.MemoryDesc(shape.weights_dims),
        bias=bias,
        post_ops=post_ops,
        algorithm=case.algorithm,
        precision=case.precision,
        **geometry(shape),
    )


def forward(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    yield bound(case, inputs, [plan(case)])


def training(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    first = plan(case)
    passes = [first, drupe.ConvBackwardData(first), drupe.ConvBackwardWeights(first)]
    yield bound(case, inputs, passes)


def fused(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    relu = drupe.Eltwise("relu")
    chain = [relu, drupe.Depthwise(stride=case.depthwise_stride), relu]
    names = {"post1_weights": "depthwise_weights", "post1_bias": "depthwise_bias"}
    yield bound(case, inputs, [plan(case, post_ops=chain)], names)


def epilogue(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    yield bound(case, inputs, [plan(case, post_ops=[drupe.Sum(), drupe.Eltwise("relu")])])


def call(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    x, w, b = plain_operands(case, inputs)
    run = partial(drupe.conv, x, w, b, groups=case.conv.groups, **geometry(case.conv))
    yield Contender("drupe.conv", run, lambda: {"dst": run()})


def layer(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    x, w, b = plain_operands(case, inputs)
    run = partial(drupe.Conv(w, b, groups=case.conv.groups, **geometry(case.conv)), x)
    yield Contender("drupe.Conv", run, lambda: {"dst": run()})


def create(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    """Each call has a batch of its own, so that no cache can answer."""
    shape, layout = case.conv, spelled(case.layout, len(case.conv.size))
    batches, image = count(shape.batch), shape.src_dims[1:]
    weights, options = shape.weights_dims, geometry(shape)

    def run() -> object:
        src = drupe.MemoryDesc((next(batches), *image), format=layout)
        return drupe.ConvForward(src, drupe.MemoryDesc(weights), bias=True, **options)

    yield Contender(plan(case).impl, run, dict)


def reorder(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    src = drupe.Memory(activations(case.conv.src_dims, case.layout))
    dst = drupe.Memory(activations(case.conv.src_dims, case.to_layout))
    drupe.reorder(inputs["src"], src)
    run = partial(drupe.reorder, src, dst)
    yield Contender("drupe.reorder", run, lambda: {"dst": run().numpy()})


def lstm(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    yield bound(case, inputs, recurrent_passes(case.lstm, False, case.precision))


def lstm_training(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    yield bound(case, inputs, recurrent_passes(case.lstm, True, case.precision))


def model(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    layers, models = _pytorch()
    options = {"layers": "all", "algorithm": "training"} if case.uses_every_option else {}
    yield from models.eager(case, partial(layers.convert, **options))


def model_training(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    """In the first memory format alone, as a step takes seconds."""
    return islice(model(case, inputs), 1)


def model_frozen(case: LayerCase, inputs: Tensors) -> Iterator[Contender]:
    layers, models = _pytorch()
    module, x = models.build(case)
    yield models.inference("frozen", layers.freeze(module, x), x)


def _pytorch() -> tuple[Any, Any]:
    """Imports drupe.torch and the models, which only their suites need."""
    sides.prepare("torch", sides.thread_count())  # drupe.torch takes PyTorch's threads
    return import_module("drupe.torch"), import_module(f"{__package__}.models")


def plain_operands(case: LayerCase, inputs: Tensors) -> tuple[Any, Any, Any]:
    """x, w and b in PyTorch's shapes."""
    shape = case.conv
    weights = inputs["weights"].reshape(shape.out_channels, -1, *shape.kernel)
    return inputs["src"], weights, inputs["bias"]

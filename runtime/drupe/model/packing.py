"""Packs a model's weights a few layers at a time, and releases each original as soon as it has been
packed, so that the weights are never in memory twice.

Those whose layout is the same at all sizes are packed at loading, so that workers that are forked
afterwards share them. The others are packed when a program is planned.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from .._library import ffi
from ..graph.ir import Node
from ..graph.operators import record_of
from ..graph.planning.planner import Subject
from ..program.algorithms import has_one_layout
from ..program.builder import Builder
from ..program.constants import Constant
from ..program.dtypes import F32
from ..program.encoding import encode
from ..program.records import Record
from ..program.registers import Registers
from ..program.schedule import schedule
from ..program.steps import Step
from ..program.tensors import Packed, Tensor
from .executable import planning
from .handles import bind_only

_LEAST_BYTES = 128 << 10  # of a layer's weights. Smaller ones are not worth lowering twice
_BATCH_BYTES = 8 << 20
_MOST_AT_ONCE = 48 << 20  # that a program may pack in one go, which spares binding it twice


def pack_ahead(subject: Subject) -> None:
    """Packs at loading. The caller must have dropped the graph, or that keeps the originals."""
    nodes = [item for item in subject.flow.items if type(item) is Node]
    unpacked_reads = Counter(subject.constants.get(x) for node in nodes for x in node.inputs if x)
    with planning():
        for steps in _batches(_small_steps(subject, nodes)):
            # If a step is refused, the first call will deal with that.
            bind_only(encode(Registers(()), steps, schedule(steps, False), (), (), ()))
            for weights in (each for step in steps for each in _weights(step)):
                unpacked_reads[weights] -= 1
                if unpacked_reads[weights] <= 0:
                    weights.release()


def pack_planned(planned: list[Step], runner: Any) -> None:
    """Packs a new program's weights in batches, if they are many, at the runner's sizes."""
    large = [
        step for step in planned if any(each.held_bytes >= _LEAST_BYTES for each in _weights(step))
    ]
    if sum([each.held_bytes for step in large for each in _weights(step)]) <= _MOST_AT_ONCE:
        return
    sizes = ffi.unpack(runner.sizes, runner.size_count)
    slots = ffi.unpack(runner.slots, runner.slot_count)
    for steps in _batches(large):
        program = encode(Registers(()), steps, schedule(steps, False), (), (), ())
        # Nothing runs, so the activations need no arena.
        unplaced = Record("SLOT", (0,))
        program.buffers = [unplaced if each.kind == "ARENA" else each for each in program.buffers]
        bind_only(program, sizes, slots)
        for weights in (each for step in steps for each in _weights(step)):
            weights.release()


def _weights(step: Step) -> list[Constant]:
    return [x.constant for _, x in step.tensors() if type(x) is Packed]


def _batches(steps: Iterable[Step]) -> Iterator[list[Step]]:
    batch, size = [], 0
    for step in steps:
        batch.append(step)
        size += sum([each.nbytes for each in _weights(step)])
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _small_steps(subject: Subject, nodes: list[Node]) -> Iterator[Step]:
    """Each large layer, lowered for a small input."""
    for node in nodes:
        record = record_of(node)
        if not (record.small_input and record.lower):
            continue
        x, weights, *more = [value and subject.constants.get(value) for value in node.inputs]
        if x or not weights or weights.nbytes < _LEAST_BYTES:
            continue
        b = Builder(subject.algorithm, subject.varying, precision=subject.precision)
        b.origin = node
        dtype = node.reads()[0].dtype
        try:
            src = Tensor.dense(record.small_input(node, weights.shape), dtype or F32)
            record.lower(b, node, src, weights, *more)
        except Exception:
            continue  # the first call will fall back, or tell what is wrong
        yield from filter(has_one_layout, b.steps)

"""A model's one plan for fixed shapes: its steps, its inputs and outputs, and its weights."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..errors import Unsupported
from ..graph.ir import Array
from ..graph.plan import Plan
from ..graph.schedule import Argument, Scheduled
from ..graph.tensors import ARENA, FIRST_ARRAY
from ..model.model import Model, Port
from ..model.report import Event

ALIGNMENT = 64
C_TYPES = {
    "float32": "float",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "bool": "uint8_t",
    **{name: f"{name}_t" for name in ("int64", "int32", "int8", "uint8")},
}


@dataclass(frozen=True)
class FixedPort:
    name: str
    dtype: np.dtype[np.generic]
    shape: tuple[int, ...]
    is_input: bool
    value: Array | None = None  # of an input that decides a shape or a branch

    @property
    def count(self) -> int:
        return math.prod(self.shape)


class Weights:
    """The bytes of all constants, each once, in the order of their first use."""

    def __init__(self) -> None:
        self.size = 0
        self._offsets: dict[bytes, int] = {}

    def add(self, data: bytes) -> int:
        if data not in self._offsets:
            self._offsets[data] = self.size
            self.size += len(data) + -len(data) % ALIGNMENT
        return self._offsets[data]

    def blocks(self) -> list[bytes]:
        return [block for data in self._offsets for block in (data, bytes(-len(data) % ALIGNMENT))]


class Layout:
    """`valued` names the inputs whose values, and not only whose shapes, were given."""

    def __init__(self, model: Model, inputs: Mapping[str, Array], valued: Collection[str]) -> None:
        for port in model.inputs:
            _check_type(port, "input")
        arrays = [np.array(port.accept(inputs[port.name]), order="C") for port in model.inputs]
        plan, known = _whole_plan(model, arrays, valued)
        self.ports = [
            FixedPort(port.name, array.dtype, array.shape, True, array if index in known else None)
            for index, (port, array) in enumerate(zip(model.inputs, arrays, strict=True))
        ]
        self._port_of = {FIRST_ARRAY + index: index for index in range(len(arrays))}
        for port, index in zip(model.outputs, plan.keeps, strict=True):
            shape, dtype, _ = plan.results[index - len(arrays)]
            _check_type(port._replace(dtype=dtype), "output")
            self._port_of[FIRST_ARRAY + index] = len(self.ports)
            self.ports.append(FixedPort(port.name, dtype, shape, False))
        self.steps: list[Scheduled] = plan.stretch.steps if plan.stretch else []
        self.arena_bytes = plan.arena_size
        self.weights = Weights()
        events = plan.stretch.events([0.0] * len(self.steps)) if plan.stretch else []
        # Without the implementation, which is for the CPU that runs it to choose.
        self.events: list[Event] = [replace(e, kind=e.kind.split()[0]) for e in events]

    def place(self, argument: Argument) -> tuple[str | int, int]:
        """The region, as its name in C or as a port's index, and the offset in it."""
        if argument.constant is None:
            is_arena = argument.region == ARENA
            return "ARENA" if is_arena else self._port_of[argument.region], argument.offset
        assert argument.stored is not None
        array, (dims, _, strides) = argument.constant.array, argument.stored
        if strides is None:
            return "PACKED", self.weights.add(array.tobytes())
        elements = np.frombuffer(array.tobytes(), f"u{array.nbytes // math.prod(dims)}")
        span = 1 + sum((dim - 1) * stride for dim, stride in zip(dims, strides, strict=True))
        stored = np.zeros(span, elements.dtype)
        steps = [stride * stored.itemsize for stride in strides]
        np.lib.stride_tricks.as_strided(stored, dims, steps)[...] = elements.reshape(dims)
        return "WEIGHTS", self.weights.add(stored.tobytes()) + argument.offset


def _check_type(port: Port, role: str) -> None:
    if port.dtype is None or port.dtype.name not in C_TYPES:
        raise Unsupported(
            f"{role} {port.name!r} is {port.dtype or 'not a tensor'}, and a compiled model takes "
            f"only tensors of {', '.join(C_TYPES)}"
        )


def _whole_plan(
    model: Model, arrays: list[Array], valued: Collection[str]
) -> tuple[Plan, list[int]]:
    """Also returns the inputs whose values it depends on. It is spared that if it can be."""
    program = model.engine
    plan = program.first_plan(arrays, [])
    if _is_whole(plan):
        return plan, []
    deciding = program.deciding_inputs
    known = [index for index in deciding if model.inputs[index].name in valued]
    plan = program.first_plan(arrays, known) if known else plan
    if _is_whole(plan):
        return plan, known
    if plan.fallback:
        raise Unsupported(f"{plan.fallback} would run outside the library: {plan.reason}")
    problem = f"what {plan.following.node} does depends on values that only a call gives"
    for name in (model.inputs[index].name for index in deciding if index not in known):
        raise Unsupported(
            f"{problem}: fix input {name!r}, with --input {name}=NUMBER or {name}=FILE.npy"
        )
    raise Unsupported(f"{problem}, and a compiled model has one plan")


def _is_whole(plan: Plan) -> bool:
    return not plan.fallback and not plan.following.node

"""Turns scheduled steps into a program's records."""

import math
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

from .constants import Held
from .dims import Dim, Number, atoms_of, simplest
from .dtypes import LIBRARY_NAMES
from .layouts import has_elements
from .records import Field, Program, Record, Single
from .registers import Registers
from .schedule import Schedule
from .steps import Map, Operation, Step, Term
from .tensors import Buffer, Packed, Tensor

_ARITIES = ("", "ELTWISE", "BINARY", "TERNARY")


def encode(
    registers: Registers,
    steps: Sequence[Step],
    schedule: Schedule,
    results: Sequence[Tensor],
    next_sizes: Sequence[Number],
    next_slots: Sequence[Buffer],
) -> Program:
    """`results` are the tensors whose memory the host provides, in its order."""
    encoder = _Encoder(registers, schedule)
    program = encoder.program
    for buffer in schedule.lifetimes:
        encoder.buffer(buffer)
    for buffer in (*(result.buffer for result in results), *next_slots):
        if buffer.home in ("result", "block"):
            encoder.buffer(buffer)
    arguments = [step.arguments() for step in steps]
    primitives = [*map(encoder.primitive, steps, arguments)]
    encoder.close_key()
    for primitive, given in zip(primitives, arguments, strict=True):
        places = [number for tensor in given.values() for number in encoder.place(tensor)]
        program.steps.append(Record("STEP", (primitive, *places)))
    program.exit = [
        Record("NEXT_SIZES", tuple(map(registers.number, next_sizes))),
        Record("NEXT_SLOTS", tuple(map(encoder.buffer, next_slots))),
    ]
    return program


class _Encoder:
    def __init__(self, registers: Registers, schedule: Schedule) -> None:
        self.program = Program(registers.code)
        self._registers, self._number, self._schedule = registers, registers.number, schedule
        self._indices: dict[Hashable, int] = {}  # of each record and constant, in its group
        self._layouts: dict[Tensor, int] = {}
        self._key: set[Any] = set()

    def close_key(self) -> None:
        """A binding depends on the symbols that have been used so far."""
        self._key = {atom for atom in atoms_of(self._registers.used) if atom.symbol}
        self.program.key = [Record("KEY", tuple(sorted(map(self._registers.of_atom, self._key))))]

    def _index(self, group: list[Any], item: Any, key: Hashable = None) -> int:
        if (index := self._indices.get(key := key or item)) is None:
            index = self._indices[key] = len(group)
            group.append(item)
        return index

    # Buffers.

    def buffer(self, buffer: Buffer) -> int:
        buffer = self._schedule.overwrites.get(buffer, buffer)
        if buffer in self._indices:
            return self._indices[buffer]
        fields: tuple[int, ...]
        match buffer.home:
            case "stored":
                constant, order = buffer.source
                index = self._indices[buffer] = self._constant("STORED", constant.stored(order))
                return index
            case "arena":
                fields = self._number(buffer.size), *self._schedule.lifetimes[buffer]
            case "block":
                fields = (self._number(buffer.size),)
            case "result":
                assert buffer.whole is not None
                fields = tuple(map(self._number, (buffer.size, *buffer.whole.shape)))
            case "slot" | "stream":
                fields = (buffer.source,)
            case "grown":
                fields = self._number(buffer.size), buffer.source
            case "registers":
                fields = (self._registers.in_a_row(buffer.source),)
        return self._index(self.program.buffers, Record(buffer.home.upper(), fields), buffer)

    def _constant(self, kind: str, held: Held) -> int:
        number = self._index(self.program.constants, held)
        return self._index(self.program.buffers, Record(kind, (number,)))

    def place(self, tensor: Tensor | Packed) -> tuple[int, int]:
        """Its buffer and its offset in bytes."""
        if isinstance(tensor, Packed):
            return self._constant("PACKED", tensor.constant.packed(tensor.shape)), 0
        buffer, offset = self.buffer(tensor.buffer), simplest(tensor.offset * tensor.dtype.itemsize)
        if type(offset) is int or all(a in self._key for a in atoms_of([offset]) if a.symbol):
            return buffer, self._number(offset)
        return self._index(
            self.program.buffers, Record("MOVING", (buffer, self._number(offset)))
        ), 0

    # Primitives.

    def _layout(self, tensor: Tensor | Packed) -> int:
        dtype = str(LIBRARY_NAMES[tensor.dtype]).upper()
        if isinstance(tensor, Packed):
            return self._index(self.program.layouts, Record("ANY_LAYOUT", (dtype, *tensor.shape)))
        if tensor not in self._layouts:
            numbers = map(self._number, (*tensor.shape, *tensor.strides) or (1, 1))
            record = Record("LAYOUT", (dtype, *numbers))
            self._layouts[tensor] = self._index(self.program.layouts, record)
        return self._layouts[tensor]

    def primitive(self, step: Step, arguments: dict[str, Any]) -> int:
        fields: list[Field] = [f"STEP_{step.KIND.upper()}", self._work(step), len(arguments)]
        for name, tensor in arguments.items():
            fields += _argument(name), self._layout(tensor)
        labels = []
        if isinstance(step, Map):
            labels.append(("formula", len(fields)))
            fields += _formula(step.formula, list(arguments.values())[:-1])
        else:
            for parameter in step.parameters():
                labels.append((parameter.name, len(fields)))
                fields += self._parameter(getattr(step, parameter.name), parameter)
        return self._index(self.program.primitives, Record("PRIMITIVE", (*fields,), (*labels,)))

    def _work(self, step: Step) -> int:
        shapes = [tensor.shape for tensor in step.written()]
        if any(map(has_elements, shapes)):
            return 1
        return self._number(sum(map(math.prod, shapes)))

    def _parameter(self, value: Any, how: Any) -> list[Field]:
        if type(value) is int and how.type is not float:
            return [self._number(value)]
        if isinstance(value, str):
            return [f"{how.metadata['enum']}_{value.upper()}"]
        if isinstance(value, tuple | list):
            if {*map(type, value)} <= {int, Dim}:
                return [len(value), *map(self._number, value)]
            return [len(value), *(field for each in value for field in self._parameter(each, how))]
        if isinstance(value, Operation):
            fields: list[Field] = [f"POST_{type(value).__name__.removeprefix('Post').upper()}"]
            for parameter in value.parameters():
                fields += self._parameter(getattr(value, parameter.name), parameter)
            return fields
        if how.type is float and not how.metadata:
            return [Single.of(value)]
        return [self._number(int(value) if isinstance(value, bool) else value)]


@cache
def _argument(name: str) -> str:
    post, _, rest = name.removeprefix("post").partition("_")
    return f"ARG_POST_{rest.upper()}+{post}" if post.isdecimal() else f"ARG_{name.upper()}"


def _formula(formula: Term | Tensor, sources: list[Tensor]) -> list[Field]:
    """Values are numbered as for drupe_elementwise_create."""
    terms: list[list[Field]] = []

    def number(term: Term | Tensor) -> int:
        if isinstance(term, Tensor):
            return sources.index(term)
        operands = [number(each) for each in term.operands]
        numbers = [Single.of(term.alpha), Single.of(term.beta)] if len(operands) == 1 else []
        kind = f"{_ARITIES[len(operands)]}_{term.kind.upper()}"
        terms.append([kind, len(operands), *operands, *numbers])
        return len(sources) + len(terms) - 1

    number(formula)
    return [len(terms), *(field for term in terms for field in term)]

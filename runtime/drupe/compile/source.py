"""Prints a layout's programs as C: the records that `Program.words` encodes for cffi."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import Unsupported
from ..program.records import FIRST_REGISTER, LEAST_NUMBER, Field, Record, Single
from .inputs import C_TYPES, Range, shape_text
from .layout import CompiledPort, CompiledProgram, Layout
from .text import identifier, quoted

_FIRST_ARG = 3  # where the arguments start, among a primitive's fields


@dataclass(frozen=True)
class PrintedPort:
    port: CompiledPort
    macro: str  # what the header's macros for it start with
    variable: str
    value_at: int  # in the weights, or -1
    symbols: list[int]  # for each axis, which of the model's sizes it is, or -1

    @property
    def parameter(self) -> str:
        return f"{'const ' * self.port.is_input}{C_TYPES[self.port.dtype.name]} *{self.variable}"

    @property
    def shape(self) -> str:
        dims = self.port.dims
        return (
            "of any rank" if dims is None else shape_text(["?" if n is None else n for n in dims])
        )

    def ends(self, end: str) -> list[Any]:
        """The port's dims at one end of their ranges: "least" or "most"."""
        return [getattr(dim, end, dim) or 0 for dim in self.port.dims or ()]


@dataclass(frozen=True)
class Line:
    code: str
    title: str = ""  # of a comment before it


class Source:
    """What the templates of NAME.h and NAME.c show."""

    def __init__(self, name: str, layout: Layout) -> None:
        self.ports: list[PrintedPort] = []
        taken: set[str] = set()
        ranges, weights = layout.coverage.ranges, layout.weights
        for port in layout.ports:
            word = identifier(port.name, taken, "tensor")
            taken.add(word.upper())
            at = -1 if port.value is None else weights.offsets[weights.add(port.value)]
            variable = f"{'in' if port.is_input else 'out'}_{word}"
            symbols = [ranges.index(n) if isinstance(n, Range) else -1 for n in port.dims or ()]
            self.ports.append(PrintedPort(port, f"{name}_{word}".upper(), variable, at, symbols))
        self.programs = [PrintedProgram(each, layout, self.ports) for each in layout.programs]
        self.kinds = sorted({step.KIND for step in layout.steps})


class PrintedProgram:
    """Each record that others refer to gets a name, in an enum of its group."""

    def __init__(self, given: CompiledProgram, layout: Layout, ports: list[PrintedPort]) -> None:
        self.given, self._layout = given, layout
        self._program = program = given.attempt.program
        self._inputs = [each.variable for each in ports if each.port.is_input]
        self._outputs = (each.variable for each in ports if not each.port.is_input)
        self._counts: Counter[str] = Counter()
        self.registers = [f"r{n}" for n in range(sum(r.kind != "GUARD" for r in program.code))]
        self.layouts = [*map(self._layout_name, program.layouts)]
        self.buffers = [*map(self._buffer_name, program.buffers)]
        kinds = (str(record.fields[0]).removeprefix("STEP_") for record in program.primitives)
        self.primitives = [self._numbered(kind) for kind in kinds]

    @property
    def failure(self) -> tuple[str, str] | None:
        """The status and the message of a call that comes to this program, if it is a dead end."""
        attempt = self.given.attempt
        if attempt.plan:
            return None
        if isinstance(attempt.error, Unsupported):
            return "DRUPE_UNSUPPORTED", str(attempt.error)
        return "DRUPE_INVALID_ARGUMENT", f"{attempt.node or 'the model'} cannot run on these sizes"

    def sections(self) -> Iterator[tuple[str, list[Line]]]:
        program, registers = self._program, iter(self.registers)
        code = [
            self._record(each, None if each.kind == "GUARD" else next(registers))
            for each in program.code
        ]
        yield "Sizes, and the guards on them", [*code, *map(self._record, program.key)]
        yield "Layouts", [*map(self._record, program.layouts, self.layouts)]
        yield "Buffers", [*map(self._record, program.buffers, self.buffers)]
        yield "Primitives", [*map(self._record, program.primitives, self.primitives)]
        yield "Steps", [self._step(*each) for each in enumerate(program.steps)]
        yield "What it hands on", [*map(self._record, program.exit)]

    # Names.

    def _numbered(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}_{self._counts[stem]}"

    def _layout_name(self, record: Record) -> str:
        """Such as f32_1x64x56xr7_1."""
        dtype, *numbers = record.fields
        is_any = record.kind == "ANY_LAYOUT"
        dims = "x".join(map(self._field, numbers if is_any else numbers[: len(numbers) // 2]))
        return self._numbered(f"{str(dtype).lower()}_{dims}{'_any' * is_any}")

    def _buffer_name(self, record: Record) -> str:
        if record.kind == "RESULT":
            return next(self._outputs)
        if record.kind == "SLOT" and self.given.point == 0:
            return self._inputs[int(str(record.fields[0]))]
        return self._numbered(record.kind.lower())

    # Records.

    def _record(self, record: Record, name: str | None = None) -> Line:
        fields: Sequence[Any] = record.fields
        words = [*map(str if record.kind == "CONSTANT" else self._field, fields)]
        if record.kind in ("STORED", "PACKED"):
            words = [str(self.given.constants[fields[0]])]
        elif record.kind == "MOVING":
            words[0] = self.buffers[fields[0]]
        elif record.kind == "NEXT_SLOTS":
            words = [self.buffers[each] for each in fields]
        elif record.kind == "PRIMITIVE":
            for label, at in record.labels:
                words[at] = f"/* {label} */ {words[at]}"
            end = _FIRST_ARG + 2 * fields[_FIRST_ARG - 1]
            pairs = zip(_arguments(record), fields[_FIRST_ARG + 1 : end : 2], strict=True)
            words[_FIRST_ARG:end] = [f"ARG({arg}, {self.layouts[n]})" for arg, n in pairs]
        listed = ", ".join([record.kind, *words])
        return Line(f"LET({name}, {listed})" if name else f"RECORD({listed})")

    def _step(self, index: int, record: Record) -> Line:
        fields: Sequence[Any] = record.fields
        names = _arguments(self._program.primitives[fields[0]])
        places = (
            f"AT({name}, {self.buffers[buffer]}, {self._field(offset)})"
            for name, buffer, offset in zip(names, fields[1::2], fields[2::2], strict=True)
        )
        event = self._layout.events[number := self.given.first_step + index]
        return Line(
            f"RECORD(STEP, {', '.join([self.primitives[fields[0]], *places])})",
            f"{number}: {quoted(event.name)}, {' + '.join(event.ops)}",
        )

    def _field(self, field: Field) -> str:
        if isinstance(field, str):
            return f"DRUPE_{field.replace('+', ' + ')}"
        if isinstance(field, Single):
            number = float(field)
            return f"F32({number!r})" if math.isfinite(number) else f"/* {number} */ {field.bits}"
        return self.registers[field - FIRST_REGISTER] if field < LEAST_NUMBER else str(field)


def _arguments(primitive: Record) -> list[str]:
    fields: Sequence[Any] = primitive.fields
    names = fields[_FIRST_ARG : _FIRST_ARG + 2 * fields[_FIRST_ARG - 1] : 2]
    return [name.removeprefix("ARG_").replace("+", " + ") for name in names]

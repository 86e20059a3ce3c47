"""Prints a layout's steps as C. It is to a compiler what graph/native.py is to cffi."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

from ..graph.native import own_size
from ..graph.schedule import Scheduled
from ..graph.steps import Call, Chain, Desc, Items, Struct
from .layout import C_TYPES, FixedPort, Layout
from .text import identifier, quoted


@dataclass(frozen=True)
class PrintedPort:
    port: FixedPort
    macro: str  # what the header's macros for it start with
    variable: str
    value_at: int  # in the weights, or -1

    @property
    def region(self) -> str:
        return self.variable.upper()

    @property
    def parameter(self) -> str:
        return f"{'const ' * self.port.is_input}{C_TYPES[self.port.dtype.name]} *{self.variable}"


@dataclass(frozen=True)
class PrintedPrimitive:
    name: str
    statements: list[str]


@dataclass(frozen=True)
class PrintedStep:
    title: str
    lines: list[str]


class Source:
    """What the templates of NAME.h and NAME.c show. Making it fills the layout's weights."""

    def __init__(self, name: str, layout: Layout) -> None:
        self.layouts: dict[str, str] = {}  # the initialiser of each, by its name
        self.primitives: dict[Call, PrintedPrimitive] = {}
        self._layout = layout
        self._layout_names: dict[Desc, str] = {}
        self._kinds: Counter[str] = Counter()
        self._statements: list[str] = []
        self.ports: list[PrintedPort] = []
        taken: set[str] = set()
        for port in layout.ports:
            word = identifier(port.name, taken, "tensor")
            taken.add(word.upper())
            at = -1 if port.value is None else layout.weights.add(port.value.tobytes())
            variable = f"{'in' if port.is_input else 'out'}_{word}"
            self.ports.append(PrintedPort(port, f"{name}_{word}".upper(), variable, at))
        self.steps = [self._step(index, step) for index, step in enumerate(layout.steps)]

    def _step(self, index: int, step: Scheduled) -> PrintedStep:
        lines = [f"STEP({self._primitive(step.call).name})"]
        for argument in step.arguments:
            region, offset = self._layout.place(argument)
            region = region if isinstance(region, str) else self.ports[region].region
            lines.append(f"ARG({_arg_name(argument.name)}, {region}, {offset})")
        event = self._layout.events[index]
        return PrintedStep(f"{index}: {quoted(event.name)}, {' + '.join(event.ops)}", lines)

    def _primitive(self, call: Call) -> PrintedPrimitive:
        """Steps with the same call share one."""
        if call not in self.primitives:
            kind = call.function.removeprefix("drupe_").partition("_create")[0].upper()
            self._kinds[kind] += 1
            self._statements = []
            self._statements.append(f"return {self._call(call, 'out')};")
            self.primitives[call] = PrintedPrimitive(
                f"{kind}_{self._kinds[kind]}", self._statements
            )
        return self.primitives[call]

    def _call(self, call: Call, first: str) -> str:
        return f"{call.function}({', '.join([first, *map(self._expression, call.parameters)])})"

    def _expression(self, given: Any) -> str:
        match given:
            case None:
                return "NULL"
            case Desc():
                return f"MD({self._layout_name(given)})"
            case Struct():
                has_size = given.type.startswith("drupe_") and own_size(given.type)
                size = [f".size = sizeof({given.type})"] if has_size else []
                members = [f".{name} = {self._expression(each)}" for name, each in given.fields]
                return f"&({given.type}){{{', '.join(size + members) or 0}}}"
            case Items():
                return f"({given.type}[]){{{', '.join(map(self._item, given.items)) or 0}}}"
            case Chain():
                chain = f"ops{len(self._statements) or ''}"
                self._statements.append(f"drupe_post_ops *{chain} = new_post_ops(b);")
                for call in given.calls:
                    self._statements.append(f"note_status(b, {self._call(call, chain)});")
                return chain
            case tuple():
                return f"INTS({', '.join(map(_number, given)) or 0})"
            case bytes():
                return f'"{given.decode()}"'
            case str():
                return given
        return _number(given)

    def _item(self, given: Any) -> str:
        """A struct in an array holds its own arrays."""
        if type(given) is not Struct:
            return self._expression(given)
        members = (
            f".{name} = {{{', '.join(map(_number, each)) or 0}}}"
            if type(each) is tuple
            else f".{name} = {self._expression(each)}"
            for name, each in given.fields
        )
        return f"{{{', '.join(members)}}}"

    def _layout_name(self, desc: Desc) -> str:
        """Such as f32_1x64x56x56_acdb, where the letters are the axes from the outermost in."""
        if desc not in self._layout_names:
            dims, dtype, strides = desc
            axes = sorted(range(len(dims)), key=lambda axis: -strides[axis] if strides else 0)
            order = "".join("abcdefghijkl"[axis] for axis in axes) if strides else "any"
            name = stem = f"{dtype}_{'x'.join(map(str, dims))}_{order}"
            count = 1
            while name in self.layouts:
                count += 1
                name = f"{stem}_{count}"
            numbers = [f"DRUPE_{dtype.upper()}", len(dims), *dims, *(strides or ["ANY"])]
            self._layout_names[desc], self.layouts[name] = name, ", ".join(map(str, numbers))
        return self._layout_names[desc]


def _arg_name(name: str) -> str:
    post, _, rest = name.removeprefix("post").partition("_")
    return f"POST_{rest.upper()} + {post}" if post.isdecimal() else name.upper()


def _number(given: Any) -> str:
    if not isinstance(given, float) and hasattr(given, "__index__"):
        return "INT64_MIN" if given == -(2**63) else str(int(given))
    number = float(given)
    if math.isnan(number):
        return "NAN"
    return repr(number) if math.isfinite(number) else f"{'-' * (number < 0)}INFINITY"

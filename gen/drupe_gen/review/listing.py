"""Splits listings into kernels. It reads the assembly itself, and no manifest."""

import codecs
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from ..errors import GenError
from .statement import NAME, Statement, parse

_COMMENT = re.compile(r'"(?:[^"\\\n]|\\[^\n])*"|(?:#|//)[^\n]*|/\*.*?\*/', re.DOTALL)
_LABEL = re.compile(rf"\s*({NAME})\s*:")
_ORIGIN = re.compile(r"[#*]\s*(\S+),\s+emitted\s+by\s+([\w.]+)", re.IGNORECASE)

_Line = tuple[int, Statement]


@dataclass(eq=False)
class Routine:
    """A kernel as a listing has it: its code, then the constants that the code refers to."""

    name: str
    file: str
    source: list[str]  # the lines of the whole file
    origin: str | None  # the generator function that emitted it
    code: list[_Line] = field(default_factory=list)
    constants: list[_Line] = field(default_factory=list)

    @cached_property
    def statements(self) -> list[Statement]:
        return [statement for _, statement in self.code + self.constants]

    @cached_property
    def numbers(self) -> list[int]:
        """The line of each statement."""
        return [number for number, _ in self.code + self.constants]

    @cached_property
    def labels(self) -> dict[str, int]:
        """The labels that it defines, each with its place among the statements."""
        return {s.names[0]: i for i, s in enumerate(self.statements) if s.kind == "label"}

    @cached_property
    def references(self) -> set[str]:
        return {name for s in self.statements if s.kind != "label" for name in s.labels}

    @property
    def undefined(self) -> list[str]:
        return sorted(self.references - self.labels.keys())


def decode_text(content: bytes) -> str:
    """A file's text, whichever editor saved it."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_wide else "utf-8", errors="replace")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def read_listings(files: Mapping[str, str], place: str = "") -> dict[str, Routine]:
    """The kernels of all `files`, by name. Messages put `place` before a file's name."""
    routines: dict[str, Routine] = {}
    for file, text in sorted(files.items()):
        try:
            found = _read_listing(file, text)
        except GenError as error:
            raise GenError(f"{place}{error}") from None
        for routine in found:
            first = routines.setdefault(routine.name, routine)
            if first is not routine:
                here, there = (f"{r.file}:{r.numbers[r.labels[r.name]]}" for r in (routine, first))
                raise GenError(f"{place}{here}: {routine.name} is already defined, at {there}")
    return routines


def _lines(file: str, text: str) -> Iterator[_Line]:
    def blank(match: re.Match[str]) -> str:
        if match[0][0] == '"':  # in hexadecimal, a string keeps its case and splits no line
            return f'"{match[0][1:-1].encode().hex()}"'
        return " " + "\n" * match[0].count("\n")

    for number, line in enumerate(_COMMENT.sub(blank, text).lower().split("\n"), 1):
        try:
            for part in line.split(";"):
                while ":" in part and (label := _LABEL.match(part)):
                    yield number, parse(f"{label[1]}:")
                    part = part[label.end() :]
                if part := part.strip():
                    yield number, parse(part)
        except ValueError as error:
            shown = text.split("\n")[number - 1].strip()[:60]
            raise GenError(f"{file}:{number}: cannot read {shown!r}: {error}") from None


@lru_cache(maxsize=256)  # most files are the same on both sides of a diff
def _read_listing(file: str, text: str) -> list[Routine]:
    lines, source = list(_lines(file, text)), text.split("\n")
    origins = {name.lower(): origin for name, origin in _ORIGIN.findall(text)}
    attributes: dict[str, dict[str, int]] = {}
    for number, statement in lines:
        if statement.kind == "attribute":
            for name in statement.names:
                attributes.setdefault(name, {})[statement.head] = number

    routines: list[Routine] = []
    tables: list[list[_Line]] = []  # a table runs from one section directive to the next
    data_section: _Line | None = None
    alignment: list[_Line] = []  # belongs to whatever comes next
    for index, line in enumerate(lines):
        number, statement = line
        if statement.kind == "section":
            is_code = re.match(r"(\.section )?\.text\b", statement.text)
            data_section, alignment = None if is_code else line, []
            tables.append([])
        elif statement.kind == "align":
            alignment.append(line)
        elif statement.kind not in ("attribute", "ignored"):
            name = statement.names[0] if statement.kind == "label" else ""
            if name and _starts_kernel(lines, index, attributes, data_section, bool(routines)):
                routine = Routine(name, file, source, origins.get(name))
                routine.code += [data_section] if data_section else []
                routine.code += alignment[-1:]
                for head, at in sorted(attributes.get(name, {}).items()):
                    routine.code += [(at, parse(f"{head} {name}"))] if head != ".type" else []
                routines.append(routine)
                data_section, alignment = None, []
            if data_section is None and not routines:
                raise GenError(f"{file}:{number}: {statement.text!r} comes before any kernel")
            (tables[-1] if data_section else routines[-1].code).extend([*alignment, line])
            alignment = []
    _attach_constants(routines, tables)
    return routines


def _starts_kernel(
    lines: list[_Line],
    index: int,
    attributes: Mapping[str, object],
    data_section: _Line | None,
    has_kernels: bool,
) -> bool:
    """Whether the label at `index` names a function, and not a loop or a constant."""
    name = lines[index][1].names[0]
    if name not in attributes and (has_kernels or data_section or name.startswith(".L")):
        return False
    kinds = (lines[i][1].kind for i in range(index, len(lines)))
    return next((kind for kind in kinds if kind in ("instruction", "data")), "") != "data" or (
        data_section is None
    )


def _attach_constants(routines: list[Routine], tables: list[list[_Line]]) -> None:
    homes = {s.names[0]: i for i, t in enumerate(tables) for _, s in t if s.kind == "label"}
    for routine in routines:
        used = {homes[name] for _, s in routine.code for name in s.names if name in homes}
        routine.constants += [line for i in sorted(used) for line in tables[i]]

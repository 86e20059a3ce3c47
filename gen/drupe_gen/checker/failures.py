"""Words a kernel's failure, from the addresses and bits that the checker's program printed."""

import math
import struct
from collections.abc import Iterator, Mapping
from ctypes import c_float
from dataclasses import dataclass

from ..model import Field, Struct

_FAR, _FIRST_REPEAT, _SLOT_BYTES = 5 << 30, 512 << 30, 2 << 20  # as in runner.h
_NEARBY = _SLOT_BYTES // 2
_MOST_ENTRIES = 12  # of a table, to show
_FORMATS = {"float": "f", "double": "d"}
_FORMATS |= {f"int{8 << i}_t": code for i, code in enumerate("bhiq")}
_FORMATS |= {f"uint{8 << i}_t": code for i, code in enumerate("BHIQ")}
_ELEMENTS = {"f32": "f", "f16": "e", "i32": "i", "i16": "h", "i8": "b", "u8": "B", "bf16": "H"}


@dataclass(frozen=True)
class _Buffer:
    type: str
    start: int
    size: int  # bytes
    content: bytes  # of the arguments, and of tables

    @classmethod
    def read(cls, text: str) -> "_Buffer":
        kind, *numbers = text.split()
        start, size, *words = map(int, numbers)
        return cls(kind, start, size, struct.pack(f"<{len(words)}I", *words))

    @property
    def element_size(self) -> int:
        return struct.calcsize(_ELEMENTS.get(self.type, "i"))

    def offset_of(self, address: int) -> int:
        """An address's offset in the buffer, which is mapped again every _FAR bytes."""
        return (address - self.start + _FAR // 2) % _FAR - _FAR // 2

    def distance_to(self, address: int) -> int:
        offset = self.offset_of(address)
        return max(-offset, offset - self.size + 1, 0)

    def value(self, bits: int) -> str:
        kind, bits = ("f32", bits << 16) if self.type == "bf16" else (self.type, bits)
        code = _ELEMENTS.get(kind, "i")
        return number(struct.unpack_from(f"<{code}", bits.to_bytes(4, "little"))[0])


class Failure:
    """`said` has the program's lines about one kernel, by their first words."""

    def __init__(self, args: Struct, said: Mapping[str, str]) -> None:
        self._args, self._said = args, said
        texts = said["buffers"].split(",") if "buffers" in said else []
        self._buffers = [_Buffer.read(text) for text in texts]

    @property
    def summary(self) -> str:
        text = self._said.get("fail", "took the checker down")
        if "mismatch" in self._said:
            text += f": {self._mismatch()}"
        elif text == "bad access":
            text = f"made a {text} at {self._place(int(self._said['address']))}"
        elif text == "illegal instruction":
            text = f"ran an {text}"
        return text + (f" (trial {self._said['trial']})" if "trial" in self._said else "")

    @property
    def arguments(self) -> str:
        fields = self._args.fields if self._buffers else ()
        return ", ".join(f"{field.name}={self._shown(field)}" for field in fields)

    def _mismatch(self) -> str:
        place, got, wanted, *doubles = map(int, self._said["mismatch"].split())
        exact, ulps, bound, x = map(double_of, doubles)
        buffer = min(self._buffers, key=lambda buffer: buffer.distance_to(place))
        if buffer.distance_to(place):
            return f"it wrote to {self._place(place)}"
        text = f"{self._place(place)} is {buffer.value(got)}"
        if not ulps:
            return f"{text}, not {buffer.value(wanted)}"
        return (
            f"{text} for x = {number(x)}, {ulps:.2f} ulp from {exact:.10g}; the bound is {bound:g}"
        )

    def _place(self, address: int) -> str:
        """Such as 'c[9]', by the nearest pointer among the arguments or in their tables."""
        buffer = min(self._buffers, key=lambda buffer: buffer.distance_to(address), default=None)
        if buffer is None or address < _FIRST_REPEAT or buffer.distance_to(address) > _NEARBY:
            return f"address {address:#x}, far from every buffer"
        offset = buffer.offset_of(address)
        names = [(n, buffer.offset_of(p)) for n, p in self._pointers() if not buffer.distance_to(p)]
        name, start = min(
            names or [("args", 0)], key=lambda it: (it[1] > offset, abs(offset - it[1]))
        )
        text = f"{name}[{(offset - start) // buffer.element_size}]"
        side = "before" if offset < 0 else "past"
        return text + (f", {side} its buffer" if buffer.distance_to(address) else "")

    def _pointers(self) -> Iterator[tuple[str, int]]:
        """Results come first, so that a buffer with two names is called by the one that writes."""
        for field in sorted(self._args.fields, key=lambda field: field.ctype.startswith("const")):
            if field.ctype.endswith("*"):
                yield field.name, int(self._value(field))
            if field.is_table and field.ctype.count("*") == 2:
                entries = enumerate(self._entries(field))
                yield from ((f"{field.name}[{i}]", entry) for i, entry in entries)

    def _value(self, field: Field) -> float:
        offset, _ = self._args.locate(field.name)
        code = _FORMATS.get(field.ctype, "q")
        value: float = struct.unpack_from(f"<{code}", self._buffers[-1].content, offset)[0]
        return value

    def _buffer_of(self, field: Field) -> _Buffer | None:
        address = self._value(field)
        return next((b for b in self._buffers if b.start <= address <= b.start + b.size), None)

    def _entries(self, table: Field) -> list[int]:
        buffer = self._buffer_of(table)
        content = buffer.content[int(self._value(table)) - buffer.start :] if buffer else b""
        return [entry for (entry,) in struct.iter_unpack("<q", content)]

    def _shown(self, field: Field) -> str:
        value = self._value(field)
        if not field.ctype.endswith("*"):
            return _distance(int(value)) if field.is_stride else number(value)
        if field.is_table and field.ctype.count("*") == 1:
            entries = [*map(_distance, self._entries(field))]
            entries[_MOST_ENTRIES:] = ["..."] if len(entries) > _MOST_ENTRIES else []
            return f"[{' '.join(entries)}]"
        if (buffer := self._buffer_of(field)) is None:
            return f"{value:#x}" if value else "NULL"
        if field.is_table:
            return f"<{buffer.size // 8} pointers>"
        return f"<{buffer.size // buffer.element_size} of {buffer.type}>"


def double_of(bits: int) -> float:
    value: float = struct.unpack("<d", struct.pack("<q", bits))[0]
    return value


def number(value: float) -> str:
    """An integer, or the fewest digits that give that f32."""
    if isinstance(value, int) or not math.isfinite(value):
        return str(value)
    texts = (f"{value:.{digits}g}" for digits in range(6, 10))
    return next(text for text in texts if c_float(float(text)).value == value)


def _distance(size: int) -> str:
    """Such as '64-5GiB', for one that far.c has moved."""
    repeats = round(size / _FAR)
    return f"{size - repeats * _FAR}{repeats * _FAR >> 30:+}GiB" if repeats else str(size)

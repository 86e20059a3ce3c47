"""Decodes protobuf's wire format into plain objects, with large tensors read straight into arrays.

The protobuf package is not used. Importing it takes longer than loading a small model, and it
copies each tensor three times, which takes longer than all else in loading a large one.
"""

import errno
import mmap
import os
import re
import struct
from collections.abc import Callable
from functools import lru_cache, partial
from io import BufferedIOBase, BytesIO
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from .._library import ffi, lib
from ..graph.ir import Array

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5  # wire types: the low three bits of a tag
_FIXED_BYTES = {_FIXED64: 8, _FIXED32: 4}
_SET, _APPEND, _APPEND_NUMBER, _EXTEND = range(4)  # how a value joins its message
_WINDOW = 1 << 16  # bytes of a file that are decoded at a time. A longer field is read by itself
_MOST_SHARED = 64  # bytes of a message that is looked for among those seen
_MOST_LOOPED = 64  # numbers, or bytes of them, that a loop decodes sooner than NumPy
_MOST_HEAD = 20  # bytes of a tag and a size
_MOST_DEPTH = 100  # as in protobuf


class DecodeError(Exception):
    """The bytes are not a message, or nest too deeply."""


class _Field(NamedTuple):
    number: int
    kind: str  # "int", "float", "double", "text", "bytes", or the name of a Message class
    is_repeated: bool
    default: Any
    is_bulky: bool


def single(number: int, kind: str, default: Any = None, bulky: bool = False) -> Any:
    """Declares a field. Bulky bytes become an array of uint8 if there are many."""
    return _Field(number, kind, False, default, bulky)


def repeated(number: int, kind: str, bulky: bool = False) -> Any:
    """Declares a list. In a bulky one, each run of packed numbers is one array."""
    return _Field(number, kind, True, (), bulky)


class Message:
    """A subclass declares its fields by `single` and `repeated`. Other fields are stepped over."""

    IS_SHARED: ClassVar[bool] = False  # whether short ones with equal bytes may be one object
    FIELDS: ClassVar[dict[str, _Field]]
    BY_TAG: ClassVar[dict[int, tuple[str, Any, int]]]  # a name, a converter, and how it is stored

    def __init_subclass__(cls) -> None:
        cls.FIELDS = {name: each for name, each in vars(cls).items() if type(each) is _Field}
        cls.BY_TAG = {}
        for name, field in cls.FIELDS.items():
            setattr(cls, name, field.default)
            wire_type, convert = _KINDS.get(field.kind, (_SIZED, field.kind))
            how = _APPEND if field.is_repeated else _SET
            if field.is_repeated and wire_type != _SIZED:  # any writer may pack numbers
                unpack = partial(_packed if field.is_bulky else _packed_list, field.kind)
                how = _APPEND if field.is_bulky else _EXTEND
                cls.BY_TAG[field.number << 3 | _SIZED] = name, unpack, how
                how = _APPEND_NUMBER
            cls.BY_TAG[field.number << 3 | wire_type] = name, convert, how
        _CLASSES[cls.__name__] = cls

    def keywords(self) -> dict[str, Any]:
        """The arguments from which the protobuf package makes the same message."""
        return {name: _plain(value) for name, value in vars(self).items()}


_Message = TypeVar("_Message", bound=Message)
_CLASSES: dict[str, type[Message]] = {}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        runs = (each.tolist() if type(each) is np.ndarray else [_plain(each)] for each in value)
        return [each for run in runs for each in run]
    if isinstance(value, Message):
        return value.keywords()
    return value.tobytes() if type(value) is np.ndarray else value


# Values.


_KINDS: dict[str, tuple[int, Callable[[bytes], Any] | None]] = {
    "int": (_VARINT, None),
    "float": (_FIXED32, lambda data: struct.unpack("f", data)[0]),
    "double": (_FIXED64, lambda data: struct.unpack("d", data)[0]),
    "text": (_SIZED, bytes.decode),
    "bytes": (_SIZED, None),
}


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The varint that starts at `at`, as a signed 64-bit number, and where it ends."""
    number = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number if shift < 63 else (number + 2**63) % 2**64 - 2**63, at
    raise DecodeError


def _varints(packed: Any) -> Array:
    """Decodes packed varints: if they are many, all at once, from their last bytes back."""
    if len(packed) and packed[-1] > 127:
        raise DecodeError
    if len(packed) <= _MOST_LOOPED:
        few, at, packed = [], 0, bytes(packed)
        while at < len(packed):
            number, at = _varint(packed, at)
            few.append(number)
        return np.array(few, np.int64)
    data = np.frombuffer(packed, np.uint8)
    if data.size > 2 * _WINDOW:  # in parts, whose temporaries stay in the cache
        starts = range(_WINDOW, data.size, _WINDOW)
        cuts = [at + int(np.argmax(data[at : at + 10] < 128)) + 1 for at in starts]
        return np.concatenate([*map(_varints, np.split(data, cuts))])
    ends = np.flatnonzero(data < 128)
    lengths = np.diff(ends, prepend=-1)
    if lengths.max() > 10:
        raise DecodeError
    numbers = data[ends].astype(np.int64)
    for back in range(1, lengths.max()):
        numbers = np.where(lengths > back, numbers << 7 | data[ends - back] & 127, numbers)
    return numbers


def _packed(kind: str, data: Any) -> Array:
    if kind == "int":
        return _varints(data)
    dtype = np.dtype(np.float32 if kind == "float" else np.float64)
    if len(data) % dtype.itemsize:
        raise DecodeError
    return np.frombuffer(data, dtype)


def _packed_list(kind: str, data: bytes) -> list[Any]:
    return _packed(kind, data).tolist()  # type: ignore[no-any-return]


def _unpacked_run(tag: int, data: bytes, at: int) -> tuple[list[Any], int]:
    """The numbers from `at` on that each follow this tag of one byte, and where they end.

    Attributes are not packed, and those of a forest of trees have millions.
    """
    size = _FIXED_BYTES.get(tag & 7)
    number = rb".{%d}" % size if size else rb"[\x80-\xff]*[\0-\x7f]"
    found = re.compile(rb"(?:\x%02x%s)*" % (tag, number), re.DOTALL).match(data, at)
    assert found
    if size:
        return np.frombuffer(found[0], f"u1,f{size}")["f1"].tolist(), found.end()
    return _varints(found[0])[1::2].tolist(), found.end()


# Messages in memory.


def decode(kind: type[_Message], data: bytes, depth: int = 0) -> _Message:
    message = kind()
    if _merge(message, data, depth) < len(data):
        raise DecodeError
    return message


_decode_shared: Callable[[Any, bytes], Message] = lru_cache(maxsize=512)(decode)


def _head(data: bytes, at: int) -> tuple[int, int, int]:
    """A field's tag; its value if that is a varint, and else its size; and where these end."""
    tag, at = _varint(data, at)
    if tag & 7 in _FIXED_BYTES:
        return tag, _FIXED_BYTES[tag & 7], at
    number, at = _varint(data, at)
    if tag & 7 != _VARINT and (tag & 7 != _SIZED or number < 0):
        raise DecodeError
    return tag, number, at


def _merge(message: Message, data: bytes, depth: int) -> int:
    """Adds the fields that lie whole in `data` to the message, and returns how many bytes they are.

    Most of a file goes through this loop, so it calls as little as it can.
    """
    if depth > _MOST_DEPTH:
        raise DecodeError
    by_tag, values = message.BY_TAG, message.__dict__
    at, end = 0, len(data)
    value: Any
    while (begin := at) < end:
        try:
            tag, value, at = data[at], data[at + 1], at + 2
            if tag & 0b10000101 or value > 127:  # unless it is a varint or a size, in two bytes
                tag, value, at = _head(data, begin)
        except IndexError:
            return begin
        if tag & 7:
            if at + value > end:
                return begin
            value = data[at : (at := at + value)]
        if tag not in by_tag:
            if tag < 8:  # no field has the number 0
                raise DecodeError
            continue
        name, convert, how = by_tag[tag]
        if type(convert) is str:
            kind = _CLASSES[convert]
            if kind.IS_SHARED and len(value) <= _MOST_SHARED:
                value = _decode_shared(kind, value)
            elif how == _SET and name in values:  # a message that is given twice has both parts
                if _merge(values[name], value, depth + 1) < len(value):
                    raise DecodeError
                continue
            else:
                value = decode(kind, value, depth + 1)
        elif convert:
            try:  # noqa: SIM105, as suppress() is slow
                value = convert(value)
            except UnicodeDecodeError:
                pass  # it stays bytes, which is a fault only in a name that is used
        if how == _SET:
            values[name] = value
        elif how == _APPEND:
            values.setdefault(name, []).append(value)
        elif how == _EXTEND:
            values.setdefault(name, []).extend(value)
        else:
            (numbers := values.setdefault(name, [])).append(value)
            if len(numbers) > _MOST_LOOPED:
                more, at = _unpacked_run(tag, data, at)
                numbers += more
    return end


# Messages in files.


class Reader:
    """Decodes a file. `note` is told where in the file each array of bulky bytes comes from."""

    def __init__(self, file: BufferedIOBase, note: Callable[[int, Array], None]) -> None:
        self._file, self._note = file, note

    def merge(self, message: _Message, at: int, end: int, depth: int = 0) -> _Message:
        """Adds the fields in that stretch of the file to the message."""
        while at < end:
            window = self._bytes(at, min(end - at, _WINDOW))
            at += _merge(message, window, depth) or self._merge_long(message, at, end, depth)
        return message

    def _merge_long(self, message: Message, at: int, end: int, depth: int) -> int:
        """Adds one field that no window holds, and returns how many bytes it is."""
        if end - at <= _WINDOW:
            raise DecodeError
        tag, size, head = _head(self._bytes(at, _MOST_HEAD), 0)
        if (start := at + head) + size > end:
            raise DecodeError
        if tag not in message.BY_TAG:
            return head + size
        (name, convert, how), values = message.BY_TAG[tag], vars(message)
        value: Any
        if type(convert) is str:
            value = values[name] if how == _SET and name in values else _CLASSES[convert]()
            self.merge(value, start, start + size, depth + 1)
        elif message.FIELDS[name].is_bulky:
            value = self._array(start, size)
            value = convert(value) if convert else value
        else:
            return _merge(message, self._bytes(at, head + size), depth)
        if how == _SET:
            values[name] = value
        else:
            values.setdefault(name, []).append(value)
        return head + size

    def _bytes(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        if len(data := self._file.read(size)) != size:  # the file has shrunk
            raise DecodeError
        return data

    def _array(self, start: int, size: int) -> Array:
        """Reads bytes into pages of their own. The heap would keep them after they are packed."""
        is_in_memory = isinstance(self._file, BytesIO)
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE * is_in_memory
        try:
            array = np.frombuffer(mmap.mmap(-1, size, flags), np.uint8)
        except OSError:
            raise MemoryError(f"there is no room for a tensor of {size} bytes") from None
        if is_in_memory:
            self._file.seek(start)
            self._file.readinto(array.data)
        elif error := lib.drupe_read_file(self._file.fileno(), start, ffi.from_buffer(array), size):
            raise DecodeError if error == errno.ENODATA else OSError(error, os.strerror(error))
        self._note(start, array)
        return array

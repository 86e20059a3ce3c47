"""Parses a model's file, with its large initializers read straight into arrays.

Protobuf would copy each three times, which takes longer than all else in loading a model. So this
walks the three messages that lead to them, and leaves protobuf the rest.
"""

import mmap
from collections.abc import Callable, Iterator
from io import BufferedIOBase

import numpy as np

from ..graph.ir import Array
from .messages import DecodeError, Model, Proto

_LARGE = 1 << 16  # bytes
_VARINT, _SIZED = 0, 2  # kinds of field
_FIXED_BYTES = {1: 8, 5: 4}
_GRAPH, _INITIALIZER, _RAW_DATA = (number << 3 | _SIZED for number in (7, 5, 9))


def parse(
    file: BufferedIOBase, size: int, note: Callable[[int, Array], None]
) -> tuple[Proto, dict[int, Array]]:
    """The ModelProto, and the raw data that it lacks, by the initializer's place in its list.

    `note` is told where in the file each of those arrays comes from.
    """
    model, raw = Model(), {}
    for graph_end in _large(file, size, _GRAPH, model):
        for tensor_end in _large(file, graph_end, _INITIALIZER, model.graph):
            index, tensor = len(model.graph.initializer), model.graph.initializer.add()
            for data_end in _large(file, tensor_end, _RAW_DATA, tensor):
                raw[index] = _new_bytes(data_end - file.tell())
                note(file.tell(), raw[index])
                if file.readinto(raw[index].data) != raw[index].size:
                    raise DecodeError
    return model, raw


def _new_bytes(size: int) -> Array:
    """Not from the heap, which would keep them after the weights have been packed and released."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
    return np.frombuffer(mmap.mmap(-1, size, flags), np.uint8)


def _large(file: BufferedIOBase, end: int, wanted: int, message: Proto) -> Iterator[int]:
    """Stops at each large field with that tag, and yields where it ends. The caller reads it.

    The other fields are merged into the message.
    """
    begin = at = file.tell()
    while end - at >= _LARGE:
        tag = _varint(file)
        size = _FIXED_BYTES.get(tag & 7, 0)
        if tag & 7 in (_VARINT, _SIZED):
            size = _varint(file) * (tag & 7 == _SIZED)
        elif not size:
            raise DecodeError
        data = file.tell()
        if data + size > end:
            raise DecodeError
        if tag == wanted and size >= _LARGE:
            file.seek(begin)
            message.MergeFromString(file.read(at - begin))
            file.seek(data)
            yield data + size
            begin = data + size
        at = file.seek(data + size)
    file.seek(begin)
    message.MergeFromString(file.read(end - begin))


def _varint(file: BufferedIOBase) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return number
    raise DecodeError

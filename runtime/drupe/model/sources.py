"""A file that a model was read from, whose bytes can be had again without being held twice."""

import io
import os
import time
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..errors import Error, InvalidArgument
from ..graph.ir import Array
from ..program.constants import Constant
from .executable import planning

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

MOST_KEPT_BYTES = 2 << 20  # of a file on disk, besides its weights


class _Weights(NamedTuple):
    """A stretch of a file that is a constant's elements, with its axes in that order."""

    constant: Constant
    order: list[int]

    def read(self) -> Array:
        with planning():
            return self.constant.read().transpose(self.order).ravel().view(np.uint8)


class SourceFile:
    """Weights that the model holds unchanged are read back from it, and the rest is kept. If that
    is much, and the file is on disk, then nothing is kept, and the file must stay as it is."""

    def __init__(self, source: Source, folder: str | None = None) -> None:
        """`folder` holds the external data of a model that is given as bytes."""
        self.path: str | None = None
        self.folder = folder
        self._stream: io.BytesIO | None = None
        self._pieces: list[bytes | _Weights] | None = None
        self._arrays: dict[int, weakref.ref[Array]] = {}  # that were read from it, by offset
        if isinstance(source, str | os.PathLike):
            self.path, self._place = os.fsdecode(source), os.path.abspath(source)
            with open(source, "rb") as file:
                if file.seekable():
                    self._status = os.fstat(file.fileno())
                    self.size = self._status.st_size
                    return
                source = file.read()
        elif not isinstance(source, bytes | bytearray | memoryview):
            raise InvalidArgument(f"a model is a path or bytes, not {type(source).__name__}")
        self._stream = io.BytesIO(source)
        self.size = self._stream.seek(0, os.SEEK_END)

    def open(self) -> io.BufferedIOBase:
        """Opens the source. One that was given as bytes can be opened only until `settle`."""
        if self._stream:
            return io.BytesIO(self._stream.getvalue())  # which shares the bytes
        return open(self._place, "rb")

    def read(self, offset: int, length: int) -> Array:
        array = np.empty(length, np.uint8)
        with self.open() as file:
            file.seek(offset)
            if file.readinto(array.data) != length:
                raise Error(f"{self.path} changed while it was being read")
        self.note(offset, array)
        return array

    def note(self, offset: int, array: Array) -> None:
        """Records that the array holds the file's bytes from that offset on."""
        self._arrays[offset] = weakref.ref(array)

    def settle(self, constants: dict[int, Constant]) -> None:
        """Chooses what to keep of the file, before weights are packed. See `by_address`."""
        spans: list[tuple[int, int] | _Weights] = []
        end = 0
        for offset, reference in sorted(self._arrays.items()):
            if offset >= end and (weights := _weights_in(reference(), constants)):
                spans += (end, offset), weights
                end = offset + weights.constant.nbytes
        spans.append((end, self.size))
        rest = sum([span[1] - span[0] for span in spans if not isinstance(span, _Weights)])
        if self._stream or rest <= MOST_KEPT_BYTES or self._may_change_unseen():
            try:
                with self.open() as file:
                    pieces = [x if isinstance(x, _Weights) else _span(file, *x) for x in spans]
                    if self._stream or self._is_unchanged(file):
                        self._pieces = pieces
            except OSError:
                pass  # the model is whole, and `whole` will tell
        self._stream, self._arrays = None, {}

    def whole(self) -> bytes:
        """The bytes as they were at loading."""
        if self._pieces is not None:
            joined = io.BytesIO()
            for piece in self._pieces:
                joined.write(piece.read().data if isinstance(piece, _Weights) else piece)
            return joined.getvalue()
        try:
            with self.open() as file:
                data = file.read()
                if self._is_unchanged(file):
                    return data
            cause = "has changed"
        except OSError as error:
            cause = f"can no longer be read ({error.strerror})"
        raise Error(
            f"the model cannot be pickled: {self.path} {cause} since it was loaded. Load it again, "
            "or load it from bytes"
        )

    def _is_unchanged(self, file: io.BufferedIOBase) -> bool:
        return _stamp(os.fstat(file.fileno())) == _stamp(self._status)

    def _may_change_unseen(self) -> bool:
        """Whether a write now could get the time of the last. Some file systems count seconds."""
        changed = self._status.st_ctime_ns
        return abs(time.time_ns() - changed) < (20e6 if changed % 10**9 else 2e9)


def by_address(constants: Iterable[Constant]) -> dict[int, Constant]:
    return {_address(each.array): each for each in constants if each.nbytes >= 1 << 12}


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _weights_in(data: Array | None, constants: dict[int, Constant]) -> _Weights | None:
    """The constant that is a view of all those bytes, if there is one."""
    constant = None if data is None else constants.get(_address(data))
    if data is None or not constant or constant.nbytes != data.nbytes:
        return None
    array = constant.array
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    return _Weights(constant, order) if array.transpose(order).flags.c_contiguous else None


def _span(file: io.BufferedIOBase, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _stamp(status: os.stat_result) -> tuple[Any, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

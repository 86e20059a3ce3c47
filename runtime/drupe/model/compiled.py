"""A compiled model's library, run from Python."""

import ctypes
import json
import mmap
import os
import re
import struct
import tempfile
from pathlib import Path
from typing import Any, TypeGuard, cast

import numpy as np

from .._library import ffi, lib
from ..errors import Error, InvalidArgument, Unsupported
from .engine import Engine
from .model import Model, Port
from .report import Event

FORMAT, VERSION = "drupe-compiled-model", 1
_MARK = json.dumps({"format": FORMAT})[:-1].encode()
_EXCEPTIONS = {1: InvalidArgument, 2: Unsupported, 3: MemoryError}
_FUNCTIONS = {
    "create": "int (*)(void **)",
    "run_list": "int (*)(void *, void **, double *)",
    "destroy": "void (*)(void *)",
    "set_num_threads": "int (*)(int)",
    "last_error": "const char *(*)(void)",
}
_BYTES = ffi.typeof("char[]")


def is_library(source: object) -> TypeGuard[str | os.PathLike[str]]:
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
        return False
    with open(source, "rb") as file:
        return file.read(4) == b"\x7fELF"


class CompiledModel(Model):
    """Its shapes are fixed. It has threads of its own, as many as `drupe.get_num_threads()`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        library = _Library(Path(path))
        self._set_ports(library.inputs, [], library.outputs)
        self.engine = cast(Engine, library)


class _Library:
    """It stands where a model has its Engine."""

    def __init__(self, path: Path) -> None:
        described = _read_description(path)
        self.inputs, self.outputs = (
            [Port(name, np.dtype(dtype), tuple(shape)) for name, dtype, shape in described[role]]
            for role in ("inputs", "outputs")
        )
        self._steps = described["steps"]
        self._allocations: list[Any] = [(port.shape, port.dtype) for port in self.outputs]
        self._functions = _open(path, described["name"])
        self._run, self._threads = self._functions["run_list"], 0
        self._idle = [self._new_instance()]

    def run(self, inputs: list[Any], seconds: Any = ffi.NULL) -> list[Any]:
        if (threads := lib.drupe_get_num_threads()) != self._threads:
            self._functions["set_num_threads"](threads)
            self._threads = threads
        outputs = [np.empty(shape, dtype) for shape, dtype in self._allocations]
        try:
            instance = self._idle.pop()
        except IndexError:
            instance = self._new_instance()
        try:
            if status := self._run(instance, [*map(_pointer, inputs + outputs)], seconds):
                self._fail(status)
        finally:
            self._idle.append(instance)
        return outputs

    def trace(self, inputs: list[Any]) -> list[Event]:
        seconds = ffi.new("double[]", len(self._steps))
        self.run(inputs, seconds)
        return [
            Event(name, tuple(ops), kind, tensors, time, flops)
            for (name, ops, kind, tensors, flops), time in zip(self._steps, seconds, strict=True)
        ]

    def _new_instance(self) -> Any:
        out = ffi.new("void **")
        if status := self._functions["create"](out):
            self._fail(status)
        return ffi.gc(out[0], self._functions["destroy"])

    def _fail(self, status: int) -> None:
        message = ffi.string(self._functions["last_error"]()).decode(errors="replace")
        if step := re.match(r"step (\d+)", message):
            name, ops, *_ = self._steps[int(step[1])]
            message = f"{ops[0]} {name!r}{message[step.end() :]}"
        raise _EXCEPTIONS.get(status, Error)(message)


def _pointer(array: Any) -> Any:
    """It keeps alive any copy that it has to make."""
    if array.flags.aligned:
        try:
            return ffi.from_buffer(_BYTES, array)
        except ValueError:  # it is not dense, or its dtype is not NumPy's own
            array = array if array.flags.c_contiguous else array.copy()
    else:
        array = array.copy()
    return ffi.from_buffer(_BYTES, array.reshape(-1).view(np.uint8))


def _read_description(path: Path) -> dict[str, Any]:
    """From the file's bytes, so that no other kind of library is ever loaded."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        start = data.find(_MARK)
        if start < 0:
            raise InvalidArgument(f"{path} is a library, but not one that drupe compile wrote")
        if _is_cut_short(data):
            raise InvalidArgument(f"{path} is cut short: build or copy it again")
        try:
            described: dict[str, Any] = json.loads(data[start : data.find(b"\0", start)])
        except ValueError as error:
            raise InvalidArgument(f"{path} is damaged: {error}") from None
    if described.get("version") != VERSION:
        raise Unsupported(
            f"{path} has version {described.get('version')!r}, and this Drupe reads {VERSION}"
        )
    return described


def _is_cut_short(elf: mmap.mmap) -> bool:
    """Its table of sections comes last. The loader would map what is missing, and crash."""
    offset, entry_bytes, count = struct.unpack_from("<40xQ10xHH", elf)
    return bool(offset + entry_bytes * count > len(elf))


def _open(path: Path, model: str) -> dict[str, Any]:
    """By a new name each time, since the loader would answer an old one with the old library."""
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, path.name)
        link.symlink_to(path.absolute())
        try:
            loaded = ctypes.CDLL(str(link))
            found = {name: loaded[f"{model}_{name}"] for name in _FUNCTIONS}
        except (OSError, AttributeError) as error:
            raise InvalidArgument(str(error).replace(str(link), str(path))) from None
    return {
        name: ffi.cast(_FUNCTIONS[name], ctypes.cast(function, ctypes.c_void_p).value)
        for name, function in found.items()
    }

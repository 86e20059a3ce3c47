"""A compiled model's library, run from Python."""

import ctypes
import json
import mmap
import os
import re
import struct
import tempfile
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from .._forks import no_fork
from .._library import ffi, last_error, lib
from ..errors import Error, InvalidArgument, Unsupported
from .model import Model, Port
from .recipe import Recipe
from .report import Event
from .sources import SourceFile

FORMAT, VERSION = "drupe-compiled-model", 2
ONE_PROGRAM = 1  # the version of a model whose shapes and steps are all fixed
_MARK = json.dumps({"format": FORMAT})[:-1].encode()
_EXCEPTIONS = {1: InvalidArgument, 2: Unsupported, 3: MemoryError}
_TENSOR_WORDS = 14  # a NAME_tensor, as int64s: its data, its rank and its dims
_OBSERVER = "void (*)(void *, int, double, const int64_t *)"
_BYTES = ffi.typeof("char[]")


_unpickled: dict[bytes, SourceFile] = {}  # by digest. A library is never unloaded


def compiled_model(recipe: Recipe) -> Model:
    """It has threads of its own, as many as `drupe.get_num_threads()`."""
    if recipe.file.path is None:
        recipe = recipe._replace(file=_in_memory(recipe.file))
    else:
        recipe.file.settle({})
    path = Path(recipe.file.path or "")
    described = _read_description(path)
    kind = _OneProgram if described["version"] == ONE_PROGRAM else _AnyPrograms
    library = kind(path, described)
    model = Model.of_engine(library, library.inputs, library.outputs)
    model.recipe = recipe
    return model


def _in_memory(given: SourceFile) -> SourceFile:
    """The loader needs a path. This one leads to no disk, and serves each pickle of the library."""
    with no_fork:
        import hashlib

    with given.open() as file:
        data = file.read()
    if (key := hashlib.sha256(data).digest()) not in _unpickled:
        with open(os.memfd_create("drupe-model"), "wb", closefd=False) as file:
            file.write(data)
            path = f"/proc/self/fd/{file.fileno()}"
        _unpickled[key] = SourceFile(path)
    return _unpickled[key]


def _port(name: str, dtype: str, dims: list[Any] | None) -> Port:
    """A range is a dim that varies, named as on the command line."""
    shape = ("{}..{}".format(*dim) if isinstance(dim, list) else dim for dim in dims or ())
    return Port(name, np.dtype(dtype), None if dims is None else tuple(shape))


class _Library:
    """It stands where a model has its Engine."""

    FUNCTIONS: ClassVar[dict[str, str]] = {
        "create": "int (*)(void **)",
        "destroy": "void (*)(void *)",
        "set_num_threads": "int (*)(int)",
        "last_error": "const char *(*)(void)",
    }

    def __init__(self, path: Path, described: dict[str, Any]) -> None:
        self.inputs, self.outputs = (
            [_port(*each) for each in described[role]] for role in ("inputs", "outputs")
        )
        self._steps = described["steps"]
        self._functions = _open(path, described["name"], self.FUNCTIONS)
        self._threads = 0
        self._idle = [self._new_instance()]

    def _take_instance(self) -> Any:
        """The caller appends it to `_idle` again."""
        if (threads := lib.drupe_get_num_threads()) != self._threads:
            self._functions["set_num_threads"](threads)
            self._threads = threads
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_instance()

    def _new_instance(self) -> Any:
        out = ffi.new("void **")
        if status := self._functions["create"](out):
            self._fail(status)
        return ffi.gc(out[0], self._functions["destroy"])

    def _fail(self, status: int) -> None:
        message = last_error(self._functions["last_error"])
        if step := re.match(r"step (\d+)", message):
            name, ops, *_ = self._steps[int(step[1])]
            message = f"{ops[0]} {name!r}{message[step.end() :]}"
        raise _EXCEPTIONS.get(status, Error)(message)


class _OneProgram(_Library):
    FUNCTIONS = _Library.FUNCTIONS | {"run_list": "int (*)(void *, void **, double *)"}

    def __init__(self, path: Path, described: dict[str, Any]) -> None:
        super().__init__(path, described)
        self._allocations: list[Any] = [(port.shape, port.dtype) for port in self.outputs]
        self._run = self._functions["run_list"]

    def run(self, inputs: list[Any], seconds: Any = ffi.NULL) -> list[Any]:
        outputs = [np.empty(shape, dtype) for shape, dtype in self._allocations]
        instance = self._take_instance()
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


class _Tensors:
    """An array of NAME_tensor, whose members are set through flat views."""

    def __init__(self, count: int) -> None:
        self.words = ffi.new("int64_t[]", count * _TENSOR_WORDS)
        self.data = ffi.cast("void **", self.words)
        self.starts = range(0, count * _TENSOR_WORDS, _TENSOR_WORDS)
        self.shapes: list[Any] = [None] * count  # that have been set


class _AnyPrograms(_Library):
    FUNCTIONS = _Library.FUNCTIONS | {
        "begin": "int (*)(void *, int64_t *, int64_t *)",
        "finish": "int (*)(void *, int64_t *)",
        "watch": f"void (*)(void *, {_OBSERVER}, void *)",
    }

    def _new_instance(self) -> Any:
        return super()._new_instance(), _Tensors(len(self.inputs)), _Tensors(len(self.outputs))

    def run(self, inputs: list[Any], observer: Any = None) -> list[Any]:
        instance = model, given, wanted = self._take_instance()
        functions, outputs, pointers = self._functions, [], [*map(_pointer, inputs)]
        try:
            if observer:
                functions["watch"](model, observer, ffi.NULL)
            for index, at in enumerate(given.starts):
                given.data[at] = pointers[index]
                if (shape := inputs[index].shape) != given.shapes[index]:
                    given.words[at + 1 : at + 2 + len(shape)] = len(shape), *shape
                    given.shapes[index] = shape
            if status := functions["begin"](model, given.words, words := wanted.words):
                self._fail(status)
            for at, port in zip(wanted.starts, self.outputs):  # noqa: B905
                rank = words[at + 1] & 0xFF  # an int, and then padding
                outputs.append(array := np.empty(ffi.unpack(words + at + 2, rank), port.dtype))
                wanted.data[at] = _pointer(array)
            if status := functions["finish"](model, words):
                self._fail(status)
        finally:
            if observer:
                functions["watch"](model, ffi.NULL, ffi.NULL)
            self._idle.append(instance)
        return outputs

    def trace(self, inputs: list[Any]) -> list[Event]:
        events = []

        def observe(context: Any, step: int, seconds: float, sizes: Any) -> None:
            def filled(text: object) -> str:
                return re.sub(r"\{(\d+)\}", lambda found: str(sizes[int(found[1])]), str(text))

            name, ops, kind, tensors, flops = self._steps[step]
            events.append(Event(name, (*ops,), kind, filled(tensors), seconds, int(filled(flops))))

        self.run(inputs, ffi.callback(_OBSERVER, observe))
        return events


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
    if described.get("version") not in (ONE_PROGRAM, VERSION):
        raise Unsupported(
            f"{path} has version {described.get('version')!r}, and this Drupe reads up to {VERSION}"
        )
    return described


def _is_cut_short(elf: mmap.mmap) -> bool:
    """Its table of sections comes last. The loader would map what is missing, and crash."""
    offset, entry_bytes, count = struct.unpack_from("<40xQ10xHH", elf)
    return bool(offset + entry_bytes * count > len(elf))


def _open(path: Path, model: str, types: dict[str, str]) -> dict[str, Any]:
    """By a new name each time, since the loader would answer an old one with the old library."""
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, path.name)
        link.symlink_to(path.absolute())
        try:
            loaded = ctypes.CDLL(str(link))
            found = {name: loaded[f"{model}_{name}"] for name in types}
        except (OSError, AttributeError) as error:
            raise InvalidArgument(str(error).replace(str(link), str(path))) from None
    return {
        name: ffi.cast(types[name], ctypes.cast(function, ctypes.c_void_p).value)
        for name, function in found.items()
    }

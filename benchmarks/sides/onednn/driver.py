"""Loads a driver, and turns the primitives that it makes into contenders."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cffi

import drupe
from drupe._library import CLONE
from drupe.bench.cases import Array, Case, Contender, Tensors
from drupe.bench.sides import HOW_TO_GET_ONEDNN
from drupe.errors import Error, Unsupported

_SHARED_DECLARATIONS = """
typedef void *(*allocator)(size_t bytes);
typedef struct work work;
typedef const char *name;
typedef const int64_t *list;
const char *peer_error(void);
const char *peer_version(void);
void peer_set_threads(int count);
int peer_copy(work *, name tensor, void *array, name type, list strides, int into_peer);
int peer_run(work *);
int peer_same(const work *, const work *);
const char *peer_describe(const work *);
void peer_destroy(work *);
"""


class Driver:
    """The library that was made of NAME.cpp. It is loaded at its first use."""

    def __init__(self, name: str, declarations: str) -> None:
        self._name, self._declarations = name, declarations

    @property
    def path(self) -> Path:
        """The file's name holds the hash of its sources, so a stale one is never loaded."""
        prefix = Path(os.environ.get("DRUPE_ONEDNN") or f"{CLONE}/.peers/onednn").absolute()
        sources = (Path(__file__).with_name(name) for name in ("peer.hpp", f"{self._name}.cpp"))
        digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
        path = prefix / f"lib/libdrupe_peer_{self._name}.{digest}.so"
        if not path.is_file():
            raise Unsupported(
                f"{prefix} has no current driver for oneDNN's {self._name}: {HOW_TO_GET_ONEDNN}"
            )
        return path

    @cached_property
    def ffi(self) -> Any:
        ffi = cffi.FFI()
        ffi.cdef(_SHARED_DECLARATIONS + self._declarations)
        return ffi

    @cached_property
    def lib(self) -> Any:
        return self.ffi.dlopen(str(self.path))

    def work(self, function: str, *arguments: object) -> "Work":
        """Calls a function whose first parameter is the allocator."""
        return Work(self, function, arguments)

    def require(self, succeeded: int) -> None:
        if not succeeded:
            raise Error(f"oneDNN failed: {self.text(self.lib.peer_error())}")

    def text(self, pointer: Any) -> str:
        return bytes(self.ffi.string(pointer)).decode()


class Work:
    """Primitives and their tensors, which are allocated as Drupe's are."""

    def __init__(self, driver: Driver, function: str, arguments: Iterable[object]) -> None:
        self.driver, ffi, lib = driver, driver.ffi, driver.lib
        memories = self._memories = list[drupe.Memory]()

        def allocate(size: int) -> Any:
            memories.append(drupe.Memory(drupe.MemoryDesc((size // 4 + 1,), format="a")))
            return ffi.cast("void *", memories[-1].data.ctypes.data)

        handle = getattr(lib, function)(ffi.callback("allocator", allocate), *arguments)
        self.handle = ffi.gc(handle, lib.peer_destroy)
        self.label = driver.text(lib.peer_describe(handle)) if handle else ""

    def copy(self, name: str, array: Array, into_peer: bool) -> Array:
        data = self.driver.ffi.cast("void *", array.ctypes.data)
        strides = [stride // array.itemsize for stride in array.strides]
        tensor = name.encode(), data, array.dtype.name.encode(), strides
        self.driver.require(self.driver.lib.peer_copy(self.handle, *tensor, into_peer))
        return array

    def results(self, case: Case) -> Tensors:
        self.driver.require(self.driver.lib.peer_run(self.handle))
        outputs = case.tensors()[1].items()
        return {name: self.copy(name, case.empty(name, dims), False) for name, dims in outputs}

    def repeats(self, other: "Work") -> bool:
        return bool(self.driver.lib.peer_same(self.handle, other.handle))


def offered(case: Case, inputs: Tensors, works: Iterable[Work]) -> Iterator[Contender]:
    """Leaves out what oneDNN refused, repeats and, if there is a choice, its reference code."""
    distinct: list[Work] = []
    for work in works:
        if work.handle and not any(map(work.repeats, distinct)):
            distinct.append(work)
    distinct = [work for work in distinct if "ref:" not in work.label] or distinct[:1]
    for work in distinct:
        for name, array in inputs.items():
            work.copy(name, array, True)
        run = partial(work.driver.lib.peer_run, work.handle)
        yield Contender(work.label, run, partial(work.results, case))

"""Loads libdrupe.so, and turns its status codes into exceptions."""

import importlib
import os
from contextlib import suppress
from typing import Any

from ._forks import no_fork
from .errors import Error, InvalidArgument, Unsupported

# Strings, as importing pathlib would take longer than loading the library.
PREFIX = f"{os.path.dirname(__file__)}/_native"
LIBRARY = f"{PREFIX}/lib/libdrupe.so"
_TREE = os.path.abspath(f"{PREFIX}/../../..")
CLONE = _TREE if os.path.isdir(f"{_TREE}/gen/drupe_gen") else None  # None in an installed package


class NotBuilt(Error, ImportError):
    """The library is missing, stale or cannot be loaded."""


def _changed_sources() -> list[str]:
    """A clone's files that have changed since its library was built: see drupe_gen.provenance."""
    import json

    try:
        with open(f"{PREFIX}/sources.json", "rb") as file:
            record = json.load(file)["sources"]
    except (OSError, ValueError):
        return ["the record of its sources"]
    with suppress(OSError):
        for name, (stamp, _) in record.items():
            status = os.stat(f"{CLONE}/{name}")
            if stamp != [status.st_size, status.st_mtime_ns, status.st_ctime_ns]:
                break
        else:
            return []
    from pathlib import Path

    from drupe_gen import provenance

    return provenance.changed(Path(_TREE), record, Path(PREFIX))


def _load() -> tuple[Any, Any]:
    remedy = "Run `drupe gen` in a checkout, or install the package again with pip"
    if not (os.path.isfile(LIBRARY) and os.path.isfile(f"{PREFIX}/ffi.py")):
        raise NotBuilt(f"Drupe's library is not built: there is no {LIBRARY}. {remedy}")
    if CLONE and (changed := _changed_sources()):
        raise NotBuilt(
            f"Drupe's library is stale: {changed[0]} has changed since it was built. "
            f"Run `python -m drupe_gen`, or `drupe gen`, in {CLONE}"
        )
    declarations = importlib.import_module(f"{__package__}._native.ffi").ffi
    try:
        return declarations, declarations.dlopen(LIBRARY)
    except OSError as error:
        raise NotBuilt(f"{error}. {remedy}") from None


ffi, lib = _load()

_EXCEPTIONS: dict[int, type[Exception]] = {
    lib.DRUPE_INVALID_ARGUMENT: InvalidArgument,
    lib.DRUPE_UNSUPPORTED: Unsupported,
    lib.DRUPE_OUT_OF_MEMORY: MemoryError,
}


def check(status: int) -> None:
    """Raises what a failed call on this thread reported."""
    if status:
        raise _EXCEPTIONS.get(status, Error)(last_error())


def text_of(describe: Any, handle: Any) -> str:
    """The text of a C function that, like snprintf, fills a buffer and returns the full length."""
    buffer = ffi.new("char[]", describe(handle, ffi.NULL, 0) + 1)
    describe(handle, buffer, len(buffer))
    return str(ffi.string(buffer).decode())


def last_error(ask: Any = lib.drupe_last_error) -> str:
    """Why this thread's last call failed, in Python's words. A compiled model has its own `ask`."""
    with no_fork:
        from ._wording import in_python

    return in_python(ffi.string(ask()))

"""Loads libdrupe.so, and turns its status codes into exceptions."""

import importlib
from pathlib import Path
from typing import Any

from .errors import Error, InvalidArgument, Unsupported

PREFIX = Path(__file__).parent / "_native"
LIBRARY = PREFIX / "lib" / "libdrupe.so"


class NotBuilt(Error, ImportError):
    """The library is missing or cannot be loaded."""


def _load() -> tuple[Any, Any]:
    remedy = "Run `drupe gen` in a checkout, or install the package again with pip"
    if not (LIBRARY.is_file() and (PREFIX / "ffi.py").is_file()):
        raise NotBuilt(f"Drupe's library is not built: there is no {LIBRARY}. {remedy}")
    declarations = importlib.import_module(f"{__package__}._native.ffi").ffi
    try:
        return declarations, declarations.dlopen(str(LIBRARY))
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
        message = ffi.string(lib.drupe_last_error()).decode(errors="replace")
        raise _EXCEPTIONS.get(status, Error)(message)

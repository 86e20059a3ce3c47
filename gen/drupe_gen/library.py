"""Compiles the listings and the rendered driver into libdrupe.so, with its cffi declarations."""

import platform
import re
import shutil
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from .compiler import AS_ASSEMBLY, Objects, compiler, run_compiler
from .render import render

__all__ = ["C_FLAGS", "build_library", "compile_objects", "compiler", "run_compiler"]

C_FLAGS = (
    *("-std=gnu11", "-O2", "-fPIC", "-pthread", "-fvisibility=hidden", "-D_GNU_SOURCE"),
    *("-ffp-contract=off", "-Wall", "-Wextra", "-Wshadow"),
)


def compile_objects(
    root: Path, work: Path, flags: Sequence[str] = (), objects: Objects | None = None
) -> list[Path]:
    """Renders to `work/c`, and compiles what `objects`, by default the user's cache, lacks."""
    objects = objects or Objects.cached(work / "obj")
    sources = [path for path in render(root / "templates", work / "c") if path.suffix == ".c"]
    compiled = objects.compile(sources, [*C_FLAGS, *flags], [work / "c", work / "c/include"])
    if platform.machine() in ("x86_64", "AMD64"):
        compiled += objects.compile(sorted((root / "build").glob("*.S")), AS_ASSEMBLY)
    return compiled


def build_library(root: Path, work: Path, prefix: Path, flags: Sequence[str] = ()) -> Path:
    """Writes lib/libdrupe.so, include/drupe.h and the cffi module ffi.py under `prefix`."""
    objects = compile_objects(root, work, flags)
    library, header = prefix / "lib/libdrupe.so", prefix / "include/drupe.h"
    for path in (library, header):
        path.parent.mkdir(parents=True, exist_ok=True)
    # Linked aside and renamed, as a running process may have the old file mapped.
    fresh = library.with_suffix(".new")
    link = ("-shared", "-pthread", "-Wl,-soname,libdrupe.so", "-Wl,-z,noexecstack,-z,nodelete")
    run_compiler(*flags, *link, *objects, "-lm", "-ldl", "-o", fresh)
    fresh.replace(library)
    shutil.copyfile(work / "c/include/drupe.h", header)
    _write_ffi(header.read_text(encoding="utf-8"), prefix / "ffi.py")
    return library


def _write_ffi(header: str, path: Path) -> None:
    import cffi

    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header, flags=re.DOTALL)
    text = re.sub(r"^#(?!define \w+ \d+\b).*$", "", text, flags=re.MULTILINE)
    ffi = cffi.FFI()
    ffi.cdef(text.replace("DRUPE_API ", ""))
    ffi.set_source("ffi", None)
    with redirect_stdout(StringIO()):
        ffi.emit_python_code(str(path))

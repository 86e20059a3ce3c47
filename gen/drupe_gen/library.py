"""Compiles the listings and the rendered driver into libdrupe.so, with its cffi declarations."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from .errors import GenError
from .render import render

C_FLAGS = (
    *("-std=gnu11", "-O2", "-fPIC", "-pthread", "-fvisibility=hidden", "-D_GNU_SOURCE"),
    *("-ffp-contract=off", "-Wall", "-Wextra", "-Wshadow"),
)


def compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC") or "cc")
    if shutil.which(command[0]) is None:
        raise GenError(
            f"no C compiler: '{command[0]}' was not found. Install gcc or clang "
            "(on Debian, apt-get install build-essential), or name one in CC"
        )
    return command


def run_compiler(*arguments: str | Path) -> None:
    done = subprocess.run([*compiler(), *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise GenError(f"the C compiler failed:\n{done.stderr}")


def _with_includes(source: bytes, headers: dict[str, bytes]) -> bytes:
    """A source's text, and that of every header of the driver that it reaches."""
    texts, unseen = [source], dict(headers)
    for text in texts:
        for name in re.findall(rb'^#include "(.+?)"', text, flags=re.MULTILINE):
            if name.decode() in unseen:
                texts.append(unseen.pop(name.decode()))
    return b"".join(texts)


def compile_objects(root: Path, work: Path, flags: Sequence[str] = ()) -> list[Path]:
    """Renders to `work/c` and compiles to `work/obj`, skipping what has not changed."""
    rendered = render(root / "templates", work / "c")
    sources = [path for path in rendered if path.suffix == ".c"]
    if platform.machine() in ("x86_64", "AMD64"):
        sources += sorted((root / "build").glob("*.S"))
    options = [*C_FLAGS, *flags, f"-I{work / 'c'}", f"-I{work / 'c/include'}"]
    common = " ".join([*compiler(), *C_FLAGS, *flags]).encode()
    headers = {
        path.relative_to(work / "c").as_posix().removeprefix("include/"): path.read_bytes()
        for path in rendered
        if path.suffix == ".h"
    }
    folder = work / "obj"
    folder.mkdir(parents=True, exist_ok=True)

    def compile_one(source: Path) -> Path:
        key = hashlib.sha256(common + _with_includes(source.read_bytes(), headers)).hexdigest()[:16]
        target = folder / f"{source.stem}.{key}.o"
        if not target.exists():
            # Listings are plain assembly: the C preprocessor would misread their comments.
            language = ["-x", "assembler"] if source.suffix == ".S" else options
            run_compiler(*language, "-c", source, "-o", target)
        return target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, sources))
    for stale in set(folder.iterdir()) - set(objects):
        stale.unlink()
    return objects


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

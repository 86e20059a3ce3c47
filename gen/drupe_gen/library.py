"""Compiles the listings and the rendered driver into libdrupe, with its cffi declarations."""

import json
import platform
import re
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from io import StringIO
from pathlib import Path

from . import SONAME
from .compiler import AS_ASSEMBLY, Objects, compiler, link, run_compiler
from .errors import GenError
from .render import render

__all__ = ["C_FLAGS", "build_library", "compile_objects", "compiler", "run_compiler"]

_IS_X86 = platform.machine() in ("x86_64", "AMD64")
# The public header, and then what only Drupe's own Python calls.
_DECLARED = ("include/drupe.h", "ops/conv/algorithms.h", "model/format.h", "model/executor.h")
C_FLAGS = (
    *("-std=gnu11", "-O2", "-fPIC", "-pthread", "-fvisibility=hidden", "-D_GNU_SOURCE"),
    *("-ffp-contract=off", "-Wall", "-Wextra", "-Wshadow"),
    *(("-fcf-protection=full",) if _IS_X86 else ()),
)


def compile_objects(
    root: Path, work: Path, flags: Sequence[str] = (), objects: Objects | None = None
) -> list[Path]:
    """Renders to `work/c`, and compiles what `objects`, by default the user's cache, lacks."""
    objects = objects or Objects.cached(work / "obj")
    sources = [path for path in render(root / "templates", work / "c") if path.suffix == ".c"]
    compiled = objects.compile(sources, [*C_FLAGS, *flags], [work / "c", work / "c/include"])
    if _IS_X86:
        compiled += objects.compile(sorted((root / "build").glob("*.S")), AS_ASSEMBLY)
    return compiled


def build_library(
    root: Path, work: Path, prefix: Path, flags: Sequence[str] = (), objects: Objects | None = None
) -> Path:
    """Writes lib/libdrupe.{so,a}, include/drupe.h and the cffi module ffi.py under `prefix`."""
    compiled = compile_objects(root, work, flags, objects)
    library, header = prefix / "lib/libdrupe.so", prefix / "include/drupe.h"
    for path in (library, header):
        path.parent.mkdir(parents=True, exist_ok=True)
    # Each is made aside and renamed, as a running process may have the old file mapped.
    with tempfile.TemporaryDirectory(dir=prefix) as name:
        aside = Path(name)
        options = (
            "-shared",
            "-pthread",
            f"-Wl,-soname,{SONAME},-z,noexecstack,-z,nodelete,-z,defs",
        )
        link(*flags, *options, *compiled, "-lm", "-ldl", "-o", aside / SONAME)
        _archive(compiled, aside / "libdrupe.a")
        (aside / library.name).symlink_to(SONAME)
        for file in (SONAME, "libdrupe.a", library.name):
            (aside / file).replace(library.parent / file)
    texts = [(work / "c" / name).read_text(encoding="utf-8") for name in _DECLARED]
    declared, record = "".join(texts), prefix / "ffi.h"
    with suppress(OSError):
        if record.read_text(encoding="utf-8") == declared and (prefix / "ffi.py").is_file():
            return library
    _write_ffi(declared, prefix / "ffi.py")
    header.write_text(texts[0], encoding="utf-8")
    record.write_text(declared, encoding="utf-8")
    return library


def _archive(objects: Sequence[Path], target: Path) -> None:
    """One object with only the public symbols global, so that no name clashes with a program's."""
    merged = target.with_name("drupe.o")
    run_compiler("-r", "-nostdlib", *objects, "-o", merged)
    for command in (["objcopy", "--localize-hidden", merged], ["ar", "rcsD", target, merged]):
        try:
            subprocess.run(list(map(str, command)), check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise GenError(f"making libdrupe.a needs binutils: {error}") from None


def write_compile_commands(root: Path) -> None:
    """build/compile_commands.json, for editors: it names the files under templates/ themselves."""
    checker = "gen/drupe_gen/checker"
    includes = [f"-I{folder}" for folder in ("templates", "build/c", "build/c/include")]
    flags = {
        "templates": includes,
        "tests/driver": includes,
        checker: [*includes, f"-I{checker}/program"],
    }
    start = [*compiler(), *C_FLAGS]
    commands = [
        {"directory": str(root), "file": str(path), "arguments": [*start, *more, "-c", str(path)]}
        for folder, more in flags.items()
        for path in sorted((root / folder).rglob("*.c"))
    ]
    (root / "build/compile_commands.json").write_text(json.dumps(commands, indent=1) + "\n")


def _write_ffi(header: str, path: Path) -> None:
    import cffi

    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header, flags=re.DOTALL)
    text = re.sub(r"^#(?!define \w+ \d+\b).*$", "", text, flags=re.MULTILINE)
    ffi = cffi.FFI()
    ffi.cdef(text.replace("DRUPE_API ", ""))
    ffi.set_source("ffi", None)
    with redirect_stdout(StringIO()):
        ffi.emit_python_code(str(path))

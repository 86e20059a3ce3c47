"""LIBXSMM 1.17 or 2, whose JIT is the yardstick for kernels that are compiled for one shape."""

import os
import re
from pathlib import Path

from ...errors import Unsupported


def prefix() -> Path:
    for folder in map(Path, filter(None, (os.environ.get("DRUPE_LIBXSMM"), "/usr/local", "/usr"))):
        if (folder / "include/libxsmm_version.h").is_file():
            return folder
    raise Unsupported(
        "this benchmark needs LIBXSMM: install Debian's libxsmm-dev, "
        "or name the folder with its include/ and lib/ in DRUPE_LIBXSMM"
    )


def flags() -> list[str]:
    """For the compiler, after the sources."""
    lib = prefix() / "lib"
    no_blas = ["-lxsmmnoblas"] if (lib / "libxsmmnoblas.a").is_file() else []
    found = [f"-I{prefix()}/include", f"-L{lib}", f"-Wl,-rpath,{lib}"]
    return [*found, "-lxsmm", *no_blas, "-pthread", "-lm", "-ldl"]


def prepare(threads: int) -> str:
    text = (prefix() / "include/libxsmm_version.h").read_text(encoding="utf-8")
    return ".".join(re.findall(r"VERSION_(?:MAJOR|MINOR) (\d+)", text))

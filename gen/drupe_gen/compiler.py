"""Runs the C compiler, and keeps its objects under a hash of all that went into them."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from .cache import cache_folder
from .catalog import FAMILIES, MODULES
from .errors import GenError

# Listings are plain assembly: the C preprocessor would misread their comments.
AS_ASSEMBLY = ("-x", "assembler")

_INCLUDE = re.compile(rb'^\s*#\s*include\s*"(.+?)"', re.MULTILINE)
_MOST_LINES = 60  # of the compiler's complaints
_UNUSED_SECONDS = 7 * 24 * 3600


def compiler() -> list[str]:
    """CC may have several words, as in "ccache gcc"."""
    try:
        command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise GenError(f"CC cannot be split into words: {error}") from None
    if shutil.which(command[0]) is None:
        raise GenError(
            f"no C compiler: '{command[0]}' was not found. Install gcc or clang "
            "(on Debian, apt-get install build-essential), or name one in CC"
        )
    return command


def run_compiler(*arguments: str | Path) -> None:
    command = [*compiler(), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.splitlines()
        lines[_MOST_LINES:] = ["..."] if len(lines) > _MOST_LINES else []
        raise GenError("\n".join(["the C compiler failed:", *lines]))


def link(*arguments: str | Path) -> None:
    """As run_compiler. If a family has no twin, it says what to write."""
    try:
        run_compiler(*arguments)
    except GenError as error:
        missing = re.search(r"undefined (?:reference to|symbol:?) \W?(\w+)_twin\b", str(error))
        family = next((f for f in FAMILIES if missing and f.name == missing[1]), None)
        if family is None:
            raise
        indices = "".join(f", int {index}" for index in family.table)
        raise GenError(
            f"the family {family.name} has no portable twin. Write "
            f"void {family.name}_twin(const {family.args.name} *args, int lanes{indices}) "
            f"in templates/twins/{MODULES[family.name].rpartition('.')[2]}.c"
        ) from None


@cache
def _version(*command: str) -> bytes:
    return subprocess.run([*command, "--version"], capture_output=True).stdout


def own_flags(command: Sequence[str]) -> list[str]:
    """Unlike gcc, clang warns of a member's initializer that leaves its last fields zero."""
    return ["-Wno-missing-field-initializers"] if b"clang" in _version(*command) else []


class Objects:
    """A folder of objects. Any number of processes may use it at once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    @classmethod
    def cached(cls, fallback: Path) -> "Objects":
        """Those in the user's cache, or in `fallback` if that cannot be written."""
        with suppress(OSError):
            objects = cls(cache_folder() / "objects")
            if os.access(objects.folder, os.W_OK):
                objects._drop_unused()
                return objects
        return cls(fallback)

    def compile(
        self, sources: Sequence[Path], flags: Sequence[str], includes: Sequence[Path] = ()
    ) -> list[Path]:
        """An object for each source. Only those that the folder lacks are compiled."""
        command = compiler()
        # An object that was made with warnings as errors serves a build without.
        recipes = [
            _version(*command) + "\0".join([*command, *flags, *more]).encode()
            for more in (["-Werror"], [])
        ]
        is_debug = any(flag.startswith("-g") for flag in flags)  # then objects hold their paths
        options = [*flags, *own_flags(command), *(f"-I{folder}" for folder in includes)]

        def compile_one(source: Path) -> Path:
            inputs = bytes(source) if is_debug else b""
            for text in _with_includes(source, includes):
                inputs += hashlib.sha256(text).digest()
            for recipe in recipes:
                key = hashlib.sha256(recipe + inputs).hexdigest()[:20]
                target = self.folder / f"{source.stem}.{key}.o"
                with suppress(OSError):
                    os.utime(target)
                    return target
            with tempfile.TemporaryDirectory(dir=self.folder) as aside:
                run_compiler(*options, "-c", source, "-o", Path(aside, "new.o"))
                return Path(aside, "new.o").replace(target)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(compile_one, sources))

    def _drop_unused(self) -> None:
        stamp, now = self.folder / "swept", time.time()
        if stamp.exists() and now - stamp.stat().st_mtime < _UNUSED_SECONDS / 7:
            return
        stamp.touch()
        for path in self.folder.glob("*.o"):
            with suppress(OSError):
                if now - path.stat().st_mtime > _UNUSED_SECONDS:
                    path.unlink()


def _with_includes(source: Path, includes: Sequence[Path]) -> list[bytes]:
    """A source's text, and that of every file that it reaches by `#include "..."`."""
    paths, texts = [source], []
    for path in paths:
        text = path.read_bytes()
        texts.append(text)
        for name in map(os.fsdecode, _INCLUDE.findall(text)):
            places = (os.path.join(folder, name) for folder in (path.parent, *includes))
            found = next(filter(os.path.isfile, places), None)
            if found and (header := Path(os.path.normpath(found))) not in paths:
                paths.append(header)
    return texts

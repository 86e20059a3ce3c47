"""build/manifest.json: hashes of each listing, and of the sources that it was generated from.

They tell which listings are stale without running the generator, so without PeachPy.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

FILE = "manifest.json"
VERSION = 2

_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*\)|.*)", re.MULTILINE)
_VERSION_1_SOURCES = ("api.py", "isa.py", "model.py", "listings.py", "families/*.py", "emit/*.py")


@dataclass(frozen=True)
class Entry:
    sources: str
    text: str


@dataclass(frozen=True)
class Manifest:
    source_hash: str  # of the whole generator
    listings: dict[str, list[str]] = field(default_factory=dict)  # each file's kernels
    hashes: dict[str, Entry] = field(default_factory=dict)  # version 1 has none
    version: int = VERSION

    @classmethod
    def read(cls, build: Path) -> "Manifest | None":
        """None if it is missing or unreadable."""
        try:
            data = json.loads((build / FILE).read_bytes())
            hashes = {file: Entry(**entry) for file, entry in data.get("hashes", {}).items()}
            version = data.get("version", VERSION)
            return cls(str(data["source_hash"]), data.get("listings", {}), hashes, version)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def text(self) -> str:
        return json.dumps({"version": self.version, **vars(self)}, indent=1, default=vars) + "\n"

    def is_from(self, package: Path) -> bool:
        """Whether the generator in that folder is the one that wrote it."""
        if self.version == 1:
            paths = (path for pattern in _VERSION_1_SOURCES for path in package.glob(pattern))
            return self.source_hash == Sources(package).hash(paths)
        return self.source_hash == Sources(package).whole_hash()


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Sources:
    """A generator's modules. They are read, and never imported."""

    def __init__(self, package: Path = _PACKAGE) -> None:
        self._package = package
        self._texts: dict[Path, str] = {}
        self._imports: dict[Path, set[Path]] = {}

    def reached_from(self, modules: Iterable[str]) -> set[Path]:
        """The files of modules such as "families.gemm", and of all that they import."""
        found = list({path for module in modules for path in self._files(module.split("."))})
        for path in found:
            if path not in self._imports:
                self._imports[path] = set(self._imported_by(path))
            found += self._imports[path].difference(found)
        return set(found)

    def hash(self, paths: Iterable[Path]) -> str:
        digest = hashlib.sha256()
        for path in sorted(paths):
            digest.update(path.relative_to(self._package).as_posix().encode())
            digest.update(self._text(path).encode())
        return digest.hexdigest()

    def whole_hash(self) -> str:
        """Of all that decides any listing."""
        paths = [*self._package.glob("families/*.py"), *self._package.glob("emit/**/*.py")]
        names = (path.relative_to(self._package).with_suffix("").parts for path in paths)
        return self.hash(self.reached_from(["listings", *map(".".join, names)]))

    def _text(self, path: Path) -> str:
        if path not in self._texts:
            self._texts[path] = path.read_text(encoding="utf-8-sig")  # the same with CRLF
        return self._texts[path]

    def _files(self, parts: list[str]) -> Iterator[Path]:
        """What importing a module runs: each package on the way, and the module."""
        for depth in range(len(parts) + 1):
            stem = self._package.joinpath(*parts[:depth])
            candidates = [stem / "__init__.py", *([stem.with_suffix(".py")] if depth else [])]
            yield from (path for path in candidates if path.is_file())

    def _imported_by(self, path: Path) -> Iterator[Path]:
        here = [__package__, *path.relative_to(self._package).parent.parts]
        for origin, names in _IMPORT.findall(self._text(path)):
            dots = len(origin) - len(origin.lstrip("."))
            start = here[: len(here) + 1 - dots] if dots else []
            for name in re.findall(r"[\w.]+|\*", names):  # any of them may be a module
                first, *rest = [*start, *filter(None, f"{origin}.{name}".split("."))] or [""]
                if first == __package__:
                    yield from self._files(rest)

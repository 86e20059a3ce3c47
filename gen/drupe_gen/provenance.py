"""Records which sources a clone's library was built from, so that a stale one is never run.

`import drupe` compares only the stamps, in drupe/_library.py. It comes here if one differs.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

Record = dict[str, Any]  # for each file and folder, by its path in the tree: [stamp, hash]

FILE = "sources.json"
_VERSION = 1
_SUFFIXES = (".c", ".h", ".j2", ".S", ".py")


def record_of(root: Path, generator: Iterable[Path]) -> Record:
    """Records those modules, the listings and the templates. A folder's entry shows a new file."""
    templates = [path for path in (root / "templates").rglob("*") if _counts(root, path)]
    folders = (root / name for name in ("templates", "build", "gen/drupe_gen/families"))
    paths = (*generator, *root.glob("build/*.S"), *templates, *folders)
    return {str(path.relative_to(root)): [_stamp(path), _hash(root, path)] for path in paths}


def write(record: Record, prefix: Path) -> None:
    aside = prefix / f"{FILE}.{os.getpid()}"
    aside.write_text(json.dumps({"version": _VERSION, "sources": record}), encoding="utf-8")
    aside.replace(prefix / FILE)


def changed(root: Path, record: Record, prefix: Path) -> list[str]:
    """The paths whose contents are not as recorded. If there are none, it renews the stamps."""
    found, renewed = [], {}
    for name, (stamp, digest) in record.items():
        try:
            renewed[name] = [_stamp(root / name), digest]
            if renewed[name][0] != stamp and _hash(root, root / name) != digest:
                found.append(name)
        except OSError:
            found.append(name)
    if not found:
        with suppress(OSError):  # a clone that is read-only just stays slower to import
            write(renewed, prefix)
    return found


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _hash(root: Path, path: Path) -> str:
    if path.is_dir():
        data = b"/".join(sorted(os.fsencode(p.name) for p in path.iterdir() if _counts(root, p)))
    else:
        data = path.read_bytes()
    return hashlib.sha256(data).hexdigest()[:16]


def _counts(root: Path, path: Path) -> bool:
    """Whether it is a source, or a folder of templates. Editors leave other files about."""
    is_folder = path.is_dir() and path.is_relative_to(root / "templates")
    return not path.name.startswith(".") and (is_folder or path.suffix in _SUFFIXES)

"""The user's cache: compiled objects, and the tools that the user asked Drupe to fetch."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import GenError


def cache_folder() -> Path:
    """DRUPE_CACHE, or `drupe` under XDG_CACHE_HOME or ~/.cache. It may not exist yet."""
    if named := os.environ.get("DRUPE_CACHE"):
        return Path(named).absolute()
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base, "drupe").absolute()


def peachpy_folder() -> Path:
    return cache_folder() / "peachpy-257881e"


@contextmanager
def installing(target: Path) -> Iterator[Path]:
    """An empty folder to fill, which becomes `target` whole or not at all."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        work = tempfile.TemporaryDirectory(dir=target.parent)
    except OSError as error:
        raise GenError(
            f"cannot write to {target.parent}: {error.strerror}. Name a folder in DRUPE_CACHE"
        ) from None
    with work:
        fresh = Path(work.name, "new")
        fresh.mkdir()
        yield fresh
        if not target.exists():  # or another process was quicker
            fresh.rename(target)

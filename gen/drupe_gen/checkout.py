"""Regenerating and building a source tree."""

from collections.abc import Sequence
from pathlib import Path

from . import listings
from .errors import GenError
from .library import build_library

NATIVE = "runtime/drupe/_native"


def find_root() -> Path:
    """The source tree that this package runs from."""
    root = Path(__file__).resolve().parents[2]
    if not (root / "templates/base").is_dir():
        raise GenError(
            "this Drupe is an installed copy, which cannot be regenerated: "
            "in a clone, run scripts/setup and then .venv/bin/drupe gen"
        )
    return root


def stale_files(root: Path) -> list[str]:
    """The files of `build/` that are not what the generator emits."""
    return listings.differences(root / "build", listings.generate())


def regenerate(root: Path) -> list[str]:
    """Runs the generator, and returns the files of `build/` that changed."""
    return listings.write(root / "build", listings.generate())


def refresh(root: Path) -> None:
    """Runs the generator if it has changed. Otherwise PeachPy is not needed."""
    if listings.is_stale(root / "build"):
        regenerate(root)


def build(root: Path, flags: Sequence[str] = ()) -> Path:
    """Builds the library where the tree's own `drupe` package looks for it."""
    return build_library(root, root / "build", root / NATIVE, flags)

"""Regenerating and building a source tree."""

from collections.abc import Sequence
from pathlib import Path

from . import listings, provenance
from .emit import has_peachpy, require_peachpy
from .errors import GenError
from .library import build_library, write_compile_commands
from .manifest import Sources

NATIVE = "runtime/drupe/_native"

_MOST_NAMED = 6
_PACKAGE = Path(__file__).resolve().parent


def find_root() -> Path:
    """The source tree that this package runs from."""
    root = _PACKAGE.parents[1]
    if not (root / "templates/base").is_dir():
        raise GenError(
            "this Drupe is an installed copy, which cannot be regenerated: "
            "in a clone, run scripts/setup and then .venv/bin/drupe gen"
        )
    return root


def shipped_root() -> Path:
    """The folder with this Drupe's templates/ and build/, whether it is installed or a clone."""
    installed = _PACKAGE.parent / "drupe/_native"
    return installed if (installed / "build").is_dir() else find_root()


def stale_files(root: Path) -> list[str]:
    """The files of `build/` that are not what the generator emits."""
    return listings.differences(root / "build", listings.generate())


def regenerate(root: Path) -> list[str]:
    """Runs the whole generator, and returns the files of `build/` that changed."""
    return listings.write(root / "build", listings.generate())


def refresh(root: Path) -> list[str]:
    """Regenerates the listings that were edited, or whose sources were. Only that needs PeachPy."""
    build = root / "build"
    if not has_peachpy() and (stale := listings.stale(build)):
        files = ", ".join(stale[:_MOST_NAMED]) + ", ..." * (len(stale) > _MOST_NAMED)
        require_peachpy(
            f"listings in build/, or their sources, were edited ({files}). Regenerating"
        )
    return listings.write(build, listings.generate(reusing=build))


def build(root: Path, flags: Sequence[str] = ()) -> Path:
    """Builds the library where the tree's own `drupe` package looks for it."""
    write_compile_commands(root)
    # Recorded first: a source that is edited meanwhile must leave the library stale.
    record = provenance.record_of(root, _modules(root))
    if listings.stale(root / "build"):
        raise GenError("the generator or a listing was edited during the build: run it again")
    library = build_library(root, root / "build", root / NATIVE, flags)
    provenance.write(record, root / NATIVE)
    return library


def _modules(root: Path) -> set[Path]:
    """The generator's files that decide what is in the library."""
    package = root / "gen/drupe_gen"
    found = (*package.glob("families/*.py"), *package.glob("emit/**/*.py"))
    names = (".".join(path.relative_to(package).with_suffix("").parts) for path in found)
    return Sources(package).reached_from(["listings", "library", *names])

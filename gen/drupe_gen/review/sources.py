"""Fetches listings and templates from a folder, a git revision or the working tree."""

import glob
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from .. import manifest
from ..errors import GenError
from ..manifest import Manifest
from .listing import Routine, decode_text, read_listings

GENERATOR = "gen/drupe_gen"
WORKING_TREE = "working tree"
_LONGEST_TEXT = 1 << 20
_REGENERATE = """\
import pathlib, sys
from drupe_gen import errors, listings
build = pathlib.Path("build")
reuse = [build] if listings.generate.__code__.co_argcount else []  # release 0.1 emits all
try:
    listings.write(build, listings.generate(*reuse))
except errors.GenError as error:
    sys.exit(str(error))
"""


@dataclass(frozen=True)
class Snapshot:
    """One side of a comparison."""

    name: str
    place: str  # goes before a listing's name in messages
    listings: dict[str, str]
    templates: dict[str, str]
    root: Path  # the folder above the listings
    commit: str | None = None
    notes: tuple[str, ...] = ()
    text_folder: str = "templates/"  # goes before the name of one of `templates`

    @property
    def source(self) -> str | None:
        """What `--from` calls it. The working tree is the default."""
        return None if self.name == WORKING_TREE else self.name

    @cached_property
    def routines(self) -> dict[str, Routine]:
        routines = read_listings(self.listings, self.place) if self.listings else {}
        if not routines:
            found = "no kernels in its listings" if self.listings else "no listings (*.S)"
            raise GenError(f"{self.place.rstrip('/')} has {found}")
        return routines

    def generator(self) -> dict[str, str]:
        """The sources of its own generator, if it has one."""
        if self.commit:
            return _git_files(self.root, self.commit, GENERATOR)
        return _read_files(self.root / GENERATOR, "**/*.py")

    def write_generator(self, package: Path) -> bool:
        """Copies those sources to a folder, and says whether there are any."""
        sources = self.generator()
        for name, text in sources.items():
            path = package / name
            if path.resolve().is_relative_to(package.resolve()):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8")
        return bool(sources)

    def is_stale(self) -> bool:
        """Whether it is a revision whose generator changed after its listings were written."""
        if not self.commit:
            return False
        with tempfile.TemporaryDirectory() as name:
            folder, stored = Path(name), f"{self.commit}:./build/{manifest.FILE}"
            (folder / manifest.FILE).write_bytes(_git(self.root, "cat-file", "blob", stored) or b"")
            recorded, package = Manifest.read(folder), folder / "drupe_gen"
            return bool(
                recorded and self.write_generator(package) and not recorded.is_from(package)
            )

    def definition(self, function: str) -> str | None:
        """The file and line of a generator function, given by its dotted name."""
        *modules, name = function.split(".")
        file = "/".join(modules[1:]) + ".py"
        own = self.generator()
        # An installed copy's listings come from the generator that was installed with them.
        is_installed = not own and self.root.name == "_native"
        folder = Path(__file__).parents[1] if is_installed else GENERATOR
        source = (_read_files(Path(folder), "**/*.py") if is_installed else own).get(file, "")
        match = re.search(rf"^def {re.escape(name)}\(", source, re.MULTILINE)
        line = source.count("\n", 0, match.start()) + 1 if match else None
        return f"{folder}/{file}:{line}" if line else None


def load(name: str) -> Snapshot:
    """A listing or a folder of them, a compiled model, a checkout, or a git revision."""
    if name.endswith(".S") and os.path.isfile(name):
        path = Path(name)
        files = _read_files(path.parent, glob.escape(path.name))
        return Snapshot(name, f"{path.parent}/", files, {}, path.resolve())
    is_folder = bool(name) and os.path.isdir(name)
    if is_folder and _has_listings(Path(name, "kernels")) and Path(name, "Makefile").is_file():
        return _compiled_model(Path(name), name)
    if is_folder and any(_has_listings(folder) for folder in (Path(name), Path(name, "build"))):
        return from_folder(Path(name) if _has_listings(Path(name)) else Path(name, "build"), name)
    root = find_root() or Path.cwd()
    commit = _git(root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    if commit is not None:
        revision = commit.decode().strip()
        files = _git_files(root, revision, "build")
        found = {file: text for file, text in files.items() if PurePosixPath(file).suffix == ".S"}
        found = {file: text for file, text in found.items() if "/" not in file}
        templates = _git_files(root, revision, "templates")
        return Snapshot(name, f"{name}:build/", found, templates, root, revision)
    if is_folder:
        raise GenError(f"the folder {name!r} has no listings (*.S)")
    if _git(root, "rev-parse", "--git-dir") is None:
        raise GenError(f"{name!r} is not a folder, and there is no git repository here")
    raise GenError(f"{name!r} is neither a folder nor a git revision")


def from_folder(folder: Path, name: str, notes: tuple[str, ...] = ()) -> Snapshot:
    root = folder.resolve().parent
    templates = folder / "templates" if (folder / "templates").is_dir() else root / "templates"
    files = _read_files(folder, "*.S"), _read_files(templates, "**/*")
    return Snapshot(name, f"{folder}/", *files, root, notes=notes)


def _compiled_model(folder: Path, name: str) -> Snapshot:
    """What `drupe compile` wrote. Its C stands for the templates; of the weights, a checksum."""
    others = {}
    for path in folder.rglob("*"):
        place = path.relative_to(folder)
        is_listing = place.match("kernels/*.S")
        is_built = path.suffix in (".o", ".d", ".a", ".so") or place.parts[0] in ("build", ".git")
        if path.is_file() and not is_listing and not is_built:
            content = path.read_bytes()
            if b"\0" in content or len(content) > _LONGEST_TEXT:
                content = f"{len(content)} bytes, {hashlib.sha256(content).hexdigest()}".encode()
            others[_printable(place.as_posix())] = decode_text(content)
    listings = _read_files(folder / "kernels", "*.S")
    return Snapshot(name, f"{folder}/kernels/", listings, others, folder.resolve(), text_folder="")


def working_tree() -> Snapshot:
    """The listings of the checkout that we are in, regenerated first if its generator changed."""
    root = find_root() or Path.cwd()
    build, notes = Path(os.path.relpath(root / "build")), []
    if (root / GENERATOR).is_dir():
        recorded = Manifest.read(build) if _has_listings(build) else Manifest("none")
        if recorded is None:
            notes.append(f"{build / manifest.FILE} is unreadable: the listings may be stale.")
        elif not recorded.is_from(root / GENERATOR):
            _regenerate(root)
            notes.append("The generator had changed, so the listings were regenerated.")
    return from_folder(build, WORKING_TREE, tuple(notes))


def find_root() -> Path | None:
    """The nearest folder, from here upwards, with listings or a generator; else git's top."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        is_top = os.path.exists(folder / ".git")
        if is_top or _has_listings(folder / "build") or os.path.isdir(folder / GENERATOR):
            return folder
    return None


def run_generator(folder: Path, script: str, cwd: Path) -> subprocess.CompletedProcess[str]:
    """Runs Python with the drupe_gen in `folder`, which need not be the one that is running."""
    setup = f"import sys; sys.path.insert(0, {str(folder)!r}); sys.dont_write_bytecode = True\n"
    command = [sys.executable, "-c", setup + script]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def _regenerate(root: Path) -> None:
    done = run_generator((root / GENERATOR).parent, _REGENERATE, root)
    if done.returncode:
        reason = (done.stderr.strip().splitlines() or ["the generator was killed"])[-1]
        raise GenError(
            f"the generator has changed, and regenerating build/ failed: {reason}. "
            "To read the listings as they are, name that folder"
        )


def _has_listings(folder: Path) -> bool:
    return os.path.isdir(folder) and any(folder.glob("*.S"))


def _read_files(folder: Path, pattern: str) -> dict[str, str]:
    paths: Iterable[Path] = folder.glob(pattern)
    try:
        return {
            _printable(path.relative_to(folder).as_posix()): decode_text(path.read_bytes())
            for path in paths
            if path.is_file() and not path.name.startswith(".")
        }
    except OSError as error:
        raise GenError(f"cannot read {error.filename}: {error.strerror}") from None


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _git(root: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
    try:
        done = subprocess.run(["git", *arguments], cwd=root, input=stdin, capture_output=True)
    except FileNotFoundError:
        return None
    return None if done.returncode else done.stdout


def _git_files(root: Path, commit: str, folder: str) -> dict[str, str]:
    """A folder's files, straight from git's store: no checkout, so no filter or hook runs."""
    blobs = {}
    for entry in (_git(root, "ls-tree", "-rz", commit, "--", f"{folder}/") or b"").split(b"\0"):
        details, _, path = entry.decode(errors="replace").partition("\t")
        if details.startswith("100") and not PurePosixPath(path).name.startswith("."):
            blobs[path.removeprefix(f"{folder}/")] = details.split()[2]
    stream = _git(root, "cat-file", "--batch", stdin="\n".join(blobs.values()).encode()) or b""
    files, position = {}, 0
    for path in blobs:
        start = stream.find(b"\n", position) + 1
        size = stream[position:start].rpartition(b" ")[2].strip()
        if not size.isdigit():
            raise GenError(f"git cannot read {folder}/{path} of {commit[:12]}")
        files[path] = decode_text(stream[start : start + int(size)])
        position = start + int(size) + 1
    return files

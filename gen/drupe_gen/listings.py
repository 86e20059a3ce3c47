"""Runs the emitters, and keeps `build/` in step with them."""

import multiprocessing
import os
import re
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import manifest
from .catalog import FAMILIES, MODULES
from .emit import assembly_file, emit_kernel, require_peachpy
from .isa import ISAS
from .manifest import Entry, Manifest, Sources, text_hash
from .model import Family, Kernel

__all__ = ["assembly_file", "emit_kernel", "require_peachpy"]


@dataclass(frozen=True)
class _Listing:
    family: Family
    kernels: list[Kernel]

    def source_hash(self, sources: Sources) -> str:
        emitter = f"emit.kernels.{self.family.emitter.rpartition('.')[0]}"
        return sources.hash(sources.reached_from([MODULES[self.family.name], emitter]))


@cache
def _listings() -> dict[str, _Listing]:
    return {
        f"{family.name}_{isa.name}.S": _Listing(family, kernels)
        for family in FAMILIES
        for isa in ISAS
        if (kernels := list(family.kernels(isa)))
    }


def _emit(file: str) -> str:
    listing = _listings()[file]
    return assembly_file(emit_kernel(listing.family, kernel) for kernel in listing.kernels)


def _emit_all(files: Sequence[str]) -> list[str]:
    if files:
        require_peachpy()
    workers = min(len(os.sched_getaffinity(0)), len(files) // 4, 8)
    if workers < 2 or threading.active_count() > 1:
        return [_emit(file) for file in files]
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        return list(pool.map(_emit, files))


def up_to_date(build: Path, files: Collection[str] | None = None) -> dict[str, str]:
    """The texts of those listings that the generator, as it is now, wrote and nobody edited."""
    recorded, sources = Manifest.read(build), Sources()
    found = {}
    for file, listing in _listings().items():
        if recorded and (files is None or file in files) and (text := _read(build / file)):
            is_fresh = recorded.hashes.get(file) == Entry(
                listing.source_hash(sources), text_hash(text)
            )
            found.update({file: text} if is_fresh else {})
    return found


def stale(build: Path) -> list[str]:
    """The listings that only running the generator can mend."""
    return sorted(_listings().keys() - up_to_date(build).keys())


def generate(reusing: Path | None = None) -> dict[str, str]:
    """The text of every committed file of `build/`, by name.

    What is up to date in the folder `reusing` is not emitted again.
    """
    sources, listings = Sources(), _listings()
    # Hashed first: a source that is edited meanwhile must leave its listings stale.
    whole, hashes = sources.whole_hash(), {f: it.source_hash(sources) for f, it in listings.items()}
    texts = up_to_date(reusing) if reusing else {}
    missing = [file for file in listings if file not in texts]
    texts.update(zip(missing, _emit_all(missing), strict=True))
    record = Manifest(
        whole,
        {file: [kernel.name for kernel in it.kernels] for file, it in listings.items()},
        {file: Entry(hashes[file], text_hash(texts[file])) for file in listings},
    )
    return {**texts, manifest.FILE: record.text()}


def kernel_text(listing: str, name: str) -> str:
    """One kernel of a generated listing, as `emit_kernel` gave it."""
    pattern = rf"^# {name}, emitted by .*?(?=^# \w+, emitted by |^\.section \.note|\Z)"
    found = re.search(pattern, listing, re.MULTILINE | re.DOTALL)
    return found[0].rstrip() + "\n" if found else ""


def differences(build: Path, files: dict[str, str]) -> list[str]:
    """The names of the files in `build` that are missing, left over or not as in `files`."""
    names = sorted({*files, *(path.name for path in build.glob("*.S"))})
    return [name for name in names if _read(build / name) != files.get(name)]


def write(build: Path, files: dict[str, str]) -> list[str]:
    """Makes `build` hold `files`, and returns the names that changed."""
    build.mkdir(parents=True, exist_ok=True)
    changed = differences(build, files)
    for name in changed:
        if name in files:
            (build / name).write_text(files[name], encoding="utf-8")
        else:
            (build / name).unlink()
    return changed


def _read(path: Path) -> str | None:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else None

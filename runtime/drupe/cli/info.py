"""`drupe info`."""

import argparse
import os

from .. import __version__, settings
from .._library import LIBRARY, ffi


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def _size(size: int) -> str:
    return f"{size / 2**20:.3g} MiB" if size >= 2**20 else f"{size // 1024} KiB"


def run(args: argparse.Namespace) -> int:
    info = settings.machine_info()
    rows = {
        "version": __version__,
        "cpu": ffi.string(info.cpu).decode(errors="replace"),
        "caches": f"L1 {_size(info.l1)}, L2 {_size(info.l2)}, L3 {_size(info.l3)}",
        "instruction set": settings.isa(),
        "features": ", ".join(sorted(settings.features())) or "none",
        "threads": settings.get_num_threads(),
        "kernels": info.kernels,
        "library": f"{LIBRARY} ({_size(os.path.getsize(LIBRARY))})",
    }
    for name, value in rows.items():
        print(f"{name + ':':17}{value}")
    return 0

"""The files that commands write."""

import os
from pathlib import Path

from ..errors import InvalidArgument


def check_writable(path: Path) -> None:
    """To call before the work, which a mistake in the path would waste."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InvalidArgument(f"cannot write {path}: name a file in a folder that you can write")

"""oneDNN, through the drivers that scripts/install-onednn compiles from the .cpp files here.

That script also copies this package to oneDNN's folder, where an installed Drupe finds it.
"""

import os

from .cases import CONV, contenders

__all__ = ["contenders", "environment", "prepare"]


def prepare(threads: int) -> str:
    CONV.lib.peer_set_threads(threads)  # any driver would do
    return CONV.text(CONV.lib.peer_version())


def environment() -> dict[str, str]:
    """For the measuring process: oneDNN needs its own C++ library, not the one that NumPy loads."""
    own = CONV.path.with_name("libstdc++.so.6")
    preloaded = f"{own} {os.environ.get('LD_PRELOAD', '')}".strip()
    return {"LD_PRELOAD": preloaded} if own.exists() else {}

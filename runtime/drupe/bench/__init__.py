"""What `drupe bench` and `drupe tune` are made of. None of it is public.

Each of `kinds` lists cases, and turns one into something to run on Drupe or on a peer, with help
from `sides`; `modes` turns a model into a whole program. `harness` checks and times those, in a
process that `runner` sets up. `records` holds the results, which `report` and `plot` show.

A clone has more kinds and sides in benchmarks/, which only Drupe's developers need.
"""

import os

from .. import __version__
from .._library import CLONE


def extra_folders(package: str) -> list[str]:
    """Where more modules of "kinds" or "sides" are, to add to that package's `__path__`.

    Away from a clone, scripts/install-onednn has left oneDNN's side beside oneDNN.
    """
    if CLONE:
        return [f"{CLONE}/benchmarks/{package}"]
    prefix = os.environ.get("DRUPE_ONEDNN")
    return [os.path.abspath(f"{prefix}/drupe-{__version__}/{package}")] if prefix else []

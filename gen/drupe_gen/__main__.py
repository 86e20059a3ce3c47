"""`python -m drupe_gen`: regenerates and builds the checkout that holds this package."""

import sys
from pathlib import Path

from . import listings
from .errors import GenError
from .library import build_library

root = Path(__file__).parents[2]
try:
    if listings.is_stale(root / "build"):
        listings.write(root / "build", listings.generate())
    build_library(root, root / "build", root / "runtime/drupe/_native", ["-Werror"])
except GenError as error:
    sys.exit(str(error))

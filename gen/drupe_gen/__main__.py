"""`python -m drupe_gen`: the quick rebuild while editing, with warnings as errors."""

import sys

from . import checkout
from .errors import GenError

try:
    root = checkout.find_root()
    checkout.refresh(root)
    checkout.build(root, ["-Werror"])
except GenError as error:
    sys.exit(str(error))

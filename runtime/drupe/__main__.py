"""`python -m drupe`: the same program as `drupe`."""

import sys

from .cli import main

sys.exit(main())

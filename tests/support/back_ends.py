"""The back ends that tests run on, and the way to choose one."""

import os
from contextlib import contextmanager
from unittest import mock

from drupe import settings

BACK_ENDS = {
    "portable": {"DRUPE_ISA": "portable"},
    "portable512": {"DRUPE_ISA": "portable", "DRUPE_TEST_TILES": "avx512"},
    "avx2": {"DRUPE_ISA": "avx2"},
    "avx512": {"DRUPE_ISA": "avx512"},
}


@contextmanager
def environment(**variables):
    """Runs the library with these DRUPE_* variables."""
    try:
        with mock.patch.dict(os.environ, variables):
            settings.reload()
            yield
    finally:
        settings.reload()

"""The back ends that tests run on and the machines that they plan for, and how to choose one."""

import os
from contextlib import contextmanager
from unittest import mock

import pytest

from drupe import settings

BACK_ENDS = {
    "portable": {"DRUPE_ISA": "portable"},
    "portable512": {"DRUPE_ISA": "portable", "DRUPE_TEST_TILES": "avx512"},
    "avx2": {"DRUPE_ISA": "avx2"},
    "avx512": {"DRUPE_ISA": "avx512"},
}

# For DRUPE_TEST_MACHINE: KB of L1, L2 and L3, then AMD's family in hex, or 0 for Intel.
MACHINES = {
    "zen1": "32,512,8192,17",
    "zen3": "32,512,32768,19",
    "zen5": "48,1024,32768,1a",
    "haswell": "32,256,8192,0",
    "icelake": "48,1280,55296,0",
}


def require_back_end(name):
    """Skips the test unless this CPU has it."""
    with environment(**BACK_ENDS[name]):
        if settings.isa() != BACK_ENDS[name]["DRUPE_ISA"]:
            pytest.skip(f"this CPU has no {name}")


@contextmanager
def environment(**variables):
    """Runs the library with these DRUPE_* variables."""
    try:
        with mock.patch.dict(os.environ, variables):
            settings.reload()
            yield
    finally:
        settings.reload()

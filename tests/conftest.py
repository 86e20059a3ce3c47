"""Fixtures that choose the back end, and the settings of the property tests."""

import os

import hypothesis
import pytest

import drupe
from drupe import settings
from drupe._library import ffi, lib
from support.back_ends import BACK_ENDS, environment

_COMMON = {"deadline": None, "suppress_health_check": list(hypothesis.HealthCheck)}
hypothesis.settings.register_profile(
    "quick", max_examples=25, derandomize=True, database=None, **_COMMON
)
hypothesis.settings.register_profile("thorough", max_examples=2000, **_COMMON)
hypothesis.settings.load_profile("quick")  # or run pytest --hypothesis-profile thorough

# Drupe starts no more threads than there are CPUs; a test that asks for seven should get seven.
os.environ["DRUPE_TEST_CPUS"] = "256"


@pytest.fixture(params=BACK_ENDS)
def isa(request):
    """Runs a test on each back end, and gives what `drupe.isa()` is there."""
    variables = BACK_ENDS[request.param]
    with environment(**variables):
        if drupe.isa() != variables["DRUPE_ISA"]:
            pytest.skip(f"this CPU has no {request.param}")
        yield drupe.isa()


@pytest.fixture(autouse=True)
def _own_settings(request):
    """Starts each test from the defaults. Only PyTorch's tests run on its threads."""
    if "torch" in request.path.name:
        lib.drupe_use_openmp(ffi.NULL)
    else:
        lib.drupe_set_thread_pool(ffi.NULL)
    settings.reload()

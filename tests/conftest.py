"""Fixtures that choose the back end and the machine, and the settings of the property tests."""

import os

import hypothesis
import pytest

import drupe
from drupe import settings
from drupe._library import ffi, lib
from support.back_ends import BACK_ENDS, MACHINES, environment, require_back_end

_COMMON = {"deadline": None, "suppress_health_check": list(hypothesis.HealthCheck)}
hypothesis.settings.register_profile(
    "quick", max_examples=25, derandomize=True, database=None, **_COMMON
)
_EXAMPLES = int(os.environ.get("DRUPE_TEST_EXAMPLES", "2000"))
hypothesis.settings.register_profile("thorough", max_examples=_EXAMPLES, **_COMMON)
hypothesis.settings.load_profile("quick")  # or run pytest --hypothesis-profile thorough

# Drupe starts no more threads than there are CPUs; a test that asks for seven should get seven.
os.environ["DRUPE_TEST_CPUS"] = "256"
# No test depends on the host's caches. Set it empty to plan for them all the same.
os.environ.setdefault("DRUPE_TEST_MACHINE", MACHINES["zen1"])


@pytest.fixture(params=BACK_ENDS)
def isa(request):
    """Runs a test on each back end, and gives what `drupe.isa()` is there."""
    require_back_end(request.param)
    with environment(**BACK_ENDS[request.param]):
        yield drupe.isa()


@pytest.fixture(params=MACHINES)
def machine(request):
    """Runs a test with each made-up machine's caches, and gives its name."""
    with environment(DRUPE_TEST_MACHINE=MACHINES[request.param]):
        yield request.param


@pytest.fixture(autouse=True)
def _own_settings(request):
    """Starts each test from the defaults. Only PyTorch's tests run on its threads."""
    if "torch" in request.path.name:
        lib.drupe_use_openmp(ffi.NULL)
    else:
        lib.drupe_set_thread_pool(ffi.NULL)
    settings.reload()

"""The C driver under AddressSanitizer and UBSan, and on emulated older CPUs."""

import platform
import shutil
from pathlib import Path

import pytest

from drupe._library import PREFIX
from support import driver_program
from support.back_ends import BACK_ENDS, MACHINES, require_back_end


@pytest.fixture(scope="module")
def sanitized():
    return [driver_program.build("address")]


# The sanitizers do not see into assembly, but the twins make the same accesses.
@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(
    ("test", "count"),
    [
        ("conv", 100),
        ("training", 10),
        ("post_ops", 100),
        ("transposed", 40),
        ("int16", 10),
        ("lstm", 50),
        ("gru", 40),
        ("operators", 100),
    ],
)
def test_random_primitives(sanitized, back_end, test, count):
    require_back_end(back_end)
    variables, each = BACK_ENDS[back_end], count // len(MACHINES)
    for index, machine in enumerate(MACHINES.values()):
        first = 1000 * list(BACK_ENDS).index(back_end) + index * each
        printed = driver_program.run(
            sanitized, test, each, first, **variables, DRUPE_TEST_MACHINE=machine
        )
        assert printed == f"{test} passed on {variables['DRUPE_ISA']}\n"


@pytest.mark.parametrize(
    ("test", "count"),
    [
        ("misuse", 1),
        ("absurd_shapes", 20000),
        ("absurd_operators", 10000),
        ("tags", 20000),
        ("tuning", 5000),
        ("threads", 2),
        ("late_workers", 4),
        ("backoff", 1),
        ("callers", 3),
        ("host_pool", 5),
        ("fork", 1),
        ("float_mode", 1),
        ("no_memory", 1),
        ("no_threads", 1),
    ],
)
def test_hard_cases(sanitized, test, count):
    machine = (
        {"DRUPE_TEST_MACHINE": MACHINES["zen3"]} if test == "absurd_shapes" else {}
    )  # for int16
    assert "passed" in driver_program.run(sanitized, test, count, **machine)


@pytest.mark.parametrize(
    ("test", "seed"),
    [
        ("lstm", 5497),  # one channel, copied backwards in time
        ("lstm", 777346),
        ("absurd_shapes", 102726),  # a huge stride over huge pixels
    ],
)
def test_what_fuzzing_found(sanitized, test, seed):
    assert "passed" in driver_program.run(sanitized, test, 1, seed)


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    qemu = shutil.which("qemu-x86_64") or shutil.which("qemu-x86_64-static")
    if not qemu or platform.machine() != "x86_64":
        pytest.skip("needs qemu-x86_64, which scripts/setup --all gets on Debian")
    program = driver_program.build_against(Path(PREFIX), tmp_path_factory.mktemp("emulated"))
    return lambda cpu: [qemu, "-cpu", cpu, program]


@pytest.mark.parametrize(
    ("cpu", "expected"),
    [
        ("Nehalem", "portable"),
        ("SandyBridge", "portable"),  # AVX without AVX2
        ("Haswell,-xsave", "portable"),  # as under an OS that does not save ymm registers
        ("Haswell", "avx2"),
        ("EPYC", "avx2"),
    ],
)
def test_older_cpus(emulated, cpu, expected):
    for test in ("conv", "post_ops", "lstm"):
        printed = driver_program.run(emulated(cpu), test, 3, DRUPE_ISA="avx512")
        assert printed == f"{test} passed on {expected}\n"

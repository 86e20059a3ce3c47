"""Which CPUs the process's threads run on, and whether they are running.

A scheduler may wake a worker on its caller's CPU and leave it there for many milliseconds. That
would be timed as the library's fault, so the caller keeps one core and all workers get the others.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter, sleep

AGAINST_VARIABLE = "DRUPE_BENCH_AGAINST"  # the path of another build
LONGEST_PAUSE = 0.5  # seconds
# OpenMP places its threads itself, as it may end and start them at any call.
OPENMP_ENVIRONMENT = {"OMP_PROC_BIND": "close", "OMP_PLACES": "cores"}

CPUS = os.sched_getaffinity(0)


@contextmanager
def pinned(threads: int) -> Iterator[None]:
    """Enter it after the libraries have counted the CPUs.

    A lone thread is left free to move, unless it takes turns with another build's process: two
    cores of a virtual machine can differ in speed by half.
    """
    before = os.sched_getaffinity(0)  # one core already, if OpenMP is loaded
    core = {min(CPUS)} if before == CPUS else before
    os.sched_setaffinity(0, core if threads > 1 or AGAINST_VARIABLE in os.environ else CPUS)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
        for thread in _other_threads() if before == CPUS else ():
            with suppress(OSError):  # it has ended
                os.sched_setaffinity(thread, CPUS)


def keep_workers_apart() -> int:
    """Moves threads off a pinned caller's core, which new ones inherit. Returns how many."""
    own, moved = os.sched_getaffinity(0), 0
    for thread in _other_threads() if CPUS - own else ():
        with suppress(OSError):
            if os.sched_getaffinity(thread) & own:
                os.sched_setaffinity(thread, CPUS - own)
                moved += 1
    return moved


def wait_for_idle_threads() -> None:
    """Pauses until the pool that ran last has stopped spinning, however long it spins."""
    end = perf_counter() + LONGEST_PAUSE
    while another_thread_runs() and perf_counter() < end:
        sleep(0.0003)


def another_thread_runs() -> bool:
    for thread in _other_threads():
        with suppress(OSError):
            status = Path(f"/proc/self/task/{thread}/stat").read_bytes()
            if status.rpartition(b") ")[2].startswith(b"R"):
                return True
    return False


def _other_threads() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task"))) - {threading.get_native_id()}

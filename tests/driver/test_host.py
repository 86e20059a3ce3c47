"""Drupe leaves the process that it runs in as it was. tests/driver/host.c tries the same from C."""

import ctypes.util
import os
import sys
import textwrap

import numpy as np
import pytest

import drupe
from drupe_gen.library import compiler
from support.programs import python, run

needs_gomp = pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs libgomp")

PRELUDE = """
import ctypes, os, resource, signal, threading, time
from pathlib import Path

x, w = np.ones((2, 32, 24, 24), np.float32), np.ones((32, 32, 3, 3), np.float32)

def works():
    return bool((drupe.conv(x, w) == 288).all())

def workers():
    tasks = Path("/proc/self/task").iterdir()
    return [task for task in tasks if (task / "comm").read_text() == "drupe\\n"]

def status(field, task=Path("/proc/self")):
    return (task / "status").read_text().split(field + ":")[1].split()[0]

def child_works():
    child = os.fork()
    if not child:
        signal.alarm(60)
        os._exit(0 if works() and workers() else 1)
    return os.waitpid(child, 0)[1] == 0
"""


def in_a_new_process(code, **variables):
    printed = python(PRELUDE + textwrap.dedent(code), DRUPE_NUM_THREADS=4, **variables).stdout
    if printed.startswith("skip"):
        pytest.skip(printed)


def test_idle_workers_sleep_and_take_no_signals():
    in_a_new_process("""
        drupe.conv(x[:1, :, :3, :3], w[:1])
        assert not workers()  # a small problem stays on its caller
        assert works() and len(workers()) == 3
        deadline = time.monotonic() + 30
        while any(status("State", task) != "S" for task in workers()):
            assert time.monotonic() < deadline
        switches = lambda: [status("voluntary_ctxt_switches", task) for task in workers()]
        time.sleep(0.05)
        before = switches()
        time.sleep(0.1)
        assert switches() == before
        assert all(int(status("SigBlk", task), 16) >> signal.SIGINT - 1 & 1 for task in workers())
        assert int(status("SigBlk"), 16) == 0
        assert works()
    """)


def test_starts_no_more_threads_than_cpus():
    code = """
        drupe.set_num_threads(1024)
        assert works() and len(workers()) < len(os.sched_getaffinity(0))
    """
    in_a_new_process(code, DRUPE_TEST_CPUS=None)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_a_worker_leaves_its_callers_cpu_and_keeps_its_mask():
    in_a_new_process("""
        drupe.set_num_threads(2)
        assert works()
        [task] = workers()
        here, there = sorted(os.sched_getaffinity(0))[:2]
        worker, both = int(task.name), {here, there}
        os.sched_setaffinity(0, {there})
        rival = os.fork()  # so that the scheduler has no reason of its own to move the worker
        if not rival:
            signal.alarm(20)
            while True:
                pass
        os.sched_setaffinity(0, {here})
        moves = 0
        try:
            for pause in [0, 0.002] * 20:
                os.sched_setaffinity(worker, {here})
                assert works() and works() and os.sched_getaffinity(worker) == {here}
                os.sched_setaffinity(worker, both)
                time.sleep(pause)
                assert works()
                moves += int((task / "stat").read_text().split()[38]) == there
                assert (os.sched_getaffinity(0), os.sched_getaffinity(worker)) == ({here}, both)
        finally:
            os.kill(rival, signal.SIGKILL)
        assert moves >= 5, moves  # the scheduler may move it back
    """)


def test_forks_and_exits_during_a_call():
    in_a_new_process("""
        def forever():
            while works():
                pass
        threading.Thread(target=forever, daemon=True).start()
        assert all(child_works() for _ in range(10))
    """)


@needs_gomp
def test_runs_on_the_hosts_openmp_threads():
    in_a_new_process("""
        from drupe._library import ffi, lib
        assert lib.drupe_use_openmp(ffi.NULL) == lib.DRUPE_UNSUPPORTED
        gomp = ctypes.CDLL("libgomp.so.1")
        assert lib.drupe_use_openmp(ffi.NULL) == lib.DRUPE_OK
        gomp.omp_set_num_threads(3)
        assert drupe.get_num_threads() == 3
        assert works() and not workers() and status("Threads") == "3"
        assert child_works()  # on its own threads, as libgomp would hang
        drupe.set_num_threads(2)
        assert gomp.omp_get_max_threads() == 2
    """)


@needs_gomp
def test_keeps_the_size_of_openmps_team():
    in_a_new_process(
        """
        from drupe._library import ffi, lib
        ctypes.CDLL("libgomp.so.1")
        assert lib.drupe_use_openmp(ffi.NULL) == lib.DRUPE_OK and works()
        team = set(os.listdir("/proc/self/task"))
        for width in range(3, 25):  # each is worth another count of threads
            assert (drupe.conv(x[:1, :, :5, :width], w) == 288).all() and works()
        assert set(os.listdir("/proc/self/task")) == team and len(team) == 12
    """,
        OMP_NUM_THREADS=12,
        OMP_WAIT_POLICY="passive",
    )


@needs_gomp
def test_a_preloaded_openmp_comes_before_a_librarys_own(tmp_path):
    source, preloaded = tmp_path / "other.c", tmp_path / "libother.so"
    source.write_text("""
        void GOMP_parallel(void (*region)(void *), void *data) { region(data); }
        int omp_get_thread_num(void) { return 0; }
        int omp_get_num_threads(void) { return 1; }
        int omp_get_max_threads(void) { return 77; }
        void omp_set_num_threads(int count) {}
    """)
    run(*compiler(), "-shared", "-fPIC", source, "-o", preloaded)
    code = """
        from drupe._library import lib
        ctypes.CDLL("libgomp.so.1")
        assert lib.drupe_use_openmp(b"libgomp.so.1") == lib.DRUPE_OK
        assert drupe.get_num_threads() == 77 and works()
    """
    in_a_new_process(code, LD_PRELOAD=preloaded)


@needs_gomp
@pytest.mark.parametrize("parent_used_openmp", [True, False])
def test_a_child_that_was_forked_before_drupe_was_loaded(parent_used_openmp):
    before = f"""
        import ctypes, os, signal
        if {parent_used_openmp}:
            region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: None)
            ctypes.CDLL("libgomp.so.1").GOMP_parallel(region, None, 0, 0)
        if child := os.fork():
            os._exit(os.waitpid(child, 0)[1] != 0)
        signal.alarm(60)
        import numpy as np, drupe
    """
    after = f"""
        from drupe._library import ffi, lib
        ctypes.CDLL("libgomp.so.1")
        assert lib.drupe_use_openmp(ffi.NULL) == lib.DRUPE_OK
        assert works() and bool(workers()) == {parent_used_openmp}
    """
    code = textwrap.dedent(before) + PRELUDE + textwrap.dedent(after)
    run(sys.executable, "-c", code, OMP_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1)


def test_runs_where_memory_cannot_be_made_executable():
    in_a_new_process("""
        PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
        if ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (PR_SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0))):
            print("skip: this kernel has no PR_SET_MDWE")
        else:  # a new interpreter, which inherits the policy, so that loading is under it too
            import sys
            code = "import drupe, numpy; x = numpy.ones((9, 99, 9), 'f'); drupe.conv(x, x)"
            os.execv(sys.executable, [sys.executable, "-c", code])
    """)


def test_under_a_memory_cap():
    in_a_new_process("""
        drupe.set_num_threads(1)
        assert works()
        size = int(status("VmSize")) << 10
        resource.setrlimit(resource.RLIMIT_AS, (size + (5 << 20), resource.RLIM_INFINITY))
        for _ in range(100):
            try:
                drupe.conv(x, w, padding=500)
                raise SystemExit("a result of 256 MB was allocated")
            except MemoryError:
                pass
        assert (int(status("VmSize")) << 10) - size < 2 << 20
        drupe.set_num_threads(64)  # there is no room for their stacks
        try:
            assert works() and len(workers()) < 3
        except MemoryError:  # nor perhaps for their scratch
            pass
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        assert works()
    """)


def test_a_threads_scratch_ends_with_it():
    in_a_new_process(
        """
        def size_after(count):
            for _ in range(count):
                thread = threading.Thread(target=works)
                thread.start()
                thread.join()
                while Path(f"/proc/self/task/{thread.native_id}").exists():  # it is still ending
                    time.sleep(0.0001)
            return int(status("VmSize"))
        before = size_after(5)
        assert size_after(200) - before < 20 << 10  # KiB; a new stack may be mapped
    """,
        MALLOC_ARENA_MAX=1,
    )


def test_many_shapes_leave_memory_flat():
    """DRUPE_TEST_SHAPES=100000 takes five times as long."""
    in_a_new_process("""
        flat = np.ones(10_000, np.float32)
        def resident_after(numbers):
            for n in numbers:
                a, b, c = n % 50 + 1, n // 50 % 50 + 1, n // 2500 + 1
                drupe.conv(flat[: a * b].reshape(1, a, b), flat[: c * a].reshape(c, a, 1))
            return int(status("VmRSS"))
        count = int(os.environ.get("DRUPE_TEST_SHAPES", 20_000))
        before = resident_after(range(5_000))
        assert resident_after(range(5_000, count)) - before < 2 << 10  # KiB
    """)


def test_denormals_are_zero_inside_a_call_only(isa):
    tiny = np.full((1, 1, 1), 1e-40, np.float32)
    assert drupe.conv(np.full((1, 1, 40), 1e30, np.float32), tiny).max() == 0
    assert (tiny * np.float32(1e30)).item() > 0

"""The instruction set, the thread count and the verbose log."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import drupe
from drupe import settings
from drupe._library import lib
from support.back_ends import MACHINES, environment
from support.programs import python

CPUS = len(os.sched_getaffinity(0))


def test_picks_the_best_instruction_set():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    best = "avx512" if "avx512vl" in flags else "avx2" if {"avx2", "fma"} <= flags else "portable"
    for value in ("", "avx512", " AVX512\r\n"):
        with environment(DRUPE_ISA=value):
            assert drupe.isa() == best
    with environment(DRUPE_ISA="Portable"):
        assert drupe.isa() == "portable"


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def caches(**variables):
    with environment(**{"DRUPE_TEST_MACHINE": "", **variables}):
        info = settings.machine_info()
    return [size // 1024 for size in (info.l1, info.l2, info.l3)]


def test_caches_are_those_of_the_first_core_wherever_drupe_starts(tmp_path):
    listed = [("Data", 1, 40), ("Instruction", 1, 64), ("Unified", 2, 768), ("Unified", 3, 5000)]
    for index, (kind, level, size) in enumerate(listed):
        files = {"type": f"{kind}\n", "level": f"{level}\n", "size": f"{size}K\n"}
        write_files(tmp_path / f"sys/devices/system/cpu/cpu0/cache/index{index}", files)
    assert caches(DRUPE_TEST_ROOT=str(tmp_path)) == [40, 768, 5000]
    assert caches(DRUPE_TEST_MACHINE=MACHINES["zen5"]) == [48, 1024, 32768]


def test_without_sysfs_the_core_is_asked(tmp_path):
    folders = list(Path("/sys/devices/system/cpu").glob("cpu*/cache/index2"))
    if not folders or drupe.isa() == "portable":
        pytest.skip("no cache sizes to compare with")
    l2 = caches(DRUPE_TEST_ROOT=str(tmp_path))[1]
    assert f"{l2}K\n" in {(folder / "size").read_text() for folder in folders}


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("DRUPE_ISA", "sse", "portable, avx2 or avx512"),
        ("DRUPE_ISA", "é" * 5000, "portable, avx2 or avx512"),
        ("DRUPE_NUM_THREADS", "0", "from 1 to 1024"),
        ("DRUPE_NUM_THREADS", "2x", "from 1 to 1024"),
        ("DRUPE_NUM_THREADS", "9" * 30, "from 1 to 1024"),
        ("DRUPE_VERBOSE", "loud", "whole number"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_variable_is_an_error(name, value, words, monkeypatch):
    monkeypatch.setenv(name, value)
    ones = np.ones((1, 1, 1), np.float32)
    for call in (settings.reload, drupe.isa, drupe.get_num_threads, lambda: drupe.conv(ones, ones)):
        with pytest.raises(drupe.InvalidArgument, match=f"{name}.*{words}"):
            call()


def test_thread_count():
    with environment(DRUPE_NUM_THREADS=" 5 "):
        assert drupe.get_num_threads() == 5
        drupe.set_num_threads(np.int64(3))
        for bad in (0, -1, 1025, 2**32 + 1, 2.0, "2", None, True):
            with pytest.raises(drupe.InvalidArgument, match="thread count"):
                drupe.set_num_threads(bad)
        assert drupe.get_num_threads() == 3


def test_a_limit_holds_for_its_own_thread():
    drupe.set_num_threads(5)
    assert lib.drupe_limit_threads(2) == 0
    with ThreadPoolExecutor(1) as other:
        counts = drupe.get_num_threads(), other.submit(drupe.get_num_threads).result()
    assert (lib.drupe_limit_threads(9), drupe.get_num_threads()) == (2, 5)
    assert lib.drupe_limit_threads(0) == 9
    assert counts == (2, 5)


def test_default_follows_the_affinity_mask():
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(drupe.get_num_threads())
    """
    assert python(code, DRUPE_NUM_THREADS=None).stdout == "1\n"


V1 = "3:cpuset:/other\n2:cpu,cpuacct:/a/b\n"
V1_PERIOD = {"cpu,cpuacct/a/b/cpu.cfs_period_us": "100000"}
ONE_CPU = {"cpu,cpuacct/a/b/cpu.cfs_quota_us": "100000", **V1_PERIOD}
MOUNTS = r"""
20 1 0:20 / /sys rw - sysfs sysfs rw
21 20 0:21 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw
22 21 0:22 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
23 21 0:23 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpuacct,cpu
24 21 0:21 /pod /sys/fs/cgroup/some\040where rw - cgroup2 cgroup2 rw
"""


@pytest.mark.skipif(CPUS < 2, reason="needs two CPUs")
@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "max 100000"}, CPUS),
        ("0::/\n", {"cpu.max": "50000 100000"}, 1),
        ("0::/\n", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b\n", {"a/b/cpu.max": "max 100000", "a/cpu.max": "100000 100000"}, 1),
        ("0::/a/b\n", {"a/c/cpu.max": "100000 100000"}, CPUS),
        ("0::/path/on/the/host\n", {"cpu.max": "100000 100000"}, 1),
        ("0::/pod/a\n", {"some where/a/cpu.max": "100000 100000"}, 1),
        (V1, ONE_CPU, 1),
        ("2:cpuacct,cpu:/a/b\n", ONE_CPU, 1),
        ("2:cpuset:/a/b\n", ONE_CPU, CPUS),
        (V1, {"cpu,cpuacct/a/b/cpu.cfs_quota_us": "-1", **V1_PERIOD}, CPUS),
        ("\n::\nnonsense", {"cpu.max": "1 0"}, CPUS),
    ],
)
def test_default_follows_the_cgroup_quota(groups, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    write_files(tmp_path, {**files, "proc/self/cgroup": groups, "proc/self/mountinfo": MOUNTS})
    with environment(DRUPE_TEST_ROOT=str(tmp_path), DRUPE_NUM_THREADS=""):
        assert drupe.get_num_threads() == expected


def test_verbose_prints_a_line_for_each_creation_and_execution(capfd):
    x, w = np.ones((1, 3, 9), np.float32), np.ones((5, 3, 2), np.float32)
    drupe.conv(x, w)
    assert capfd.readouterr().err == ""
    with environment(DRUPE_VERBOSE="1"):
        drupe.conv(x, w)
        drupe.conv(x, w)
    line = rf"^drupe: (\w+) conv_forward .*\(1, 3, 9\).*{drupe.isa()}.* ms$"
    assert re.findall(line, capfd.readouterr().err, re.M) == ["create", "execute", "execute"]

"""Runs suites in a process of their own, whose environment puts the peers on equal terms."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from getpass import getuser
from itertools import groupby
from tempfile import TemporaryDirectory, gettempdir
from timeit import repeat

from tqdm import tqdm

import drupe

from .. import settings
from .._library import check, ffi, lib
from . import placement, sides
from .cases import Case, Target
from .harness import measure
from .records import Result, Run
from .sides.own import memcpy
from .worker import Worker

# What holds oneDNN, and PyTorch with the oneDNN and MKL inside it, to Drupe's instruction set.
_ISA_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY", "MKL_ENABLE_INSTRUCTIONS")
_ISA_CAPS = {"portable": ("SSE41", "default", "SSE4_2"), "avx2": ("AVX2", "avx2", "AVX2")}


@dataclass(frozen=True)
class Job:
    """What a Run is measured from."""

    suite: str
    cases: Sequence[Case]
    peer: str | None
    threads: int
    seconds: float
    target: Target = (None, None)


def run_jobs(jobs: Sequence[Job], progress: bool, other_build: str = "") -> Iterator[Run]:
    total = sum(len(job.cases) for job in jobs)
    with tqdm(total=total, unit="case", leave=False, disable=None if progress else True) as bar:
        # drupe.torch moves Drupe to PyTorch's threads, so models share no process with the rest.
        for (peer, models), group in groupby(jobs, lambda j: (j.peer, j.cases[0].uses_pytorch)):
            environment = {**os.environ, **_environment(peer, other_build)}
            with (
                TemporaryDirectory() as scratch,  # the worker is killed, so it cannot tidy up
                closing(
                    Worker(sys.executable, __name__, environment | {"TMPDIR": scratch})
                ) as worker,
            ):
                call = worker.call
                call("_settle", [peer, "torch" if models else None])
                for job in group:
                    run = call("_start", job)
                    for case in job.cases:
                        bar.set_description(f"{job.suite}, {case.name}")
                        run.results.append(call("_measure", case, peer, job.threads, job.seconds))
                        bar.update()
                    run.peak_gflops = max(run.peak_gflops, call("_peak_gflops", job.threads))
                    with bar.external_write_mode():
                        yield run


def cpu_name() -> str:
    return str(ffi.string(settings.machine_info().cpu).decode(errors="replace"))


def _environment(peer: str | None, other_build: str) -> dict[str, str]:
    isa = drupe.isa()
    environment = dict(zip(_ISA_VARIABLES, _ISA_CAPS.get(isa, ()), strict=False))
    if isa == "avx2" and "vnni" in drupe.features():
        environment["ONEDNN_MAX_CPU_ISA"] = "AVX2_VNNI"
    if isa == "avx512" and "vnni" not in drupe.features():
        environment["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE"
    environment |= placement.OPENMP_ENVIRONMENT
    environment["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's pool would spin after every check
    environment[placement.AGAINST_VARIABLE] = other_build
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    if peer == "torch" and "TORCHINDUCTOR_CACHE_DIR" not in os.environ:
        # Where it would be if the worker had no TMPDIR of its own: compiling takes minutes.
        environment["TORCHINDUCTOR_CACHE_DIR"] = f"{gettempdir()}/torchinductor_{getuser()}"
    if peer == "onednn":
        environment |= sides.load(peer).environment()
    return environment


def _settle(peers: Sequence[str | None]) -> None:
    """Lets every library count the CPUs, before any thread is pinned."""
    threads = drupe.get_num_threads()
    for peer in filter(None, peers):
        sides.prepare(peer, threads)


def _measure(case: Case, peer: str | None, threads: int, seconds: float) -> Result:
    with placement.pinned(threads):
        return measure(case, peer, threads, seconds)


def _start(job: Job) -> Run:
    """A run with no results yet."""
    machine = (cpu_name(), drupe.isa(), job.threads, drupe.__version__)
    l2 = settings.machine_info().l2
    near, far = (job.threads * _copy_gbytes(size) for size in (l2 // 4, l2 * 4))
    run = Run(job.suite, *machine, _peak_gflops(job.threads), near, far)
    if job.peer:
        run.peer, run.peer_version = job.peer, sides.prepare(job.peer, job.threads)
        run.target_mean, run.target_worst = job.target
    return run


def _peak_gflops(threads: int) -> float:
    """Measured before and after each run, as a shared machine's peak comes and goes."""
    drupe.set_num_threads(threads)
    peak = ffi.new("double *")
    with placement.pinned(threads):
        placement.keep_workers_apart()
        check(lib.drupe_measure_peak(peak))
        if placement.keep_workers_apart():  # that call started them
            check(lib.drupe_measure_peak(peak))
    return float(peak[0])


@cache
def _copy_gbytes(size: int) -> float:
    """The gigabytes a second that memcpy reads and writes."""
    seconds = min(repeat(memcpy(size), number=1, repeat=20))
    return 2 * size / seconds / 1e9

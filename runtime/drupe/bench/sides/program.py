"""A user's program, which loads a model, runs it, and measures one thing about itself.

Each measurement starts it afresh, with a pickled job as its standard input. It imports only the
runtime that the job names, which may be any build of Drupe.
"""

# ruff: noqa: E402
from time import perf_counter

FIRST_IMPORT = perf_counter()

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

Job = dict[str, Any]

WARM_UPS = 3
BUSY_SECONDS = 0.5  # many of the scheduler's slices


def ort_session(model: str | bytes, threads: int, **settings: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    options.intra_op_num_threads = threads
    for name, value in settings.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _load(job: Job) -> Callable[[Any], Any]:
    if job["runtime"] == "onnxruntime":
        session = ort_session(job["model"], job["threads"], **job["options"])
        return lambda inputs: session.run(None, inputs)
    import drupe

    drupe.set_num_threads(job["threads"])
    model = drupe.load(job["model"], **job["options"])
    return lambda inputs: model.run(inputs).values()


def _inputs(job: Job) -> Iterator[Any]:
    """One at a time, so that they add little to the program's memory."""
    with open(job["inputs"], "rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def _calls(job: Job, run: Callable[[Any], Any]) -> Iterator[float]:
    """Runs every input, and yields the time of each."""
    for inputs in _inputs(job):
        start = perf_counter()
        run(inputs)
        yield perf_counter() - start


def _memory(file: str, field: str) -> int:
    with open(f"/proc/self/{file}") as lines:
        return next(1024 * int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def results(job: Job) -> list[list[Any]]:
    return [list(outputs) for outputs in map(_load(job), _inputs(job))]


def new_shapes(job: Job) -> float:
    """The mean, so that a rare slow call counts in full."""
    times = list(islice(_calls(job, _load(job)), WARM_UPS, None))
    return sum(times) / len(times)


def first_result(job: Job) -> float:
    next(_calls(job, _load(job)))
    return perf_counter() - FIRST_IMPORT


def whole_run(job: Job) -> float:
    list(_calls(job, _load(job)))
    return perf_counter() - float(job["started"])  # all processes share this clock


def peak_memory(job: Job) -> int:
    list(_calls(job, _load(job)))
    return _memory("status", "VmHWM")  # getrusage's peak would start from the parent's


def forked_memory(job: Job) -> int:
    """What a worker has written to, and so cannot share. It is the worker that answers."""
    run = _load(job)
    if os.fork():
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
    list(_calls(job, run))
    return _memory("smaps_rollup", "Private_Dirty")


def beside_a_busy_core(job: Job) -> float:
    """The mean time of a call, on as many cores as Drupe has threads, one of which is taken."""
    cores, program = sorted(os.sched_getaffinity(0))[: job["cores"]], os.getpid()
    os.sched_setaffinity(0, cores)
    run, inputs = _load(job), next(_inputs(job))
    if not (spinner := os.fork()):
        os.sched_setaffinity(0, cores[-1:])
        while os.getppid() == program:  # so it ends even if this program is killed
            sum(range(10_000))
        os._exit(0)
    for _ in range(WARM_UPS):
        run(inputs)
    start, calls = perf_counter(), 0
    while (elapsed := perf_counter() - start) < BUSY_SECONDS:
        run(inputs)
        calls += 1
    os.kill(spinner, 9)
    os.waitpid(spinner, 0)
    return elapsed / calls


if __name__ == "__main__":
    job = pickle.load(sys.stdin.buffer)
    answer = globals()[job["measure"]](job)
    with open(job["answer"], "wb") as file:
        pickle.dump(answer, file)
    os._exit(0)  # a forked worker would wait for threads that it does not have

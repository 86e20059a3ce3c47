"""Another build of Drupe. It runs `guest.py` in a process of its own, and times itself there."""

import os
import pickle
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from ..cases import Case, Contender, Tensors
from ..placement import AGAINST_VARIABLE
from ..worker import Worker
from . import thread_count


def python_in(path: str) -> str | None:
    """The path is that of a Python, a virtual environment, or a checkout that has one."""
    places = (Path(path, place) for place in ("", "bin/python", ".venv/bin/python"))
    return next((str(p) for p in places if p.is_file() and os.access(p, os.X_OK)), None)


def python_and_environment() -> tuple[str, dict[str, str]]:
    """A checkout's own sources come first, since worktrees often share one environment."""
    path = os.environ[AGAINST_VARIABLE]
    sources = os.pathsep.join(os.path.join(path, part) for part in ("runtime", "gen"))
    return str(python_in(path)), {**os.environ, "PYTHONPATH": sources}


@cache
def _guest() -> Worker:
    python, environment = python_and_environment()
    return Worker(python, str(Path(__file__).with_name("guest.py")), environment)


def prepare(threads: int) -> str:
    return str(_guest().call("version"))


def contenders(case: Case, inputs: Tensors) -> Iterator[Contender]:
    """The guest makes the same inputs for itself, from the case."""
    call = _guest().call
    for index, label in enumerate(call("offer", pickle.dumps(case), thread_count())):
        results, time_block = partial(call, "results", index), partial(call, "time_block", index)
        yield Contender(label, results, results, time_block)

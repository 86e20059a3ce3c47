"""Another build of Drupe. It runs `guest.py` in a process of its own, and times itself there."""

import os
import pickle
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from ..cases import Case, Contender
from ..placement import AGAINST_VARIABLE
from ..worker import Worker
from . import thread_count


@cache
def _guest() -> Worker:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return Worker(
        os.environ[AGAINST_VARIABLE], str(Path(__file__).with_name("guest.py")), environment
    )


def prepare(threads: int) -> str:
    return str(_guest().call("version"))


def contenders(case: Case) -> Iterator[Contender]:
    call = _guest().call
    for index, label in enumerate(call("offer", pickle.dumps(case), thread_count())):
        results, time_block = partial(call, "results", index), partial(call, "time_block", index)
        yield Contender(label, results, results, time_block)

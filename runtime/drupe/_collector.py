"""Pauses the garbage collector, where it would search many new objects again and again."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []  # an entry for each pause that has yet to end


@contextmanager
def collector_paused() -> Iterator[None]:
    """Only a thread that finds the collector on turns it off and on, so no lock is needed."""
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        del _pauses[-1:]


@contextmanager
def importing() -> Iterator[None]:
    """Pauses the collector, then moves the modules' objects straight to its oldest generation."""
    with collector_paused():
        yield
        if not gc.get_freeze_count():  # or else this would thaw what the program has frozen
            gc.freeze()
            gc.unfreeze()


def _end_pauses() -> None:
    """Restarts the collector in a forked child, which lacks the threads that paused it."""
    if _pauses:
        _pauses.clear()
        gc.enable()


os.register_at_fork(after_in_child=_end_pauses)

"""Pauses the garbage collector, where it would search many new objects again and again."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []  # one for each that has yet to end


@contextmanager
def collector_paused() -> Iterator[None]:
    """Only a thread that finds it on turns it off, and then on again, so no lock is needed."""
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
    """What modules define lasts for ever, so it goes to the oldest generation unsearched."""
    with collector_paused():
        yield
        if not gc.get_freeze_count():  # or else this would thaw what the program has frozen
            gc.freeze()
            gc.unfreeze()


def _end_pauses() -> None:
    """A forked child lacks the threads that would end them."""
    if _pauses:
        _pauses.clear()
        gc.enable()


os.register_at_fork(after_in_child=_end_pauses)

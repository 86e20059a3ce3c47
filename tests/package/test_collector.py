"""Drupe pauses the garbage collector in places, and leaves it as it was found."""

import gc
import os
import sys
import threading

import pytest

import drupe
from drupe._collector import collector_paused
from support.onnx_support import noise, single
from support.programs import run


@pytest.mark.parametrize("enabled", [True, False])
def test_loading_and_running_leave_it_as_it_was(enabled):
    made, feeds = single("Relu", [noise(3)])
    gc.enable() if enabled else gc.disable()
    try:
        drupe.load(made.SerializeToString()).run(feeds)
        with pytest.raises(drupe.InvalidArgument):
            drupe.load(single("Add", [noise(3)])[0].SerializeToString())
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


@pytest.mark.parametrize("before", ["pass", "gc.freeze()", "gc.disable()"])
def test_the_imports_leave_it_as_it_was(before):
    state = "(gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 0)"
    code = f"import gc; {before}; was = {state}; import drupe.onnx.importer; assert was == {state}"
    run(sys.executable, "-c", code)


def test_pauses_may_overlap():
    first, second = collector_paused(), collector_paused()
    first.__enter__(), second.__enter__()
    assert not gc.isenabled()
    first.__exit__(None, None, None), second.__exit__(None, None, None)
    assert gc.isenabled()


def test_a_child_does_not_inherit_another_threads_pause():
    paused, forked = threading.Event(), threading.Event()

    def pause():
        with collector_paused():
            paused.set()
            forked.wait()

    (thread := threading.Thread(target=pause)).start()
    paused.wait()
    if not (child := os.fork()):
        os._exit(0 if gc.isenabled() else 1)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0

"""A process that calls a module's functions on request, and never outlives its parent.

This file is also that process's program. It imports nothing of Drupe's, so any build can run it.
"""

import ctypes
import importlib
import pickle
import runpy
import signal
import subprocess
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

_PR_SET_PDEATHSIG = 1


class Worker:
    def __init__(self, python: str, module: str, environment: Mapping[str, str]) -> None:
        """`module` is a name to import, or a file's path."""
        self._pipe, theirs = Pipe()
        with theirs:
            command = [python, "-P", __file__, module, str(theirs.fileno())]
            self._process = subprocess.Popen(command, env=environment, pass_fds=[theirs.fileno()])

    def call(self, function: str, *arguments: object) -> Any:
        try:
            self._pipe.send((function, arguments))
            error, result = self._pipe.recv()
        except (EOFError, ConnectionError):
            cause = "the measuring process died; it may have run out of memory"
            raise ChildProcessError(cause) from None
        if error:
            raise error
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _serve(module: str, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers it
    die_with_parent()
    scope = runpy.run_path(module) if "/" in module else vars(importlib.import_module(module))
    while True:
        request = pipe.recv_bytes()
        try:
            function, arguments = pickle.loads(request)
            pipe.send((None, scope[function](*arguments)))
        except Exception as error:
            error.add_note(traceback.format_exc())
            pipe.send((error, None))


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(sys.argv[1], Connection(int(sys.argv[2])))

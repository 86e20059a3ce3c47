"""Makes a session's errors ONNX Runtime's too, in a program that has imported that."""

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias

from ..errors import Error, InvalidArgument, Unsupported

# For each kind of error, the first that fits: the classes that ONNX Runtime may raise in its place.
Twins: TypeAlias = Mapping[type[Exception], str]

OF_LOADING: Twins = {
    FileNotFoundError: "NoSuchFile",
    Unsupported: "NotImplemented InvalidGraph Fail",
    Error: "InvalidProtobuf InvalidGraph InvalidArgument Fail",
}
OF_ARGUMENTS: Twins = {InvalidArgument: "InvalidArgument", Error: "Fail"}
OF_RUNNING: Twins = {  # which of these it raises depends on the operator
    Unsupported: "NotImplemented Fail",
    Error: "InvalidArgument RuntimeException Fail",
    MemoryError: "RuntimeException Fail",
}


def translated(error: Exception, twins: Twins) -> Exception:
    """An error like it, of a class that both runtimes' `except` clauses catch."""
    names = next((names for kind, names in twins.items() if isinstance(error, kind)), "")
    if not names or "onnxruntime" not in sys.modules:
        return error
    kind = MemoryError if isinstance(error, MemoryError) else type(error)  # NumPy has its own
    arguments = error.__reduce__()[1] if isinstance(error, OSError) else (str(error),)
    return _error(kind, names, *arguments).with_traceback(error.__traceback__)


def _error(kind: Any, names: str, *arguments: Any) -> Exception:
    module = sys.modules.get("onnxruntime.capi.onnxruntime_pybind11_state")
    theirs = [getattr(module, name) for name in names.split() if hasattr(module, name)]
    joined: type[Exception] = _joined(kind, names, *theirs) if theirs else kind
    return joined(*arguments)


@cache
def _joined(kind: type[Exception], names: str, *theirs: type) -> type[Exception]:
    def reduce(error: Exception) -> Any:  # a worker's error is pickled on its way back
        return _error, (kind, names, *kind.__reduce__(error)[1])

    return type(
        kind.__name__, (kind, *theirs), {"__module__": kind.__module__, "__reduce__": reduce}
    )

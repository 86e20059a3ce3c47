"""ONNX files: the importer, and a stand-in for ONNX Runtime's Python interface.

`import drupe.onnx as onnxruntime` serves common programs. The onnx package is imported only for the
few models that need it: see package.py.
"""

from typing import TYPE_CHECKING

from .._forks import no_fork as _no_fork
from .._public import publish as _publish

# That of the ONNX Runtime whose interface this follows, since programs test it for features.
__version__ = "1.32.0"

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

if TYPE_CHECKING:
    from .options import (
        ExecutionMode,
        ExecutionOrder,
        GraphOptimizationLevel,
        RunOptions,
        SessionOptions,
    )
    from .session import (
        InferenceSession,
        ModelMetadata,
        NodeArg,
        disable_telemetry_events,
        get_all_providers,
        get_available_providers,
        get_device,
        set_default_logger_severity,
        set_default_logger_verbosity,
    )
    from .values import IOBinding, OrtValue
else:

    def __getattr__(name):
        """They are imported at their first use, since `drupe.load` needs none of them."""
        if name not in __all__:
            raise AttributeError(f"module 'drupe.onnx' has no attribute {name!r}")
        with _no_fork:
            from . import options, session

        defined = vars(options) | vars(session)
        globals().update({each: defined[each] for each in __all__})
        _publish(__name__)
        return defined[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

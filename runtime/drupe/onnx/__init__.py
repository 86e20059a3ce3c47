"""ONNX files: the importer, and a stand-in for ONNX Runtime's Python interface.

`import drupe.onnx as onnxruntime` serves common programs. Protobuf is imported only when a model
is read, and the onnx package only for the few models that need it: see package.py.
"""

from .._public import publish as _publish
from .options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from .session import (
    InferenceSession,
    IOBinding,
    ModelMetadata,
    NodeArg,
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_default_logger_verbosity,
)

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

_publish(__name__)

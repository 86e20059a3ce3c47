"""ONNX Runtime. It cannot be held to an instruction set."""

from typing import Any

import onnxruntime

from . import thread_count

PROVIDER = "CPUExecutionProvider"


def prepare(threads: int) -> str:
    return str(onnxruntime.__version__)


def session(model: str | bytes) -> Any:
    """Of a model's path or bytes, with every optimisation."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    options.intra_op_num_threads = thread_count()
    return onnxruntime.InferenceSession(model, options, [PROVIDER])

"""OpenVINO's CPU device."""

from typing import Any

import openvino

from . import thread_count


def prepare(threads: int) -> str:
    return str(openvino.__version__).partition("-")[0]


def compiled(model: str | bytes, precision: str = "f32", shapes: Any = None) -> Any:
    """Compiles a model for the least latency. Without a precision, OpenVINO may take bf16."""
    core = openvino.Core()
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": thread_count(),
        "INFERENCE_PRECISION_HINT": precision,
    }
    read = core.read_model(model)
    if shapes:
        read.reshape({name: openvino.PartialShape(list(dims)) for name, dims in shapes.items()})
    return core.compile_model(read, "CPU", options)

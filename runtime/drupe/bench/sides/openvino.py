"""OpenVINO's CPU device."""

from typing import Any

import openvino

from . import thread_count


def prepare(threads: int) -> str:
    return str(openvino.__version__).partition("-")[0]


def compiled(model: str | bytes, precision: str = "f32") -> Any:
    """Of a model's path or bytes, for the least latency. Left alone, it may compute in bf16."""
    core = openvino.Core()
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": thread_count(),
        "INFERENCE_PRECISION_HINT": precision,
    }
    return core.compile_model(core.read_model(model), "CPU", options)

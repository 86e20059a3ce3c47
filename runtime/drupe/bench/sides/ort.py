"""ONNX Runtime. It cannot be held to an instruction set."""

from typing import Any

import onnxruntime

from . import program, thread_count

PROVIDER = "CPUExecutionProvider"
# Which is best depends on the model, on whether shapes repeat, and on what is measured.
MEMORY_SETTINGS = {
    f"{'no ' * (not arena)}arena, {'no ' * (not pattern)}memory pattern": {
        "enable_cpu_mem_arena": arena,
        "enable_mem_pattern": pattern,
    }
    for arena in (True, False)
    for pattern in (True, False)
}


def prepare(threads: int) -> str:
    return str(onnxruntime.__version__)


def session(model: str | bytes, **settings: bool) -> Any:
    """Of a model's path or bytes, with every optimisation."""
    return program.ort_session(model, thread_count(), **settings)

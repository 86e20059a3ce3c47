"""ONNX Runtime. It cannot be held to an instruction set."""

import io
import warnings
from collections.abc import Callable
from functools import partial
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
    """A session for a model's path or bytes, with every optimisation."""
    return program.ort_session(model, thread_count(), **settings)


def exported(module: Any, x: Any, *state: Any) -> Callable[[], Any]:
    """Exports a PyTorch module, and returns its call on `x` and, for an LSTM, a pair of states."""
    import onnx  # noqa: F401  (the exporter needs it)
    import torch

    file: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (x, *state), file, dynamo=False)
    loaded = session(file.getvalue())
    tensors = zip(loaded.get_inputs(), (x, *(state[0] if state else ())), strict=True)
    return partial(loaded.run, None, {port.name: tensor.numpy() for port, tensor in tensors})

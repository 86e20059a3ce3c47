"""Opens a model's file."""

import importlib
import os
from collections.abc import Iterable
from typing import Any

from ..errors import Unsupported
from .model import Model


def load(
    source: str | os.PathLike[str] | bytes,
    *,
    precision: str = "f32",
    algorithm: str = "auto",
    calibration: Iterable[Any] | None = None,
) -> Model:
    """The model in an ONNX file, given its path or its bytes."""
    if precision != "f32" or calibration is not None:
        raise Unsupported(f"precision is {precision!r}, and only 'f32' is offered")
    importer = importlib.import_module("drupe.onnx.importer")
    return Model(importer.read(source), algorithm=algorithm)

"""Opens a model's file."""

import os
from collections.abc import Iterable
from typing import Any

from ..errors import Unsupported
from .ir import Graph
from .model import Model


def load(
    source: str | os.PathLike[str] | bytes,
    *,
    precision: str = "f32",
    algorithm: str = "auto",
    calibration: Iterable[Any] | None = None,
) -> Model:
    """The model in an ONNX file, given its path or its bytes."""
    from ..onnx.importer import read  # it needs the onnx package, which is optional

    return model_of(read(source), precision, algorithm, calibration)


def model_of(
    graph: Graph, precision: str, algorithm: str, calibration: Iterable[Any] | None
) -> Model:
    if precision != "f32" or calibration is not None:
        raise Unsupported(f"precision is {precision!r}, and only 'f32' is offered")
    return Model(graph, algorithm=algorithm)

"""Opens a model's file."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeGuard

import numpy as np

from .._forks import no_fork
from .._public import public
from ..errors import InvalidArgument
from ..graph.ir import Graph
from ..graph.narrow import is_quantised
from .model import Model, Port
from .packing import pack_ahead


@public
def load(
    source: str | os.PathLike[str] | bytes,
    *,
    precision: str = "f32",
    algorithm: str = "auto",
    calibration: Iterable[Any] | None = None,
) -> Model:
    """The model in an ONNX file, given its path or its bytes; or in a compiled library.

    `precision` lets layers run in "bf16" or "int8". The last needs `calibration`: typical inputs.
    """
    if is_library(source):
        if (precision, algorithm) != ("f32", "auto") or calibration is not None:
            raise InvalidArgument(
                "precision, algorithm and calibration were settled when the model was compiled"
            )
        with no_fork:
            from .compiled import CompiledModel  # which keeps `import drupe` quick

        return CompiledModel(source)
    from ..onnx.importer import read  # it needs protobuf, which is optional

    model = model_of(read(source), precision, algorithm, calibration)
    pack_ahead(model.engine.subject)
    return model


def is_library(source: object) -> TypeGuard[str | os.PathLike[str]]:
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
        return False
    with open(source, "rb") as file:
        return file.read(4) == b"\x7fELF"


def model_of(
    graph: Graph, precision: str, algorithm: str, calibration: Iterable[Any] | None
) -> Model:
    if precision == "f32" and calibration is None and not is_quantised(graph):
        return Model(graph, algorithm=algorithm)
    from .precision import check_precision, narrowed  # only now, as it is slow to import

    check_precision(precision, calibration)
    ports = [Port.of(value) for value in graph.inputs if value.data is None]
    samples = None if calibration is None else list(_samples(ports, calibration))
    graph, errors = narrowed(graph, precision, samples)
    model = Model(graph, algorithm=algorithm)
    model.layer_errors = errors
    return model


def _samples(ports: list[Port], calibration: Iterable[Any]) -> Iterator[list[Any]]:
    """Each is a dict by name, a tuple by position, or the only input. An iterator may reuse it."""
    if isinstance(calibration, Mapping | str) or not isinstance(calibration, Iterable):
        raise InvalidArgument(
            f"calibration must be an iterable of inputs, such as a list of dicts, "
            f"not {type(calibration).__name__}"
        )
    names = [port.name for port in ports]
    for index, sample in enumerate(calibration):
        try:
            if isinstance(sample, Mapping):
                if set(sample) != set(names):
                    raise InvalidArgument(f"it has {list(sample)}, but the model takes {names}")
                sample = [sample[name] for name in names]
            elif not isinstance(sample, tuple | list) or len(sample) != len(ports):
                if len(ports) != 1:
                    raise InvalidArgument(f"it must give an array for each of {names}")
                sample = [sample]
            arrays = [port.accept(given) for port, given in zip(ports, sample, strict=True)]
        except InvalidArgument as error:
            raise InvalidArgument(f"calibration[{index}]: {error}") from None
        yield [each.copy() if isinstance(each, np.ndarray) else each for each in arrays]

"""Opens a model's file."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np

from .._forks import no_fork
from .._public import public
from ..errors import InvalidArgument
from ..graph.ir import Graph
from ..graph.narrow import is_quantised
from .model import Model, Port
from .packing import pack_ahead

if TYPE_CHECKING:
    from .calibration_file import Calibration

# Typical inputs, a saved calibration's path, or another model's `calibration`.
CalibrationSource: TypeAlias = "Iterable[Any] | str | os.PathLike[str] | Calibration"


@public
def load(
    source: str | os.PathLike[str] | bytes,
    *,
    precision: str = "f32",
    algorithm: str = "auto",
    calibration: "CalibrationSource | None" = None,
) -> Model:
    """The model in an ONNX file, given its path or its bytes; or in a compiled library.

    `precision` lets layers run in "bf16" or "int8". The last needs `calibration`: typical inputs,
    or the path of a file that `model.calibration.save` wrote.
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

    model = model_of(read(source, calibration is not None), precision, algorithm, calibration)
    pack_ahead(model.engine.subject)
    return model


def is_library(source: object) -> TypeGuard[str | os.PathLike[str]]:
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
        return False
    with open(source, "rb") as file:
        return file.read(4) == b"\x7fELF"


def model_of(
    graph: Graph, precision: str, algorithm: str, calibration: "CalibrationSource | None"
) -> Model:
    """With a calibration, the graph must have its digest."""
    if precision == "f32" and calibration is None and not is_quantised(graph):
        return Model(graph, algorithm=algorithm)
    # Only now, as it is slow to import.
    from .precision import check_precision, narrowed, warn_if_nothing_is_narrow

    check_precision(precision, calibration)
    given = None if calibration is None else _accepted(graph, calibration)
    graph, found = narrowed(graph, precision, given)
    model = Model(graph, algorithm=algorithm)
    if found:
        model.calibration, model.layer_errors = found, found.errors
        warn_if_nothing_is_narrow(found.errors, stacklevel=3)
    return model


def _accepted(graph: Graph, given: CalibrationSource) -> "list[list[Any]] | Calibration":
    from .calibration_file import Calibration, read_calibration

    what = "the calibration"
    if isinstance(given, str | os.PathLike):
        what, given = os.fsdecode(given), read_calibration(given)
    if not isinstance(given, Calibration):
        return list(_samples([Port.of(x) for x in graph.inputs if x.data is None], given))
    if given.model != graph.digest:
        raise InvalidArgument(
            f"{what} belongs to another model, or to this one with other weights: its model's "
            f"digest starts {given.model[:12]}, and this one's {graph.digest[:12]}. Calibrate again"
        )
    return given


def _samples(ports: list[Port], calibration: Iterable[Any]) -> Iterator[list[Any]]:
    """Each is a dict by name, a tuple by position, or the only input. An iterator may reuse it."""
    if isinstance(calibration, Mapping | bytes) or not isinstance(calibration, Iterable):
        raise InvalidArgument(
            f"calibration must be an iterable of inputs, such as a list of dicts, "
            f"or a saved calibration's path, not {type(calibration).__name__}"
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

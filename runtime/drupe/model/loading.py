"""Opens a model's file."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np

from .._forks import no_fork
from .._public import public
from ..errors import InvalidArgument
from ..graph.ir import Graph
from ..graph.narrow import is_quantised
from .model import Model, Port
from .packing import pack_ahead
from .recipe import Recipe
from .sources import SourceFile, by_address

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
    outputs: Sequence[str] | None = None,
) -> Model:
    """The model in an ONNX file, given its path or its bytes; or in a compiled library.

    `precision` lets layers run in "int16", "bf16" or "int8". The last needs `calibration`: typical
    inputs, or the path of a file that `model.calibration.save` wrote. `outputs` names any of the
    graph's values, to be given in place of its outputs.
    """
    is_compiled = is_library(source)
    if is_compiled and (
        (precision, algorithm) != ("f32", "auto") or calibration is not None or outputs is not None
    ):
        raise InvalidArgument(
            "outputs, precision, algorithm and calibration were settled when the model was compiled"
        )
    return build(
        Recipe(SourceFile(source), {}, is_compiled, precision, algorithm, outputs, calibration)
    )


def build(recipe: Recipe) -> Model:
    if recipe.is_compiled:
        with no_fork:
            from .compiled import compiled_model  # which keeps `import drupe` quick

        return compiled_model(recipe)
    with no_fork:
        from ..onnx import edits, importer  # which keeps `import drupe` quick

    file = importer.parse(recipe.file, recipe.external, recipe.calibration is not None)
    file = edits.replace_initializers(file, recipe.initializers) if recipe.initializers else file
    outputs = None if recipe.outputs is None else edits.output_names(recipe.outputs)
    if outputs:
        edits.choose_outputs(file.model.graph, outputs)
    edits.fix_dims(file.model.graph, recipe.dims_by_name, recipe.dims_by_denotation)
    graph, about = importer.to_graph(file), importer.about(file)
    del file  # and the graph below, so that each weight is freed once it is packed
    positions = [value.name for value in graph.inputs if value.data is None]
    unused = _take_unused_inputs(graph) if outputs else []
    model = _model_of(graph, recipe, positions)
    del graph
    model.ignore(unused, positions)
    model.about = about
    model.recipe = recipe._replace(outputs=outputs, calibration=model.calibration)
    constants = by_address(model.engine.subject.constants.values())
    for source in {recipe.file, *recipe.external.values()}:
        source.settle(constants)
    pack_ahead(model.engine.subject)
    return model


def _take_unused_inputs(graph: Graph) -> list[Port]:
    readers = graph.readers()
    unused = [Port.of(value) for value in graph.inputs if value not in readers]
    graph.inputs = [value for value in graph.inputs if value in readers]
    return unused


def is_library(source: object) -> TypeGuard[str | os.PathLike[str]]:
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
        return False
    with open(source, "rb") as file:
        return file.read(4) == b"\x7fELF"


def _model_of(graph: Graph, recipe: Recipe, positions: list[str]) -> Model:
    """`positions` names the file's inputs, of which the graph may have only some."""
    precision, algorithm, calibration = recipe.precision, recipe.algorithm, recipe.calibration
    of_steps = "int16" if precision == "int16" else "f32"
    if precision == of_steps and calibration is None and not is_quantised(graph):
        return Model(graph, algorithm=algorithm, precision=of_steps)
    with no_fork:  # only now, as it is slow to import
        from .precision import check_precision, narrowed, warn_if_nothing_is_narrow

    check_precision(precision, calibration)
    given = None if calibration is None else _accepted(graph, calibration, positions)
    graph, found = narrowed(graph, precision, given)
    model = Model(graph, algorithm=algorithm, precision=of_steps)
    if found:
        model.calibration = replace(found, outputs=_output_names(graph))
        model.layer_errors = found.errors
        warn_if_nothing_is_narrow(found.errors, stacklevel=4)
    return model


def _output_names(graph: Graph) -> tuple[str, ...]:
    return tuple(sorted({value.name for value in graph.outputs}))


def _accepted(
    graph: Graph, given: CalibrationSource, positions: list[str]
) -> "list[list[Any]] | Calibration":
    with no_fork:
        from .calibration_file import Calibration, read_calibration

    what = "the calibration"
    if isinstance(given, str | os.PathLike):
        what, given = os.fsdecode(given), read_calibration(given)
    if not isinstance(given, Calibration):
        return list(
            _samples([Port.of(x) for x in graph.inputs if x.data is None], given, positions)
        )
    if given.model != graph.digest:
        raise InvalidArgument(
            f"{what} belongs to another model, or to this one with other weights: its model's "
            f"digest starts {given.model[:12]}, and this one's {graph.digest[:12]}. Calibrate again"
        )
    # A pass moves a layer only if its result is no output, and that changes its input's range.
    if given.outputs not in (None, outputs := _output_names(graph)):
        raise InvalidArgument(
            f"{what} was made for the outputs {given.outputs}, not {outputs}. Calibrate again"
        )
    return given


def _samples(
    ports: list[Port], calibration: Iterable[Any], positions: list[str]
) -> Iterator[list[Any]]:
    """Each is a dict by name, a tuple by position, or the only input. An iterator may reuse it."""
    if isinstance(calibration, Mapping | bytes) or not isinstance(calibration, Iterable):
        raise InvalidArgument(
            f"calibration must be an iterable of inputs, such as a list of dicts, "
            f"or a saved calibration's path, not {type(calibration).__name__}"
        )
    names = [port.name for port in ports]
    for index, sample in enumerate(calibration):
        try:
            if isinstance(sample, tuple | list) and len(sample) == len(positions) > len(names):
                sample = dict(zip(positions, sample, strict=True))
            if isinstance(sample, Mapping):
                if not set(names) <= set(sample) <= set(positions):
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

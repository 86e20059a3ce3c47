"""Models on 8 and 16 bits: files that are quantised already, and `precision`."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import settings
from .._forks import no_fork
from ..descriptor import NUMPY_DTYPES
from ..errors import InvalidArgument
from ..graph.ir import Graph, Node
from ..graph.narrow import conversions, files, is_quantised
from ..graph.narrow.layers import layers_of, narrow_weights, weights_of, with_narrow_layers
from ..graph.narrow.operators import MOST_TERMS, columns
from ..graph.operators.narrow import Code
from ..graph.passes import simplify

if TYPE_CHECKING:  # only int8 needs them, and they are slow to import
    from .calibration import Sample
    from .calibration_file import Calibration, LayerErrors

PRECISIONS = ("f32", "int16", "bf16", "int8")
_WORTH_WIDENING = 128  # terms of a sum, below which converting costs more than is saved


def check_precision(precision: str, calibration: object) -> None:
    if precision not in PRECISIONS:
        raise InvalidArgument(
            f"precision is {precision!r}, but must be one of {', '.join(PRECISIONS)}"
        )
    if calibration is not None and precision != "int8":
        raise InvalidArgument(f"calibration is for precision 'int8', not {precision!r}")


def narrowed(
    graph: Graph, precision: str, given: "Sequence[Sample] | Calibration | None" = None
) -> "tuple[Graph, Calibration | None]":
    """The graph to run. Unless it is the same one, inputs' defaults have become constants.

    For int8 it is `given` a calibration, or samples: an array for each of the other inputs.
    """
    check_precision(precision, given)
    was_quantised = is_quantised(graph)
    if precision in ("f32", "int16") and not was_quantised:
        return graph, None
    graph, digest, calibration = graph.copy(), graph.digest, None
    graph.inputs = [value for value in graph.inputs if value.data is None]
    declared = [(value.name, value.shape) for value in graph.outputs]
    with np.errstate(all="ignore"):
        if was_quantised:
            for each in graph.walk():
                files.recognise(each)
                conversions.place(each)
        elif precision == "int8":
            graph, calibration = _in_int8(graph, given, digest)
        else:
            simplify(graph, frozenset())
            gaining = [node for node in layers_of(graph) if _gains_from_bf16(node)]
            code = Code(NUMPY_DTYPES["bf16"])
            graph = with_narrow_layers(graph, {node.output: code for node in gaining})
            narrow_weights(graph)
    for index, (name, shape) in enumerate(declared):  # a pass may have put another value there
        value = graph.outputs[index]
        graph.outputs[index] = output = graph.add("Identity", value, name=name)
        output.dtype, output.shape = value.dtype, shape
    return graph, calibration


def warn_if_nothing_is_narrow(errors: "LayerErrors", stacklevel: int) -> None:
    """`stacklevel` is as the caller would give it to `warnings.warn`."""
    reasons = Counter(layer.reason for layer in errors.layers)
    if "" in reasons:
        return
    why = "; ".join(f"{count} for this reason: {reason}" for reason, count in reasons.most_common())
    why = f"Of its layers, {why}" if why else "It has no convolution or product with stored weights"
    message = f"precision 'int8' narrowed nothing, so the model runs in f32. {why}"
    warnings.warn(message, stacklevel=stacklevel + 1)


def _in_int8(
    graph: Graph, given: "Sequence[Sample] | Calibration | None", digest: str
) -> "tuple[Graph, Calibration]":
    with no_fork:
        from .calibration import calibrated, codes_in
        from .calibration_file import Calibration

    if not isinstance(given, Calibration):
        given = _checked(graph, given)
    simplify(graph, frozenset())
    if not isinstance(given, Calibration):
        given = calibrated(graph, given, _slower_in_int8, digest)
    codes = codes_in(graph, given)
    for node in codes:
        if reason := _wrong_in_int8(node):  # a file may have been edited
            raise InvalidArgument(f"the calibration puts {node} on 8 bits, but {reason}")
    return with_narrow_layers(graph, {node.output: code for node, code in codes.items()}), given


def _checked(graph: Graph, samples: "Sequence[Sample] | None") -> "Sequence[Sample]":
    if samples is None:
        raise InvalidArgument("precision 'int8' needs calibration: an iterable of typical inputs")
    if not samples:
        raise InvalidArgument("calibration is empty")
    for index, sample in enumerate(samples):
        for value, array in zip(graph.inputs, sample, strict=True):
            is_float = isinstance(array, np.ndarray) and array.dtype.kind == "f"
            if is_float and not np.isfinite(array).all():
                raise InvalidArgument(f"calibration[{index}]: {value.name!r} is not finite")
        if not any(np.size(each) for each in sample):
            raise InvalidArgument(f"calibration[{index}] is empty")
    return samples


def _terms(node: Node) -> int:
    return int(columns(node, weights_of(node))[0, 0].size)


def _wrong_in_int8(node: Node) -> str | None:
    if _terms(node) > MOST_TERMS:
        return "its sums could overflow i32"
    if not np.isfinite(weights_of(node)).all():
        return "its weights are not finite"
    return None


def _slower_in_int8(node: Node) -> str | None:
    if reason := _wrong_in_int8(node):
        return reason
    # Without VNNI a product of 8 bits takes two instructions, and saves less than Winograd in f32.
    is_spatial = math.prod(weights_of(node).shape[2:]) > 1
    if "vnni" not in settings.features() and (is_spatial or _terms(node) < _WORTH_WIDENING):
        return "it is faster so, without VNNI"
    return None


def _gains_from_bf16(node: Node) -> bool:
    return "bf16" in settings.features()

"""What a caller changes in a parsed file, before it is imported."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._forks import no_fork
from ..errors import InvalidArgument
from ..graph.ir import Array
from . import structure
from .dtypes import dtype_of
from .importer import File
from .messages import GraphProto, NodeProto, TensorType, TypeProto, ValueInfoProto


def output_names(given: Any) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise InvalidArgument(f"outputs must be a list of one or more names, not {given!r:.80}")
    if len(set(names)) < len(names):
        raise InvalidArgument(f"outputs lists {max(names, key=names.count)!r} twice")
    return [*map(str, names)]


def choose_outputs(graph: GraphProto, names: list[str]) -> None:
    """Makes those values the outputs, and drops the other nodes, which may be unsupported."""
    nodes = structure.in_order(graph.node)
    ports = {port.name: port for port in (*graph.input, *graph.output)}
    known = {name for node in nodes for name in node.output if name} | ports.keys()
    known.update(tensor.name for tensor in graph.initializer)
    known.update(tensor.values.name for tensor in graph.sparse_initializer)
    for name in names:
        if name not in known:
            raise InvalidArgument(f"the graph has no value {name!r}{_hint(name, known, nodes)}")
    graph.output = [ports.get(name) or _tensor_port(name) for name in names]
    needed = set(names)
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, structure.free_names(node)))
    graph.node = [node for node in graph.node if not needed.isdisjoint(node.output)]


def _tensor_port(name: str) -> ValueInfoProto:
    """An output that is a tensor, of which nothing more is declared."""
    port = ValueInfoProto()
    port.name, port.type = name, TypeProto()
    port.type.tensor_type = TensorType()
    return port


def _hint(name: str, known: set[str], nodes: Sequence[NodeProto]) -> str:
    with no_fork:
        from difflib import get_close_matches

    for node in nodes:
        if name and node.name == name:
            return f"; the node of that name writes {', '.join(map(repr, node.output))}"
    near = get_close_matches(name, sorted(each for each in known if isinstance(each, str)))
    return f"; the nearest: {', '.join(map(repr, near))}" if near else ""


def fix_dims(
    graph: GraphProto, by_name: Mapping[str, int], by_denotation: Mapping[str, int]
) -> None:
    for port in (*graph.input, *graph.output):
        tensor = port.type.tensor_type
        for dim in tensor.shape.dim if tensor and tensor.shape else ():
            size = by_name.get(dim.dim_param, by_denotation.get(dim.denotation))
            if size is not None and dim.dim_value is None:
                dim.dim_value = size


def replace_initializers(file: File, arrays: Mapping[str, Array]) -> File:
    """A name that the file lacks is no error, since several models may share options."""
    for index, tensor in enumerate(file.model.graph.initializer):
        if (array := arrays.get(tensor.name)) is None:
            continue
        dtype, dims = dtype_of(tensor.data_type), tuple(tensor.dims)
        if (array.dtype, array.shape) != (dtype, dims) or dtype.hasobject:
            raise InvalidArgument(
                f"initializer {tensor.name!r} is {dtype} of shape {dims}, and cannot be replaced "
                f"by {array.dtype} of shape {array.shape}"
            )
        tensor.raw_data = data = array.ravel().view(np.uint8)
        tensor.data_location, tensor.segment = 0, None
        if file.sha256:  # a calibration is for these weights
            with no_fork:
                import hashlib

            hashed = hashlib.sha256(file.sha256 + index.to_bytes(8, "little"))
            hashed.update(data.data)
            file = file._replace(sha256=hashed.digest())
    return file

"""What a caller changes in a parsed file, before it is imported."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..errors import InvalidArgument
from ..graph.ir import Array
from . import structure
from .dtypes import dtype_of
from .importer import File
from .messages import Proto, Tensor


def output_names(given: Any) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise InvalidArgument(f"outputs must be a list of one or more names, not {given!r:.80}")
    if len(set(names)) < len(names):
        raise InvalidArgument(f"outputs lists {max(names, key=names.count)!r} twice")
    return [*map(str, names)]


def choose_outputs(graph: Proto, names: list[str]) -> None:
    """Drops the nodes that they do not need, so those need not even be offered."""
    nodes = structure.in_order(graph.node[:])
    ports = {port.name: port.SerializeToString() for port in (*graph.input, *graph.output)}
    known = {name for node in nodes for name in node.outputs if name} | ports.keys()
    known.update(tensor.name for tensor in graph.initializer)
    known.update(tensor.values.name for tensor in graph.sparse_initializer)
    del graph.output[:]
    for name in names:
        if name not in known:
            raise InvalidArgument(f"the graph has no value {name!r}{_hint(name, known, nodes)}")
        port = graph.output.add(name=name)
        if name in ports:
            port.ParseFromString(ports[name])
        else:
            port.type.tensor_type.SetInParent()
    needed = set(names)
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(filter(None, structure.free_names(node)))
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]


def _hint(name: str, known: set[str], nodes: list[structure.FileNode]) -> str:
    from difflib import get_close_matches

    for node in nodes:
        if name and node.proto.name == name:
            return f"; the node of that name writes {', '.join(map(repr, node.outputs))}"
    near = get_close_matches(name, sorted(each for each in known if isinstance(each, str)))
    return f"; the nearest: {', '.join(map(repr, near))}" if near else ""


def fix_dims(graph: Proto, by_name: Mapping[str, int], by_denotation: Mapping[str, int]) -> None:
    for port in (*graph.input, *graph.output):
        for dim in port.type.tensor_type.shape.dim:
            size = by_name.get(dim.dim_param, by_denotation.get(dim.denotation))
            if size is not None and not dim.HasField("dim_value"):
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
        tensor.CopyFrom(Tensor(name=tensor.name, data_type=tensor.data_type, dims=dims))
        file.raw[index] = data = array.ravel().view(np.uint8)
        if file.sha256:  # a calibration is for these weights
            import hashlib

            hashed = hashlib.sha256(file.sha256 + index.to_bytes(8, "little"))
            hashed.update(data.data)
            file = file._replace(sha256=hashed.digest())
    return file

"""Has the host stack a loop's scan outputs of dtypes that the library lacks."""

import numpy as np

from ...program.dtypes import LIBRARY_NAMES
from ..ir import Array, Graph, Node, Value, constant


def stack_on_host(graph: Graph) -> None:
    """The loop carries a chain of what it has scanned, and a node after it makes that an array."""
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        graph.nodes.append(node)
        if node.op != "Loop":
            continue
        body: Graph = node.attributes["body"]
        for index in range(len(body.inputs) - 2, len(node.outputs)):
            scanned, result = body.outputs[1 + index], node.outputs[index]
            if scanned.dtype is not None and LIBRARY_NAMES[scanned.dtype]:
                continue
            place, chain, last = len(body.inputs) - 2, Value(scanned.name), Value(scanned.name)
            del body.outputs[1 + index], node.outputs[index]
            body.inputs.append(chain)
            body.outputs.insert(1 + place, body.add("ScanAppend", chain, scanned))
            node.inputs.append(constant([], dtype=object))
            node.outputs.insert(place, last)
            inputs: list[Value | None] = [last, constant(empty_stack(scanned))]
            graph.nodes.append(Node("ScanStack", inputs, [result], {}, node.name))


def empty_stack(declared: Value) -> Array:
    """What a loop that takes no turn gives."""
    shape = [dim if isinstance(dim, int) else 0 for dim in declared.shape or ()]
    return np.empty((0, *shape), np.float32 if declared.dtype is None else declared.dtype)

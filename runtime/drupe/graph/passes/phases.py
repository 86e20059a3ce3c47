"""Keeps the phase of a spectrum defined where a bin's parts are exactly 0.

ONNX has no atan2, so exporters write atan(y / x) and add a half turn by the signs. That gives a NaN
for an empty bin, and -pi where atan2 gives pi. Other runtimes mostly escape the NaN through the
rounding errors of their transforms. So these parts get tiny errors, which give atan2's results.
"""

import numpy as np

from ..ir import Graph, Node, Value, constant
from ..operators import Trait, has

_IMAGINARY, _REAL = np.float32(1e-37), np.float32(1e-30)  # neither changes a number above 1e-22


def define_phases(graph: Graph) -> None:
    arc_tangents = [node for node in graph.nodes if node.op == "Atan"]
    writers = graph.writers() if arc_tangents else {}
    for node in arc_tangents:
        ratio = writers.get(node.reads()[0])
        if ratio and ratio.op == "Div" and all(_is_spectrum(x, writers) for x in ratio.reads()):
            y, x = ratio.reads()
            signs = [each for each in graph.nodes if each.op == "Greater" and each.inputs[0] is y]
            _nudge(graph, writers[y], y, _IMAGINARY, [ratio, *signs])
            _nudge(graph, writers[x], x, _REAL, [ratio])


def _is_spectrum(value: Value, writers: dict[Value, Node]) -> bool:
    """Whether it is an f32 transform's result, at most moved and scaled."""
    while (node := writers.get(value)) and node.op not in ("DFT", "STFT"):
        varying = [each for each in node.reads() if each.data is None]
        if not (has(node, Trait.MOVES) or (node.op in ("Mul", "Div") and len(varying) == 1)):
            return False
        value = (varying or node.reads())[0]
    return node is not None and value.dtype == np.float32


def _nudge(graph: Graph, writer: Node, value: Value, by: np.float32, readers: list[Node]) -> None:
    nudged = Value(value.name, value.dtype)
    addition = Node("Add", [value, constant(by)], [nudged], name=writer.name)
    graph.nodes.insert(graph.nodes.index(writer) + 1, addition)
    for reader in readers:
        reader.inputs[reader.inputs.index(value)] = nudged

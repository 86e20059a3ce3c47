"""Appends checked nodes to a graph."""

from typing import Any

import numpy as np

from ..errors import InvalidArgument
from ..graph.ir import Graph, Node, Value, constant
from ..graph.operators import OPAQUE, Trait, has, record_of
from ..program.streams import Stream
from . import schemas
from .dtypes import BFLOAT16, CODES
from .reference import BY_REFERENCE, Reference

# The passes know these. They leave alone an operator on anything else, such as text or 4 bits.
_PLAIN = frozenset([CODES[None], BFLOAT16, *(CODES[np.dtype(each)] for each in "?bBhHiIlLefd")])


def integers(*values: int) -> Value:
    return constant(values, dtype=np.int64)


class Builder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.name = ""  # of the file's node that is being imported

    def keep(self, node: Node, version: int = schemas.LATEST, domain: str = "") -> None:
        """Takes a node that has passed its schema's check."""
        name = f"{domain}.{node.op}" if domain else node.op
        if name in BY_REFERENCE:
            node.fallback = Reference(node, version, domain)
        node.op = name
        if subgraphs := node.subgraphs:
            node.pure = all(inner.pure for graph in subgraphs for inner in graph.nodes)
        if has(node, Trait.RANDOM):
            node.pure, node.attributes["seed"] = False, Stream(node.attributes.get("seed"))
        for value in node.inputs + node.outputs:
            if value and CODES[value.dtype] not in _PLAIN and record_of(node).lower:
                node.op = OPAQUE + name
                break
        self.graph.nodes.append(node)

    def several(self, count: int, op: str, *inputs: Value | None, **attributes: Any) -> list[Value]:
        """An operator of the latest opset."""
        outputs = [Value(f"{self.name}/{op}_{len(self.graph.nodes)}.{n}") for n in range(count)]
        node = Node(op, list(inputs), [*outputs], attributes, self.name)
        schema = schemas.find(op)
        assert schema is not None
        for name in attributes.keys() - schema.attributes.keys():
            raise InvalidArgument(f"it has no attribute {name!r}")
        schema.check(node)
        self.keep(node)
        return outputs

    def __call__(self, op: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self.several(1, op, *inputs, **attributes)[0]

    def cast(self, x: Value, dtype: Any) -> Value:
        dtype = np.dtype(dtype)
        return x if x.dtype is not None and x.dtype == dtype else self("Cast", x, to=dtype)

    def number(self, value: float, like: Value) -> Value:
        """In the other's dtype, which may be known only when the model runs."""
        if like.dtype is None:
            return self("CastLike", constant(value), like)
        return constant(value, dtype=like.dtype)

    def like(self, x: Value, shaped: Value) -> Value:
        """x, in the other's shape."""
        return self("Reshape", x, self("Shape", shaped), allowzero=1)

"""Runs a few rare operators, which have no record, on onnx.reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._forks import no_fork
from ..graph.ir import Node
from . import package, schemas
from .dtypes import is_half

# onnx.reference is wrong for many operators, and differently in each release. It passes the tests
# for these. The first four come here only if they cannot be inlined.
BY_REFERENCE = frozenset(
    """Attention GeGLU RotaryEmbedding SwiGLU CausalConvWithState DequantizePacked GroupedMatMul
    ImageDecoder LinearAttention Pack Unpack ai.onnx.preview.FlexAttention""".split()  # noqa: SIM905
)


class Reference:
    """A node's fallback. It keeps no part of the parsed file, which would keep all of that."""

    def __init__(self, node: Node, version: int, domain: str) -> None:
        schema = schemas.find(node.op, version, domain)
        assert schema is not None
        package.require_schema(node.op, schema.since, domain)  # at loading, not in the first call
        self.attribute_types = schema.attributes
        self.op, self.version, self.domain = node.op, version, domain
        self.attributes, self.count = dict(node.attributes), len(node.outputs)
        self.evaluators: dict[tuple[bool, ...], Any] = {}

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        given = tuple(x is not None for x in inputs)
        if given not in self.evaluators:
            self.evaluators[given] = self._evaluator(given)
        feeds = {f"x{n}": _widened(x) for n, x in enumerate(inputs) if given[n]}
        return list(self.evaluators[given].run([f"y{n}" for n in range(self.count)], feeds))

    def _evaluator(self, given: Sequence[bool]) -> Any:
        with no_fork:
            import onnx
            from onnx.reference import ReferenceEvaluator

        node = onnx.helper.make_node(
            self.op,
            [f"x{n}" if present else "" for n, present in enumerate(given)],
            [f"y{n}" for n in range(self.count)],
            domain=self.domain,
        )
        for name, value in self.attributes.items():
            kind = self.attribute_types[name]
            node.attribute.append(onnx.helper.make_attribute(name, value, attr_type=kind))
        latest = min(schemas.LATEST, onnx.defs.onnx_opset_version())
        opsets = {"": latest, self.domain: self.version}
        return ReferenceEvaluator(onnx.GraphProto(node=[node]), opsets)


def _widened(x: Any) -> Any:
    return x.astype(np.float32) if isinstance(x, np.ndarray) and is_half(x.dtype) else x

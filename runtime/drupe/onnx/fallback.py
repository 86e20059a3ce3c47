"""Runs one operator outside the library: on NumPy where that is written, else on onnx.reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from ..errors import Error, InvalidArgument, Unsupported
from ..graph.ir import Node
from . import schemas
from .numpy_ops import OPERATORS, noise
from .tensors import CODES


class Fallback:
    """It keeps no part of the parsed file, which would keep all of it in memory."""

    __slots__ = ("attributes", "domain", "evaluators", "name", "op", "outputs", "version")

    def __init__(self, node: Node, version: int, domain: str) -> None:
        self.op, self.name, self.version, self.domain = node.op, node.name, version, domain
        self.attributes = dict(node.attributes)
        if self.op.startswith(("Random", "Multinomial")):
            self.attributes["seed"] = noise.stream(self.attributes.get("seed"))
        self.outputs = [
            (value is not None, value.dtype if value else None) for value in node.outputs
        ]
        self.evaluators: dict[tuple[bool, ...], Any] = {}

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        try:
            with np.errstate(all="ignore"):
                results = self._compute(inputs)
                return [
                    np.asarray(result, dtype) if dtype is not None else result
                    for result, (_, dtype) in zip(results, self.outputs, strict=True)
                ]
        except (Error, MemoryError):
            raise
        except Exception as error:  # onnx.reference raises all kinds
            kind = Unsupported if isinstance(error, NotImplementedError) else InvalidArgument
            shapes = ", ".join(str(x.shape) for x in inputs if isinstance(x, np.ndarray))
            reason = str(error.__cause__ or error)[:300] or type(error).__name__
            raise kind(f"{self.op} {self.name!r} failed on shapes {shapes}: {reason}") from error

    def _compute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if form := OPERATORS.get(f"{self.domain}.{self.op}" if self.domain else self.op):
            results = form(*inputs, **self.attributes)
            results = results if isinstance(results, tuple) else (results,)
            if results[0] is not NotImplemented and len(results) >= len(self.outputs):
                return results[: len(self.outputs)]
        given = tuple(x is not None for x in inputs)
        if given not in self.evaluators:
            self.evaluators[given] = self._evaluator(given)
        feeds = {f"x{n}": x for n, x in enumerate(inputs) if given[n]}
        names = [f"y{n}" if wanted else "" for n, (wanted, _) in enumerate(self.outputs)]
        return list(self.evaluators[given].run(names, feeds))

    def _evaluator(self, given: Sequence[bool]) -> Any:
        from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

        schema = schemas.find(self.op, self.version, self.domain)
        assert schema is not None
        node = onnx.helper.make_node(
            self.op,
            [f"x{n}" if present else "" for n, present in enumerate(given)],
            [f"y{n}" if wanted else "" for n, (wanted, _) in enumerate(self.outputs)],
            domain=self.domain,
        )
        for name, value in self.attributes.items():
            if isinstance(value, np.ndarray):
                value = onnx.numpy_helper.from_array(value)
            elif isinstance(value, np.dtype):
                value = CODES[value]
            kind = schema.attributes.get(name)
            node.attribute.append(onnx.helper.make_attribute(name, value, attr_type=kind))
        opsets = {"": schemas.LATEST, self.domain: self.version}
        return ReferenceEvaluator(onnx.GraphProto(node=[node]), opsets)

"""Runs one operator outside the library: on NumPy, or for a few rare ones on onnx.reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from ..errors import Error, InvalidArgument, Unsupported
from ..graph.evaluate import FORMS, compute
from ..graph.ir import Node, Value
from . import schemas
from .numpy_ops import OPERATORS, noise
from .tensors import HALVES

# onnx.reference is wrong for many operators, and differently in each release. It passes the tests
# for these. The first four come here only if they cannot be inlined.
BY_REFERENCE = frozenset(
    """Attention GeGLU RotaryEmbedding SwiGLU CausalConvWithState DequantizePacked GroupedMatMul
    ImageDecoder LinearAttention Pack Unpack ai.onnx.preview.FlexAttention""".split()  # noqa: SIM905
)
_READ_DTYPES = ("BitCast", "CastLike")  # so their inputs must not be widened


def is_computed(name: str) -> bool:
    return name in OPERATORS or name in FORMS or name in BY_REFERENCE


class Fallback:
    """It keeps no part of the parsed file, which would keep all of it in memory."""

    __slots__ = ("attributes", "domain", "dtypes", "evaluators", "is_open", "name", "op", "version")

    def __init__(self, node: Node, version: int, domain: str) -> None:
        self.op, self.name, self.version, self.domain = node.op, node.name, version, domain
        self.attributes = dict(node.attributes)
        if self.op in noise.RANDOM:
            self.attributes["seed"] = noise.stream(self.attributes.get("seed"))
        self.dtypes = [value.dtype if value else None for value in node.outputs]
        # What comes out of a sequence has a dtype that only a call shows.
        self.is_open = any(value and value.dtype is None for value in node.inputs) and all(
            each.only_tensors for each in self._schema.inputs
        )
        self.evaluators: dict[tuple[bool, ...], Any] = {}

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        try:
            dtypes = self._dtypes_for(inputs) if self.is_open else self.dtypes
            if any(each is not None for each in dtypes) and self.op not in _READ_DTYPES:
                inputs = tuple(map(_widened, inputs))
            with np.errstate(all="ignore"):
                return [
                    result if dtype is None else np.asarray(result).astype(dtype, copy=False)
                    for result, dtype in zip(self._compute(inputs), dtypes, strict=False)
                ]
        except (Error, MemoryError):
            raise
        except Exception as error:  # NumPy and onnx.reference raise all kinds
            kind = Unsupported if isinstance(error, NotImplementedError) else InvalidArgument
            shapes = ", ".join(str(x.shape) for x in inputs if isinstance(x, np.ndarray))
            reason = str(error.__cause__ or error)[:300] or type(error).__name__
            raise kind(f"{self.op} {self.name!r} failed on shapes {shapes}: {reason}") from error

    @property
    def _schema(self) -> schemas.Schema:
        schema = schemas.find(self.op, self.version, self.domain)
        assert schema is not None
        return schema

    def _dtypes_for(self, inputs: Sequence[Any]) -> list[Any]:
        given = [None if x is None else Value("", _dtype_of(x)) for x in inputs]
        return self._schema.output_dtypes(
            Node(self.op, given, [None] * len(self.dtypes), self.attributes)
        )

    def _compute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if form := OPERATORS.get(f"{self.domain}.{self.op}" if self.domain else self.op):
            results = form(*inputs, **self.attributes)
            return results if isinstance(results, tuple) else (results,)
        if not self.domain and self.op in FORMS:
            return compute(self.op, self.attributes, inputs, len(self.dtypes))
        given = tuple(x is not None for x in inputs)
        if given not in self.evaluators:
            self.evaluators[given] = self._evaluator(given)
        feeds = {f"x{n}": x for n, x in enumerate(inputs) if given[n]}
        return list(self.evaluators[given].run([f"y{n}" for n in range(len(self.dtypes))], feeds))

    def _evaluator(self, given: Sequence[bool]) -> Any:
        from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

        node = onnx.helper.make_node(
            self.op,
            [f"x{n}" if present else "" for n, present in enumerate(given)],
            [f"y{n}" for n in range(len(self.dtypes))],
            domain=self.domain,
        )
        for name, value in self.attributes.items():
            kind = self._schema.attributes[name]
            node.attribute.append(onnx.helper.make_attribute(name, value, attr_type=kind))
        opsets = {"": schemas.LATEST, self.domain: self.version}
        return ReferenceEvaluator(onnx.GraphProto(node=[node]), opsets)


def _dtype_of(x: Any) -> Any:
    if not isinstance(x, np.ndarray):
        return None
    return np.dtype(object) if x.dtype.kind in "SU" else x.dtype


def _widened(x: Any) -> Any:
    return x.astype(np.float32) if isinstance(x, np.ndarray) and x.dtype in HALVES else x

"""What ONNX's specification says of an operator: its operands, attributes and types.

It comes from a table that scripts/models/onnx_tables.py writes.
"""

import json
import os
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..errors import InvalidArgument
from ..graph.ir import Node
from . import limits, package
from .dtypes import CODES, DType, dtype_of
from .messages import AttributeType

LATEST = limits.NEWEST_OPSETS[""]
TABLE_PATH = os.path.join(os.path.dirname(__file__), "schemas.tsv")

_MOST_SIGNATURES = 64  # of one schema
_TYPE_ATTRIBUTES = ("dtype", "output_dtype", "output_datatype")
# Where neither an input nor one of those attributes gives the first output's type.
_DEFAULT_OUTPUT = {"QuantizeLinear": np.uint8, "Multinomial": np.int32} | dict.fromkeys(
    """BlackmanWindow ConstantOfShape HammingWindow HannWindow MelWeightMatrix RandomNormal
    RandomUniform""".split(),  # noqa: SIM905
    np.float32,
)
# Or where it is this input's, though the schema does not say so.
_LIKE_INPUT = {"DequantizeLinear": 1} | dict.fromkeys(
    ("Bernoulli", "EyeLike", "RandomNormalLike", "RandomUniformLike"), 0
)


class Operand(NamedTuple):
    name: str
    variable: str | None  # operands with the same one have the same type
    codes: int  # a bit for each element type of the tensors that it may be
    optional: bool
    only_tensors: bool


class Schema(NamedTuple):
    since: int  # the opset that gave the operator this form
    inputs: tuple[Operand, ...]  # the last stands for any further ones
    outputs: tuple[Operand, ...]
    input_counts: range
    output_counts: range
    attributes: dict[str, int]  # their types
    required: frozenset[str]
    # For each signature that has passed the check: the outputs' dtypes, and their sources. It is
    # None if attributes that a signature lacks have a say in those.
    passed: dict[Any, Any] | None

    def check_attribute(self, name: str, kind: int) -> None:
        if name not in self.attributes:
            raise InvalidArgument(f"it has no attribute {name!r} in this opset")
        if kind != (wanted := self.attributes[name]):
            expected = next(
                key.lower() for key, code in vars(AttributeType).items() if code == wanted
            )
            raise InvalidArgument(f"its attribute {name!r} must be of type {expected}")

    def check(self, node: Node) -> None:
        """Refuses a node of the wrong form, and gives its outputs their dtypes."""
        if self.required and (missing := self.required - node.attributes.keys()):
            raise InvalidArgument(f"its attribute {min(missing)!r} is missing")
        if self.passed is None:
            return self._check_operands(node)
        given = [value.dtype if value else False for value in node.inputs]
        signature = *given, node.attributes.get("to"), len(given), *map(bool, node.outputs)
        if found := self.passed.get(signature):
            dtypes, node.dtype_sources = found
            for index, value in enumerate(node.outputs):
                if value:
                    value.dtype = dtypes[index]
        else:
            self._check_operands(node)
            if len(self.passed) < _MOST_SIGNATURES:
                dtypes = [value and value.dtype for value in node.outputs]
                self.passed[signature] = dtypes, node.dtype_sources

    def _check_operands(self, node: Node) -> None:
        for what, given, counts in (
            ("inputs", node.inputs, self.input_counts),
            ("outputs", node.outputs, self.output_counts),
        ):
            if len(given) not in counts:
                raise InvalidArgument(f"it cannot have {len(given)} {what}")
        for index, (value, dtype) in enumerate(
            zip(node.outputs, self._output_dtypes(node), strict=True)
        ):
            operand = _at(self.outputs, index)
            if value is not None:
                value.dtype = dtype
            elif not operand.optional and node.op not in ("If", "Loop", "Scan"):
                raise InvalidArgument(f"its output {operand.name} is missing")
        node.dtype_sources = tuple(self._dtype_sources(node))

    def _dtype_sources(self, node: Node) -> Iterator[tuple[int, int]]:
        """What comes out of a sequence has a dtype that only a call shows."""
        for index, value in enumerate(node.outputs):
            if value is None or value.dtype is not None:
                continue
            variable = _at(self.outputs, index).variable
            given = [n for n, x in enumerate(node.inputs) if x and variable]
            alike = [n for n in given if _at(self.inputs, n).variable == variable]
            if (source := alike[0] if alike else _LIKE_INPUT.get(node.op)) is not None:
                yield index, source

    def _output_dtypes(self, node: Node) -> list[DType | None]:
        bound = self._bind_inputs(node)
        operands = (_at(self.outputs, index) for index in range(len(node.outputs)))
        return [_output_dtype(node, operand, bound) for operand in operands]

    def _bind_inputs(self, node: Node) -> dict[str | None, DType | None]:
        bound: dict[str | None, DType | None] = {}
        for index, value in enumerate(node.inputs):
            operand = _at(self.inputs, index)
            if value is None:
                if not operand.optional:
                    raise InvalidArgument(f"its input {operand.name} is missing")
            elif value.dtype is None:
                bound.setdefault(operand.variable, None)
            elif not operand.codes >> CODES[value.dtype] & 1:
                raise InvalidArgument(f"its input {value.name!r} cannot be {value.dtype}")
            elif operand.variable:
                other = bound.get(operand.variable)
                if other is not None and other != value.dtype:
                    raise InvalidArgument(
                        f"its input {value.name!r} is {value.dtype}, but another is {other}"
                    )
                bound[operand.variable] = value.dtype
        return bound


def _at(operands: tuple[Operand, ...], index: int) -> Operand:
    return operands[min(index, len(operands) - 1)]


def _output_dtype(node: Node, operand: Operand, bound: dict[str | None, Any]) -> Any:
    """None for what is not a tensor, or not known to be one."""
    attributes = node.attributes
    if operand.variable and operand.variable in bound:
        return bound[operand.variable]
    if not operand.only_tensors:
        return None
    if operand.codes.bit_count() == 1:
        return dtype_of(operand.codes.bit_length() - 1)
    if "to" in attributes:
        return attributes["to"]
    for name in _TYPE_ATTRIBUTES:
        if name in attributes and attributes[name] != 0:
            given = attributes[name]
            return given if isinstance(given, np.dtype) else dtype_of(given)
    match node.op:
        case "ConstantOfShape" if "value" in attributes:
            return attributes["value"].dtype
        case "LayerNormalization":
            return dtype_of(attributes.get("stash_type", 1))
    if node.op in _LIKE_INPUT:
        source = node.input(_LIKE_INPUT[node.op])
        return source and source.dtype
    return np.dtype(_DEFAULT_OUTPUT[node.op]) if node.op in _DEFAULT_OUTPUT else None


def _read_table() -> dict[tuple[str, str], list[tuple[str, str]]]:
    """By domain and operator, the opset and the entry of each form, the newest first. An entry is
    decoded only if it is used."""
    table: dict[tuple[str, str], list[tuple[str, str]]] = {}
    with open(TABLE_PATH, encoding="utf-8") as file:
        for line in file:
            domain, op, since, entry = line.split("\t")
            table.setdefault((domain, op), []).append((since, entry))
    return table


_TABLE = _read_table()
_DOMAINS = {domain for domain, _ in _TABLE}


@lru_cache(maxsize=1024)
def find(op: str, version: int = LATEST, domain: str = "") -> Schema | None:
    if domain not in _DOMAINS:
        return None
    if version > limits.newest_opset(domain):  # only the package knows what that opset changed
        source = package.find_schema(op, version, domain)
        return _decoded(source.since_version, package.entry_of(source)) if source else None
    for since, entry in _TABLE.get((domain, op), ()):
        if int(since) <= version:
            return _decoded(int(since), json.loads(entry))
    return None


def _decoded(since: int, entry: list[Any]) -> Schema:
    inputs, outputs, input_counts, output_counts, attributes, required = entry
    return Schema(
        since,
        tuple(map(Operand._make, inputs)),
        tuple(map(Operand._make, outputs)),
        range(input_counts[0], input_counts[1] + 1),
        range(output_counts[0], output_counts[1] + 1),
        attributes,
        frozenset(required),
        {} if attributes.keys().isdisjoint((*_TYPE_ATTRIBUTES, "value", "stash_type")) else None,
    )

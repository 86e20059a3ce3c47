"""Reads an ONNX model into the graph's IR."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._collector import collector_paused
from .._forks import no_fork
from ..errors import InvalidArgument, Unsupported
from ..graph.ir import Graph, Node, Value, constant
from ..graph.operators import find
from ..model.sources import Source, SourceFile
from . import (
    control,
    digest,
    limits,
    package,
    quantised,  # noqa: F401, for its rules
    schemas,
    structure,
    wire,
)
from .builder import Builder
from .definitions import definition
from .dtypes import dtype_of, is_half
from .messages import (
    AttributeProto,
    AttributeType,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    ValueInfoProto,
)
from .opsets import RULES, check_attention
from .reference import BY_REFERENCE
from .tensors import Tensors, declared, type_name

# The specification defines these by other operators, which the library can run.
INLINED = frozenset(
    """Attention GeGLU RotaryEmbedding SequenceMap Shrink
    SwiGLU ThresholdedRelu""".split()  # noqa: SIM905
)
_FLAGS = frozenset(("ceil_mode", "count_include_pad", "keepdims", "linear_before_reset"))
_CONSTANT_DTYPES = {"float": np.float32, "int": np.int64, "string": object}
# What is often taken for a model's file, by how it starts.
_MISTAKEN_FILES: dict[bytes | tuple[bytes, ...], str] = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "a web page. Download the raw file",
    (b"{", b"ir_version", b"<"): "text. If it is a model's, convert it by onnx.load and onnx.save",
    (b"PK\3\4", b"\x1f\x8b"): "an archive. Unpack it, or if it is PyTorch's, export the model",
    b"\x7fELF": "a library. A compiled model is loaded by its path, with drupe.load",
}


class File(NamedTuple):
    model: ModelProto
    source: SourceFile
    external: dict[str, SourceFile]  # the files of its data, by the names that it gives them
    sha256: bytes | None  # of all its bytes, if that was asked for


def read(source: Source, hashed: bool = False) -> Graph:
    """`source` is a model's path or its bytes. With `hashed`, the graph has a digest."""
    return to_graph(parse(SourceFile(source), {}, hashed))


def parse(source: SourceFile, external: dict[str, SourceFile], hashed: bool = False) -> File:
    """The files that `external` lacks are looked for beside the source, and added to it."""
    what = source.path or "the data"
    if source.size > limits.FILE_BYTES:
        raise InvalidArgument(f"{what} is larger than the limit of {limits.FILE_BYTES} bytes")
    with source.open() as file, collector_paused():
        if (start := file.read(64))[4:8] == b"ORTM":
            raise Unsupported(f"{what} is in ONNX Runtime's .ort format: load the .onnx original")
        try:
            model = wire.Reader(file, source.note).merge(ModelProto(), 0, source.size)
        except wire.DecodeError:
            raise InvalidArgument(f"{what} is not an ONNX model{_why_not(start)}") from None
        if "graph" not in vars(model):
            raise InvalidArgument(f"{what} is not an ONNX model: it has no graph")
        return File(model, source, external, digest.of_file(file) if hashed else None)


def _why_not(start: bytes) -> str:
    """Ends the error for a file that does not decode, given its first bytes."""
    for starts, kind in _MISTAKEN_FILES.items():
        if start.lstrip().startswith(starts):
            return f": it is {kind}"
    return ", or is damaged or nested too deeply"


class About(NamedTuple):
    """What a file says that its graph does not."""

    metadata: tuple[Any, ...]  # the members of a ModelMetadata
    types: dict[str, str | None]  # of its inputs and outputs
    initializers: list[str]  # their names, in the main graph


def about(file: File) -> About:
    model, graph = file.model, file.model.graph
    version = 2**63 - 1 if model.model_version is None else model.model_version
    entries = {entry.key: entry.value for entry in model.metadata_props}
    texts = model.producer_name, graph.name, model.domain, model.doc_string, graph.doc_string
    types = {port.name: type_name(port.type) for port in (*graph.output, *graph.input)}
    names = [each.name for each in graph.initializer if each.name and isinstance(each.name, str)]
    return About((*texts, version, entries), types, names)


def to_graph(file: File) -> Graph:
    with collector_paused():
        importer = _Importer(file)
        graph = importer.main()
    if file.sha256:
        graph.digest = digest.of_model(file.sha256, importer.tensors.external_data())
    return graph


@contextmanager
def _about(what: str) -> Iterator[None]:
    try:
        yield
    except (InvalidArgument, Unsupported) as error:
        raise type(error)(f"{what}: {error}") from None


def _opsets(imports: Sequence[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in imports}
    if opsets.get("", 0) > schemas.LATEST:
        package.check_opset(opsets[""])
    return opsets


class _Values(dict[str, Value | None]):
    """By name. Those that it lacks are looked up in the graphs around it."""

    def __init__(self, outer: "_Values | None" = None) -> None:
        self._outer = outer

    def __missing__(self, name: str) -> Value | None:
        if not name:  # an input that is left out
            return None
        if self._outer is None:
            raise InvalidArgument(f"nothing gives {name!r} a value")
        return self._outer[name]

    def define(self, name: str, value: Value | None) -> None:
        if name in self:
            raise InvalidArgument(f"{name!r} is given a value twice")
        if name:
            self[name] = value


class _Scope(NamedTuple):
    """What names mean at one place in a file."""

    opsets: dict[str, int]
    values: _Values
    # In a function: its caller's attributes, each with the scope that it was written in.
    attributes: dict[str, tuple[AttributeProto, Any]]
    prefix: str = ""
    depth: int = 0


class _Importer:
    def __init__(self, file: File) -> None:
        self.model, self.count = file.model, 0
        self.tensors = Tensors(file.source, file.external)
        self.inputs: set[Value] = set()
        self.map_dtypes: dict[Value | None, Any] = {}  # of the values, for inputs that are maps
        self.offered: dict[tuple[str, int, str], schemas.Schema | None] = {}
        self.functions = {(f.domain, f.name, f.overload): f for f in file.model.functions}

    def main(self) -> Graph:
        proto = self.model.graph
        if not self.model.opset_import:
            raise InvalidArgument("the model names no opset")
        if not proto.output:
            raise InvalidArgument("the model has no outputs")
        for port in (*proto.input, *proto.output):
            if not (port.name and isinstance(port.name, str)):
                raise InvalidArgument(f"an input or output cannot be named {port.name!r}")
        for port in proto.input:
            if (tensor := port.type.tensor_type) or not vars(port.type):
                with _about(f"input {port.name!r}"):
                    dtype_of(tensor.elem_type if tensor else 0)
        structure.check_inlined_size(proto.node, self.functions)
        opsets = _opsets(self.model.opset_import)
        try:
            graph = self.graph(proto, _Scope(opsets, _Values(), {}))
        except Unsupported as error:
            missing = self.missing(proto.node, opsets, set())
            if not missing:
                raise
            listed = ", ".join(sorted(missing))
            raise Unsupported(f"{error}. These operators are missing: {listed}") from None
        for n, port in enumerate(proto.output):
            with _about(f"output {port.name!r}"):
                graph.outputs[n] = _as_declared(Builder(graph), graph.outputs[n], port)
        return graph

    def missing(
        self, nodes: Sequence[NodeProto], opsets: dict[str, int], seen: set[Any]
    ) -> set[str]:
        """The operators that are not offered, in subgraphs and in the functions called too."""
        found = set()
        for node in structure.walk(nodes):
            op, domain = node.op_type, "" if node.domain == "ai.onnx" else node.domain
            function = self.functions.get(key := (node.domain, op, node.overload))
            if function and key not in seen:
                seen.add(key)
                found |= self.missing(function.node, opsets | _opsets(function.opset_import), seen)
            elif not function and domain in opsets:
                try:
                    self.schema(op, domain, opsets)
                except Unsupported:
                    found.add(f"{domain}.{op}" if domain else f"{op}")
        return found

    def graph(self, proto: GraphProto, outer: _Scope, dtypes: Sequence[Any] = ()) -> Graph:
        scope = outer._replace(values=_Values(outer.values), depth=outer.depth + 1)
        structure.check_depth(outer.depth)
        graph, stored = Graph(name=proto.name), {}
        add = Builder(graph)
        for tensor in proto.initializer:
            with _about(f"initializer {tensor.name!r}"):
                stored[tensor.name] = self.tensors.dense(tensor)
        for sparse in proto.sparse_initializer:
            with _about(f"initializer {sparse.values.name!r}"):
                stored[sparse.values.name] = self.tensors.sparse(sparse)
        for n, port in enumerate(proto.input):
            # Until IR version 4 every initializer had to be listed as an input.
            if port.name in stored and (self.model.ir_version < 4 or outer.depth):
                continue
            with _about(f"input {port.name!r}"):
                value = Value(port.name, *declared(port.type), stored.pop(port.name, None))
                self.inputs.add(value)
                if port.type.map_type:
                    self.map_dtypes[value] = declared(port.type.map_type.value_type)[0]
                if value.data is not None and value.data.dtype != value.dtype:
                    raise InvalidArgument(f"its initializer is {value.data.dtype}")
                if n < len(dtypes) and (value.dtype is None or is_half(value.dtype)):
                    value.dtype = dtypes[n]
                scope.values.define(port.name, self.widened(add, value))
            graph.inputs.append(value)
        for name, array in stored.items():
            scope.values.define(name, self.widened(add, constant(array, name)))
        self.nodes(proto.node, add, scope)
        for port in proto.output:
            with _about(f"output {port.name!r}"):
                if (result := scope.values[port.name]) is None:
                    raise InvalidArgument("it has no value")
                if outer.depth and result.shape is None and result not in self.inputs:
                    result.shape = declared(port.type)[1]  # for a Loop that takes no turn
            graph.outputs.append(result)
        return graph

    @cached_property
    def widens(self) -> bool:
        """Whether 16-bit floats may be widened: not if a BitCast or a sequence could show it."""
        graph, functions = self.model.graph, self.model.functions
        plain = all(port.type.tensor_type for port in (*graph.input, *graph.output))
        nodes = structure.walk([*graph.node, *(node for each in functions for node in each.node)])
        return plain and not any(node.op_type == "BitCast" for node in nodes)

    def widened(self, add: Builder, value: Value | None) -> Value | None:
        """A model in f16 or bf16 computes in f32, which is the faster and the more exact."""
        if not (value and is_half(value.dtype) and self.widens):
            return value
        if value.data is not None and value not in self.inputs:
            return constant(value.data, value.name, np.float32)
        return add.cast(value, np.float32)

    def nodes(self, protos: Sequence[NodeProto], add: Builder, scope: _Scope) -> None:
        self.count += len(protos)
        structure.check_count(self.count)
        for proto in structure.in_order(protos):
            names = proto.output
            add.name = name = f"{scope.prefix}{proto.name or next(iter(names), '')}"
            try:
                results = self.node(proto, add, scope)
                for n, output in enumerate(names):
                    if output and n >= len(results):
                        raise InvalidArgument(f"it cannot have {len(names)} outputs")
                    if output:
                        scope.values.define(output, self.widened(add, results[n]))
            except (InvalidArgument, Unsupported) as error:
                raise type(error)(f"{proto.op_type} {name!r}: {error}") from None

    def schema(self, op: str, domain: str, opsets: dict[str, int]) -> schemas.Schema | None:
        """The operator's schema, or None for one of ONNX Runtime's own. It refuses any other."""
        if domain not in opsets:
            raise InvalidArgument(f"the model names no opset for its domain {domain!r}")
        key = op, opsets[domain], domain
        if key not in self.offered:
            if schema := schemas.find(*key):
                _check_offered(op, domain, schema.since)
            else:
                _check_spelled_out(*key)
            self.offered[key] = schema
        return self.offered[key]

    def node(self, proto: NodeProto, add: Builder, scope: _Scope) -> Sequence[Value | None]:
        """Imports one node, and returns the values of its outputs."""
        names, prefix = proto.output, scope.prefix
        op, domain = proto.op_type, proto.domain
        inputs = [*map(scope.values.__getitem__, proto.input)]
        given = _attributes(proto, scope)
        if self.functions and (function := self.functions.get((domain, op, proto.overload))):
            return self.call(function, inputs, given, add, scope)
        domain = "" if domain == "ai.onnx" else domain
        schema, version = self.schema(op, domain, scope.opsets), scope.opsets[domain]
        if op == "Constant" and (tensor := _only_tensor(proto, given)) is not None:
            return [constant(self.tensors.dense(tensor), f"{prefix}{names[0]}")]

        outputs = [Value(f"{prefix}{name}") if name else None for name in names]
        node = Node(op, [*inputs], outputs, {}, add.name)
        while len(outputs) > 1 and outputs[-1] is None and op not in RULES:
            outputs.pop()
        for name, (attribute, written_in) in given.items():
            if schema and not name.startswith("__"):  # those are notes that tools leave
                schema.check_attribute(name, attribute.type)
            elif schema:
                continue
            node.attributes[name] = self.attribute(attribute, node, written_in)
        if schema is None:
            from . import contrib

            return contrib.spell_out(add, node, domain)
        if op in ("Cast", "BitCast") and "to" in node.attributes:
            node.attributes["to"] = dtype_of(node.attributes["to"])
        schema.check(node)
        if op == "Constant":
            return [_constant(node)]
        if op == "DictVectorizer":
            node.output.dtype = self.map_dtypes.get(inputs[0], np.dtype(np.float32))
        if op == "Attention":
            check_attention(node)
        if op in INLINED:
            attributes = {name: attribute for name, (attribute, _) in given.items()}
            if body := definition(proto, schema.since, version, inputs, attributes):
                return self.call(body, inputs, given, add, scope)
        if not domain and op in RULES and (results := RULES[op](add, node, version)) is not None:
            for result, name in zip(results, names, strict=False):
                if result and name and result not in inputs:
                    result.name = f"{prefix}{name}"
            return results
        if node.subgraphs and op != "If":
            raise Unsupported("its subgraphs are not offered")
        add.keep(node, version, domain)
        return node.outputs

    def attribute(self, attribute: AttributeProto, node: Node, scope: _Scope) -> Any:
        match attribute.type:
            case AttributeType.INT:
                return int(bool(attribute.i)) if attribute.name in _FLAGS else attribute.i
            case AttributeType.INTS:
                return tuple(attribute.ints)
            case AttributeType.TENSOR:
                return self.tensors.dense(attribute.t)
            case AttributeType.FLOAT:
                return attribute.f
            case AttributeType.FLOATS:
                return tuple(attribute.floats)
            case AttributeType.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeType.STRINGS:
                return tuple(each.decode(errors="replace") for each in attribute.strings)
            case AttributeType.SPARSE_TENSOR:
                return self.tensors.sparse(attribute.sparse_tensor)
            case AttributeType.GRAPH:
                version = scope.opsets.get("", schemas.LATEST)
                return self.graph(
                    attribute.g or GraphProto(), scope, control.body_dtypes(node, version)
                )
            case AttributeType.TYPE_PROTO:
                return type_name(attribute.tp)
        raise Unsupported(f"the type of its attribute {attribute.name!r} is not offered")

    def call(
        self,
        function: FunctionProto,
        inputs: list[Value | None],
        given: dict[str, tuple[AttributeProto, _Scope]],
        add: Builder,
        caller: _Scope,
    ) -> list[Value | None]:
        """Inlines a function."""
        structure.check_depth(caller.depth)
        if len(inputs) > len(function.input):
            raise InvalidArgument(f"it cannot have {len(inputs)} inputs")
        opsets = caller.opsets | _opsets(function.opset_import)
        scope = _Scope(opsets, _Values(), {}, f"{add.name}/", caller.depth + 1)
        scope.attributes.update({each.name: (each, scope) for each in function.attribute_proto})
        scope.attributes.update(given)
        for n, name in enumerate(function.input):
            scope.values.define(name, inputs[n] if n < len(inputs) else None)
        self.nodes(function.node, add, scope)
        return [scope.values.get(name) for name in function.output]


def _check_offered(op: str, domain: str, since: int) -> None:
    """Refuses an operator, or its form of opset `since`, that no test compares with a peer."""
    name = f"{domain}.{op}" if domain else op
    if not (name == "Constant" or name in RULES or name in INLINED | BY_REFERENCE or find(name)):
        raise Unsupported("it is not offered")
    if since > limits.newest_opset(domain):
        raise Unsupported(f"its form of opset {since} is not offered")
    if not domain and since < limits.OLDEST_OPSET:
        oldest = schemas.find(op, limits.OLDEST_OPSET)
        if not oldest or oldest.since != since:
            raise Unsupported(f"its form before opset {limits.OLDEST_OPSET} is not offered")


def _check_spelled_out(op: str, version: int, domain: str) -> None:
    with no_fork:
        from . import contrib  # few models need it

    if domain == "com.microsoft.nchwc":
        raise Unsupported(
            "it is not offered: ONNX Runtime saved this file in a layout for one kind of CPU, and "
            "the file does not say which. Load the original model, which Drupe optimises itself, "
            "or save that again with options.graph_optimization_level = "
            "onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED"
        )
    if (domain, op) not in contrib.RULES:
        raise Unsupported(f"no such operator is known in {domain or 'opset'} {version}")


def _attributes(proto: NodeProto, scope: _Scope) -> dict[str, tuple[AttributeProto, _Scope]]:
    given = {}
    for attribute in proto.attribute:
        if not isinstance(name := attribute.name, str):
            raise InvalidArgument(f"an attribute cannot be named {name!r}")
        if not attribute.ref_attr_name:
            given[name] = attribute, scope
        elif attribute.ref_attr_name in scope.attributes:
            given[name] = scope.attributes[attribute.ref_attr_name]
    return given


def _only_tensor(
    proto: NodeProto, given: dict[str, tuple[AttributeProto, _Scope]]
) -> TensorProto | None:
    """The tensor of a Constant node of the usual form. Those are many, and skip the schema."""
    is_usual = not proto.input and len(proto.output) == len(given) == 1 and "value" in given
    if is_usual and proto.output[0] and given["value"][0].type == AttributeType.TENSOR:
        return given["value"][0].t
    return None


def _constant(node: Node) -> Value:
    if len(node.attributes) != 1:
        raise InvalidArgument("it needs exactly one value")
    ((name, data),) = node.attributes.items()
    dtype = _CONSTANT_DTYPES.get(name.removeprefix("value_").rstrip("s"))
    return constant(data, node.output.name, dtype)


def _as_declared(add: Builder, value: Value, port: ValueInfoProto) -> Value:
    """The value for a graph's output, with the port's name, dtype and shape."""
    dtype, shape = declared(port.type)
    add.name = port.name
    if is_half(dtype) and (value.dtype is None or value.dtype == np.float32):
        value = add.cast(value, dtype)
    if dtype is not None and value.dtype is not None and dtype != value.dtype:
        raise InvalidArgument(f"it is declared as {dtype}, but is {value.dtype}")
    if value.name != port.name:
        value = add("Identity", value)
        value.name = port.name
    if value.data is None and value not in add.graph.inputs:
        value.dtype, value.shape = value.dtype if dtype is None else dtype, shape
    return value

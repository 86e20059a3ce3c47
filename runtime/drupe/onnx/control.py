"""If, Loop and Scan. A Scan becomes a Loop."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InvalidArgument, Unsupported
from ..graph.ir import Graph, Node, Value, constant
from ..graph.passes.canonical import make_canonical
from .builder import Builder, integers
from .opsets import Replacement, operand, rule


def body_dtypes(node: Node, version: int) -> list[np.dtype | None]:
    """Those of a subgraph's inputs, which a file need not declare."""
    given = [value.dtype if value else None for value in node.inputs]
    if node.op == "Loop":
        return [np.dtype(np.int64), np.dtype(bool), *given[2:]]
    return given[1:] if node.op == "Scan" and version < 9 else given


def _expect(graph: Graph, what: str, inputs: int, outputs: int) -> None:
    if (len(graph.inputs), len(graph.outputs)) != (inputs, outputs):
        raise InvalidArgument(
            f"its {what} has {len(graph.inputs)} inputs and {len(graph.outputs)} outputs,"
            f" not {inputs} and {outputs}"
        )


def _take_dtypes(node: Node, results: Sequence[Value]) -> None:
    """An output that is left out gets a value all the same, since subgraphs give them by place."""
    node.outputs = [value or Value("unused") for value in node.outputs]
    for value, result in zip(node.writes(), results, strict=True):
        value.dtype = result.dtype


@rule("If")
def _if(add: Builder, node: Node, version: int) -> None:
    for name in ("then_branch", "else_branch"):
        _expect(node.attributes[name], name, 0, len(node.outputs))
    results = node.attributes["then_branch"].outputs
    for one, other in zip(results, node.attributes["else_branch"].outputs, strict=True):
        if one.dtype is not None and other.dtype is not None and one.dtype != other.dtype:
            raise InvalidArgument(f"one branch gives {one.dtype}, and the other {other.dtype}")
    _take_dtypes(node, results)


@rule("Loop")
def _loop(add: Builder, node: Node, version: int) -> Replacement:
    body = node.attributes["body"]
    node.inputs += [None] * (2 - len(node.inputs))
    carried = len(node.inputs) - 2
    if len(node.outputs) < carried:
        raise InvalidArgument(f"it carries {carried} values, but has {len(node.outputs)} outputs")
    if not any(node.inputs[:2]) and body.outputs[:1] == body.inputs[1:2]:
        raise InvalidArgument("it has no count and no condition, so it never ends")
    _expect(body, "body", len(node.inputs), 1 + len(node.outputs))
    _take_dtypes(node, body.outputs[1:])
    results = [*node.outputs]
    # TensorFlow's loops carry their weights. As constants, they are packed once and never copied.
    make_canonical(body)
    for n in reversed(range(carried)):
        if body.outputs[1 + n] is body.inputs[2 + n]:
            results[n] = unchanged = operand(node, 2 + n)
            body.substitute({body.inputs.pop(2 + n): unchanged})
            del node.inputs[2 + n], node.outputs[n], body.outputs[1 + n]
    add.keep(node)
    return results


def _counters() -> tuple[Value, Value]:
    """The first two inputs of a Loop's body."""
    return Value("step", np.dtype(np.int64), ()), Value("going", np.dtype(bool), ())


@rule("Scan")
def _scan(add: Builder, node: Node, version: int) -> Replacement:
    if version < 9:
        return _scan_batch(add, node)
    body: Graph = node.attributes["body"]
    scanned = node.attributes["num_scan_inputs"]
    carried = len(node.inputs) - scanned
    if not (scanned > 0 and 0 <= carried <= len(node.outputs)):
        raise InvalidArgument(f"num_scan_inputs cannot be {scanned}")
    _expect(body, "body", len(node.inputs), len(node.outputs))

    def axes_and_directions(side: str, count: int) -> list[tuple[int, int]]:
        lists = [
            node.attributes.get(f"scan_{side}_{k}", (0,) * count) for k in ("axes", "directions")
        ]
        if any(len(each) != count for each in lists):
            raise InvalidArgument(f"it needs an axis and a direction for each scanned {side}")
        return list(zip(*lists, strict=True))

    step, going = _counters()
    loop = Graph([step, going, *body.inputs[:carried]], [going, *body.outputs], name=body.name)
    inside, slices, count = Builder(loop), {}, None
    for n, (axis, backward) in enumerate(axes_and_directions("input", scanned), carried):
        x = operand(node, n)
        if x.dtype is not None and x.dtype.isbuiltin != 1 and x.dtype.itemsize == 1:
            raise Unsupported(f"scanning {x.dtype} is not offered")
        count = count or add("Gather", add("Shape", x), constant(axis, dtype=np.int64))
        index = inside("Sub", constant(-1, dtype=np.int64), step) if backward else step
        slices[body.inputs[n]] = inside("Gather", x, index, axis=axis)
    loop.nodes += body.nodes
    loop.substitute(slices)
    start = constant(True), *node.inputs[:carried]
    results = add.several(len(node.outputs), "Loop", count, *start, body=loop)
    _take_dtypes(add.graph.nodes[-1], body.outputs)
    stacked = axes_and_directions("output", len(results) - carried)
    for n, (axis, backward) in enumerate(stacked, carried):
        if backward:
            bounds = integers(-1), integers(-(2**63)), integers(0), integers(-1)
            results[n] = add("Slice", results[n], *bounds)
        if axis:
            results[n] = _move_first_axis(add, results[n], axis)
    return results


def _scan_batch(add: Builder, node: Node) -> Replacement:
    """Opset 8 scans each item of a batch, up to its length, and pads the results with zeros."""
    item, going = _counters()
    loop = Graph([item, going], name=node.name)
    inside, scanned = Builder(loop), node.attributes["num_scan_inputs"]
    inside.name, carried = add.name, len(node.inputs) - 1 - scanned
    length, *inputs = (x and inside("Gather", x, item) for x in node.inputs)
    if length and carried >= 0:
        end = inside("Unsqueeze", length, integers(0))
        missing = inside("Sub", inside("Shape", inputs[-1], end=1), end)
        inputs[carried:] = [inside("Slice", x, integers(0), end) for x in inputs[carried:]]
    attributes = {"body": node.attributes["body"], "num_scan_inputs": scanned}
    if "directions" in node.attributes:
        attributes["scan_input_directions"] = node.attributes["directions"]
    results: Any = _scan(inside, Node("Scan", inputs, node.outputs, attributes), 9)
    if length:
        pads = inside("Concat", integers(0), missing, axis=0)
        results[carried:] = [inside("Pad", y, pads, None, integers(0)) for y in results[carried:]]
    loop.outputs = [going, *results]
    batch = add("Gather", add("Shape", node.inputs[-1]), constant(0, dtype=np.int64))
    stacked = add.several(len(results), "Loop", batch, constant(True), body=loop)
    _take_dtypes(add.graph.nodes[-1], results)
    return stacked


def _move_first_axis(add: Builder, x: Value, axis: int) -> Value:
    """Transpose would need the rank, which is known only when it runs."""
    moved = add.graph.add("MoveAxis", x, name=add.name, to_axis=axis)
    moved.dtype = x.dtype
    return moved

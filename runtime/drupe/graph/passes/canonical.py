"""Leaves one spelling where there are two: no Identity, and MatMul for Gemm."""

from ..ir import Graph, Node, Value, constant


def make_canonical(graph: Graph) -> None:
    same: dict[Value, Value] = {}
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        if node.op == "Identity" and node.inputs[0]:
            same[node.output] = node.inputs[0]
        elif node.op == "Gemm" and (result := _spell_out(graph, node)):
            same[node.output] = result
        else:
            graph.nodes.append(node)
    graph.substitute(same)


def _spell_out(graph: Graph, node: Node) -> Value | None:
    a, b, c = node.input(0), node.input(1), node.input(2)
    alpha, beta = node.attributes.get("alpha", 1), node.attributes.get("beta", 1)
    dtype = next((value.dtype for value in node.reads() if value.dtype is not None), None)
    if (alpha, beta) != (1, 1) and (dtype is None or dtype.kind != "f"):
        return None

    def add(op: str, *inputs: Value | None, **attributes: object) -> Value:
        result = Value(node.output.name, dtype)
        graph.nodes.append(Node(op, list(inputs), [result], attributes, node.name))
        return result

    def scaled(value: Value, factor: float) -> Value:
        return value if factor == 1 else add("Mul", value, constant(factor, dtype=dtype))

    a = add("Transpose", a, matrices=True) if node.attributes.get("transA") else a
    b = add("Transpose", b, matrices=True) if node.attributes.get("transB") else b
    product = scaled(add("MatMul", a, b), alpha)
    return add("Add", product, scaled(c, beta)) if c and beta else product

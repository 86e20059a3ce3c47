"""Small ONNX models, written as text, and what other runtimes make of them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(4)


def model(text, opset=17, functions="", domains=(), **initializers):
    """`text` is a graph in ONNX's own syntax, without its name."""
    imports = "".join(f', "{domain}": 1' for domain in domains)
    header = f'<ir_version: 10, opset_import: ["": {opset}{imports}]>'
    made = onnx.parser.parse_model(f"{header} main {text} {functions}")
    for name, array in initializers.items():
        made.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return made


def single(op, inputs, opset=17, outputs=1, domain="", **attributes):
    """One node, and its feeds. The first input is fed, and the others are stored."""
    names = ["" if array is None else f"x{n}" for n, array in enumerate(inputs)]
    results = [f"y{n}" for n in range(outputs)]
    first = np.asarray(inputs[0])
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [helper.make_tensor_value_info("x0", helper.np_dtype_to_tensor_dtype(first.dtype), None)],
        [onnx.ValueInfoProto(name=name) for name in results],
        [
            numpy_helper.from_array(np.asarray(array), name)
            for name, array in zip(names[1:], inputs[1:], strict=True)
            if name
        ],
    )
    opsets = [helper.make_opsetid("", opset), *[helper.make_opsetid(domain, 1)] * bool(domain)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), {"x0": first}


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def onnxruntime_session(made):
    """It fuses nothing, so a quantised file is computed as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(made.SerializeToString(), options)


def assert_same(got, expected, rtol=1e-4, atol=1e-5):
    """Of arrays, or of lists of them, in which None stands for an empty optional."""
    if expected is None:
        assert got is None
    elif isinstance(expected, list):
        for one, other in zip(got, expected, strict=True):
            assert_same(one, other, rtol, atol)
    else:
        expected = np.asarray(expected)
        assert got.shape == expected.shape
        assert got.dtype == expected.dtype or expected.dtype.kind in "OU"
        if expected.dtype.kind in "OUbiu":
            np.testing.assert_array_equal(got, expected)
        else:
            np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol, atol)


def network(channels=32, **changed):
    """One of each kind of layer that may be narrow, with what lies between them in real models."""
    c = channels
    shapes = {"w1": (c, 3, 3, 3), "w2": (c, c, 1, 1), "w3": (c, 1, 3, 3), "w4": (c, c, 1, 1)}
    shapes |= {"w5": (2 * c, c, 2, 2), "w6": (10, 2 * c)}
    weights = {
        name: noise(*shape, seed=n) / np.sqrt(np.prod(shape[1:]), dtype=np.float32)
        for n, (name, shape) in enumerate(shapes.items())
    }
    biases = {"b1": noise(c), "b4": noise(c, seed=1), "b6": noise(10)}
    return model(
        f"""(float[n, 3, 12, 12] x) => (float[n, {c}, 12, 12] image, float[n, 10] scores) {{
            c1 = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)  r1 = Relu(c1)
            small = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r1)
            c2 = Conv(small, w2)  gate = Sigmoid(c2)  r2 = Mul(c2, gate)
            c3 = Conv <group = {c}, pads = [1, 1, 1, 1]> (r2, w3)
            c4 = Conv(c3, w4, b4)  sum = Add(c4, small)  r4 = Relu(sum)
            both = Concat <axis = 1> (r4, c3)
            image = ConvTranspose <strides = [2, 2]> (both, w5)
            mean = GlobalAveragePool(both)  flat = Flatten(mean)
            scores = Gemm <transB = 1> (flat, w6, b6)
        }}""",
        **weights | biases | changed,
    )

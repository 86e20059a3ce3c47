"""What ONNX Runtime's optimiser saves gives ONNX Runtime's results, in the library."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import drupe
from support.onnx_fused_cases import CASES, Case
from support.onnx_support import assert_same, model, network, noise, onnxruntime_session


def model_of(name, case, is_declared=True):
    """If the inputs' shapes are declared, only the first is given. Otherwise all are that may."""
    domain, _, op = name.rpartition(".")
    graph, feeds = onnx.GraphProto(name=op), {}
    names = ["" if x is None else f"x{n}" for n, x in enumerate(case.inputs)]
    for n, x in enumerate(case.inputs):
        if x is not None and (n in case.stored or (is_declared and feeds)):
            graph.initializer.append(numpy_helper.from_array(np.asarray(x), names[n]))
        elif x is not None:
            feeds[names[n]] = np.asarray(x)
            code, shape = helper.np_dtype_to_tensor_dtype(x.dtype), x.shape if is_declared else None
            graph.input.append(helper.make_tensor_value_info(names[n], code, shape))
    outputs = [f"y{n}" if n in case.outputs else "" for n in range(1 + max(case.outputs))]
    graph.node.append(helper.make_node(op, names, outputs, domain=domain, **case.attributes))
    graph.output.extend(onnx.ValueInfoProto(name=each) for each in outputs if each)
    if outputs[3:]:  # ONNX Runtime cannot infer the type of the scores
        graph.output[-1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


@pytest.mark.parametrize(
    ("name", "index"), [(name, n) for name, cases in CASES.items() for n in range(len(cases))]
)
def test_a_node_agrees_with_onnxruntime(name, index):
    case = CASES[name][index]
    made, feeds = model_of(name, case)
    expected = onnxruntime_session(made).run(None, feeds)
    for made, feeds in (model_of(name, case, is_declared) for is_declared in (True, False)):
        loaded = drupe.load(made.SerializeToString())
        assert_same([*loaded.run(feeds).values()], expected, atol=2e-5)
        assert set(loaded.fallbacks(feeds)) <= {"GridSample"}


@pytest.mark.parametrize(
    ("name", "changes", "error", "words"),
    [
        ("Attention", {"do_rotary": 1}, drupe.Unsupported, "do_rotary is not offered"),
        ("Attention", {"num_heads": 0}, drupe.InvalidArgument, "num_heads is 0"),
        ("FusedGemm", {"activation": "Gemm"}, drupe.Unsupported, "activation 'Gemm'"),
        ("MatMulNBits", {"K": 2**40}, drupe.InvalidArgument, "not 1099511627776 rows"),
        ("MatMulNBits", {"bits": 3}, drupe.Unsupported, "3 bits"),
        ("MatMulNBits", {"weight_prepacked": 1}, drupe.Unsupported, "weight_prepacked"),
    ],
)
def test_what_is_refused(name, changes, error, words):
    case = CASES[name := f"com.microsoft.{name}"][0]
    made, _ = model_of(name, case._replace(attributes=case.attributes | changes))
    with pytest.raises(error, match=words):
        drupe.load(made.SerializeToString())


def test_packed_keys_and_values_are_refused():
    case = Case((noise(2, 3, 8), noise(2, 3, 2, 2, 4)), (0,), (), {"num_heads": 2})
    made, _ = model_of("com.microsoft.MultiHeadAttention", case)
    with pytest.raises(drupe.Unsupported, match="packed together"):
        drupe.load(made.SerializeToString())


def test_the_moments_of_a_skip_norm():
    """ONNX Runtime writes them only on a GPU."""
    x, skip = noise(2, 3, 8), noise(2, 3, 8, seed=1)
    case = Case((x, skip, noise(8)), (0, 1, 2), (), {})
    made, _ = model_of("com.microsoft.SkipLayerNormalization", case)
    _, mean, inverse = drupe.load(made.SerializeToString())(x)
    assert_same(mean, (x + skip).mean(2, keepdims=True))
    assert_same(inverse, 1 / (x + skip).std(2, keepdims=True))


def test_a_network_as_the_optimiser_saves_it(tmp_path):
    options, feeds = onnxruntime.SessionOptions(), {"x": noise(2, 3, 12, 12)}
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = path = str(tmp_path / "saved.onnx")
    expected = onnxruntime.InferenceSession(network().SerializeToString(), options).run(None, feeds)
    assert "FusedConv" in [node.op_type for node in onnx.load(path).graph.node]
    loaded = drupe.load(path)
    assert_same([*loaded.run(feeds).values()], expected)
    assert loaded.fallbacks(feeds) == []


def test_weights_for_one_cpu_are_refused():
    domain = "com.microsoft.nchwc"
    made = model(f"(float[1, 16, 2, 2] x) => (y) {{ y = {domain}.Conv(x, x) }}", domains=[domain])
    with pytest.raises(drupe.Unsupported, match=r"one kind of CPU.*ORT_ENABLE_EXTENDED"):
        drupe.load(made.SerializeToString())

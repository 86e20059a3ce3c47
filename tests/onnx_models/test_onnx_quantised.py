"""Files that are quantised already, or in f16, run as they say."""

import logging

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import drupe
from support.onnx_support import assert_same, model, network, noise, onnxruntime_session, single

X = noise(2, 3, 12, 12)


class Reader(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": X}]

    def get_next(self):
        return self.left.pop() if self.left else None


def quantised(tmp_path, tool, *arguments, **options):
    onnx.save(network(), tmp_path / "f32.onnx")
    logging.disable(logging.WARNING)
    try:
        tool(tmp_path / "f32.onnx", tmp_path / "int8.onnx", *arguments, **options)
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(tmp_path / "int8.onnx")


def assert_as_written(made, products):
    """A sum that lies on a tie may round either way, and move a few results by a step."""
    loaded = drupe.load(made.SerializeToString())
    expected = onnxruntime_session(made).run(None, {"x": X})
    for got, want in zip(loaded(X), expected, strict=True):
        assert abs(got - want).mean() < 1e-3 * abs(want).max()
    assert loaded.fallbacks({"x": X}) == []
    steps = loaded.explain({"x": X}).splitlines()
    assert (
        sum(step.split()[1].startswith("Narrow") and "Narrow " not in step[:12] for step in steps)
        >= products
    )


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", [QuantType.QUInt8, QuantType.QInt8])
def test_static(tmp_path, form, per_channel, activations):
    options = {"quant_format": form, "per_channel": per_channel, "activation_type": activations}
    options["reduce_range"] = form == QuantFormat.QOperator  # or ONNX Runtime's sums may saturate
    made = quantised(tmp_path, quantization.quantize_static, Reader(), **options)
    assert_as_written(made, 5)


def test_static_with_unsigned_weights(tmp_path):
    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    assert_as_written(quantised(tmp_path, quantization.quantize_static, Reader(), **types), 5)


@pytest.mark.parametrize(("weights", "products"), [(QuantType.QInt8, 5), (QuantType.QUInt8, 5)])
def test_dynamic(tmp_path, weights, products):
    made = quantised(
        tmp_path, quantization.quantize_dynamic, weight_type=weights, reduce_range=True
    )
    assert_as_written(made, products)


def test_dynamic_on_zeros(tmp_path):
    made = quantised(tmp_path, quantization.quantize_dynamic)
    expected = onnxruntime_session(made).run(None, {"x": 0 * X})
    assert_same([*drupe.load(made.SerializeToString())(0 * X)], expected, atol=0.02)


def test_dynamic_lstm():
    weights = [np.int8(30 * noise(1, rows, 12)) for rows in (4, 3)]
    scales = [np.float32([0.01]), np.int8([0]), abs(noise(1, 12)) / 50, np.zeros((1, 12), np.int8)]
    operands = [noise(5, 2, 4), *weights, noise(1, 24), None, None, None, None, *scales]
    made, feeds = single("DynamicQuantizeLSTM", operands, domain="com.microsoft", hidden_size=3)
    got = drupe.load(made.SerializeToString()).run(feeds)["y0"]
    assert_same(got, onnxruntime_session(made).run(None, feeds)[0], atol=0.02)


def test_sums_are_exact_at_the_ends_of_both_ranges(isa):
    random = np.random.default_rng(0)
    a, b = (
        random.choice(np.uint8([0, 255]), (9, 700)),
        random.choice(np.int8([-128, 127]), (700, 20)),
    )
    made, feeds = single("MatMulInteger", [a, b, np.uint8(3)])
    loaded = drupe.load(made.SerializeToString())
    assert_same(loaded(a), (a.astype(np.int32) - 3) @ b.astype(np.int32))
    assert loaded.fallbacks(feeds) == []


def test_padding_and_pooling_stay_narrow():
    made = model(
        """(float[2, 3, 12, 12] x) => (y) {
            q = QuantizeLinear(x, scale, zero)  a = DequantizeLinear(q, scale, zero)
            b = Pad(a, pads)
            c = MaxPool <kernel_shape = [2, 2]> (b)
            d = Concat <axis = 1> (c, c)
            y = QuantizeLinear(d, scale, zero)
        }""",
        scale=np.float32(0.02),
        zero=np.int8(-7),
        pads=[0, 0, 2, 1, 0, 0, 0, 3],
    )
    loaded = drupe.load(made.SerializeToString())
    assert_same([loaded(X)], onnxruntime_session(made).run(None, {"x": X}))


@pytest.mark.parametrize("scale", [0, np.nan, np.inf])
def test_a_scale_must_be_fit_to_divide_by(scale):
    made, _ = single("QuantizeLinear", [X, np.float32(scale)])
    with pytest.raises(drupe.InvalidArgument, match=f"'y0': its scale 'x1' cannot be {scale}"):
        drupe.load(made.SerializeToString())


@pytest.mark.parametrize(
    ("dtype", "shape", "how"),
    [("i1", (5,), ""), (ml_dtypes.int4, (3, 5), "<axis=0, block_size=4>")],
)
def test_scales_may_be_negative(dtype, shape, how):
    scales = noise(*shape) / 10
    scales.flat[:2] = 0, -0.1
    made = model(
        f"""(float[2, 3, 12, 12] x) => (y) {{
            q = QuantizeLinear(x, scale, zero)  a = DequantizeLinear(q, scale, zero)
            b = MaxPool <kernel_shape = [2, 1]> (a)
            w = DequantizeLinear {how} (stored, scales)  y = MatMul(b, w)
        }}""",
        opset=21,
        scale=np.float32(-0.02),
        zero=np.uint8(100),
        stored=(3 * noise(12, 5)).clip(-8, 7).astype("i1").astype(dtype),
        scales=scales,
    )
    loaded = drupe.load(made.SerializeToString())
    assert_same([loaded(X)], onnxruntime_session(made).run(None, {"x": X}))
    assert loaded.fallbacks({"x": X}) == []


def test_a_zero_point_must_be_in_range():
    made, _ = single("QuantizeLinear", [X, np.float32(1), np.uint8(0)])
    made.graph.initializer[1].ClearField("raw_data")
    made.graph.initializer[1].int32_data.append(300)
    with pytest.raises(drupe.InvalidArgument, match=r"'x2'.*300 is out of range"):
        drupe.load(made.SerializeToString())


def test_an_f16_file_keeps_the_types_of_its_inputs_and_outputs():
    w, x = np.float16(noise(12, 5)), np.float16(X)
    made = model(
        "(float16[2, 3, 12, 12] x) => (float16[] y) { t = MatMul(x, w)  y = Tanh(t) }", w=w
    )
    loaded = drupe.load(made.SerializeToString())
    assert loaded.inputs[0].dtype == loaded.outputs[0].dtype == np.float16
    assert_same(loaded(x), np.float16(np.tanh(np.float64(x) @ w)), atol=1e-3)
    assert loaded.fallbacks({"x": x}) == []


@pytest.mark.parametrize("zero", [np.uint8(100), np.int8(-20)])
def test_a_chain_of_functions_becomes_a_table(zero):
    made = model(
        """(q) => (y) {
            a = DequantizeLinear(q, scale, zero)  b = Erf(a)
            c = QuantizeLinear(b, fine, zero)  d = DequantizeLinear(c, fine, zero)
            e = Add(d, one)  f = Mul(e, a)
            y = QuantizeLinear(f, scale, zero)
        }""".replace("(q)", f"({zero.dtype}[3, 16, 16, 7] q)"),
        scale=np.float32(0.03),
        fine=np.float32(0.011),
        one=np.ones((1,) * 5, np.float32),
        zero=zero,
    )
    q = np.arange(21 * 256).astype(zero.dtype).reshape(3, 16, 7, 16).swapaxes(2, 3)
    loaded = drupe.load(made.SerializeToString())
    assert_same([loaded(q)], onnxruntime_session(made).run(None, {"q": q}))
    assert "Translate [translate" in loaded.explain({"q": q})

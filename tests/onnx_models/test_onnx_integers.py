"""Dynamic quantisation, and the many spellings of a product of integers."""

import re

import numpy as np
import pytest

import drupe
from support.onnx_support import assert_same, model, noise, onnxruntime_session, single

RANDOM = np.random.default_rng(0)
IMAGE, ROWS = noise(2, 6, 9), noise(2, 5, 12)


def whole(dtype, low, high, *shape):
    return RANDOM.integers(low, high, shape).astype(dtype)


def steps_of(made, feeds, **tolerances):
    """Checks the results, and returns the kinds of the primitives, less those that only copy."""
    loaded = drupe.load(made.SerializeToString())
    expected = onnxruntime_session(made).run(None, feeds)
    assert_same([*loaded.run(feeds).values()], expected, **tolerances)
    assert loaded.fallbacks(feeds) == []
    return re.findall(r"\[(?!copy)(\w+) ", loaded.explain(feeds))


def by_the_formula(x):
    with np.errstate(all="ignore"):
        least, greatest = x.min(initial=0), x.max(initial=0)
        scale = (greatest - least) / np.float32(255) if greatest - least > 0 else np.float32(1)
        zero = np.nan_to_num(np.rint(-least / scale)).clip(0, 255)
        return [
            np.uint8(np.nan_to_num(np.rint(x / scale) + zero).clip(0, 255)),
            scale,
            np.uint8(zero),
        ]


def test_dynamic_quantisation_is_one_step_with_the_formulas_bits(isa):
    loaded = drupe.load(single("DynamicQuantizeLinear", [ROWS], outputs=3)[0].SerializeToString())
    long = noise(300_001)  # enough for several threads
    cases = [ROWS, ROWS.T, abs(ROWS), -abs(ROWS), 0 * ROWS, ROWS[:0], ROWS[0, 0, 0], long]
    cases += [np.arange(-100, 411, dtype="f"), np.r_[long, 99], np.r_[-99, long]]
    cases += [np.r_[ROWS[0, 0], odd] for odd in (np.nan, -np.nan, np.inf, -np.inf)]
    for x in (np.asarray(each, np.float32) for each in cases):
        assert_same([*loaded(x)], by_the_formula(x), rtol=0, atol=0)
    assert re.findall(r"\[(\w+) ", loaded.explain({"x0": ROWS})) == ["dynamic_quantize", "cast"]


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("op", ["MatMul", "Conv"])
def test_scales_and_bias_are_part_of_the_product(isa, op, by_column):
    x, shape, along = (ROWS, (12, 70), (70,)) if op == "MatMul" else (IMAGE, (70, 6, 3), (70, 1))
    made = model(
        f"""(float[a, b, c] x) => (y) {{
            q, x_scale, zero = DynamicQuantizeLinear(x)
            sums = {op}Integer(q, w, zero, w_zero)  real = Cast <to = 1> (sums)
            scale = Mul(x_scale, w_scale)  scaled = Mul(real, scale)  y = Add(bias, scaled)
        }}""",
        w=whole("u1", 0, 128, *shape),
        w_zero=np.uint8(58),
        w_scale=noise(*along) if by_column else np.float32(0.1),
        bias=noise(*along, seed=1),
    )
    assert len(steps_of(made, {"x": x}, rtol=0, atol=0)) == 2


@pytest.mark.parametrize(
    "tail",
    [
        "real = Cast <to = 1> (biased)  y = Mul(real, scale)",
        "y = DequantizeLinear(biased, scale)",
    ],
)
def test_a_bias_of_integers(isa, tail):
    """Older quantisers put it in the units of the sums, in each call."""
    start = """(float[a, b, c] x) => (y) {
        q, x_scale, zero = DynamicQuantizeLinear(x)  sums = ConvInteger(q, w, zero)
        biased = Add(sums, b)"""
    given = {"w": whole("i1", -64, 64, 20, 6, 3), "w_scale": np.float32(0.01)}
    fixed = f"{start} scale = Identity(w_scale) {tail} }}"
    made = model(fixed, b=whole("i4", -9999, 9999, 1, 20, 1), **given)
    assert len(steps_of(made, {"x": IMAGE}, rtol=0, atol=0)) == 2
    varying = f"""{start} scale = Mul(x_scale, w_scale)  units = Div(bias, scale)
        floored = Floor(units)  b = Cast <to = 6> (floored) {tail} }}"""
    made = model(varying, bias=noise(1, 20, 1), **given)
    assert "integers" not in steps_of(made, {"x": IMAGE}, rtol=0, atol=0)


@pytest.mark.parametrize("tail", ["Identity(sums)", "Cast <to = 1> (sums)"])
@pytest.mark.parametrize(
    ("product", "x", "shape", "zeros"),
    [
        ("MatMulInteger", ROWS, (12, 7), ()),
        ("MatMulInteger", ROWS, (12, 7), (7,)),
        ("ConvInteger <pads = [1, 2]>", IMAGE, (8, 6, 3), ()),
        ("ConvInteger <group = 2>", IMAGE, (8, 3, 3), ()),
    ],
)
def test_weights_of_nine_bits(isa, product, x, shape, zeros, tail):
    made = model(
        f"""(float[a, b, c] x) => (y) {{
            q, scale, zero = DynamicQuantizeLinear(x)
            sums = {product} (q, w, zero, w_zero)  y = {tail}
        }}""",
        w=whole("u1", 0, 256, *shape),
        w_zero=whole("u1", 0, 60, *zeros),
    )
    steps_of(made, {"x": x}, rtol=0, atol=0)
    assert "Narrow" in drupe.load(made.SerializeToString()).explain({"x": x})


@pytest.mark.parametrize(("rows", "depth"), [(3, 9000), (700, 40)])
def test_the_zero_points_share_of_long_and_of_many_sums(isa, rows, depth):
    """The first are summed in chunks, and the second in boxes that keep their weights."""
    made = model(
        """(float[a, b] x) => (y) {
            q, scale, zero = DynamicQuantizeLinear(x)  y = MatMulInteger(q, w, zero)
        }""",
        w=(w := np.c_[whole("i1", -128, 128, depth, 69), np.full(depth, -128, "i1")]),
    )
    q, _, zero = by_the_formula(x := noise(rows, depth))
    assert_same(drupe.load(made.SerializeToString())(x), (q.astype("i4") - zero) @ w)


def test_a_product_of_two_activations():
    made = model(
        """(float[2, 5, 12] x) => (y) {
            t = Transpose <perm = [0, 2, 1]> (x)  n = Neg(t)
            a, a_scale, a_zero = DynamicQuantizeLinear(x)
            b, b_scale, b_zero = DynamicQuantizeLinear(n)
            y = MatMulInteger(a, b, a_zero, b_zero)
        }"""
    )
    steps_of(made, {"x": ROWS})


def test_a_sum_of_more_terms_than_a_narrow_product_takes():
    a, w = whole("u1", 0, 256, 2, 70000), whole("i1", -64, 64, 70000, 3)
    steps_of(*single("MatMulInteger", [a, w, np.uint8(3)]))
    made = model(
        """(uint8[2, 70000] a) => (y) {
            x = DequantizeLinear(a, scale)  real = DequantizeLinear(w, scale)  y = MatMul(x, real)
        }""",
        w=w,
        scale=np.float32(0.01),
    )
    steps_of(made, {"a": a}, atol=1e-3)

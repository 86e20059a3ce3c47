"""Older opsets' meanings, and the options that ONNX's node tests leave out, beside ONNX Runtime."""

import itertools

import numpy as np
import pytest

import drupe
from support.onnx_support import assert_same, model, noise, onnxruntime_session, single

X, NONE = noise(2, 4, 5, 6), np.float32([])
CASES = {}


def case(op, inputs, opset=17, outputs=1, **attributes):
    CASES[f"{op}-{opset}-{len(CASES)}"] = single(op, inputs, opset, outputs, **attributes)


for op, opset in itertools.product(("Softmax", "LogSoftmax", "Hardmax"), (11, 13)):
    for attributes in ({}, {"axis": 0}, {"axis": -2}, {"axis": 3}):
        case(op, [X], opset, **attributes)
for op in ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2", "ReduceLogSumExp"):
    case(op, [X], 11)
    case(op, [X], 11, axes=[-1, 1], keepdims=0)
case("ReduceSum", [X], 13, noop_with_empty_axes=1)
case("ReduceLogSum", [abs(X)], 13, axes=[2])
case("Squeeze", [X[:1, :, :1]], 11)
case("Squeeze", [X[:1, :, :1]], 11, axes=[-2])
case("Unsqueeze", [X], 11, axes=[5, 0])
case("Split", [X], 11, 2, axis=1)
case("Split", [X], 11, 2, axis=2, split=[1, 4])
case("Split", [X], 13, 3, axis=-1)
case("Split", [X], 18, 3, axis=2, num_outputs=3)
case("Slice", [X], 9, starts=[1, -3], ends=[100, -1], axes=[1, 3])
case("Pad", [X], 9, pads=[0, 0, 1, 2, 0, 0, 3, 0], value=2.0)
case("Pad", [X], 9, pads=[0, 0, 1, 2, 0, 0, 3, 0], mode="reflect")
case("Clip", [X], 9, max=0.5)
case("Clip", [X], 9, min=-0.5)
case("Dropout", [X], 11, ratio=0.9)
case("Upsample", [X], 7, scales=[1.0, 1.0, 2.0, 1.5])
case("Upsample", [X, np.float32([1, 1, 2, 3])], 9, mode="linear")
case("Resize", [X, np.float32([1, 1, 0.6, 0.7])], 10)
case("Resize", [X, NONE, NONE, np.int64([2, 4, 7, 9])], 11)
case(
    "Resize",
    [X, NONE, np.float32([1, 1, 1.7, 0.6])],
    11,
    coordinate_transformation_mode="tf_half_pixel_for_nn",
)
for mode, coordinates in itertools.product(
    ("nearest", "linear", "cubic"),
    ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
):
    options = {"mode": mode, "coordinate_transformation_mode": coordinates}
    case("Resize", [X, None, np.float32([1, 1, 1.7, 0.6])], **options)
    case("Resize", [X, None, None, np.int64([2, 4, 10, 4])], **options)
case("GroupNormalization", [X, noise(4), noise(4, seed=1)], 21, num_groups=2)
case("LayerNormalization", [X, noise(6), noise(6, seed=1)], 12, epsilon=0.1)
case("LpNormalization", [X * (X > 0.5)], axis=1)
case("LpNormalization", [X], p=1)
case("LRN", [X], size=3, alpha=0.3)
for equation, a, b in [
    ("bhid,bhjd->bhij", X, noise(2, 4, 3, 6)),
    ("abcd,efd->faebc", X, noise(3, 2, 6)),
    ("abcd,c->dab", X, noise(5)),
    ("d,abcd->cba", noise(6), X),
    ("abcd,cd->ab", X, noise(5, 6)),
]:
    case("Einsum", [a, b], equation=equation)
for op, ceil, auto_pad in itertools.product(
    ("MaxPool", "AveragePool"), (0, 1), ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
):
    pads = {"pads": [1, 0, 1, 1]} if auto_pad == "NOTSET" else {"auto_pad": auto_pad}
    case(op, [X], 19, kernel_shape=[2, 4], strides=[2, 3], ceil_mode=ceil, **pads)
for options in (
    {"auto_pad": "SAME_UPPER"},
    {"auto_pad": "SAME_LOWER"},
    {"output_shape": [10, 12]},
    {"pads": [1, 0, 2, 1], "output_padding": [1, 0], "dilations": [1, 2], "group": 2},
):
    case("ConvTranspose", [X, noise(4, 3, 3, 3)], strides=[2, 2], **options)
for (op, gates, states), direction in itertools.product(
    (("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)), ("forward", "reverse", "bidirectional")
):
    d = 1 + (direction == "bidirectional")
    operands = [noise(5, 3, 4), noise(d, gates * 6, 4), noise(d, gates * 6, 6) / 3]
    operands += [noise(d, gates * 12), np.int32([5, 1, 3])]
    operands += [noise(d, 3, 6, seed=n) for n in range(states)]
    others = {1: ["Relu"], 3: ["HardSigmoid", "Softsign"], 4: ["Sigmoid", "Softsign", "Relu"]}
    special = {1: {}, 3: {"linear_before_reset": 1}, 4: {"input_forget": 1}}
    changed = {"activations": others[gates] * d}
    if gates == 3:
        changed |= {"activation_alpha": [0.3] * d, "activation_beta": [0.4] * d}
    for options in ({}, {"clip": 0.7}, changed, special[gates]):
        case(op, operands, 14, 1 + states, hidden_size=6, direction=direction, **options)
for mode, padding, corners in itertools.product(
    ("bilinear", "nearest"), ("zeros", "border", "reflection"), (0, 1)
):
    options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    case("GridSample", [X, noise(2, 7, 3, 2)], 16, **options)
case("GridSample", [X, noise(2, 3, 3, 2) / 3], 16, mode="bicubic")
for opset in (11, 16):
    case("RoiAlign", [X, np.float32([[0.5, 1, 4, 3.5]]), np.int64([1])], opset, output_height=2)
case("MaxRoiPool", [X, np.float32([[1, 0.5, 1, 9, 3.5]])], pooled_shape=[2, 3])
case("TopK", [X], 9, 2, k=2, axis=1)
case("TopK", [X, np.int64([3])], 11, 2, largest=0)
case("ArgMax", [X], 11)
case("DFT", [X[..., :2]], 17)
case("DFT", [X[..., :2]], 20)
case("MeanVarianceNormalization", [X], 11)
case("LpPool", [X], 11, kernel_shape=[2, 2])
case("OneHot", [np.int64([1, -1]), np.int64(3), np.float32([2, 5])], 11)
for center in (0, 1):
    operands = [abs(noise(2, 40, 4)), noise(2, 3, 40), np.int64([9]), np.float32([0.2])]
    case("NonMaxSuppression", [*operands, np.float32([0.1])], center_point_box=center)
for op in ("Gelu", "FastGelu", "QuickGelu"):
    case(op, [X], domain="com.microsoft")
case("BiasGelu", [X, noise(6)], domain="com.microsoft")
for old, new, side in ((14, 19, "floor"), (20, 6, "ceil")):  # f32 puts a half just beside itself
    sizes = np.int64([1, 1, 1, new])
    case("Resize", [noise(1, 1, 1, old), None, None, sizes], nearest_mode=f"round_prefer_{side}")
TIES = X.round()
for options in ({}, {"storage_order": 1}, {"strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}):
    case("MaxPool", [TIES], 19, 2, kernel_shape=[2, 3], **options)
for k, largest in itertools.product((0, 3), (0, 1)):
    case("TopK", [TIES, np.int64([k])], 11, 2, axis=-2, largest=largest)
case("OneHot", [np.int64([[0, -4], [-3, 3]]), np.int64([3]), np.float32([2, 5])], axis=-2)
EXTREMES = np.int32([[2**31 - 1, -(2**31)], [5, -5]])
case("Cast", [np.int64([[2**31 + 5, -(2**33)], [2**62 + 1, -7]]).T], to=6)
case("Neg", [EXTREMES])
case("CumSum", [EXTREMES, np.int64(0)])
for op in ("Add", "Sub", "Mul"):
    case(op, [EXTREMES, np.int32(3)])
for (op, gates, states), d in itertools.product((("GRU", 3, 1), ("LSTM", 4, 2)), (1, 2)):
    operands = [noise(5, 3, 4), noise(d, gates * 6, 4), noise(d, gates * 6, 6) / 3, None]
    operands += [np.int32([5, 0, 3]), *(noise(d, 3, 6, seed=n) for n in range(states))]
    case(op, operands, 14, 1 + states, hidden_size=6, direction=("reverse", "bidirectional")[d - 1])


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnxruntime(name):
    made, feeds = CASES[name]
    got = drupe.load(made.SerializeToString()).run(feeds)
    assert_same([*got.values()], onnxruntime_session(made).run(None, feeds))


@pytest.mark.parametrize("shape", [(5,), (2, 3, 4)])
@pytest.mark.parametrize("outputs", ["y", "y, a, b, c, d"])
def test_a_batch_norm_runs_in_the_library(shape, outputs):
    """Further outputs ask for the batch's own statistics, even if nothing reads them."""
    count, x = (*shape, 1)[1], noise(*shape) + 3
    given = {name: abs(noise(count, seed=n)) for n, name in enumerate("somv")}
    text = f"(float[] x) => (float[] y) {{ {outputs} = BatchNormalization(x, s, o, m, v) }}"
    made = model(text, opset=9, **given)
    loaded = drupe.load(made.SerializeToString())
    assert_same([loaded(x)], onnxruntime_session(made).run(None, {"x": x}))
    assert loaded.fallbacks({"x": x}) == []


def test_group_normalization_18_scales_each_group():
    scale, bias = noise(2), noise(2, seed=1)
    made, _ = single("GroupNormalization", [X, scale, bias], 18, num_groups=2)
    groups = X.reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = (normal * scale[:, None] + bias[:, None]).reshape(X.shape)
    assert_same(drupe.load(made.SerializeToString())(X), expected)


def test_scan_with_axes_and_directions():
    made = model(
        """(float[2] start, float[2, 5] x, float[2] k) => (float[2] end, float[2, 5] y) {
            end, y = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = step (float[2] sum, float[2] item) => (float[2] next, float[2] shown) {
                    next = Add(sum, item)
                    shown = Mul(next, k)
                }> (start, x)
        }"""
    )
    start, x, k = noise(2), noise(2, 5), noise(2, seed=1)
    sums = start[:, None] + x[:, ::-1].cumsum(1)[:, ::-1]
    assert_same(
        [*drupe.load(made.SerializeToString())(start, x, k)], [sums[:, 0], sums * k[:, None]]
    )


def test_functions_are_inlined_with_their_attributes_and_opsets():
    made = model(
        "(float[2, 3, 4] x) => (float[2, 3, 4] y, float[2, 3, 4] z) {"
        " y = own.outer <slope = 0.5> (x)  z = own.leaky(x) }",
        functions="""
            <domain: "own", opset_import: ["": 17]>
            leaky <alpha: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @alpha> (x) }
            <domain: "own", opset_import: ["": 17, "own": 1]>
            outer <slope> (x) => (y) { t = own.leaky <alpha: float = @slope> (x)  y = Neg(t) }""",
        domains=["own"],
    )
    x = noise(2, 3, 4)
    outputs = drupe.load(made.SerializeToString()).run({"x": x})
    assert list(outputs) == ["y", "z"]
    assert_same([*outputs.values()], [-np.maximum(x, x / 2), np.maximum(x, x / 4)])


def test_attention_is_spelled_out():
    q, k, v = (noise(2, 3, 5, 8, seed=n) for n in range(3))
    made, _ = single("Attention", [q, k, v], 23, is_causal=1)
    weights = np.tril(np.exp(q @ k.swapaxes(2, 3) / np.sqrt(np.float32(8))))
    assert_same(
        drupe.load(made.SerializeToString())(q), weights / weights.sum(3, keepdims=True) @ v
    )


def test_nodes_may_come_in_any_order():
    made = model("(float[3] x) => (float[3] y) { y = Neg(t)  t = Abs(x) }")
    assert_same(drupe.load(made.SerializeToString())(noise(3)), -abs(noise(3)))


def test_random_operators_go_on_from_call_to_call():
    made, feeds = single("RandomNormalLike", [noise(4000)], mean=3.0, scale=2.0, seed=1.0)
    first, second = (drupe.load(made.SerializeToString()) for _ in range(2))
    drawn = first(feeds["x0"])
    assert abs(drawn.mean() - 3) < 0.2 and abs(drawn.std() - 2) < 0.2
    assert_same(second(feeds["x0"]), drawn)
    assert not np.array_equal(first(feeds["x0"]), drawn)


def test_multinomial_draws_by_the_softmax():
    logits = np.log(np.float32([[1, 3, 6]]))
    made, _ = single("Multinomial", [logits], sample_size=4000, seed=1.0)
    drawn = drupe.load(made.SerializeToString())(logits)
    assert drawn.dtype == np.int32
    np.testing.assert_allclose(np.bincount(drawn[0]) / 4000, [0.1, 0.3, 0.6], atol=0.04)


def test_what_a_loop_carries_unchanged_is_not_copied():
    made = model(
        """(float[2, 8] x, float[8] b, int64 count) => (w_end, y, b_end, all) {
            w_end, y, b_end, all = Loop <body = turn
                (int64 i, bool go, float[8, 8] m, float[2, 8] h, float[8] c)
                => (bool on, float[8, 8] m2, float[2, 8] h2, float[8] c2, float[2, 8] t) {
                    on = Identity(go)  m2 = Identity(m)  c2 = Identity(c)
                    t = MatMul(h, m)  h2 = Add(t, c)
                }> (count, , w, x, b)
        }""",
        w=noise(8, 8),
    )
    loaded = drupe.load(made.SerializeToString())
    feeds = {"x": noise(2, 8), "b": noise(8), "count": np.array(3)}
    assert_same([*loaded.run(feeds).values()], onnxruntime_session(made).run(None, feeds))
    assert loaded.explain(feeds).count("-> 8x8") <= 1


@pytest.mark.parametrize("count", [0, 2, 6])
def test_a_loop_with_no_condition_may_take_no_turn_or_end_early(count):
    made = model(
        """(float[2] x, int64 count) => (y, all) {
            y, all = Loop <body = turn (int64 i, bool go, float[2] h)
                => (bool on, float[2] next, float[2] shown) {
                    on = Less(i, last)  next = Add(h, h)  shown = Neg(h)
                }> (count, , x)
        }""",
        last=np.int64(2),
    )
    feeds = {"x": noise(2), "count": np.array(count)}
    got = drupe.load(made.SerializeToString()).run(feeds)
    assert_same([*got.values()], onnxruntime_session(made).run(None, feeds))


def test_a_slice_of_int64_is_narrowed_beside_its_other_readers():
    made = model(
        """(int64[2, 3] x) => (low, both) {
            sum = Add(x, x)  row = Gather(sum, one)  low = Cast <to = 6> (row)
            both = Concat <axis = 1> (x, sum)
        }""",
        one=np.int64(1),
    )
    x = np.int64([[1, 2, 3], [2**30 + 1, -4, 2**40]])
    loaded = drupe.load(made.SerializeToString())
    assert_same([*loaded(x)], [(2 * x[1]).astype(np.int32), np.hstack([x, 2 * x])])
    assert loaded.fallbacks({"x": x}) == []


def test_zip_map_gives_a_dict_for_each_row():
    made = model(
        """(float[1, 2] x) => (seq(map(string, float)) y) {
            y = ai.onnx.ml.ZipMap <classlabels_strings = ["no", "yes"]> (x)
        }""",
        domains=["ai.onnx.ml"],
    )
    got = drupe.load(made.SerializeToString())(np.float32([[0.25, 0.75]]))
    assert got == [{"no": 0.25, "yes": 0.75}]

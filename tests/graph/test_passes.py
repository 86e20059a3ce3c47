"""What each pass makes of a graph. `check` also compares the results with onnx.reference."""

from dataclasses import fields

import numpy as np
import pytest

import drupe
from drupe.graph.ir import Graph, Node, Value, constant
from support.graphs import Builder, assert_same


@pytest.fixture
def b():
    return Builder()


def conv(b, x, outs=8, ins=8, taps=1, **attributes):
    return b.Conv(x, b.normal(outs, ins, taps, taps, scale=0.3), **attributes)


def image(b):
    return conv(b, b.input(b.normal(1, 8, 6, 6)))


def tanh_gelu(b, x, cube):
    inner = b.Mul(b.Add(x, b.Mul(cube, 0.044715)), 0.7978845608)
    return b.Mul(b.Mul(x, 0.5), b.Add(b.Tanh(inner), 1.0))


SPELLINGS = [
    ("Gelu", lambda b, x: b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, 2**0.5)), 1.0)), 0.5)),
    ("Gelu", lambda b, x: b.Mul(b.Mul(0.5, x), b.Add(1.0, b.Erf(b.Mul(x, 0.5**0.5))))),
    ("Gelu", lambda b, x: tanh_gelu(b, x, b.Pow(x, 3.0))),
    ("Gelu", lambda b, x: tanh_gelu(b, x, b.Mul(x, b.Mul(x, x)))),
    ("Swish", lambda b, x: b.Mul(b.Sigmoid(x), x)),
    ("HardSwish", lambda b, x: b.Div(b.Mul(x, b.Clip(b.Add(x, 3.0), 0.0, 6.0)), [6.0])),
    ("HardSwish", lambda b, x: b.Mul(x, b.Div(b.Clip(b.Add(x, 3.0), 0.0, 6.0), 6.0))),
    ("HardSwish", lambda b, x: b.Mul(x, b.HardSigmoid(x, alpha=1 / 6))),
    ("Mish", lambda b, x: b.Mul(x, b.Tanh(b.Softplus(x)))),
]


@pytest.mark.parametrize(("op", "spell"), SPELLINGS)
def test_a_spelled_out_activation_is_one_post_op(b, op, spell):
    assert b.check(spell(b, image(b)))[0] == f"Conv {op}"


def test_a_formula_that_is_nearly_an_activation_is_left_alone(b):
    x = b.input(b.normal(40, scale=4))
    assert b.check(b.Mul(x, b.HardSigmoid(x, alpha=0.167))) == ["HardSigmoid Mul"]


def test_an_activation_keeps_the_axes_that_its_scalars_add(b):
    x = b.input(b.normal(5))
    assert b.check(b.Mul(x, b.Sigmoid(b.Mul(x, [[[1.0]]])))) == ["Swish"]


@pytest.mark.parametrize("rms", [False, True])
def test_a_spelled_out_norm_is_one_step(b, rms):
    x = b.input(b.normal(2, 3, 16))
    centred = x if rms else b.Sub(x, b.ReduceMean(x, [-1]))
    root = b.Sqrt(b.Add(b.ReduceMean(b.Mul(centred, centred), [-1]), 1e-5))
    y = b.Add(b.Mul(b.normal(16), b.Mul(centred, b.Reciprocal(root))), b.normal(16))
    assert b.check(y) == ["Normalize"]


def test_an_exported_group_norm_stays_channels_last(b):
    x = image(b)
    ones = np.ones(2, np.float32)
    groups = b.InstanceNormalization(b.Reshape(x, [0, 2, -1]), ones, 0 * ones)
    y = b.Relu(b.Mul(b.Reshape(groups, b.Shape(x)), b.normal(8, 1, 1)))
    assert b.check(conv(b, y))[:3] == ["Conv", "InstanceNormalization Mul Relu", "Conv"]


def test_padding_scales_and_shifts_fold_into_a_convolution(b):
    x = b.Pad(b.input(b.normal(1, 8, 6, 6)), [0, 0, 1, 0, 0, 0, 1, 2])
    terms = [b.normal(8), b.normal(8), b.normal(8), np.abs(b.normal(8)) + 1]
    y = b.Sub(2.0, b.Mul(b.BatchNormalization(conv(b, x, taps=3), *terms), b.normal(8, 1, 1)))
    assert b.check(y)[0] == "Pad Conv"
    assert b.check(y, without=["fold_pads", "fold_scales", "fuse"])[:3] == [
        "Pad",
        "Conv",
        "BatchNormalization",
    ]


def test_layers_that_share_weights_fold_their_own_scales(b):
    x, w = b.input(b.normal(3, 8)), b.constant(b.normal(8, 8))
    outputs = b.Mul(b.MatMul(x, w), 2.0), b.Mul(b.MatMul(b.Neg(x), w), 3.0), b.MatMul(b.Abs(x), w)
    assert b.check(*outputs) == ["MatMul", "Neg", "MatMul", "Abs", "MatMul"]


def test_a_value_with_several_readers_is_not_overwritten(b):
    x = image(b)
    steps = b.check(b.Add(conv(b, b.Relu(x)), x), b.Tanh(x))
    assert steps[:4] == ["Conv", "Relu", "Conv Add", "Tanh"]


def test_post_ops_pass_through_views(b):
    skip = b.fixed_input(b.normal(1, 36, 8))
    tokens = b.Transpose(b.Reshape(image(b), [1, 8, -1]), perm=[0, 2, 1])
    assert b.check(b.Relu(b.Add(b.Mul(tokens, b.normal(8)), skip))) == ["Conv Mul Add Relu"]


def test_a_broadcast_that_appears_only_at_some_shapes(b):
    x, other = b.input(b.normal(1, 8, 4, 4)), b.input(b.normal(1, 8, 4, 4))
    y = b.Relu(b.Add(conv(b, x), other))
    model = b.model(y)
    for first, second in [(4, 4), (1, 4), (4, 1), (4, 4)]:
        feeds = {x: b.normal(1, 8, first, 4), other: b.normal(2 - first // 4, 8, second, 4)}
        assert_same(model.run(feeds).values(), b.expected(y, feeds=feeds))


def test_splits_and_concatenations_copy_nothing(b):
    first, second = b.Split(conv(b, image(b), outs=16), axis=1, num_outputs=2, outputs=2)
    joined = b.Concat(first, second, b.Add(conv(b, second), second), axis=1)
    y = b.Transpose(conv(b, joined, ins=24), perm=[0, 2, 3, 1])
    assert b.check(y) == ["Conv", "Conv", "Conv Add", "Conv"]
    assert b.check(y, without=["relocate"]).count("Concat") == 2


def test_a_dense_block_copies_nothing(b):
    features = [image(b)]
    for _ in range(3):
        features.append(conv(b, b.Concat(*features, axis=1), ins=8 * len(features)))
    assert "Concat" not in b.check(conv(b, b.Concat(*features, axis=1), ins=32))


def test_what_is_computed_twice_is_merged(b):
    x = b.input(b.normal(9))
    y = b.Add(b.Softmax(x), b.Softmax(x))
    assert b.check(y).count("Softmax") == 1
    assert b.check(y, without=["merge"]).count("Softmax") == 2


def test_a_chain_of_layers_keeps_to_a_small_arena(b):
    x = image(b)
    for _ in range(10):
        x = b.Relu(b.Add(conv(b, conv(b, x)), x))
    model = b.model(x)
    model.run(b.feeds)
    (loaded,) = model.engine.executable.programs
    lives = [each.fields[1:] for each in loaded.plan.program.buffers if each.kind == "ARENA"]
    assert max(sum(first <= step <= last for first, last in lives) for step in range(21)) == 2


def test_a_constant_too_large_to_fold_is_left_for_the_call(b):
    x = b.input(b.normal(1))
    model = b.model(b.Add(x, b.ConstantOfShape([10**7, 10**7])))
    with pytest.raises(MemoryError):
        model(b.normal(1))


def test_assigning_to_a_slice_is_two_copies(b):
    x, updates = b.input(b.normal(3, 6, 4)), b.input(b.normal(2, 3, 4))
    box = np.stack(np.meshgrid([1, 2], [0, 2, -2], indexing="ij"), axis=-1)
    y = b.Relu(b.ScatterND(b.Neg(x), box, updates))
    assert b.check(y) == ["Neg", "ScatterND", "ScatterND", "Relu"]
    assert b.model(y).fallbacks(b.feeds) == []
    shuffled = b.ScatterND(x, box[::-1].copy(), updates)
    b.check(shuffled)


@pytest.mark.parametrize("equation", ["bhqd,bhkd->bhqk", "nchw,oc->nohw", "ab,cb->ca", "i,i->"])
def test_an_einsum_is_a_matrix_product(b, equation):
    shapes = [[2 + ord(each) % 3 for each in term] for term in equation.split("->")[0].split(",")]
    y = b.Einsum(b.input(b.normal(*shapes[0])), b.normal(*shapes[1]), equation=equation)
    assert b.check(y) and b.model(y).fallbacks(b.feeds) == []


@pytest.mark.parametrize("last", [0, 1])
def test_argmax_takes_ties_and_nans_as_numpy_does(b, last):
    x = b.input(np.float32([[1, 5, 5, 2], [3, np.nan, 9, np.nan], [-np.inf] * 4]))
    y = b.ArgMax(x, axis=1, keepdims=0, select_last_index=last)
    assert b.check(y) and b.model(y).fallbacks(b.feeds) == []


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("sides", [(3,), (3, 6), (6, 2, 3, 6)])
def test_a_pointwise_convolution_runs_before_an_enlargement(b, mode, sides):
    def part(side):
        x = b.fixed_input(b.normal(2, 32, side, side))
        return x if side == 6 else b.Resize(x, "", "", [2, 32, 6, 6], mode=mode)

    joined, channels = b.Concat(*map(part, sides), axis=1), 32 * len(sides)
    readers = [b.Relu(b.Conv(joined, b.normal(8, channels, 1, 1), b.normal(8))) for _ in sides]
    y, runs = b.Concat(*readers, axis=1), []
    for model in (b.model(y), b.model(y, without=["shortcuts"])):
        steps = [step.ops for step in model.engine.trace(list(b.feeds.values()))]
        runs.append((steps[0], model.run(b.feeds).values()))
    assert (runs[0][0], runs[1][0]) == (("Conv",), ("Resize",))
    assert_same(runs[0][1], runs[1][1])  # onnx.reference takes seconds to resize these


def test_a_product_with_one_hot_rows_is_a_look_up(b):
    codes = b.input(np.int32([[0, 4, 2, -1, 5, 2**31 - 1, -(2**31)]]))
    one_hot = b.Cast(b.Equal(b.Unsqueeze(codes, [2]), np.arange(5, dtype=np.int32)), to=1)
    y = b.Add(b.MatMul(one_hot, b.normal(5, 3)), b.normal(3))
    assert b.check(y) and "[gather" in b.model(y).explain(b.feeds)


def test_an_average_is_taken_before_a_pointwise_convolution(b):
    x = b.Conv(b.input(b.normal(1, 8, 6, 6)), b.normal(4, 8, 1, 1), b.normal(4))
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "count_include_pad": 1}
    assert b.check(b.AveragePool(x, **window))[:2] == ["AveragePool", "Conv"]
    assert b.check(b.AveragePool(x, pads=[1] * 4, **window))[:2] == ["Conv", "AveragePool"]


def test_attention_scales_its_queries(b):
    x = b.input(b.normal(6, 8))
    queries, keys = b.MatMul(x, b.normal(8, 4)), b.Transpose(b.MatMul(x, b.normal(8, 4)))
    steps = b.check(b.Softmax(b.Div(b.MatMul(queries, keys), 3.0)))
    assert steps == ["MatMul", "MatMul Div", "MatMul", "Softmax"]


@pytest.mark.parametrize(("side", "first"), [(64, "Conv Relu Conv"), (8, "Conv Relu")])
def test_a_depthwise_joins_the_pointwise_before_it_on_large_images(b, side, first):
    wide = b.Relu(conv(b, b.fixed_input(b.normal(1, 8, side, side)), outs=64))
    y = conv(b, wide, outs=64, ins=1, taps=3, group=64, strides=[2, 2], pads=[0, 1, 1, 0])
    assert b.check(y)[0] == first


def test_a_clip_whose_bound_varies_is_no_activation(b):
    x = b.input(np.float32(2))
    b.check(b.Mul(x, b.Clip(x, b.Mul(x, 1.5))))


def test_a_scale_does_not_move_before_a_bias():
    graph = Graph([Value("x", np.dtype(np.float32))])
    x, bias, half = graph.inputs[0], constant([10, 20], dtype="f"), constant(0.5, dtype="f")
    graph.outputs = [graph.add("Mul", graph.add("MatMul", x, graph.add("Neg", x), bias), half)]
    assert drupe.Model(graph)(np.eye(2, dtype="f")).tolist() == [[4.5, 10], [5, 9.5]]


def test_sizes_are_worked_out_as_onnx_runtime_does(b):
    x = b.input(np.arange(10, dtype=np.float32).reshape(1, 1, 10))
    smaller, backwards = b.Resize(x, "", [1.0, 1.0, 0.7]), b.Slice(x, [3], [2**63 - 1], [2], [-1])
    resized, sliced = b.model(smaller, backwards).run(b.feeds).values()
    assert resized.shape == (1, 1, 7) and sliced.ravel().tolist() == [3, 2, 1, 0]


def test_a_copy_of_a_graph_keeps_every_field():
    """`Graph.copy` names them one by one."""

    def marked(kind, **given):
        return kind(**{each.name: object() for each in fields(kind)} | given)

    x = marked(Value)
    node = marked(Node, inputs=[x, None], outputs=[], attributes={"axis": 1})
    copies = {}
    graph = Graph([x], [], [node]).copy(copies)
    assert graph.nodes[0].inputs == [*graph.inputs, None] == [copies[x], None] != node.inputs
    for original, copy in (x, copies[x]), (node, graph.nodes[0]):
        for name in {each.name for each in fields(original)} - {"inputs"}:
            assert getattr(copy, name) == getattr(original, name)

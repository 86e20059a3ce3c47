"""Right values, written out, where a peer is known to be wrong or the peers disagree."""

import numpy as np
import onnx
import pytest

import drupe
from drupe.onnx import limits
from support.onnx_support import assert_same, model, noise, single

ML = "ai.onnx.ml"


def result(op, inputs, opset=17, outputs=1, **attributes):
    made, feeds = single(op, inputs, opset, outputs, **attributes)
    return drupe.load(made.SerializeToString())(feeds["x0"])


def test_inserting_at_a_sequences_length_appends():
    made = model(
        """(float[1] a, float[1] b, int64 n) => (y) {
            two = SequenceConstruct(a, a)  three = SequenceInsert(two, b, n)
            y = ConcatFromSequence <axis = 0> (three)
        }"""
    )
    loaded, a, b = drupe.load(made.SerializeToString()), np.float32([1]), np.float32([2])
    assert_same(loaded(a, b, 2), np.float32([1, 1, 2]))
    with pytest.raises(drupe.InvalidArgument, match="position 3 is out of range"):
        loaded(a, b, 3)


def test_unbind_drops_the_axis():
    x = noise(2, 3)
    assert_same(result("SplitToSequence", [x, np.int64(1)], keepdims=0), [*x])


@pytest.mark.parametrize("is_cast", [False, True])
@pytest.mark.parametrize("weights", [np.int8([[1, 0], [0, 1]]), np.uint8([[200, 0], [0, 1]])])
def test_each_row_may_have_a_zero_point(weights, is_cast):
    last = "Cast <to = 1>" if is_cast else "Identity"
    text = f"(uint8[2, 2] a, uint8[2] z) => (y) {{ s = MatMulInteger(a, w, z)  y = {last} (s) }}"
    loaded = drupe.load(model(text, w=weights).SerializeToString())
    assert loaded(np.uint8([[1, 2], [3, 4]]), np.uint8([1, 3])).tolist() == [[0, 1], [0, 1]]


def test_cubic_sampling_beyond_the_border_is_pytorchs():
    import torch

    x, grid = noise(1, 2, 4, 5), noise(1, 6, 6, 2)
    tensors = map(torch.from_numpy, (x, grid))
    expected = torch.nn.functional.grid_sample(*tensors, "bicubic", "border", False)
    assert_same(result("GridSample", [x, grid], mode="bicubic", padding_mode="border"), expected)


def test_a_two_class_tree_gives_its_score_and_the_opposite():
    labels, scores = result(
        "TreeEnsembleClassifier",
        [np.float32([[-1], [1]])],
        outputs=2,
        domain=ML,
        classlabels_int64s=[0, 1],
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0, 0, 0],
        nodes_values=[0.0, 0.0, 0.0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        class_treeids=[0, 0],
        class_nodeids=[1, 2],
        class_ids=[0, 0],
        class_weights=[-2.0, 1.0],
    )
    assert (labels.tolist(), scores.tolist()) == ([0, 1], [[2, -2], [-1, 1]])


def test_normalizer_divides_by_the_greatest_value_not_the_greatest_size():
    got = result("Normalizer", [np.float32([[1, -4, 2]])], domain=ML, norm="MAX")
    assert got.tolist() == [[0.5, -2, 1]]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_mean_of_integers_does_not_overflow(dtype):
    most = np.iinfo(dtype).max
    assert result("ReduceMean", [np.array([most, most - 2], dtype)]).tolist() == [most - 1]


def test_antialias_interpolates_an_axis_that_keeps_its_size():
    """Both axes take the scale 0.8. ONNX Runtime copies the rows, which stay two."""
    x, how = np.float32([[0] * 5, [1] * 5]), {"mode": "linear", "antialias": 1}
    inputs = [x, None, None, np.int64([2, 4])]
    got = result("Resize", inputs, 18, keep_aspect_ratio_policy="not_larger", **how)
    # The rows lie at 0.125 and 1.375, under triangles that reach 1.25 to each side.
    assert np.allclose(got, [[0.3 / 1.3] * 4, [1] * 4])


def test_resized_integers_are_rounded():
    how = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    got = result("Resize", [np.uint8([0, 2]), None, None, np.int64([4])], **how)
    assert got.tolist() == [0, 1, 1, 2]


def test_an_axis_that_keeps_its_size_is_still_cropped():
    how = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
    got = result(
        "Resize", [np.float32([0, 2, 4]), np.float32([0, 0.5]), None, np.int64([3])], **how
    )
    assert got.tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
def test_the_extreme_of_a_nan_is_nan(op, dtype):
    assert np.isnan(result(op, [np.array([[np.nan, 1], [1, np.nan]], dtype)], axes=[1])).all()


def test_a_bit_cast_in_a_branch_sees_the_halves():
    made = model(
        """(float16[1] x, bool c) => (uint16[1] y) {
            y = If <then_branch = a () => (p) { p = BitCast <to = 4> (x) },
                    else_branch = b () => (q) { q = BitCast <to = 4> (x) }> (c)
        }""",
        opset=26,
    )
    assert drupe.load(made.SerializeToString())(np.float16([1]), True).tolist() == [0x3C00]


def test_a_form_that_is_newer_than_the_tests_is_refused(monkeypatch):
    """As when the onnx package has gained an opset: only the operators that it changed are lost."""
    monkeypatch.setitem(limits.NEWEST_OPSETS, "", 21)
    assert onnx.defs.get_schema("Sin").since_version == 22
    assert result("Abs", [np.float32([-1])], 22).tolist() == [1]
    with pytest.raises(drupe.Unsupported, match="Sin 'y0': its form of opset 22 is not offered"):
        result("Sin", [np.float32([0])], 22)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_power_of_one_half_is_not_a_square_root(dtype):
    made, feeds = single("Pow", [np.array([-np.inf, -0.0, 4], dtype), np.array(0.5, dtype)])
    (got,) = drupe.load(made.SerializeToString()).run(feeds).values()
    assert_same(got, np.array([np.inf, 0, 2], dtype))
    assert not np.signbit(got).any()

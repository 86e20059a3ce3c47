"""Integers and single elements are handled in the library, exactly."""

import numpy as np
import pytest

import drupe
from support.onnx_support import assert_same, noise, onnxruntime_session, single

BIG = np.int64([[2**60 + 1, -(2**60) - 3, 7], [-7, 0, 2**40]])
SMALL, X = np.int64([3, -2, 2**40]), noise(3, 4, 5)
PICKS = np.int64([[[3, -1], [0, 2]], [[1, 1], [-4, 0]]])
CASES = [
    *((op, [BIG, SMALL], {}) for op in ("Add", "Sub", "Div", "Mod", "Min", "Max")),
    *((op, [BIG, BIG + SMALL % 2], {}) for op in ("Equal", "Less", "GreaterOrEqual")),
    ("Mul", [BIG // 2**30, SMALL % 1000], {}),
    ("Mod", [BIG % 1000 - 500, SMALL], {"fmod": 1}),
    ("Add", [np.int32([2**30 + 1]), np.int32(1)], {}),
    ("Abs", [BIG], {}),
    ("Neg", [BIG[0, 0]], {}),
    ("Clip", [BIG, np.int64(-5), np.int64(2**60)], {}),
    ("Where", [BIG > 0, BIG, SMALL], {}),
    ("ReduceSum", [BIG % 2**45, np.int64([0])], {"keepdims": 0}),
    ("ReduceSum", [np.int32(BIG % 1000)], {}),
    ("CumSum", [BIG, np.int64(-1)], {}),
    ("CumSum", [X, np.int64(1)], {}),
    ("GatherElements", [X, PICKS], {"axis": 1}),
    ("GatherElements", [BIG, np.int32([[2, 0], [1, -1]])], {"axis": -1}),
    ("GatherND", [X, PICKS % 3], {}),
    ("GatherND", [X[:2], PICKS], {"batch_dims": 1}),
    ("GatherND", [BIG, np.int64([[1], [0], [1]])], {}),
    ("ScatterElements", [X, PICKS[:1], noise(1, 2, 2)], {"axis": 1}),
    ("ScatterND", [X, np.int64([[2, 1], [0, -1]]), noise(2, 5)], {}),
    ("ScatterND", [BIG, np.int64([[1, 2], [0, 0]]), SMALL[1:]], {}),
    ("ReverseSequence", [X, np.int64([3, 1, 0, 2])], {}),
    ("ReverseSequence", [X, np.int64([4, 2, 3])], {"time_axis": 1, "batch_axis": 0}),
    ("ReverseSequence", [X, np.int64([3] * 4)], {}),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_agrees_with_onnxruntime(op, inputs, attributes):
    made, feeds = single(op, inputs, **attributes)
    model = drupe.load(made.SerializeToString())
    assert_same([*model.run(feeds).values()], onnxruntime_session(made).run(None, feeds))
    assert "[fallback]" not in (steps := model.explain(feeds)) and "[bookkeeping]" not in steps


@pytest.mark.parametrize(
    ("op", "inputs", "words"),
    [
        ("Div", [BIG, 0 * SMALL], "divided by zero"),
        ("GatherElements", [X, PICKS], "index 3 is out of range for 3"),
        ("ScatterND", [X, np.int64([[0, 2**40]]), noise(1, 5)], "out of range for 4"),
        ("GatherElements", [X[:, :1], PICKS % 3], "shapes"),
    ],
)
def test_a_wrong_number_names_its_node(op, inputs, words):
    made, feeds = single(op, inputs)
    with pytest.raises(drupe.InvalidArgument, match=f"{op} 'y0'.*{words}"):
        drupe.load(made.SerializeToString()).run(feeds)

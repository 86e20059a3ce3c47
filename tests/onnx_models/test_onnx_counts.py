"""Results whose sizes depend on values are computed in the library, by few programs."""

import numpy as np
import pytest

import drupe
from support.detectors import masked_inputs, masking, proposals, two_stage
from support.onnx_support import assert_same, noise, onnxruntime_session, single

NANS, UPDATES = np.float32([np.nan, 1, 2]), np.float32([5, np.nan, np.nan, 4])
SPARSE = np.where(noise(3, 1, 700, 1) > 1.5, np.float32(np.nan), np.float32(-0.0))
CASES = [
    ("NonZero", [SPARSE], {}),
    ("NonZero", [(SPARSE != 0).transpose(2, 1, 0, 3)], {}),
    ("NonZero", [SPARSE[:, 0, :, 0] != 0], {}),
    ("NonZero", [np.float32([1e-45, 0])], {}),
    ("NonZero", [np.int64([0, -(2**63), 2**32])], {}),
    ("NonZero", [np.float32(3)], {}),
    ("NonZero", [np.zeros((2, 0), bool)], {}),
    ("Compress", [noise(2, 3), np.bool_([1, 0, 1])], {"axis": 0}),
    ("GatherND", [noise(2, 3), np.int64([1, 2])], {}),
    *(
        (op, [NANS, np.int64([0, 1, 2, -1]).reshape(shape), UPDATES], {"reduction": reduction})
        for op, shape in (("ScatterElements", 4), ("ScatterND", (4, 1)))
        for reduction in ("add", "mul", "min", "max")
    ),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_agrees_with_onnxruntime(op, inputs, attributes):
    made, feeds = single(op, inputs, 18, **attributes)
    model, wanted = drupe.load(made.SerializeToString()), onnxruntime_session(made).run(None, feeds)
    assert_same([*model.run(feeds).values()], wanted)
    assert "[fallback]" not in (steps := model.explain(feeds)) and "[bookkeeping]" not in steps


def test_boolean_indexing_ends_one_program():
    made = masking()
    model, peer = drupe.load(made.SerializeToString()), onnxruntime_session(made)
    del made.graph.output[1:]  # nodes are grouped by the outputs that they serve
    alone = drupe.load(made.SerializeToString())
    alone.run({"x": noise(2, 37)})
    assert len(alone.engine.executable.programs) == 2
    for x in masked_inputs():
        assert_same([*model.run({"x": x}).values()], peer.run(None, {"x": x}))
        assert not model.fallbacks({"x": x})


def test_a_two_stage_detector_has_no_fallback():
    made = two_stage()
    model, peer = drupe.load(made.SerializeToString()), onnxruntime_session(made)
    counts = set()
    for feeds in proposals():
        best, y = model.run(feeds).values()
        assert_same([best, y], peer.run(None, feeds))
        assert not model.fallbacks(feeds)
        counts.add(len(best))
    assert counts >= {0, 1, 3}

"""A pool's window may be larger than its input, wherever ONNX Runtime lets it."""

import itertools

import numpy as np
import pytest

import drupe
from support.onnx_support import assert_same, model, noise, onnxruntime_session

WINDOWS = [
    "kernel_shape = [4, 2], strides = [2, 2]",
    "kernel_shape = [5, 3], strides = [3, 1], pads = [1, 0, 0, 1]",
    "kernel_shape = [3, 2], strides = [2, 3], dilations = [3, 1]",
    "kernel_shape = [5, 2], strides = [2, 2], ceil_mode = 1",
]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    "node",
    ["y = MaxPool<", "y, i = MaxPool<", "y = AveragePool<count_include_pad = 1, ", "y = LpPool<"],
)
def test_a_window_that_is_larger_than_its_input(node, window):
    made = model(f"(float[1, 2, h, w] x) => (y) {{ {node}{window}>(x) }}", opset=19)
    ours, peer, empties = drupe.load(made.SerializeToString()), onnxruntime_session(made), 0
    for pixels in itertools.product(range(1, 8), (1, 5)):
        x = noise(1, 2, *pixels)
        try:
            (expected,) = peer.run(None, {"x": x})
        except Exception:
            with pytest.raises(drupe.InvalidArgument, match=r"larger than|does not fit"):
                ours(x)
            continue
        assert_same(ours(x), expected)
        empties += not np.size(expected)
    assert empties

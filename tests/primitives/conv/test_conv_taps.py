"""Convolutions with so few output channels that their taps fill the vectors."""

import numpy as np
import pytest

import drupe
from drupe import Binary, Eltwise, MemoryDesc, Sum
from support.conv_cases import (
    Case,
    Transposed,
    activation_tags,
    check_all_passes,
    check_forward,
    random_activations,
)

CASES = {
    "to an image": Case((2, 40, 19, 23), (3, 40, 3, 3), padding=1),
    "to a wave": Case((1, 33, 9000), (1, 33, 7), padding=[(9, 2)]),
    "dilated": Case((1, 64, 5, 12, 13), (2, 64, 2, 3, 3), padding=2, dilation=(1, 2, 1)),
    "strided": Case((1, 64, 30, 30), (1, 64, 5, 5), stride=(2, 1), padding=2),
    "many boxes": Case((1, 24, 70, 130), (1, 24, 3, 3)),
    "doubling": Transposed((2, 32, 17, 19), (32, 3, 4, 4), stride=2, padding=1),
    "with gaps": Transposed((1, 90, 20, 21), (90, 1, 2, 4), (3, 2), output_padding=(2, 1)),
    "overlap-add": Transposed((1, 64, 700), (64, 1, 16), stride=8, bias=False),
}


@pytest.mark.parametrize("name", CASES)
def test_every_pass_and_post_ops(isa, name):
    rng, case = np.random.default_rng(0), CASES[name]
    drupe.set_num_threads(3)
    src, weights = MemoryDesc(case.src), MemoryDesc(case.weights)
    fwd = check_all_passes(rng, case, src, weights)
    assert "taps in the vectors" in fwd.explain()
    scale = Binary("mul", MemoryDesc(fwd.query_md("dst").dims))
    check_forward(rng, case, src, weights, [scale, Eltwise("relu"), Sum(2)])
    for tag in activation_tags(len(case.src))[1:3]:
        check_forward(rng, case, random_activations(rng, case.src), weights, [], tag)


def test_the_gradient_of_an_image(isa):
    case = Case((2, 3, 30, 30), (64, 3, 7, 7), stride=2, padding=3)
    mds = MemoryDesc(case.src), MemoryDesc(case.weights)
    fwd = check_all_passes(np.random.default_rng(0), case, *mds)
    assert "taps in the vectors" in drupe.ConvBackwardData(fwd).explain()


def test_same_bits_at_any_thread_count(isa):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(dims, np.float32) for dims in ((1, 64, 50, 51), (64, 3, 4, 4)))
    results = []
    for threads in (1, 2, 7):
        drupe.set_num_threads(threads)
        results.append(drupe.conv_transpose(x, w, stride=2, padding=1))
    np.testing.assert_array_equal(results[1:], [results[0]] * 2)

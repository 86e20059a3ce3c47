"""The Depthwise post-op against two convolutions in PyTorch, exactly, on small integers."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import drupe
from drupe import Binary, Depthwise, Eltwise, MemoryDesc, Sum
from support.conv_cases import Case, activation_tags, check_forward, random_activations
from support.layouts import random_layout

RELU, RELU6 = Eltwise("relu"), Eltwise("clip", 0, 6)


def exact_post_ops(rng, dims, may_sum):
    """Up to three, whose results are small multiples of a half."""
    chain = []
    for choice in rng.integers(4 + may_sum, size=rng.integers(4)):
        if choice < 2:
            chain.append(rng.choice([RELU, RELU6, Eltwise("abs"), Eltwise("linear", -1, 0.5)]))
        elif choice < 4:
            shape = tuple(dim if rng.random() < 0.65 else 1 for dim in dims)
            md = MemoryDesc(shape) if rng.random() < 0.3 else random_activations(rng, shape)
            chain.append(Binary(rng.choice(["add", "add", "sub", "mul", "max"]), md))
        else:
            chain.append(Sum(rng.choice([1, -2])))
    return chain


def check_random_block(rng, channels, height, width):
    drupe.set_num_threads(int(rng.integers(1, 8)))
    groups = int(rng.choice([1, 1, 1, 2, 5]))
    weights = (groups, -(-channels // groups), int(rng.integers(1, 12)), 1, 1)
    step, margin = (1, 0) if rng.random() < 0.7 else (rng.integers(1, 4), rng.integers(3))
    case = Case(
        (int(rng.integers(1, 3)), groups * weights[2], height, width),
        weights,
        stride=int(step),
        padding=int(margin),
        bias=rng.random() < 0.7,
    )
    middle = [(size + 2 * case.padding - 1) // case.stride + 1 for size in (height, width)]

    kernel, stride = int(rng.choice([1, 2, 3, 3, 3, 4, 5, 5, 6, 7])), int(rng.choice([1, 1, 2, 3]))
    padding, sizes = [], []
    for size in middle:
        before, after = (
            rng.integers(kernel + 3, size=2) if rng.random() < 0.5 else [kernel // 2] * 2
        )
        padding.append((int(before), int(max(after, kernel - size - before))))
        sizes.append((size + sum(padding[-1]) - kernel) // stride + 1)
    chain = [
        *exact_post_ops(rng, (case.src[0], case.channels, *middle), may_sum=False),
        Depthwise(kernel, stride, padding, bias=rng.random() < 0.6),
        *exact_post_ops(rng, (case.src[0], case.channels, *sizes), may_sum=True),
    ]
    weights = random_layout(rng, weights).md if rng.random() < 0.3 else MemoryDesc(weights)
    dst = str(rng.choice(["any"] * 4 + activation_tags(4)))
    check_forward(rng, case, random_activations(rng, case.src), weights, chain, dst)


@settings(max_examples=4 * settings().max_examples)
@given(seed=st.integers(0, 2**32))
def test_any_small_block(isa, seed):
    rng = np.random.default_rng(seed)
    channels = rng.integers(1, rng.choice([20, 70, 70, 700]))
    check_random_block(rng, int(channels), *rng.integers(1, rng.choice([4, 20]), 2).tolist())


@settings(max_examples=settings().max_examples // 4)
@given(seed=st.integers(0, 2**32))
def test_any_tall_block(isa, seed):
    rng = np.random.default_rng(seed)
    check_random_block(rng, *rng.integers([90, 40, 20], [200, 70, 45]).tolist())


@pytest.mark.parametrize(
    ("layout", "threads", "depthwise"),
    [
        ("nhwc", 1, Depthwise()),
        ("nchw", 2, Depthwise(3, 2)),
        ("nChw8c", 3, Depthwise(5, 1, 2)),
        ("nChw16c", 7, Depthwise(2, 3, [(9, 8), (0, 1)])),
    ],
)
def test_several_slabs_and_bands(isa, layout, threads, depthwise):
    drupe.set_num_threads(threads)
    case = Case((1, 3, 61, 53), (263, 3, 1, 1))
    src, chain = MemoryDesc(case.src, format=layout), [RELU6, depthwise, RELU]
    forward = check_forward(np.random.default_rng(0), case, src, MemoryDesc(case.weights), chain)
    ring = re.search(r"ring: (\d+) rows of (\d+) channels", forward.explain())
    assert int(ring[1]) < case.src[2]
    assert int(ring[2]) < case.channels


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("width", [1, 2, 5])
def test_bands_shorter_than_a_strip(isa, kernel, width):
    """A pointwise depthwise, on either side of the ring, sees the whole image as one row."""
    drupe.set_num_threads(7)
    case = Case((1, 4000, 9, width), (4000, 1, 1, 1, 1))
    src, chain = MemoryDesc(case.src, format="nhwc"), [Depthwise(kernel, 1, kernel // 2)]
    check_forward(np.random.default_rng(0), case, src, MemoryDesc(case.weights), chain)


def test_no_channels_is_refused_in_the_post_ops_name():
    with pytest.raises(drupe.InvalidArgument, match="post_ops: Depthwise needs a channel"):
        drupe.ConvForward(
            MemoryDesc((1, 4, 8, 8)), MemoryDesc((0, 4, 1, 1)), post_ops=[Depthwise()]
        )

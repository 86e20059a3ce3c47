"""The paths that only some shapes take. Each test asks `explain()` whether it reached its path."""

import itertools
import re

import numpy as np
import pytest

import drupe
from drupe import Binary, ConvForward, Eltwise, MemoryDesc, Sum
from drupe.settings import machine_info
from support.conv_cases import (
    Case,
    activation_tags,
    check_all_passes,
    check_forward,
    small_integers,
)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernel", [3, 5])
def test_depthwise_strips_at_every_width(isa, kernel, stride):
    rng = np.random.default_rng([kernel, stride])
    paddings = itertools.cycle(itertools.product(range(kernel // 2 + 1), repeat=2))
    for width, _ in itertools.product(range(7, 23), range(3)):
        drupe.set_num_threads(int(rng.integers(1, 4)))
        across, down = next(paddings), tuple(rng.integers(0, kernel, 2).tolist())
        columns = (width - 1) * stride + kernel - sum(across) + int(rng.integers(stride))
        channels, rows = int(rng.choice([3, 16, 21, 40])), int(rng.integers(kernel, 9))
        weights = (channels, 1, 1, kernel, kernel)
        case = Case((2, channels, rows, columns), weights, stride, [down, across], bias=width % 2)
        src = MemoryDesc(case.src, format=str(rng.choice(activation_tags(4))))
        forward = check_all_passes(rng, case, src, MemoryDesc(weights))
        assert forward.query_md("dst").dims[3] == width
        assert "kernel: f32_depthwise_" in forward.explain()
        if (kernel, stride) != (5, 2):  # which has no gradient kernel of its own
            assert "kernel: f32_depthwise_gradient" in drupe.ConvBackwardWeights(forward).explain()


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"),
    [(1, 1, 1), (2, 1, 1), (2, 2, 1), (3, 2, 1), (5, 2, 1), (3, 1, 2), (3, 1, 3), (5, 1, 4)],
)
def test_depthwise_strips_in_phases(isa, kernel, stride, dilation):
    rng = np.random.default_rng([kernel, stride, dilation])
    reach, reached = (kernel - 1) * dilation, 0
    for columns in [*range(14 + reach, 46), 9001]:
        drupe.set_num_threads(int(rng.integers(1, 4)))
        padding = [tuple(rng.integers(0, reach // 2 + 2, 2).tolist()) for _ in range(2)]
        channels = int(rng.choice([3, 16, 21, 40]))
        size = (reach + int(rng.integers(1, 5)), columns) if columns < 100 else (columns,)
        weights = (channels, 1, 1, *[kernel] * len(size))
        case = Case((1, channels, *size), weights, stride, padding[: len(size)], dilation)
        src = MemoryDesc(case.src, format=str(rng.choice(activation_tags(len(case.src)))))
        forward = check_all_passes(rng, case, src, MemoryDesc(weights))
        reached += "kernel: f32_depthwise_" in drupe.ConvBackwardData(forward).explain()
    assert reached >= 2


def test_a_plan_names_the_kernel_of_each_phase(isa):
    forward = ConvForward(
        MemoryDesc((1, 32, 56, 56)), MemoryDesc((32, 1, 1, 3, 3)), stride=2, padding=1
    )
    plan = drupe.ConvBackwardData(forward).explain()
    assert re.findall(r"kernel: f32_depthwise_(\ds\d)", plan) == ["1s1", "2s1"]


@pytest.mark.parametrize(
    ("src", "kernel", "layout"),
    [
        ((2, 32, 16, 16, 16), (7, 5, 5), "ndhwc"),
        ((2, 8, 3000, 8), (1001, 3), "nhwc"),
        ((1, 8, 64, 64, 8192), (7, 7, 5), "ncdhw"),
    ],
)
def test_strips_under_a_large_kernel_take_little_scratch(isa, src, kernel, layout):
    weights, padding = MemoryDesc((src[1], 1, 1, *kernel)), [taps // 2 for taps in kernel]
    forward = ConvForward(MemoryDesc(src, format=layout), weights, padding=padding)
    plan = drupe.ConvBackwardWeights(forward).explain()
    assert "kernel: f32_depthwise_gradient" in plan
    assert int(re.search(r"scratch: (\d+) bytes per thread", plan)[1]) < 2 * machine_info().l2


PLANAR_CHAINS = {
    "bare": lambda dst: [],
    "relu": lambda dst: [Eltwise("relu")],
    "sum": lambda dst: [Sum(-2), Eltwise("relu")],
    "add": lambda dst: [Binary("add", dst), Eltwise("clip", -5, 9)],
}


@pytest.mark.parametrize("chain", PLANAR_CHAINS)
def test_channels_first_pointwise(isa, chain):
    rng = np.random.default_rng(0)
    images = [(16,), (8, 8), (11, 13), (3, 5, 10), (31, 33)]
    filters = [(1, 2, 3), (1, 37, 19), (3, 13, 8), (2, 70, 33)]
    for image, (groups, oc, ic) in itertools.product(images, filters):
        drupe.set_num_threads(int(rng.integers(1, 8)))
        batch, bias = int(rng.integers(1, 4)), rng.random() < 0.6
        case = Case((batch, groups * ic, *image), (groups, oc, ic, *[1] * len(image)), bias=bias)
        tag = activation_tags(len(case.src))[1]
        src, dst = (MemoryDesc((batch, groups * c, *image), format=tag) for c in (ic, oc))
        plain = "abcdef"[: len(case.weights)]
        weights = MemoryDesc(case.weights, format=str(rng.choice(["any", plain])))
        if chain == "bare":
            forward = check_all_passes(rng, case, src, weights)
        else:
            forward = check_forward(rng, case, src, weights, PLANAR_CHAINS[chain](dst))
        assert "whose weights are the L2 tile" in forward.explain()


def streaming(make):
    """The first of ever larger convolutions that streams its result past the caches."""
    for rows in (int(16 * 1.25**step) for step in range(32)):
        forward = make(rows)
        if re.search("output slab, streamed", forward.explain()):
            return forward
    pytest.fail(f"no result of up to {forward.query_md('dst').size} bytes is streamed")


def check_at_any_alignment(forward, x, w, expected):
    """`x` and `expected` are channels-last."""
    weights = drupe.reorder(w, forward.query_md("weights"))
    storage = drupe.Memory(MemoryDesc((expected.size + 32,), format="a")).data
    for threads, skip in (1, 16), (3, 16), (2, 1), (2, 8):
        drupe.set_num_threads(threads)
        storage[:] = np.nan
        dst = storage[skip : skip + expected.size].reshape(expected.shape)
        forward.execute(src=np.moveaxis(x, 3, 1), weights=weights, dst=np.moveaxis(dst, 3, 1))
        assert np.array_equal(dst, expected)
        assert np.isnan(storage).sum() == 32


def test_a_large_result_is_streamed(isa):
    rng, relu = np.random.default_rng(0), [Eltwise("relu")]
    w = small_integers(rng, (80, 2, 1, 1))
    forward = streaming(
        lambda rows: ConvForward(MemoryDesc((1, 2, rows, 101)), MemoryDesc(w.shape), post_ops=relu)
    )
    x = small_integers(rng, (1, *forward.query_md("src").dims[2:], 2))
    check_at_any_alignment(forward, x, w, np.maximum(x @ w[:, :, 0, 0].T, 0))


@pytest.mark.parametrize("isa", ["portable512", "avx512"], indirect=True)
def test_a_large_depthwise_result_is_streamed(isa):
    rng = np.random.default_rng(0)
    w = small_integers(rng, (48, 1, 1, 3, 3))
    forward = streaming(
        lambda rows: ConvForward(MemoryDesc((1, 48, rows, 45)), MemoryDesc(w.shape), padding=1)
    )
    assert "kernel: f32_depthwise_" in forward.explain()
    case = Case(forward.query_md("src").dims, w.shape, padding=1)
    x = small_integers(rng, (1, *case.src[2:], 48))
    check_at_any_alignment(forward, x, w, np.moveaxis(case.forward(np.moveaxis(x, 3, 1), w), 1, 3))


def test_a_box_of_one_blocked_pixel_is_fetched_ahead(isa):
    """Its runs of memory have no length. Which threads get such a box depends on their count."""
    drupe.set_num_threads(7)
    case = Case((37, 900, 8), (3, 48, 300, 1), stride=2)
    src, weights = MemoryDesc(case.src, format="nCw16c"), MemoryDesc(case.weights)
    check_forward(np.random.default_rng(0), case, src, weights, post_ops=[])


_CHAINS = ([], [Eltwise("relu")], [Sum(), Eltwise("relu")], [Eltwise("abs")])


def check_path(case, words, weights="any"):
    """All passes, and the forward one with post-ops in registers and after them."""
    rng = np.random.default_rng(case.src)
    descs = MemoryDesc(case.src), MemoryDesc(case.weights, format=weights)
    assert words in check_all_passes(rng, case, *descs).explain()
    for threads, post_ops in enumerate(_CHAINS, 1):
        drupe.set_num_threads(threads)
        check_forward(rng, case, *descs, post_ops)


@pytest.mark.parametrize(
    "case",
    [
        Case((1, 16, 37, 41), (100, 16, 1, 1), bias=True),
        Case((2, 3, 30, 33), (17, 3, 3, 3), 2, 1),
        Case((1, 60, 19, 23), (5, 32, 12, 1, 1), 2, bias=True),
        Case((1, 48, 700), (3, 50, 16, 3), 1, 1),
    ],
)
def test_short_sums_go_a_block_of_pixels_at_a_time(isa, case):
    check_path(case, "which get all their output channels")


@pytest.mark.parametrize(
    "case",
    [
        Case((1, 50, 6, 9), (16, 50, 7, 7), 1, 3, bias=True),
        Case((1, 300, 4, 4), (64, 300, 3, 3), 1, 1),
        Case((1, 98, 5, 6, 7), (2, 16, 49, 5, 5, 5), 2, 4, 2, bias=True),
        Case((1, 48, 3, 3), (32, 48, 3, 3), 1, 4, 3),
    ],
)
def test_small_images_under_large_kernels_go_tap_by_tap(isa, case):
    check_path(case, "tap by tap")


@pytest.mark.parametrize("outputs", [1, 2, 3, 4])
@pytest.mark.parametrize("weights", ["any", "oihw"])
def test_few_outputs_have_input_channels_in_the_vectors(isa, outputs, weights):
    case = Case(
        (2, 125 + outputs, 13, 9),
        (outputs, 125 + outputs, 1, 1),
        1 + outputs % 2,
        outputs // 3,
        bias=True,
    )
    check_path(case, "f32_dot", weights)


def test_a_few_pixels_read_plain_weights_where_they_lie(isa):
    check_path(Case((1, 333, 1, 2), (101, 333, 1, 1), bias=True), "weights are in place", "oihw")


def test_a_depthwise_with_short_rows_has_strips_down_its_columns(isa):
    check_path(
        Case((2, 21, 30, 4), (21, 1, 1, 3, 5), (2, 1), (1, 2), bias=True), "f32_depthwise_3s2"
    )


@pytest.mark.parametrize(
    "case",
    [
        Case((2, 5, 9, 11), (8, 5, 3, 3), padding=1, bias=True),
        Case((1, 14, 6, 12), (2, 13, 7, 3, 3), stride=2, padding=1),
        Case((1, 27, 4, 5), (16, 27, 5, 5), padding=2, bias=True),
    ],
)
def test_thin_tiles_take_odd_and_even_sums(isa, case):
    src = MemoryDesc(case.src, format="acdb")
    forward = check_all_passes(np.random.default_rng(0), case, src, MemoryDesc(case.weights))
    plan = forward.explain()
    assert ("kernel: f32_thin_gemm" in plan) == ("_avx512" in plan)


def test_the_dilated_taps_of_one_channel_are_not_read_as_a_dense_row(isa):
    case = Case((2, 1, 9, 11), (8, 1, 3, 3), dilation=2)
    src, weights = MemoryDesc(case.src, format="acdb"), MemoryDesc(case.weights, format="abcd")
    check_forward(np.random.default_rng(0), case, src, weights, [])

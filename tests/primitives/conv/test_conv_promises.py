"""What convolution promises about its results, beyond their values on small integers."""

import os

import numpy as np
import pytest

import drupe
from drupe import ConvForward, Depthwise, Eltwise, MemoryDesc, Sum
from support.conv_cases import Case, activation_tags, all_passes, random_case, run, small_integers

# One for each path, with the work for several threads and a gradient in several shares.
CASES = {
    "1x1": Case((3, 40, 27, 29), (50, 40, 1, 1)),
    "deep 1x1": Case((1, 700, 5, 6), (150, 700, 1, 1)),
    "strided 1x1": Case((8, 4, 80, 80), (8, 4, 1, 1), stride=2),
    "3x3": Case((3, 18, 27, 28), (20, 18, 3, 3), padding=1),
    "first layer": Case((2, 3, 66, 66), (16, 3, 7, 7), stride=2, padding=3),
    "depthwise": Case((3, 35, 30, 31), (35, 1, 1, 3, 3), padding=1),
    "strided depthwise": Case((4, 20, 47, 50), (20, 1, 1, 5, 5), stride=2, padding=2),
    "narrow groups": Case((2, 36, 1100), (18, 3, 2, 3), dilation=2),
    "3D groups": Case((2, 24, 5, 9, 9), (2, 17, 12, 2, 3, 3), padding=1),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def plan(case, layout=0, **options):
    src = MemoryDesc(case.src, format=activation_tags(len(case.src))[layout])
    return ConvForward(src, MemoryDesc(case.weights), bias=True, **case.options, **options)


def random_arguments(rng, primitive):
    mds = {name: primitive.query_md(name) for name in primitive.args}
    return {n: drupe.reorder(rng.standard_normal(md.dims, "f"), md) for n, md in mds.items()}


def assert_same_bits_at_any_thread_count(primitive):
    arguments = random_arguments(np.random.default_rng(0), primitive)
    before = {name: memory.data.copy() for name, memory in arguments.items()}
    results = []
    for threads in 1, 2, 3, 7, 64:
        drupe.set_num_threads(threads)
        for name, memory in arguments.items():
            memory.data[:] = before[name]
        results.append([out.data.tobytes() for out in primitive.execute(**arguments).values()])
    assert [result == results[0] for result in results] == [True] * 5
    assert "threads: 1 " not in primitive.explain()


@each_case
@pytest.mark.parametrize("layout", range(3), ids=["last", "first", "8c"])
def test_same_bits_at_any_thread_count(isa, case, layout):
    for primitive in all_passes(plan(case, layout), accumulate=layout == 2):
        assert_same_bits_at_any_thread_count(primitive)


@pytest.mark.parametrize(
    "post_ops",
    [[Sum(0.3), Eltwise("tanh")], [Eltwise("swish"), Depthwise(), Sum(0.3)], [Depthwise(4, 2)]],
    ids=["sum", "depthwise", "even depthwise"],
)
def test_same_bits_after_post_ops(isa, post_ops):
    case = Case((1, 12, 30, 29), (150, 12, 1, 1))
    assert_same_bits_at_any_thread_count(plan(case, post_ops=post_ops))


def test_a_step_of_descent_needs_no_reorder(isa):
    rng = np.random.default_rng(0)
    for _ in range(20):
        case = random_case(rng)
        forward = plan(case, rng.integers(4))
        dims = forward.query_md("dst").dims
        x, w, dy = (small_integers(rng, n) for n in (case.src, case.weights, dims))
        weights = drupe.reorder(w, forward.query_md("weights"))
        found = run(rng, drupe.ConvBackwardWeights(forward), src=x, diff_dst=dy)
        weights.data[:] -= 0.5 * found["diff_weights"].data
        expected = (w - 0.5 * case.gradients(x, w, dy)[1]).astype(np.float32)
        np.testing.assert_array_equal(weights.data, drupe.reorder(expected, weights.desc).data)


@each_case
@pytest.mark.parametrize("layout", range(3), ids=["last", "first", "8c"])
def test_a_nan_spoils_its_receptive_field_alone(isa, case, layout):
    rng = np.random.default_rng(layout)
    forward, backward, gradient = all_passes(plan(case, layout))
    x, w, b, dy = (
        np.ones(forward.query_md(name).dims, np.float32)
        for name in ("src", "weights", "bias", "dst")
    )
    marks = [np.zeros_like(x), np.zeros_like(dy)]
    for mark in marks:
        mark.flat[[0, -1, *rng.integers(mark.size, size=2)]] = 1
    bad_x, bad_dy = (np.where(mark, np.float32(np.nan), 1) for mark in marks)

    def assert_spoiled(buffer, reached):
        assert np.array_equal(np.isnan(buffer.data[buffer.offsets]), reached > 0)

    reached_dx = case.gradients(x, w, marks[1])[0]
    assert_spoiled(
        run(rng, forward, src=bad_x, weights=w, bias=b)["dst"], case.forward(marks[0], w)
    )
    assert_spoiled(run(rng, backward, diff_dst=bad_dy, weights=w)["diff_src"], reached_dx)
    reached_dw = case.gradients(marks[0], w, dy)[1]
    assert_spoiled(run(rng, gradient, src=bad_x, diff_dst=dy)["diff_weights"], reached_dw)


@pytest.mark.parametrize("name", ["1x1", "3x3", "depthwise"])
def test_denormal_weights_are_zero_on_every_thread(isa, name):
    drupe.set_num_threads(3)
    rng, (forward, backward, _) = np.random.default_rng(0), all_passes(plan(CASES[name]))
    values = {"src": 1e30, "diff_dst": 1e30, "weights": 1e-40, "bias": 0}
    run(rng, forward, **values)["dst"].check(0)
    run(rng, backward, **values)["diff_src"].check(0)


@pytest.mark.skipif(not os.environ.get("DRUPE_TEST_HUGE"), reason="slow; set DRUPE_TEST_HUGE=1")
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_huge_tensor(layout):
    """src is zero but for windows at its start and end. It takes 8.6 GB, as diff_src too."""
    rng = np.random.default_rng(0)
    dims, window = (1, 64, 5800, 5800), Case((1, 64, 80, 80), (3, 64, 3, 3), stride=8)
    assert np.prod(dims) > 2**31
    forward = ConvForward(MemoryDesc(dims, format=layout), MemoryDesc(window.weights), stride=8)
    _, backward, gradient = all_passes(forward)
    w = small_integers(rng, window.weights)
    weights = drupe.reorder(w, forward.query_md("weights"))
    src, diff_dst = (drupe.Memory(forward.query_md(name)) for name in ("src", "dst"))
    corners = [
        (np.s_[..., :80, :80], np.s_[..., :10, :10]),
        (np.s_[..., -80:, -80:], np.s_[..., -10:, -10:]),
    ]
    y, dxs, dw = np.zeros(diff_dst.desc.dims), [], 0
    for inputs, outputs in corners:
        x = src.numpy()[inputs] = small_integers(rng, window.src)
        dy = diff_dst.numpy()[outputs] = small_integers(rng, (1, 3, 10, 10))
        y[outputs] = window.forward(x, w)
        dx, part, _ = window.gradients(x, w, dy)
        dxs.append(dx)
        dw = dw + part

    assert np.array_equal(forward.execute(src=src, weights=weights)["dst"].numpy(), y)
    assert np.array_equal(gradient.execute(src=src, diff_dst=diff_dst)["diff_weights"].numpy(), dw)
    backward.execute(diff_dst=diff_dst, weights=weights, diff_src=src)
    for (inputs, _), dx in zip(corners, dxs, strict=True):
        assert np.array_equal(src.numpy()[inputs], dx)
    assert np.count_nonzero(src.data) == np.count_nonzero(dxs)

"""The algorithm "training": three passes by Winograd's algorithm, on the direct one's weights."""

import itertools

import numpy as np
import pytest

import drupe
from drupe import Binary, ConvForward, Eltwise, MemoryDesc, Sum
from support.back_ends import environment
from support.conv_cases import all_passes, random_activations, run

RESULTS = ("dst", "diff_src", "diff_weights", "diff_bias")
SAME = ((1, 1), (1, 1))
SMALL_CACHES = "32,128,256,17"  # under which few weights are many


def noise(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def reference(x, w, dy, padding=SAME):
    """In float64. As in the direct algorithm, padding is never multiplied."""
    groups = len(w) if w.ndim == 5 else 1
    x, dy = (a.astype(float).reshape(len(a), groups, -1, *a.shape[2:]) for a in (x, dy))
    filters = w.astype(float).reshape(groups, *w.shape[-4:])
    y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(filters)
    for tap in itertools.product(range(3), repeat=2):
        seen, seeing = [...], [...]
        for axis, (t, (pad, _)) in enumerate(zip(tap, padding, strict=True), 3):
            first = max(pad - t, 0)
            end = max(min(dy.shape[axis], x.shape[axis] + pad - t), first)
            seeing.append(slice(first, end))
            seen.append(slice(first + t - pad, end + t - pad))
        a, b, taps = x[tuple(seen)], dy[tuple(seeing)], filters[(..., *tap)]
        rows, columns = (each.reshape(*each.shape[:3], -1) for each in (a, b))
        with np.errstate(invalid="ignore"):
            y[tuple(seeing)] += (taps @ rows).reshape(b.shape)
            dx[tuple(seen)] += (taps.swapaxes(1, 2) @ columns).reshape(a.shape)
            dw[(..., *tap)] = (columns @ rows.swapaxes(2, 3)).sum(0)
    y, dx, dy = (a.reshape(len(a), -1, *a.shape[3:]) for a in (y, dx, dy))
    with np.errstate(invalid="ignore"):
        return dict(zip(RESULTS, (y, dx, dw.reshape(w.shape), dy.sum((0, 2, 3))), strict=True))


def plan(x, w, padding=SAME, algorithm="training", accumulate=False, **options):
    src, weights = (a if isinstance(a, MemoryDesc) else MemoryDesc(a.shape) for a in (x, w))
    options = {"bias": True, "padding": padding, "algorithm": algorithm, **options}
    return all_passes(ConvForward(src, weights, **options), accumulate)


def compute(passes, x, w, dy, **others):
    """With NaN in every gap and padding lane of the inputs, and no bias unless it is given."""
    rng, found = np.random.default_rng(0), {}
    for each in passes:
        found |= run(rng, each, src=x, weights=w, diff_dst=dy, **{"bias": 0, **others})
    results = {name: found[name].data[found[name].offsets] for name in RESULTS}
    for name, values in results.items():
        found[name].check(values)  # its padding and gaps
    return results


def by_winograd(x, w, dy, padding=SAME):
    passes = plan(x, w, padding)
    assert all("winograd" in each.impl for each in passes)
    return compute(passes, x, w, dy)


def check(found, x, w, dy, padding=SAME):
    """Each result errs by a share of its own terms, or for a weight of its filter's. So a sum with
    no terms is exactly 0. Infinities and NaNs are where float64 has them.
    """
    wanted = reference(x, w, dy, padding)
    terms = reference(*(abs(np.nan_to_num(a, posinf=0, neginf=0)) for a in (x, w, dy)), padding)
    filters = terms["diff_weights"]
    terms["diff_weights"] = np.where(filters, filters.max((-2, -1), keepdims=True), 0)
    for name, values in found.items():
        finite = np.isfinite(wanted[name])
        np.testing.assert_array_equal(values[~finite], wanted[name][~finite], name)
        errors = abs(values[finite] - wanted[name][finite])
        assert (errors <= 3e-4 * terms[name][finite]).all(), name


def layer(rng, channels=32, batch=2, size=12):
    """x, w and dy of a layer on which every pass transforms."""
    x, dy = (noise(rng, batch, channels, size, size) for _ in range(2))
    return x, noise(rng, channels, channels, 3, 3), dy


def is_direct(found, name, x, w, dy):
    direct = compute(plan(x, w, algorithm="direct"), x, w, dy)
    return np.array_equal(found[name], direct[name], equal_nan=True)


def test_random_layers_agree_with_float64(isa):
    rng, impls = np.random.default_rng(1), []
    for trial in range(6 if isa == "portable" else 24):
        groups, (ic, oc) = rng.choice([1, 1, 1, 2]), rng.choice([30, 32, 48, 77], 2)
        batch, sizes = rng.integers(2, 5), rng.integers(6, 17, 2)
        padding = [tuple(map(int, rng.choice([0, 1, 1, 1, 3], 2))) for _ in sizes]
        x, w = noise(rng, batch, groups * ic, *sizes), noise(rng, groups, oc, ic, 3, 3)
        weights = MemoryDesc(w.shape, format=rng.choice(["any", "any", "abcde", "abdec", "edcba"]))
        layout, accumulate = rng.choice(["any", "nchw", "nChw16c"]), trial % 4 == 1
        with environment(**{"DRUPE_TEST_MACHINE": SMALL_CACHES} if trial % 2 else {}):
            src = random_activations(rng, x.shape)
            passes = plan(src, weights, padding, accumulate=accumulate, dst_format=layout)
        impls += [each.impl for each in passes]
        dy, bias = noise(rng, *passes[0].query_md("dst").dims), noise(rng, groups * oc)
        before = {"diff_weights": w, "diff_bias": bias} if accumulate else {}
        found = compute(passes, x, w, dy, bias=bias, **before)
        wanted = reference(x, w, dy, padding)
        wanted["dst"] += bias[:, None, None]
        for name, values in wanted.items():
            limit = 2e-5 * abs(values).max()
            np.testing.assert_allclose(found[name], values + before.get(name, 0), 0, limit)
    assert sum("winograd" in impl for impl in impls) > len(impls) / 2


@pytest.mark.parametrize(
    ("src", "weights"),
    [((8, 32, 28, 28), (48, 32, 3, 3)), ((3, 272, 8, 8), (280, 272, 3, 3))],
    ids=["several shares", "several slabs"],
)
def test_the_bits_do_not_depend_on_the_threads(src, weights):
    rng = np.random.default_rng(2)
    x, w, dy = noise(rng, *src), noise(rng, *weights), noise(rng, src[0], weights[0], *src[2:])
    dy *= 10 ** rng.uniform(-6, 0, (src[0], 1, *src[2:])).astype(np.float32)
    x[0, :, 3:] = 0
    results = []
    for threads in 1, 2, 3, 7:
        drupe.set_num_threads(threads)
        results.append(by_winograd(x, w, dy))
    check(results[0], x, w, dy)
    for name, other in itertools.product(RESULTS, results[1:]):
        assert results[0][name].tobytes() == other[name].tobytes(), name


def after_pooling(rng, x, dy):
    x.clip(0, out=x)
    dy *= rng.random(dy.shape) < 0.125


def nearly_dead(rng, x, dy):
    x *= rng.random(x.shape) < 0.1
    dy *= rng.random(dy.shape) < 0.05
    x[:, 3] = dy[:, 5] = 0


def few_pixels(rng, x, dy):
    dy *= rng.random(dy[:, :1].shape) < 0.1


def no_gradient(rng, x, dy):
    dy[:] = 0


def pixels_of_all_sizes(rng, x, dy):
    dy *= 10 ** rng.uniform(-20, 0, dy[:, :1].shape).astype(np.float32)


def channels_of_all_sizes(rng, x, dy):
    for each in x, dy:
        each *= 10 ** rng.uniform(-8, 4, (each.shape[1], 1, 1)).astype(np.float32)


@pytest.mark.parametrize(
    "change",
    [after_pooling, nearly_dead, few_pixels, pixels_of_all_sizes, channels_of_all_sizes],
    ids=lambda change: change.__name__,
)
def test_sparse_and_wide_gradients_are_right_without_the_direct_algorithm(isa, change):
    rng = np.random.default_rng(3)
    x, w, dy = layer(rng)
    change(rng, x, dy)
    found = by_winograd(x, w, dy)
    check(found, x, w, dy)
    assert not any(is_direct(found, name, x, w, dy) for name in RESULTS[:3])


@pytest.mark.parametrize("layout", ["any", "goihw", "gohwi"])
@pytest.mark.parametrize("pruned", [np.s_[:0], np.s_[:12], np.s_[:8, 7]])
@pytest.mark.parametrize("backward", [False, True])
def test_a_channel_in_other_units_hides_no_outlier(isa, layout, pruned, backward):
    rng = np.random.default_rng(5)
    (x, _, dy), w = layer(rng, 64), noise(rng, 2, 32, 32, 3, 3)
    read, filters = (dy, w.swapaxes(1, 2)) if backward else (x, w)
    for group, channel in enumerate((3, 30)):
        read[:, 32 * group + channel] *= 1e6
        filters[group, :, channel] /= 1e6
    read[:, 7::32, 5, 6], filters[(slice(None), *np.index_exp[pruned])] = 1e6, 1e-40
    passes = plan(x, MemoryDesc(w.shape, format=layout))
    assert all("winograd" in each.impl for each in passes)
    found, name = compute(passes, x, w, dy), RESULTS[backward]
    errors = abs(found[name] - reference(x, w, dy)[name])
    errors[..., 4:7, 5:8] = 0  # these see the outlier
    assert errors.max() < 1e-3 and not is_direct(found, name, x, w, dy)


def masked_no_data(rng, x, dy):
    x[:, :, 6:], dy[:, :, 5:] = -1e9, 0


def no_data_in_one_channel(rng, x, dy):
    x[:, 1] *= 1e12
    x[:, 7, 6:], dy[:, :, 5:] = -1e9, 0


def a_huge_gradient_of_zeros(rng, x, dy):
    dy[:, 1] *= 1e12
    dy[:, 7, 6:], x[:, :, 5:] = 1e9, 0


def a_huge_gradient_in_a_corner(rng, x, dy):
    dy[0, :, 0, 0] = 1e9


def a_huge_gradient_after_a_relu(rng, x, dy):
    x.clip(0, out=x)
    dy[1, :, 5, 6] = 1e6


def a_huge_input_of_a_sparse_gradient(rng, x, dy):
    dy.clip(0, out=dy)
    x[1, :, 4, 7] = 1e6


def taps_that_meet_nothing(rng, x, dy):
    x[..., ::2] = dy[..., ::2] = 0


@pytest.mark.parametrize(
    "change",
    [
        no_gradient,
        masked_no_data,
        no_data_in_one_channel,
        a_huge_gradient_of_zeros,
        a_huge_gradient_in_a_corner,
        a_huge_gradient_after_a_relu,
        a_huge_input_of_a_sparse_gradient,
        taps_that_meet_nothing,
    ],
    ids=lambda change: change.__name__,
)
def test_a_value_does_not_reach_weights_that_do_not_see_it(isa, change):
    rng = np.random.default_rng(4)
    x, w, dy = layer(rng)
    change(rng, x, dy)
    found = by_winograd(x, w, dy)
    check(found, x, w, dy)
    errors = abs(found["diff_weights"] - reference(x, w, dy)["diff_weights"])
    assert (errors <= 1e-5 * reference(abs(x), w, abs(dy))["diff_weights"]).all()


@pytest.mark.parametrize("which", range(3), ids=["src", "weights", "diff_dst"])
def test_infinities_and_nans_go_where_the_direct_algorithm_puts_them(isa, which):
    rng = np.random.default_rng(5)
    for value in np.nan, -np.inf, 1e35:
        arrays = layer(rng)
        arrays[2][0, :, 4:] = 0
        arrays[which][(0, 1, 0, 0)] = arrays[which][(1, 2, 2, 1)] = value
        check(by_winograd(*arrays), *arrays)


def test_a_call_that_is_done_again_adds_once(isa):
    x, w, dy = layer(np.random.default_rng(6))
    masked_no_data(None, x, dy)
    before = {"diff_weights": w, "diff_bias": w[:, 0, 0, 0]}
    ours, direct = (
        compute(plan(x, w, algorithm=name, accumulate=True), x, w, dy, **before)
        for name in ("training", "direct")
    )
    for name in before:
        np.testing.assert_array_equal(ours[name], direct[name])


def test_a_tap_that_sees_only_padding_has_no_gradient(isa):
    rng = np.random.default_rng(7)
    x, w, dy = noise(rng, 4, 32, 1, 24), noise(rng, 32, 32, 3, 3), noise(rng, 4, 32, 4, 24)
    passes = plan(x, w, ((4, 1), (1, 1)))
    check(compute(passes, x, w, dy), x, w, dy, ((4, 1), (1, 1)))
    assert "winograd" not in passes[2].impl


def test_a_masked_kernel_stays_causal(isa):
    x, w, dy = layer(np.random.default_rng(8))
    w[:, :, 2] = 0
    x[:, :, :6], dy[:, :, 6:] = 0, 0
    found = by_winograd(x, w, dy)
    assert not found["dst"][:, :, :6].any() and not found["diff_src"][:, :, 6:].any()


@pytest.mark.parametrize("kind", ["relu", "abs", "sum", "binary"])
def test_post_ops(isa, kind):
    rng = np.random.default_rng(9)
    x, w, other = layer(rng)
    x[0, :, 5:], x[1, :, 2, 2], bias = 0, 1e4, noise(rng, 32)
    y = reference(x, w, other)["dst"] + bias[:, None, None]
    post_op, wanted, arrays = {
        "relu": (Eltwise("relu"), y.clip(0), {}),
        "abs": (Eltwise("abs"), abs(y), {}),
        "sum": (Sum(), y + other, {"dst": other}),
        "binary": (Binary("mul", MemoryDesc(y.shape)), y * other, {"post0_src": other}),
    }[kind]
    options = {"bias": True, "padding": 1, "algorithm": "training", "post_ops": [post_op]}
    fwd = ConvForward(MemoryDesc(x.shape), MemoryDesc(w.shape), **options)
    assert ("winograd" in fwd.impl) == (not arrays)
    dst = run(rng, fwd, src=x, weights=w, bias=bias, **arrays)["dst"]
    errors = abs(dst.data[dst.offsets] - wanted)
    assert (errors <= 1e-5 * reference(abs(x), abs(w), other)["dst"] + 1e-6).all()


@pytest.mark.parametrize(
    ("src", "weights", "options", "transforms"),
    [
        ((8, 64, 56, 56), (64, 64, 3, 3), {}, True),
        ((8, 512, 7, 7), (512, 512, 3, 3), {}, True),
        ((1, 512, 2, 2), (512, 512, 3, 3), {}, False),
        ((8, 3, 56, 56), (64, 3, 3, 3), {}, False),
        ((8, 64, 56, 56), (64, 1, 1, 3, 3), {}, False),
        ((8, 64, 56, 56), (64, 64, 1, 1), {}, False),
        ((8, 64, 56, 56), (64, 64, 3, 3), {"stride": 2}, False),
        ((8, 64, 56), (64, 64, 3), {}, False),
        ((0, 64, 56, 56), (64, 64, 3, 3), {}, False),
    ],
)
def test_the_choice_changes_no_descriptor(isa, src, weights, options, transforms):
    mds = MemoryDesc(src), MemoryDesc(weights)
    ours, direct = (plan(*mds, 1, name, **options) for name in ("training", "direct"))
    for one, other in zip(ours, direct, strict=True):
        assert one.args == other.args and "winograd" not in other.impl
        assert all(one.query_md(name) == other.query_md(name) for name in one.args)
        assert ("winograd" in one.impl) == ("Winograd" in one.explain()) == transforms


def test_transformed_weights_are_refused():
    src, weights = MemoryDesc((1, 16, 8, 8)), MemoryDesc((16, 16, 3, 3))
    transformed = ConvForward(src, weights, algorithm="winograd").query_md("weights")
    with pytest.raises(drupe.InvalidArgument, match=r"(?i)training"):
        ConvForward(src, transformed, algorithm="training")


def test_arrays():
    x, w, dy = layer(np.random.default_rng(10))
    options = {"padding": 1, "algorithm": "training"}
    results = drupe.conv(x, w, **options), *drupe.conv_backward(x, w, dy, **options)
    found = dict(zip(RESULTS, results, strict=True))
    check(found, x, w, dy)
    assert not any(is_direct(found, name, x, w, dy) for name in RESULTS[:3])
    with pytest.raises(drupe.InvalidArgument, match="'direct' or 'training'"):
        drupe.conv(x, w, algorithm="auto")

"""Reduction, softmax and normalisation, against float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from drupe import (
    Binary,
    Eltwise,
    InvalidArgument,
    MemoryDesc,
    Normalization,
    Reduction,
    Softmax,
    Sum,
)
from support.views import (
    COMPUTED,
    assert_same_on_any_threads,
    channels_last,
    integers,
    md_of,
    random_dims,
    random_view,
    run_into_view,
    seeds,
)

REDUCTIONS = {
    "sum": np.sum,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "l2": lambda x, *axes, **keep: np.sqrt(np.sum(x * x, *axes, **keep)),
    "l1": lambda x, *axes, **keep: np.sum(np.abs(x), *axes, **keep),
    "sum_square": lambda x, *axes, **keep: np.sum(x * x, *axes, **keep),
    "prod": np.prod,
}


def random_axes(rng, ndim, least=0):
    return tuple((rng.permutation(ndim)[: rng.integers(least, ndim + 1)] - ndim).tolist())


def normal(dims, seed=0):
    return np.random.default_rng(seed).standard_normal(dims, np.float32)


def test_random_reductions_are_exact(isa):
    for seed in seeds(isa, 80):
        rng = np.random.default_rng(seed)
        dims = random_dims(rng, rng.integers(1, 6), 60000 if seed % 6 == 0 else 3000)
        kind, axes = str(rng.choice(list(REDUCTIONS))), random_axes(rng, len(dims))
        x = integers(rng, dims, rng.choice(COMPUTED) if seed % 5 == 0 else "f32")
        x = random_view(rng, np.float32(np.where(x < 0, -1, 1)) if kind == "prod" else x)
        expected = np.float32(REDUCTIONS[kind](np.float64(x), axes, keepdims=True))
        options = {"kind": kind, "axes": axes}
        got = run_into_view(rng, Reduction, expected.shape, "f32", options, src=x)
        np.testing.assert_array_equal(got, expected, f"seed {seed}")


@pytest.mark.parametrize(
    ("dims", "axes"), [((700001,), None), ((300001, 3), 0), ((2, 90, 1100), 1)]
)
def test_long_sums_are_accurate_on_any_threads(isa, dims, axes):
    x = normal(dims) + 10
    got = assert_same_on_any_threads(Reduction(md_of(x), "mean", axes), src=x)
    np.testing.assert_allclose(got, np.float64(x).mean(axes, keepdims=True), 1e-6)


@pytest.mark.parametrize("kind", ["max", "min"])
def test_extremes_keep_a_nan(isa, kind):
    x = np.where(np.eye(80, 75), np.float32(np.nan), normal((80, 75)))
    for axis in (0, 1):
        got = Reduction(md_of(x), kind, axis).execute(src=x)["dst"].numpy()
        np.testing.assert_array_equal(got, REDUCTIONS[kind](x, axis, keepdims=True))


def test_empty_tensors():
    x = np.zeros((3, 0), np.float32)
    for kind, value in {"sum": 0, "mean": np.nan, "max": -np.inf, "prod": 1}.items():
        got = Reduction(md_of(x), kind, 1).execute(src=x)["dst"].numpy()
        np.testing.assert_array_equal(got, np.full((3, 1), value))
    for primitive in (Reduction(md_of(x), "l2", 0), Softmax(md_of(x)), Normalization(md_of(x))):
        assert primitive.execute(src=x)["dst"].numpy().size == 0
        assert primitive.explain()


def softmax(x, axis, log):
    return (torch.log_softmax if log else torch.softmax)(torch.from_numpy(np.float64(x)), axis)


def test_random_softmaxes(isa):
    for seed in seeds(isa, 40):
        rng = np.random.default_rng(seed)
        dims = random_dims(rng, rng.integers(1, 5), 8000)
        axis, log = int(rng.integers(len(dims))), seed % 3 == 0
        x = (normal(dims, seed) * 3 + rng.choice([0, 500])).astype("f" if seed % 7 else "e")
        if seed % 4 == 0:
            x.flat[rng.integers(x.size, size=3)] = -np.inf, np.nan, np.inf
        x = random_view(rng, x)
        got = run_into_view(rng, Softmax, dims, "f32", {"axis": axis, "log": log}, src=x)
        expected = softmax(x, axis, log)
        np.testing.assert_allclose(got, expected, 2e-6, 1e-6 * log, err_msg=f"seed {seed}")


@pytest.mark.parametrize(("axis", "log"), [(0, False), (0, True), (1, False), (1, True)])
def test_softmax_in_place_and_on_any_threads(isa, axis, log):
    x = normal((130, 333))
    primitive = Softmax(md_of(x), axis, log=log)
    apart = assert_same_on_any_threads(primitive, src=x)
    primitive.execute(src=x, dst=x)
    np.testing.assert_array_equal(x, apart)


def normalized(x, axes=None, groups=None, rms=False):
    y = np.float64(x)
    if groups:
        y, axes = y.reshape(len(y), groups, -1), 2
    y = y - (0 if rms else y.mean(axes, keepdims=True))
    return (y / np.sqrt((y * y).mean(axes, keepdims=True) + 1e-5)).reshape(x.shape)


def test_random_normalizations(isa):
    for seed in seeds(isa, 80):
        rng = np.random.default_rng(seed)
        dims = random_dims(rng, rng.integers(1, 5), 6000)
        if len(dims) > 1 and seed % 2:
            divisors = [n for n in range(1, dims[1] + 1) if dims[1] % n == 0]
            options, varying = {"groups": int(rng.choice(divisors))}, [1]
        else:
            options = {"axes": (varying := random_axes(rng, len(dims), 1))}
        options["rms"] = seed % 9 == 0
        x = random_view(rng, normal(dims, seed).astype("f" if seed % 7 else "e"))
        expected, inputs = normalized(x, **options), {"src": x}
        for name, apply in (("scale", np.multiply), ("bias", np.add)):
            own = varying if rng.random() < 0.7 else random_axes(rng, len(dims))
            shape = [n if a in own or a - len(dims) in own else 1 for a, n in enumerate(dims)]
            if rng.random() < 0.8:
                inputs[name] = random_view(rng, integers(rng, shape))
                options[f"{name}_md"] = md_of(inputs[name])
                expected = apply(expected, inputs[name])
        got = run_into_view(rng, Normalization, dims, "f32", options, **inputs)
        np.testing.assert_allclose(got, expected, 3e-6, 1e-5, err_msg=f"seed {seed}")


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
@pytest.mark.parametrize("groups", [1, 3, 24])
def test_large_groups_far_from_zero_as_pytorch(isa, layout, groups):
    x = layout(normal((1, 24, 70, 130)) + 1e4)
    x[:, :, 0, 0] += 300  # a poor first guess at the mean
    scale, bias = normal((2, 24, 1, 1), 1)
    theirs = (torch.from_numpy(np.float64(a)) for a in (x, scale.ravel(), bias.ravel()))
    expected = functional.silu(functional.group_norm(next(theirs), groups, *theirs))
    primitive = Normalization(
        md_of(x),
        groups=groups,
        scale_md=md_of(scale),
        bias_md=md_of(bias),
        post_ops=[Eltwise("silu")],
    )
    got = assert_same_on_any_threads(primitive, src=x, scale=scale, bias=bias)
    np.testing.assert_allclose(got, expected, 2e-5, 2e-6)
    primitive.execute(src=x, scale=scale, bias=bias, dst=x)
    np.testing.assert_array_equal(x, got)


def test_a_nan_stays_in_its_own_line(isa):
    x = normal((5, 40))
    x[2, 39] = np.nan
    got = Normalization(md_of(x)).execute(src=x)["dst"].numpy()
    np.testing.assert_allclose(got, normalized(x, 1), atol=1e-6)


@pytest.mark.parametrize("sums", [False, True])
def test_post_ops_of_every_sort(isa, sums):
    x, dst, gate = normal((6, 5, 5000)), normal((6, 5, 5000), 1), normal((5, 1), 2)
    small = np.random.default_rng(0).integers(0, 256, 5000, np.uint8)
    post_ops = [
        Eltwise("tanh"),
        Binary("mul", md_of(gate)),
        Binary("add", md_of(small), scale=0.5, zero_point=100),
        Sum(2) if sums else Eltwise("neg"),
        Eltwise("abs"),
    ]
    expected = np.tanh(normalized(x, 2)) * gate + (small - 100.0) / 2
    expected = np.abs(expected + 2 * dst * sums)
    primitive = Normalization(md_of(x), post_ops=post_ops)
    primitive.execute(src=x, post1_src=gate, post2_src=small, dst=dst)
    np.testing.assert_allclose(dst, expected, 1e-6, 1e-5)
    assert "normalise tanh" in primitive.explain()


MD = MemoryDesc((2, 6, 4))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Reduction(MD, "sum", 3), "axis 3 is out of range: src has 3 dims"),
        (lambda: Reduction(MD, "sum", (2, -1)), "axis 2 is named twice"),
        (lambda: Reduction(MD, "sum", 1.5), "axes must be"),
        (lambda: Reduction(MD, "median"), "no kind 'median'"),
        (lambda: Reduction(MD, "sum", 1, dst_md=MemoryDesc((2, 4))), r"has \(2, 1, 4\)"),
        (lambda: Softmax(MD, -4), "axis -4 is out of range"),
        (lambda: Normalization(MD, groups=4), "does not divide the 6 channels"),
        (lambda: Normalization(MD, groups=0), "groups is 0"),
        (lambda: Normalization(MD, 1, groups=2), "not both"),
        (lambda: Normalization(MD, ()), "axes is empty"),
        (lambda: Normalization(MD, epsilon=-1), "epsilon is -1"),
        (lambda: Normalization(MD, scale_md=MemoryDesc((6,))), "scale: axis 0 has size 6"),
        (lambda: Normalization(MD, bias_md=MemoryDesc((4,), "f16")), "bias: expected f32"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(InvalidArgument, match=message):
        make()

"""Pooling, against NumPy in float64 and against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from drupe import InvalidArgument, MemoryDesc, Pooling
from support.views import (
    COMPUTED,
    assert_same_on_any_threads,
    channels_last,
    integers,
    md_of,
    random_view,
    run_into_view,
    seeds,
    stored,
)


def pool(x, *arguments, **options):
    return Pooling(md_of(x), *arguments, **options).execute(src=x)["dst"].numpy()


def reference(x, kind, axes, ceil_mode, count_padding):
    """One axis after another. `axes` has each one's kernel, stride, dilation and padding."""
    x = np.float64(x)
    for axis, (kernel, stride, dilation, (before, after)) in enumerate(axes, 2):
        size, span = x.shape[axis], (kernel - 1) * dilation + 1
        starts = range(-before, size + after - span + 1 + ceil_mode * (stride - 1), stride)
        if ceil_mode and starts[-1] >= size:
            starts = starts[:-1]
        results = []
        for start in starts:
            taps = np.arange(start, min(start + span, size + after), dilation)
            inside = x.take(taps[(taps >= 0) & (taps < size)], axis)
            count = len(taps) if count_padding else inside.shape[axis]
            largest = inside.max(axis, initial=-np.inf)
            results.append(largest if kind == "max" else inside.sum(axis) / max(count, 1))
        x = np.stack(results, axis)
    return x


def test_random_windows_on_random_views(isa):
    for seed in seeds(isa, 60):
        rng = np.random.default_rng(seed)
        axes, sizes = [], []
        for _ in range(spatial := rng.integers(1, 4)):
            kernel, stride, dilation = rng.integers(1, (6, 4, 3)).tolist()
            axes.append((kernel, stride, dilation, rng.integers(0, 3, 2).tolist()))
            least = max(1, (kernel - 1) * dilation + 1 - sum(axes[-1][3]))
            sizes.append(least + rng.integers(0, (400, 20, 4)[spatial - 1]))
        dims = (rng.integers(1, 3), rng.choice([1, 3, 8, 21, 40, 130][: 7 - spatial]), *sizes)
        kind, (ceil, counted) = str(rng.choice(["max", "average"])), rng.random(2) < 0.4
        dtype = str(rng.choice(COMPUTED)) if seed % 4 == 0 else "f32"
        x = random_view(rng, integers(rng, dims, dtype))
        expected = reference(x, kind, axes, int(ceil), counted)
        options = dict(
            zip(("kernel", "stride", "dilation", "padding"), zip(*axes, strict=True), strict=True)
        )
        options |= {"kind": kind, "ceil_mode": ceil, "count_padding": counted}
        dtype = dtype if kind == "max" and np.isfinite(expected).all() else "f32"
        got = run_into_view(rng, Pooling, expected.shape, dtype, options, src=x)
        expected = np.float32(stored(expected, dtype))
        np.testing.assert_allclose(np.float32(got), expected, 3e-7, 1e-12, err_msg=f"seed {seed}")


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_large_images_as_pytorch_pools_them(isa, layout):
    x = layout(np.random.default_rng(0).standard_normal((1, 19, 23, 283), np.float32))
    x[0, 3, 20, 141] = np.nan
    theirs = torch.from_numpy(x)
    for options in ({"stride": 2, "padding": 1, "ceil_mode": True}, {"stride": 1, "padding": 1}):
        got = assert_same_on_any_threads(Pooling(md_of(x), "max", 3, **options), src=x)
        np.testing.assert_array_equal(got, functional.max_pool2d(theirs, 3, **options))
    expected = functional.avg_pool2d(theirs.double(), 4, 3, 2, ceil_mode=True)
    got = pool(x, "average", 4, stride=3, padding=2, ceil_mode=True, count_padding=True)
    np.testing.assert_allclose(got, expected, atol=1e-6)


@pytest.mark.parametrize("size", [None, (1, 5), (7, 3), (10, 30), (4, 2, 9), (6,)])
def test_adaptive_as_pytorch(isa, size):
    axes = len(size or "hw")
    x = np.random.default_rng(0).standard_normal((2, 11, *(9, 14, 12)[-axes:]), np.float32)
    for kind, name in (("max", "max"), ("average", "avg")):
        function = getattr(functional, f"adaptive_{name}_pool{axes}d")
        expected = function(torch.from_numpy(x).double(), size or 1)
        for view in (x, channels_last(x)):
            np.testing.assert_allclose(pool(view, kind, output_size=size), expected, atol=1e-6)


def test_empty_tensors():
    assert pool(np.zeros((0, 3, 8), np.float32), "max", 2).shape == (0, 3, 4)
    assert (pool(np.zeros((2, 3, 0), np.float32), "average", 2, padding=1) == 0).all()


@pytest.mark.parametrize(
    ("dims", "options", "message"),
    [
        ((1, 2), {}, "one to three spatial axes"),
        ((1, 2, 4, 4), {"kernel": (2, 5)}, "window spans 5 along spatial axis 1"),
        ((1, 2, 4), {"kernel": 0}, r"kernel\[0\] is 0"),
        ((1, 2, 4), {"kernel": 2, "stride": 2**40}, r"stride\[0\]"),
        ((1, 2, 4), {"kernel": 2, "padding": -1}, r"padding\[0\] is -1"),
        ((1, 2, 4), {"kernel": (2, 2)}, "kernel has 2 entries"),
        ((1, 2, 4), {"kernel": 2, "output_size": 2}, "takes no kernel"),
        ((1, 2, 4), {"padding": 1}, "need a kernel"),
        ((1, 2, 2**30), {"kernel": 5}, r"limit is 2\^28"),
        ((1, 2, 0), {}, "windows are empty"),
        ((1, 2, 4), {"kind": "mean"}, "no kind 'mean'; the kinds are max, average"),
        ((1, 2, 4), {"kernel": 2, "dst_md": MemoryDesc((1, 2, 3))}, r"result has \(1, 2, 2\)"),
    ],
)
def test_bad_arguments_are_named(dims, options, message):
    with pytest.raises(InvalidArgument, match=message):
        Pooling(MemoryDesc(dims), **{"kind": "max", **options})

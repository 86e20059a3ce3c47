"""Resize, against ONNX's definition in exact fractions, and against PyTorch."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from drupe import InvalidArgument, MemoryDesc, Resize
from support.views import (
    COMPUTED,
    assert_same_on_any_threads,
    channels_last,
    integers,
    md_of,
    random_view,
    run_into_view,
    seeds,
)

HALF = Fraction(1, 2)
PLACES = {  # of pixel x, from the sizes of src and dst and the scale
    "half_pixel": lambda x, n, m, s: (x + HALF) / s - HALF,
    "pytorch_half_pixel": lambda x, n, m, s: (x + HALF) / s - HALF if m > 1 else 0,
    "align_corners": lambda x, n, m, s: Fraction(x * (n - 1), max(m - 1, 1)),
    "asymmetric": lambda x, n, m, s: x / s,
    "half_pixel_symmetric": lambda x, n, m, s: (n - m / s) / 2 + (x + HALF) / s - HALF,
}
ROUNDINGS = {
    "round_prefer_floor": lambda p: math.ceil(p - HALF),
    "round_prefer_ceil": lambda p: math.floor(p + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def reference(x, size, kind, coordinates, rounding, scales):
    x = np.float64(x)
    for axis, (m, scale) in enumerate(zip(size, scales, strict=True), 2):
        n = x.shape[axis]
        places = [
            min(max(PLACES[coordinates](i, n, m, Fraction(scale)), 0), n - 1) for i in range(m)
        ]
        if kind == "nearest":
            x = x.take([ROUNDINGS[rounding](place) for place in places], axis)
            continue
        lower, upper = (x.take([*map(way, places)], axis) for way in (math.floor, math.ceil))
        shares = np.float64([place % 1 for place in places]).reshape(-1, *[1] * (x.ndim - axis - 1))
        x = lower + (upper - lower) * shares
    return x


def test_random_resizes_on_random_views(isa):
    for seed in seeds(isa, 60):
        rng = np.random.default_rng(seed)
        spatial = rng.integers(1, 4)
        sizes = [*rng.integers(1, 6, spatial - 1), rng.integers(1, 40)]
        dims = (rng.integers(1, 3), rng.choice([1, 3, 8, 21, 48]), *sizes)
        kind = str(rng.choice(["nearest", "linear"]))
        # Dividing by these is exact, so no pixel is nearest by a rounding error.
        scales = rng.choice([0.25, 0.5, 1, 2, 4] + [0.7, 1.3, 2.9] * (kind == "linear"), spatial)
        options = {
            "size": [max(1, int(n * scale)) for n, scale in zip(sizes, scales, strict=True)],
            "kind": kind,
            "coordinates": str(rng.choice(list(PLACES))),
            "rounding": str(rng.choice(list(ROUNDINGS))),
            "scales": scales,
        }
        dtype = str(rng.choice(COMPUTED)) if seed % 2 else "f32"
        x = random_view(rng, integers(rng, dims, dtype))
        expected, dtype = reference(x, **options), dtype if kind == "nearest" else "f32"
        got = run_into_view(rng, Resize, expected.shape, dtype, options, src=x)
        np.testing.assert_allclose(np.float32(got), expected, atol=2e-6, err_msg=f"seed {seed}")


PYTORCH = [
    ({"mode": "nearest"}, {"coordinates": "asymmetric", "rounding": "floor"}),
    ({"mode": "nearest-exact"}, {"rounding": "round_prefer_ceil"}),
    ({"mode": "bilinear"}, {"kind": "linear"}),
    (
        {"mode": "bilinear", "align_corners": True},
        {"kind": "linear", "coordinates": "align_corners"},
    ),
]


@pytest.mark.parametrize(("theirs", "ours"), PYTORCH)
@pytest.mark.parametrize("size", [(22, 400), (39, 94)])
def test_as_pytorch_on_any_threads(isa, theirs, ours, size):
    x = np.random.default_rng(0).standard_normal((1, 9, 26, 282), np.float32)
    exact = torch.from_numpy(np.float64(x) if "kind" in ours else x)
    expected = torch.nn.functional.interpolate(exact, size, **theirs)
    for view in (x, channels_last(x)):
        got = assert_same_on_any_threads(Resize(md_of(view), size, **ours), src=view)
        np.testing.assert_allclose(got, expected, atol=1e-6)


def test_a_symmetric_place_on_a_pixel_is_exact():
    x = np.arange(47, dtype=np.float32).reshape(1, 1, -1)
    for size in range(44, 48):
        options = {"coordinates": "half_pixel_symmetric", "rounding": "floor", "scales": [0.25]}
        src = x[..., :size]
        got = Resize(md_of(src), 11, **options).execute(src=src)["dst"].numpy()
        np.testing.assert_array_equal(got, reference(src, [11], "nearest", **options))


def test_nearest_moves_bits(isa):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, (1, 9, 3, 20), np.int32)
    for view in (x, channels_last(x), channels_last(x.view(np.uint8)[:, :8])):
        primitive = Resize(md_of(view), (6, 2 * view.shape[3]))
        got = primitive.execute(src=view)["dst"].numpy()
        np.testing.assert_array_equal(got, view.repeat(2, 2).repeat(2, 3))


def test_empty_tensors():
    x = np.zeros((1, 2, 3), np.float32)
    assert Resize(md_of(x), 0).execute(src=x)["dst"].numpy().shape == (1, 2, 0)
    assert Resize(md_of(x[:0]), 5, "linear").execute(src=x[:0])["dst"].numpy().shape == (0, 2, 5)


@pytest.mark.parametrize(
    ("dims", "options", "message"),
    [
        ((1, 2, 4), {"size": -1}, r"size\[0\] is -1"),
        ((1, 2, 4), {"size": 2**30}, r"2\^28"),
        ((1, 2, 0), {"size": 2}, "no pixel to resize"),
        ((1, 2, 4), {"size": 2, "scales": [0]}, r"scales\[0\] is 0"),
        ((1, 2, 4), {"size": 2, "scales": [np.nan]}, r"scales\[0\] is nan"),
        ((1, 2, 4), {"size": 2, "scales": 2}, "scales needs a number for each"),
        ((1, 2, 4), {"size": 2, "kind": "area"}, "no kind 'area'"),
        ((1, 2, 4), {"size": 2, "coordinates": "crop"}, "no coordinate mode 'crop'"),
    ],
)
def test_bad_arguments_are_named(dims, options, message):
    with pytest.raises(InvalidArgument, match=message):
        Resize(MemoryDesc(dims), **options)

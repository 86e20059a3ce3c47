"""Grid sampling, RoiAlign and filtered resizing, against ONNX Runtime, in any layout."""

import itertools

import numpy as np
import pytest

from drupe import GridSample, InvalidArgument, MemoryDesc, Resize, RoiAlign
from drupe._library import check, ffi, lib
from support.onnx_support import assert_same, noise, onnxruntime_session, single
from support.views import GAP, assert_same_on_any_threads, md_of, random_view

CHANNELS = 1, 2, 3, 6, 37


def by_peer(op, inputs, **attributes):
    made, feeds = single(op, inputs, 20, **attributes)
    return onnxruntime_session(made).run(None, feeds)[0]


def check_layouts(rng, make, wanted, **inputs):
    """`make` takes the inputs' descriptors and dst's. All layouts must give the same bits."""
    results = []
    for _ in range(3):
        views = {name: random_view(rng, array) for name, array in inputs.items()}
        dst = random_view(rng, np.zeros_like(wanted))
        make(*map(md_of, views.values()), dst_md=md_of(dst)).execute(dst=dst, **views)
        results.append(dst.copy())
        dst[...] = GAP
        assert (dst.base == GAP).all()
    assert_same(results[0], wanted, atol=3e-5)
    assert all(np.array_equal(each, results[0]) for each in results)


@pytest.mark.parametrize("outside", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("kind", ["nearest", "linear", "cubic"])
def test_grid_sample(kind, outside):
    rng = np.random.default_rng(0)
    for rank, aligned, channels in itertools.product((2, 3 - (kind == "cubic")), (0, 1), CHANNELS):
        x = noise(2, channels, *rng.integers(1, 9, rank))
        grid = noise(2, *rng.integers(1, 15, rank), rank) * np.float32(rng.choice([0.5, 3]))
        grid = np.round(grid * 4) / 4 if channels == 2 else grid  # ties, and the very edges
        grid[rng.random(grid.shape) < 0.03] = rng.choice([np.nan, np.inf, -np.inf])
        wanted = by_peer(
            "GridSample", [x, grid], mode=kind, padding_mode=outside, align_corners=aligned
        )

        def make(*mds, dst_md, aligned=aligned):
            return GridSample(*mds, kind, outside=outside, align_corners=aligned, dst_md=dst_md)

        check_layouts(rng, make, wanted, src=x, src1=grid)


@pytest.mark.parametrize("kind", ["nearest", "linear", "cubic"])
def test_a_finite_place_is_outside_however_far(kind):
    x, far = noise(1, 1, 1, 4), np.float32([-3e38, -1e30, -1e6, 1e6, 1e30, 3e38])
    grid = np.stack([far, 0 * far], -1)[None, None]
    for outside, wanted in (("zeros", np.zeros(6)), ("border", x.ravel()[[0, 0, 0, 3, 3, 3]])):
        sample = GridSample(md_of(x), md_of(grid), kind, outside=outside)
        np.testing.assert_allclose(sample.execute(src=x, src1=grid)["dst"].numpy().ravel(), wanted)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("kind", ["average", "max"])
def test_roi_align(kind, aligned):
    rng = np.random.default_rng(1)
    for ratio, channels in itertools.product((0, 1, 3), CHANNELS):
        x, size = noise(2, channels, *rng.integers(1, 20, 2)), rng.integers(1, 5, 2).tolist()
        regions = np.float32(rng.uniform(-8, 40, (30, 4)))  # some are inside out
        if not ratio:  # ONNX Runtime then fails on those
            regions = np.sort(regions.reshape(30, 2, 2), 1).reshape(30, 4)
        regions[0], regions[1] = (3, 3, 3, 3), (-500, -500, 500, 500)
        indices = rng.integers(2, size=30)
        how = {"sampling_ratio": ratio, "spatial_scale": 0.5}
        wanted = by_peer(
            "RoiAlign",
            [x, regions, indices],
            mode="avg" if kind == "average" else kind,
            coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
            output_height=size[0],
            output_width=size[1],
            **how,
        )

        def make(*mds, dst_md, size=size, how=how):
            return RoiAlign(*mds, size, kind, aligned=aligned, dst_md=dst_md, **how)

        check_layouts(rng, make, wanted, src=x, src1=regions, indices=indices)


@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(("kind", "antialias"), [("cubic", 0), ("cubic", 1), ("linear", 1)])
def test_filtered_resize(kind, antialias, coordinates):
    rng = np.random.default_rng(2)
    for excludes, channels in itertools.product((0, 1), CHANNELS):
        rank = 2 + (kind == "linear" and channels == 3)
        x, size = noise(2, channels, *rng.integers(1, 40, rank)), rng.integers(1, 40, rank).tolist()
        how = {"antialias": antialias, "exclude_outside": excludes}
        wanted = by_peer(
            "Resize",
            [x, None, None, np.int64([2, channels, *size])],
            mode=kind,
            coordinate_transformation_mode=coordinates,
            cubic_coeff_a=-0.5,
            **how,
        )
        how |= {"coordinates": coordinates, "cubic_coefficient": -0.5}

        def make(md, dst_md, size=size, how=how):
            return Resize(md, size, kind, dst_md=dst_md, **how)

        check_layouts(rng, make, wanted, src=x)


def test_the_same_on_any_threads():
    x, grid = noise(2, 20, 50, 60), noise(2, 70, 70, 2)
    regions, indices = 30 * abs(noise(200, 4)), np.arange(200, dtype=np.int32) % 2
    assert_same_on_any_threads(GridSample(md_of(x), md_of(grid)), src=x, src1=grid)
    assert_same_on_any_threads(Resize(md_of(x), (90, 70), "cubic"), src=x)
    pool = RoiAlign(md_of(x), md_of(regions), md_of(indices), 7)
    assert_same_on_any_threads(pool, src=x, src1=regions, indices=indices)


@pytest.mark.parametrize(
    ("right", "index", "words"),
    [
        (2, 1, "index 1 is out"),
        (2, -1, "index -1 is out"),
        (np.nan, 0, "not finite"),
        (1e9, 0, "over"),
    ],
)
def test_a_bad_region_writes_nothing(right, index, words):
    x, dst = noise(1, 1, 4, 4), np.zeros((2, 1, 2, 2), np.float32)
    regions, indices = np.float32([[0, 0, 2, 2], [0, 0, right, 2]]), np.int64([0, index])
    pool = RoiAlign(md_of(x), md_of(regions), md_of(indices), 2)
    with pytest.raises(InvalidArgument, match=words):
        pool.execute(src=x, src1=regions, indices=indices, dst=dst)
    assert not dst.any()


MD, IMAGE = MemoryDesc, MemoryDesc((1, 2, 4, 4))
REFUSED = {
    "grid must be .1, H, W, 2": lambda: GridSample(IMAGE, MD((1, 4, 4, 3))),
    "needs two": lambda: GridSample(MD((1, 1, 2, 2, 2)), MD((1, 1, 1, 1, 3)), "cubic"),
    "0 pixels along axis 2": lambda: GridSample(MD((1, 1, 0, 2)), MD((1, 1, 1, 2))),
    "src must be f32": lambda: GridSample(MD((1, 1, 2, 2), "u8"), MD((1, 1, 1, 2))),
    "each of 3 regions": lambda: RoiAlign(IMAGE, MD((3, 4)), MD((2,), "i64"), 2),
    "from 1 to 4096": lambda: RoiAlign(IMAGE, MD((3, 4)), MD((3,), "i64"), 0),
    "linear or cubic": lambda: Resize(IMAGE, 2, antialias=True),
    "only f32": lambda: Resize(MD((1, 1, 4), "u8"), 2, "cubic"),
    "too far below": lambda: Resize(IMAGE, 2, "cubic", scales=(1e-9, 1), antialias=True),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_bad_size_is_named(words):
    with pytest.raises(InvalidArgument, match=words):
        REFUSED[words]()


def test_resize_options_may_end_at_the_scales():
    size, dst = 40, MD((1, 2, 2, 2))  # the struct's bytes, in released headers
    options = ffi.new("drupe_resize_options *", {"size": size, "antialias": 1})
    out = ffi.new("drupe_primitive **")
    check(lib.drupe_resize_create(out, IMAGE._handle, dst._handle, options))
    lib.drupe_primitive_destroy(out[0])

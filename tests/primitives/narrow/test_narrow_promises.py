"""The ends of the range in 8 and 16 bits, the plans that are chosen, and what is refused."""

import numpy as np
import pytest

import drupe
from drupe import ConvForward, Eltwise, MatMul, MemoryDesc
from drupe.descriptor import NUMPY_DTYPES
from support.back_ends import environment
from support.narrow_cases import WAYS, run


@pytest.fixture(params=WAYS)
def way(request):
    with environment(**WAYS[request.param]):
        yield


def conv(src="u8", weights="i8", channels=8, **options):
    mds = MemoryDesc((1, channels, 8, 8), src), MemoryDesc((8, channels, 3, 3), weights)
    return ConvForward(*mds, **options)


def product(m, k, n, src="u8", weights="i8", **options):
    return MatMul(MemoryDesc((m, k), src), MemoryDesc((k, n), weights), **options)


@pytest.mark.parametrize(("value", "zero_point"), [(255, 0), (0, 255)])
def test_the_longest_sum_of_extremes_is_exact(way, value, zero_point):
    k = 65793
    primitive = product(1, k, 2, dst_dtype="i32", src_zero_point=zero_point)
    weights = np.tile(np.int8([-128, 127]), (k, 1))
    sums = run(primitive, src=np.full((1, k), value, np.uint8), weights=weights)
    assert sums.tolist() == [[k * (value - zero_point) * w for w in (-128, 127)]]


@pytest.mark.parametrize("channels", [1827, 1828])
def test_winograd_is_exact_as_far_as_it_is_used(channels):
    with environment(DRUPE_DISABLE="vnni"):
        primitive = conv(channels=channels, dst_dtype="i32")
    assert ("winograd" in primitive.impl) == (channels == 1827)
    src = np.full((1, channels, 8, 8), 255, np.uint8)
    sums = run(primitive, src=src, weights=np.full((8, channels, 3, 3), -128, np.int8))
    assert (sums == -255 * 128 * 9 * channels).all()


@pytest.mark.parametrize("taps", [514, 515])
def test_a_long_depthwise_is_exact(way, taps):
    src, weights = np.full((1, 2, taps), 255, np.uint8), np.full((2, 1, 1, taps), -128, np.int8)
    weights[..., 0] = -127
    primitive = ConvForward(
        MemoryDesc(src.shape, "u8"), MemoryDesc(weights.shape, "i8"), dst_dtype="i32"
    )
    assert (run(primitive, src=src, weights=weights) == -255 * (128 * taps - 1)).all()


def test_ties_go_to_even_and_the_rest_saturates(way):
    y = np.float32([1.5, 4.5, 7.5, -7.5, 1e30, -1e30, np.inf, np.nan])
    primitive = product(1, 1, 8, bias=True, dst_dtype="i8", dst_scale=3, dst_zero_point=1)
    zeros = {"src": np.zeros((1, 1), np.uint8), "weights": np.zeros((1, 8), np.int8)}
    assert run(primitive, bias=y, **zeros).tolist() == [[1, 3, 3, -1, 127, -128, 127, -128]]


def test_an_infinity_in_bf16_stays_with_the_outputs_that_see_it(way):
    src, weights = np.ones((1, 6, 9), np.float32), np.ones((2, 2, 3, 3), np.float32)
    src[0, 3, 4] = np.inf
    primitive = ConvForward(MemoryDesc(src.shape, "bf16"), MemoryDesc(weights.shape, "bf16"))
    expected = np.full((1, 4, 7), 9.0)
    expected[0, 2:, 2:5] = np.inf
    assert np.array_equal(run(primitive, src=src, weights=weights), expected)


def test_bf16_bits_do_not_depend_on_the_threads():
    random = np.random.default_rng(0)
    arrays = {"src": (1, 300, 8, 8), "weights": (8, 300, 3, 3)}
    arrays = {name: random.standard_normal(shape, np.float32) for name, shape in arrays.items()}
    primitive, results = conv("bf16", "bf16", 300, dst_dtype="f32", padding=1), []
    for threads in (1, 3):
        drupe.set_num_threads(threads)
        results.append(run(primitive, **arrays))
    assert np.array_equal(*results)


@pytest.mark.parametrize(
    ("features", "dtypes", "kernels", "layout"),
    [
        ("vnni", ("u8", "i8"), "u8_gemm", "BA16b4a"),
        ("", ("u8", "i8"), "i16_gemm", "BA16b2a"),
        ("bf16", ("bf16", "bf16"), "bf16_gemm", "BA16b2a"),
        ("vnni", ("bf16", "bf16"), "f32_gemm", "Ba16b"),
    ],
)
def test_features_choose_the_kernels_and_rows_do_not_change_the_layout(
    features, dtypes, kernels, layout
):
    with environment(**WAYS["portable512"], DRUPE_TEST_FEATURES=features):
        many, one = (product(rows, 64, 64, *dtypes) for rows in (100, 1))
    assert many.impl == f"portable:{kernels}"
    assert (
        many.query_md("weights")
        == one.query_md("weights")
        == MemoryDesc((64, 64), dtypes[1], layout)
    )
    assert "weights: read in place" in many.explain()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: conv(weights="u8"), "weights: the dtype is u8"),
        (lambda: conv("f32", "f16"), "weights: the dtype is f16"),
        (lambda: conv(dst_dtype="bf16"), "dst_dtype is bf16, but a src of u8"),
        (lambda: conv("f32", "f32", dst_dtype="u8"), "dst_dtype is u8, but a src of f32"),
        (lambda: conv(dst_dtype="f64"), "dst_dtype must be"),
        (lambda: conv(src_zero_point=256), "src_zero_point is 256"),
        (lambda: conv("i8", src_zero_point=128), "src_zero_point is 128"),
        (lambda: conv(src_zero_point=1.5), "src_zero_point"),
        (lambda: conv("bf16", "bf16", src_zero_point=1), "src_zero_point is for"),
        (lambda: conv(dst_dtype="u8", dst_zero_point=-1), "dst_zero_point is -1"),
        (lambda: conv(dst_scale=2), "dst_scale is for"),
        *(
            (lambda scale=scale: conv(dst_dtype="i8", dst_scale=scale), "dst_scale")
            for scale in (0, -1, np.nan, np.inf, 10**400, "1")
        ),
        (lambda: conv(dst_dtype="i32", bias=True), "bias: an i32 dst"),
        (lambda: conv(dst_dtype="i32", post_ops=[Eltwise("relu")]), "post_ops: an i32 dst"),
        (lambda: conv(channels=7311), "65799 products could overflow"),
        (lambda: product(1, 65794, 1), "overflow"),
        (lambda: product(1, 131072, 1, "i8"), "overflow"),
        (lambda: product(1, 65794, 1, "i8", src_zero_point="argument"), "overflow"),
    ],
)
def test_bad_options_are_named(make, message):
    with pytest.raises(drupe.InvalidArgument, match=message):
        make()


@pytest.mark.parametrize(
    "make",
    [
        lambda: conv("f16", "f16"),
        lambda: conv(algorithm="winograd"),
        lambda: conv(post_ops=[drupe.Depthwise()]),
        lambda: product(4, 4, 4, algorithm="paired"),
        lambda: drupe.ConvBackwardData(conv("bf16", "bf16")),
        lambda: drupe.ConvBackwardWeights(conv()),
    ],
)
def test_what_is_not_offered(make):
    with pytest.raises(drupe.Unsupported):
        make()


def test_a_bad_zero_point_at_execution_changes_nothing():
    primitive, dst = product(2, 3, 4, src_zero_point="argument"), np.full((2, 4), 7, np.float32)
    inputs = {name: drupe.Memory(primitive.query_md(name)) for name in ("src", "weights")}
    with pytest.raises(drupe.InvalidArgument, match="src_zero_point is 300"):
        primitive.execute(**inputs, src_zero_point=np.int32([300]), dst=dst)
    assert (dst == 7).all()


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2**40, "padding": 2**40},
        {"dilation": 2**39, "padding": 2**39},
        {"stride": (1, 2**39), "padding": (1, 2**39)},
        {"padding": 7},
    ],
    ids=str,
)
def test_extreme_geometry_agrees_with_f32(way, groups, options):
    random = np.random.default_rng(0)
    src, weights = (
        random.integers(0, 99, (1, 3, 4, 4)),
        random.integers(-9, 9, (groups, 3 // groups, 3 // groups, 3, 3)),
    )
    results = []
    for dtypes, zero_point in ((("f32", "f32"), 0), (("u8", "i8"), 9)):
        mds = MemoryDesc(src.shape, dtypes[0]), MemoryDesc(weights.shape, dtypes[1])
        primitive = ConvForward(*mds, src_zero_point=zero_point, **options)
        arrays = {"src": src + zero_point, "weights": weights}
        results.append(
            run(
                primitive,
                **{
                    name: a.astype(NUMPY_DTYPES[dtype])
                    for (name, a), dtype in zip(arrays.items(), dtypes, strict=True)
                },
            )
        )
    assert np.array_equal(*results)


@pytest.mark.parametrize("dims", [(0, 16, 8, 8), (1, 16, 0, 8)])
@pytest.mark.parametrize("weights", [(8, 16, 3, 3), (16, 1, 1, 3, 3)])
def test_an_empty_src(way, dims, weights):
    primitive = ConvForward(
        MemoryDesc(dims, "u8"), MemoryDesc(weights, "i8"), padding=2, src_zero_point=3
    )
    result = run(primitive, src=np.zeros(dims, np.uint8), weights=np.ones(weights, np.int8))
    assert result.shape[2] == dims[2] + 2 and not result.any() and primitive.explain()

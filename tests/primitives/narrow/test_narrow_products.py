"""Convolutions and matrix products in 8 and 16 bits give NumPy's bits, however they are run."""

import os

import numpy as np
import pytest

import drupe
from drupe import Binary, Eltwise, MemoryDesc, Sum
from support.back_ends import MACHINES, environment
from support.narrow_cases import WAYS, convolve, convolve_transposed, operand, run, stored

CASES = int(os.environ.get("DRUPE_TEST_CASES", "60"))
F32 = np.float32


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def layout(random, shape, dtype):
    axes = "cde"[: len(shape) - 2]
    tag = pick(random, f"a{axes}b", f"a{axes}b", f"ab{axes}", f"aB{axes}8b", None)
    if tag:
        return MemoryDesc(shape, dtype, tag)
    wider = MemoryDesc((shape[0], shape[1] + 5, *shape[2:]), dtype, f"a{axes}b")
    return MemoryDesc.from_strides(shape, wider.strides, dtype)


class Ending:
    """Random options for all that follows the sums, their arguments, and the results."""

    def __init__(self, random, src_dtype, zero_point, sums, channel_axis):
        is_bytes = src_dtype in ("u8", "i8")
        offered = {"bf16": ("bf16", "f32"), "f32": ("f32",)}.get(
            src_dtype, ("f32", "u8", "i8", "i32")
        )
        dtype = pick(random, *offered)
        self.options, self.arrays = {"dst_dtype": dtype, "post_ops": []}, {}
        if is_bytes and random.integers(4) == 0:
            self.options["src_zero_point"] = "argument"
            self.arrays["src_zero_point"] = np.int32([zero_point])
        else:
            self.options["src_zero_point"] = zero_point
        if dtype == "i32":
            self.expected = sums.astype(np.int32)
            return

        self.random, self.dtype, self.y = random, dtype, sums.astype(F32)
        self.scale, self.zero = 1.0, 0
        if dtype in ("u8", "i8"):
            self.scale, self.zero = pick(random, 1.0, 0.37, 3.0), int(operand(random, (), dtype))
            self.options |= {"dst_scale": self.scale, "dst_zero_point": self.zero}
        channels = sums.shape[channel_axis]
        along = [channels if axis == channel_axis else 1 for axis in range(sums.ndim)]
        if is_bytes and random.integers(5):
            self.arrays["scale"] = random.uniform(1e-4, 2e-3, channels).astype(F32)
            self.y = self.y * self.arrays["scale"].reshape(along)
        if random.integers(2):
            self.options["bias"], self.arrays["bias"] = (
                True,
                random.normal(0, 9, channels).astype(F32),
            )
            self.y = self.y + self.arrays["bias"].reshape(along)
        for step in pick(
            random,
            (),
            ("relu",),
            ("sum", "clip"),
            ("add", "relu"),
            ("mul", "add"),
            ("abs", "sum"),
            ("round trip", "add", "relu"),
        ):
            self.append(step, along)
        self.expected = stored(self.y, dtype, self.scale, self.zero)

    def append(self, step, along):
        random, ops = self.random, self.options["post_ops"]
        if step == "sum":
            if ops and self.scale == 0.37:
                return  # a later step may use an FMA, which agrees only where products are exact
            self.arrays["dst"] = operand(random, self.y.shape, self.dtype)
            self.y = self.y + (self.arrays["dst"].astype(F32) - self.zero) * F32(0.5 * self.scale)
            ops.append(Sum(0.5))
        elif step in ("add", "mul"):
            dtype, shape = (
                pick(random, "f32", "bf16", "f16", "u8", "i8"),
                pick(random, self.y.shape, along),
            )
            scale, zero = (0.125, 7) if dtype in ("u8", "i8") else (1.0, 0)
            values = self.arrays[f"post{len(ops)}_src"] = operand(random, shape, dtype)
            values = (values.astype(F32) - zero) * F32(scale)
            self.y = self.y + values if step == "add" else self.y * values
            ops.append(Binary(step, MemoryDesc(shape, dtype), scale=scale, zero_point=zero))
        elif step == "round trip":
            self.y = (stored(self.y, "u8", 0.3, 99).astype(F32) - 99) * F32(0.3)
            ops += [
                Eltwise("quantize", 0.3, 99),
                Eltwise("clip", 0, 255),
                Eltwise("dequantize", 0.3, 99),
            ]
        elif step == "clip":
            self.y = self.y.clip(-20, 60)
            ops.append(Eltwise("clip", -20, 60))
        else:
            self.y = np.abs(self.y) if step == "abs" else np.maximum(self.y, 0)
            ops.append(Eltwise(step))


def check_every_way(random, make, ending, **arrays):
    machine, threads = pick(random, *MACHINES.values(), "8,128,128,0"), pick(random, "1", "2", "5")
    for way, variables in WAYS.items():
        with environment(**variables, DRUPE_TEST_MACHINE=machine, DRUPE_NUM_THREADS=threads):
            primitive = make(**ending.options)
            result = run(primitive, **arrays, **ending.arrays)
            assert result.dtype == ending.expected.dtype
            assert np.array_equal(result, ending.expected), f"{way}\n{primitive.explain()}"


def source(random, shape, dtype):
    """An operand, its zero point, and the values that they stand for."""
    src = operand(random, shape, dtype)
    usual = {"u8": 0, "i8": -128}.get(dtype)
    zero_point = 0 if usual is None else pick(random, usual, int(operand(random, (), dtype)))
    return src, zero_point, src.astype(np.float64) - zero_point


def check_convolution(
    random, channels, size, kernel, stride, padding, dilation, transposed=False, **more
):
    (groups, ic, oc), dtype = (
        channels,
        more.pop("dtype", None) or pick(random, "u8", "u8", "i8", "bf16"),
    )
    src, zero_point, values = source(random, (pick(random, 1, 1, 2), groups * ic, *size), dtype)
    shape = (groups, *((ic, oc) if transposed else (oc, ic)), *kernel)
    weights_dtype = "bf16" if dtype == "bf16" else "i8"
    weights = operand(random, shape, weights_dtype)
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    sums = (convolve_transposed if transposed else convolve)(values, weights, **geometry)
    weights = weights[0] if groups == 1 else weights
    mds = (
        layout(random, src.shape, dtype),
        MemoryDesc(
            weights.shape, weights_dtype, pick(random, "any", "any", "abcdef"[: weights.ndim])
        ),
    )
    geometry["dst_format"] = pick(random, "any", "any", "abcde"[: src.ndim])
    kind = drupe.ConvTranspose if transposed else drupe.ConvForward
    ending = Ending(random, dtype, zero_point, sums, 1)
    check_every_way(
        random,
        lambda **options: kind(*mds, **geometry, **more, **options),
        ending,
        src=src,
        weights=weights,
    )


@pytest.mark.parametrize("seed", range(CASES))
def test_random_convolutions(seed):
    random = np.random.default_rng(seed)
    some = lambda most: int(random.integers(1, most + 1))  # noqa: E731
    channels = pick(
        random,
        (1, some(40), some(90)),
        (1, 8 * some(4), 16 * some(5)),
        (1, some(5), some(40)),
        (some(90), 1, 1),
        (2 * some(6), some(4), some(4)),
        (some(3), some(12), 8 * some(3)),
    )
    axes, transposed = pick(random, 1, 2, 2, 2, 3), seed % 4 == 3
    kernel = [pick(random, 1, 2, 3, 3, 5 if axes < 3 else 1) for _ in range(axes)]
    stride, dilation = ([pick(random, 1, 1, 1, 2, 3) for _ in range(axes)] for _ in range(2))
    size = [
        (k - 1) * d + some((60, 12, 4)[axes - 1]) for k, d in zip(kernel, dilation, strict=True)
    ]
    padding = [(some(k + 1) - 1, some(k + 1) - 1) for k in kernel]
    if transposed:
        padding = [
            (min(a, k - 1), min(b, k - 1)) for (a, b), k in zip(padding, kernel, strict=True)
        ]
    check_convolution(random, channels, size, kernel, stride, padding, dilation, transposed)


@pytest.mark.parametrize("dtype", ["u8", "i8", "bf16"])
@pytest.mark.parametrize(
    ("channels", "size", "kernel", "stride"),
    [
        pytest.param((1, 3, 24), (45, 41), 7, 2, id="first layer"),
        pytest.param((1, 12, 72), (30, 31), 1, 1, id="many boxes"),
        pytest.param((1, 12, 20), (35, 33), 3, 1, id="many boxes with edges"),
        pytest.param((1, 330, 40), (5, 6), 3, 1, id="chunks"),
        pytest.param((1, 17, 9), (6, 211), 3, 1, id="Winograd, wide"),
        pytest.param((1, 150, 40), (9, 8), 3, 1, id="Winograd, in chunks"),
        pytest.param((1, 32, 32), (15, 15), 1, 2, id="strided 1x1"),
        pytest.param((72, 1, 1), (37, 40), 3, 2, id="depthwise"),
        pytest.param((112, 1, 1), (9, 5), 3, 1, id="depthwise of three slabs"),
        pytest.param((1, 0, 9), (4, 4), 3, 1, id="no input channels"),
        pytest.param((1, 4, 0), (4, 4), 3, 1, id="no output channels"),
    ],
)
def test_layers(channels, size, kernel, stride, dtype):
    random = np.random.default_rng([*channels, len(dtype), ord(dtype[0])])
    padding = [(kernel // 2,) * 2] * 2
    check_convolution(
        random, channels, size, (kernel,) * 2, (stride,) * 2, padding, (1, 1), dtype=dtype
    )


@pytest.mark.parametrize(
    ("columns", "dtype", "scale", "zero"),
    [(16, "u8", 1.0, 0), (32, "i8", 0.37, -128), (96, "u8", 0.37, 0), (70, "i8", 1.0, 5)],
)
def test_tiles_that_finish_their_own_sums(columns, dtype, scale, zero):
    """601 rows make several boxes, the last of which ends in a tile that overlaps."""
    random = np.random.default_rng(columns)
    src, weights = operand(random, (601, 20), "u8"), operand(random, (20, columns), "i8")
    factors, bias = random.uniform(1e-4, 2e-3, (2, columns)).astype(F32)
    y = ((src.astype(np.float64) - 3) @ weights).astype(F32) * factors + bias
    relu = [Eltwise("relu")] if zero <= 0 else []
    expected = stored(np.maximum(y, 0) if relu else y, dtype, scale, zero)
    for way, variables in WAYS.items():
        with environment(**variables, DRUPE_TEST_MACHINE=next(iter(MACHINES.values()))):
            product = drupe.MatMul(
                MemoryDesc(src.shape, "u8"),
                MemoryDesc(weights.shape, "i8"),
                bias=True,
                post_ops=relu,
                src_zero_point=3,
                dst_dtype=dtype,
                dst_scale=scale,
                dst_zero_point=zero,
            )
            result = run(product, src=src, weights=weights, scale=factors, bias=bias)
            assert np.array_equal(result, expected), way
            if way == "portable512 with features" and columns != 70:
                assert "u8_byte_gemm" in product.explain()


@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "family"),
    [
        ((1, 6, 16), 1, 1, "bf16_rounding_gemm"),
        ((1, 6, 112), 1, 1, "bf16_rounding_gemm"),
        ((40, 1, 1), 3, 1, "bf16_depthwise"),
        ((32, 1, 1), 5, 2, "bf16_depthwise"),
    ],
)
def test_kernels_that_round_their_own_sums_to_bf16(channels, kernel, stride, family):
    (groups, ic, oc), random = channels, np.random.default_rng(channels)
    src = operand(random, (1, groups * ic, 9, 17), "bf16")
    weights = operand(random, (groups, oc, ic, kernel, kernel), "bf16")
    bias = random.normal(0, 9, groups * oc).astype(F32)
    geometry = {"stride": (stride,) * 2, "padding": [(kernel // 2,) * 2] * 2, "dilation": (1, 1)}
    y = convolve(src, weights, **geometry).astype(F32) + bias[:, None, None]
    weights = weights[0] if groups == 1 else weights
    for way, variables in WAYS.items():
        with environment(**variables, DRUPE_TEST_MACHINE=next(iter(MACHINES.values()))):
            layer = drupe.ConvForward(
                MemoryDesc(src.shape, "bf16", "acdb"),
                MemoryDesc(weights.shape, "bf16"),
                bias=True,
                post_ops=[Eltwise("clip", -20, 30)],
                dst_dtype="bf16",
                **geometry,
            )
            result = run(layer, src=src, weights=weights, bias=bias)
            assert np.array_equal(result, stored(y.clip(-20, 30), "bf16")), way
            if way == "portable512 with features":
                assert family in layer.explain()


@pytest.mark.parametrize("channels", [(1, 6, 16), (40, 1, 1)], ids=["1x1", "depthwise"])
@pytest.mark.parametrize("obstacle", ["src", "dst", "f32", "sum", "abs", "round trip"])
def test_what_those_kernels_cannot_do_is_left_to_others(channels, obstacle):
    (groups, ic, oc), random = channels, np.random.default_rng(0)
    src = operand(random, (1, groups * ic, 9, 17), "bf16")
    kernel = 1 if groups == 1 else 3
    weights = operand(random, (groups, oc, ic, kernel, kernel), "bf16")
    y = convolve(src, weights, (1, 1), [(0, 0)] * 2, (1, 1)).astype(F32)
    arrays = {"dst": operand(random, y.shape, "bf16")} if obstacle == "sum" else {}
    grid = Eltwise("quantize", 4, 99), Eltwise("clip", 0, 255), Eltwise("dequantize", 4, 99)
    post_ops, y = {
        "sum": ([Sum()], y + arrays.get("dst", 0)),
        "abs": ([Eltwise("abs")], abs(y)),
        "round trip": (grid, np.rint(y / 4) * 4),
    }.get(obstacle, ([], y))
    dtype = "f32" if obstacle == "f32" else "bf16"
    with environment(**WAYS["portable512 with features"], DRUPE_TEST_MACHINE=MACHINES["zen5"]):
        layer = drupe.ConvForward(
            MemoryDesc(src.shape, "bf16", "nchw" if obstacle == "src" else "nhwc"),
            MemoryDesc(weights.shape, "bf16"),
            dst_format="nchw" if obstacle == "dst" else "nhwc",
            dst_dtype=dtype,
            post_ops=post_ops,
        )
        assert np.array_equal(run(layer, src=src, weights=weights, **arrays), stored(y, dtype))


@pytest.mark.parametrize("seed", range(CASES // 6))
def test_random_shapes_that_suit_winograd(seed):
    random = np.random.default_rng(seed)
    ic, oc, *size = (int(n) for n in random.integers((16, 8, 6, 6), (40, 70, 24, 24)))
    padding = [tuple(map(int, random.integers(0, 3, 2))) for _ in size]
    check_convolution(
        random, (1, ic, oc), size, (3, 3), (1, 1), padding, (1, 1), dtype=pick(random, "u8", "i8")
    )


@pytest.mark.parametrize("seed", range(CASES // 2))
def test_random_matrix_products(seed):
    random = np.random.default_rng(seed)
    dtype, weights_dtype = pick(
        random, ("u8", "i8"), ("i8", "i8"), ("bf16", "bf16"), ("f32", "f16"), ("f32", "bf16")
    )
    m, k, n = (int(random.integers(1, pick(random, 5, 40, 130))) for _ in range(3))
    k = 2500 if seed % 10 == 0 and m * n < 2000 else k
    left, right = pick(random, ((), ()), ((), ()), ((3,), ()), ((2, 1), (3,)), ((), (2,)))
    src, zero_point, values = source(random, (*left, m, k), dtype)
    weights = operand(random, (*right, k, n), weights_dtype)

    def plain_or_transposed(array, *more):
        tag = "abcd"[: array.ndim]
        return pick(random, tag, tag[:-2] + tag[:-3:-1], *more)

    mds = (
        MemoryDesc(src.shape, dtype, plain_or_transposed(src, "any")),
        MemoryDesc(weights.shape, weights_dtype, plain_or_transposed(weights, "any", "any")),
    )
    sums = values @ weights.astype(np.float64)
    ending = Ending(random, dtype, zero_point, sums, sums.ndim - 1)
    check_every_way(
        random, lambda **options: drupe.MatMul(*mds, **options), ending, src=src, weights=weights
    )

"""Precision "int16" in convolutions and matrix products, against float64."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import drupe
from drupe import Binary, Eltwise, InvalidArgument, MemoryDesc, Sum, Unsupported
from support.back_ends import MACHINES, environment
from support.conv_cases import Buffer, Case, Transposed, random_activations, random_case

# Bounds on an output's error, as shares of the length of its window times that of its filter.
# Rounding both to a length of 2^15.5 gives a standard deviation of about 1e-5.
DIRECT, WINOGRAD, BESIDE_OUTLIERS = 7e-5, 6e-4, 1.5e-3

LAYERS = {
    "1x1": (Case((2, 128, 6, 7), (96, 128, 1, 1)), "direct"),
    "3x3": (Case((2, 32, 9, 8), (96, 32, 3, 3), 2, 1), "direct"),
    "transposed": (Transposed((2, 64, 4, 5), (64, 96, 4, 4), 2, 1), "direct"),
    "squares": (Case((2, 96, 12, 11), (96, 96, 3, 3), 1, 1), "winograd"),
    "lines": (Case((2, 64, 150), (96, 64, 7), 1, 3), "inference"),
}


@pytest.fixture(autouse=True)
def _on_a_cpu_that_gains(_own_settings):
    with environment(DRUPE_TEST_MACHINE=MACHINES["zen3"]):
        yield


@pytest.fixture(params=LAYERS)
def layer(request):
    return Layer(*LAYERS[request.param])


class Layer:
    def __init__(self, case, algorithm):
        self.case, self.is_direct = case, algorithm == "direct"
        options = {} if self.is_direct else {"algorithm": algorithm}
        self.options = {"precision": "int16", "bias": True, **options, **case.options}
        rng = np.random.default_rng(0)
        self.x, self.w = normal(rng, case.src), normal(rng, case.weights)
        self.b = np.zeros(case.channels, np.float32)

    def __call__(self, x, w=None, md=None):
        src = MemoryDesc(x.shape, format=channels_last(x.ndim))
        md = md or MemoryDesc(self.case.weights)
        self.last = conv = self.case.primitive(src, md, **self.options)
        assert conv.impl.endswith(":int16") and ("winograd" in conv.impl) != self.is_direct
        weights = drupe.reorder(self.w if w is None else w, conv.query_md("weights"))
        found = conv.execute(src=drupe.reorder(x, src), weights=weights, bias=self.b)
        return found["dst"].numpy()

    def check(self, x, w, winograd=WINOGRAD):
        error = abs(self(x, w) - self.case.forward(x, w, self.b))
        assert (error <= (DIRECT if self.is_direct else winograd) * lengths(self.case, x, w)).all()


def normal(rng, dims):
    return rng.standard_normal(dims, np.float32)


def channels_last(ndims):
    return f"a{'cde'[: ndims - 2]}b"


def lanes():
    conv = drupe.MatMul(MemoryDesc((1, 1)), MemoryDesc((1, 64)))
    return conv.query_md("weights").inner_blocks[0][1]


def lengths(case, x, w):
    """Of each output's window, times that of its filter."""
    x, w, axes = x.astype(float), w.astype(float), len(case.src) - 2
    depth = -axes - (2 if isinstance(case, Transposed) else 1)
    filters = np.square(w).sum((depth, *range(-axes, 0))).reshape(-1, *[1] * axes)
    return np.sqrt(case.forward(np.square(x), np.ones_like(w)) * filters)


def rounded(case):
    """The descriptor that makes a layer take fixed point, whether or not that pays."""
    axes = "bc" if len(case.weights) > len(case.src) else "ab"
    order = -1 if isinstance(case, Transposed) else 1
    return MemoryDesc(case.weights, format=f"int16v1_{lanes()}{axes[::order]}")


# Shapes, layouts and post-ops


def even_case(rng):
    while True:
        case = random_case(rng, pointwise=rng.random() < 0.3)
        axes = len(case.src) - 2
        *groups, oc, ic = case.weights[:-axes]
        kernel = case.weights[-axes:]
        if (ic % 2 and max(kernel) > 1) or np.prod(case.src) * np.prod(case.weights) > 3e8:
            continue
        if rng.random() < 0.7:
            return case
        sizes = tuple(min(size, 5) for size in case.src[2:])
        weights, stride = (*groups, ic, oc, *kernel), [min(step, 3) for step in case.stride]
        return Transposed((*case.src[:2], *sizes), weights, stride, 0, case.dilation, case.bias)


def test_any_layer_in_any_layout(isa):
    rng = np.random.default_rng([len(isa), lanes()])
    for _ in range(14):
        case = even_case(rng)
        x, w, b = normal(rng, case.src), normal(rng, case.weights), normal(rng, case.channels)
        y = case.forward(x, w, b if case.bias else None)
        values = {"src": x, "bias": b}
        post_ops = []
        if rng.random() < 0.4:
            values["dst"] = normal(rng, y.shape)
            post_ops, y = [Sum(0.5), Eltwise("relu")], np.maximum(y + values["dst"] / 2, 0)
        elif rng.random() < 0.5:
            values["post1_src"] = normal(rng, y.shape)
            post_ops = [Eltwise("tanh"), Binary("sub", random_activations(rng, y.shape))]
            y = np.tanh(y) - values["post1_src"]
        options = {"bias": case.bias, "post_ops": post_ops, "precision": "int16", **case.options}
        conv = case.primitive(random_activations(rng, case.src), rounded(case), **options)
        assert conv.impl.endswith(":int16") and "fixed" in conv.explain()

        names = [name for name in conv.args if name != "weights"]
        buffers = {name: Buffer(rng, conv.query_md(name), values.get(name)) for name in names}
        weights = drupe.reorder(w, conv.query_md("weights"))
        conv.execute(weights=weights, **{name: each.memory for name, each in buffers.items()})
        found = buffers["dst"].data[buffers["dst"].offsets]
        assert (abs(found - y) <= DIRECT * lengths(case, x, w) + 2e-6).all(), case
        buffers["dst"].check(found)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((1, 300), (300, 130)),
        ((0, 128), (128, 96)),
        ((20, 64), (64, 7001)),
        ((3, 50, 129), (129, 100)),
        ((2, 1, 7, 128), (3, 128, 90)),
    ],
)
def test_matrix_products(isa, a, b):
    rng = np.random.default_rng(2)
    x, w, bias = normal(rng, a), normal(rng, b), normal(rng, b[-1])
    options = {"bias": True, "post_ops": [Eltwise("abs")], "precision": "int16"}
    product = drupe.MatMul(MemoryDesc(a), MemoryDesc(b), **options)
    md = pickle.loads(pickle.dumps(product.query_md("weights")))
    for each in product, drupe.MatMul(MemoryDesc(a), md, **options):
        assert each.impl.endswith(":int16")
        found = each.execute(src=x, weights=drupe.reorder(w, md), bias=bias)["dst"].numpy()
        bound = np.linalg.norm(x, axis=-1)[..., None] * np.linalg.norm(w, axis=-2)[..., None, :]
        assert (abs(found - abs(x.astype(float) @ w + bias)) <= DIRECT * bound).all()


@pytest.mark.parametrize(
    ("case", "form"),
    [
        (Case((2, 37, 9, 10), (21, 37, 3, 3), 1, 1), "2x2"),
        (Case((1, 40, 13, 6), (2, 50, 20, 3, 3), 1, [(0, 2), 1]), "4x4"),
        (Case((1, 6, 5, 40), (19, 6, 2, 2), 1, 1), "7"),
        (Case((2, 18, 70), (40, 18, 11), 1, 5, 3), "5"),
    ],
)
def test_each_form_of_winograd_with_outliers(isa, case, form):
    rng = np.random.default_rng(3)
    x, w, b = normal(rng, case.src), normal(rng, case.weights), normal(rng, case.channels)
    x.reshape(*case.src[:2], -1)[:, :, ::47] *= 1e6
    src = MemoryDesc(case.src, format=channels_last(x.ndim))
    md = MemoryDesc(case.weights, format=f"winograd{form}v1_{lanes()}o_int16")
    options = {"algorithm": "inference", "precision": "int16", "post_ops": [Eltwise("abs")]}
    conv = drupe.ConvForward(src, md, bias=True, **options, **case.options)
    assert conv.impl.endswith(f":winograd{form}:int16")
    found = conv.execute(src=drupe.reorder(x, src), weights=drupe.reorder(w, md), bias=b)
    error = abs(found["dst"].numpy() - abs(case.forward(x, w, b)))
    assert (error <= BESIDE_OUTLIERS * lengths(case, x, w) + 1e-6).all()


# The promises


def rounding_up(terms):
    """The worst row: at its scale, all elements but one lie just above a half, and so grow."""
    longest = 46340 - terms**0.5 / 2 - terms / 512
    row = np.full(terms, np.floor(longest / terms**0.5 - 0.6) + 0.6)
    row[0] = np.sqrt(longest**2 - np.square(row[1:]).sum())
    return row


@pytest.mark.parametrize("terms", [1, 2, 3, 64, 1001, 2**15, 2**20])
def test_parallel_rows_as_long_as_they_may_be_do_not_overflow(isa, terms):
    rng = np.random.default_rng(4)
    x = np.stack([np.ones(terms), -np.ones(terms), np.eye(1, terms)[0], rng.random(terms) - 0.3])
    x = np.vstack([x, rounding_up(terms), -rounding_up(terms)]).astype(np.float32)
    md = MemoryDesc(x.T.shape, format=f"int16v1_{lanes()}ba")
    product = drupe.MatMul(MemoryDesc(x.shape), md, precision="int16")
    found = product.execute(src=x, weights=drupe.reorder(x.T, md))["dst"].numpy()
    norms = np.linalg.norm(x.astype(float), axis=1)
    error = abs(found - x.astype(float) @ x.T) / np.outer(norms, norms)
    assert error.max() <= 3e-5 * np.sqrt(terms) + 1e-5  # equal terms all round the same way


def test_zeros_give_the_bias_exactly(isa, layer):
    layer.b = np.arange(layer.case.channels, dtype=np.float32) / 7
    layer.x[1] = layer.x[0, ..., : layer.x.shape[-1] // 2] = 0
    silent = lengths(layer.case, layer.x, layer.w) == 0
    assert silent[0].any()
    bias = np.broadcast_to(layer.b.reshape(-1, *[1] * (layer.x.ndim - 2)), silent.shape)
    np.testing.assert_array_equal(layer(layer.x)[silent], bias[silent])


def test_scales_keep_their_accuracy(isa, layer):
    x = layer.x * np.float32([1e-30, 1e30]).reshape(2, *[1] * (layer.x.ndim - 1))
    layer.check(x, layer.w)
    layer.check(x[:1], layer.w * np.float32(1e30))
    layer.check(x[1:], layer.w * np.float32(1e-30))


def test_pixels_and_filters_that_differ_a_millionfold_keep_their_accuracy(isa, layer):
    rng = np.random.default_rng(5)
    pixels = (len(layer.x), 1, *layer.x.shape[2:])
    gains = np.stack([1e6 ** (rng.random(pixels[1:]) < 0.03), 1e6 ** rng.random(pixels[1:])])
    filters = np.ones(layer.w.ndim, int)
    filters[int(isinstance(layer.case, Transposed))] = layer.case.channels
    w = layer.w * 1e6 ** rng.random(filters)
    layer.check((layer.x * gains).astype(np.float32), w.astype(np.float32), BESIDE_OUTLIERS)


def test_infinities_and_nans_reach_exactly_the_outputs_that_read_them(isa, layer):
    x, rng = layer.x.copy(), np.random.default_rng(6)
    x.flat[rng.choice(x.size, 3)] = np.inf, -np.inf, np.nan
    reads = layer.case.forward(~np.isfinite(x), np.ones_like(layer.w)) > 0
    found = layer(x)
    np.testing.assert_array_equal(np.isnan(found), reads)
    error = abs(found - layer.case.forward(layer.x, layer.w))
    bound = (DIRECT if layer.is_direct else WINOGRAD) * lengths(layer.case, layer.x, layer.w)
    assert (error <= bound)[~reads].all()


def test_an_infinity_or_a_nan_in_the_weights_spoils_only_its_output_channel(isa, layer):
    w = layer.w.copy()
    filters = w.swapaxes(0, 1) if isinstance(layer.case, Transposed) else w
    filters[3].flat[0], filters[70].flat[-1] = np.inf, np.nan
    expected = layer(layer.x)
    expected[:, [3, 70]] = np.nan
    np.testing.assert_array_equal(layer(layer.x, w), expected)


def test_bits_depend_on_neither_threads_nor_the_rest_of_the_batch(isa, layer):
    drupe.set_num_threads(1)
    expected = layer(layer.x)
    others = np.concatenate([layer.x[1:], np.full_like(layer.x[:1], np.nan)])
    np.testing.assert_array_equal(layer(others)[0], expected[1])
    md = None if layer.is_direct else layer.last.query_md("weights")  # which fixes the tile
    np.testing.assert_array_equal(layer(layer.x[1:], md=md)[0], expected[1])
    many = np.concatenate([layer.x] * 4)
    expected = layer(many)
    for threads in 2, 5:
        drupe.set_num_threads(threads)
        np.testing.assert_array_equal(layer(many), expected)
        assert "threads: 1" not in layer.last.explain()


def test_bits_do_not_depend_on_vnni(layer):
    expected = layer(layer.x)
    with environment(DRUPE_DISABLE="vnni"):
        np.testing.assert_array_equal(layer(layer.x), expected)


# The permission


def impl_of(case, **options):
    mds = MemoryDesc(case.src), MemoryDesc(case.weights)
    return case.primitive(*mds, **case.options, precision="int16", **options).impl


def test_layers_that_would_not_gain_stay_in_f32(isa):
    wide = LAYERS["1x1"][0]
    assert "int16" in impl_of(wide) and "int16" in impl_of(replace(wide, src=(1, 128, 1, 1)))
    assert "int16" not in impl_of(wide, post_ops=[drupe.Depthwise(3, 1, 1)])
    for case in (
        Case((1, 3, 32, 32), (64, 3, 7, 7)),
        Case((1, 128, 8, 8), (128, 1, 1, 3, 3)),
        Case((1, 256, 8, 8), (4, 256, 1, 1)),
        Case((1, 2**15 + 2, 1), (64, 2**15 + 2, 1)),  # which would err as much as bf16
        Case((1, 0, 4), (64, 0, 1)),
    ):
        assert "int16" not in impl_of(case), case
    with environment(DRUPE_TEST_MACHINE=MACHINES["zen1"], DRUPE_DISABLE="vnni"):
        assert "int16" not in impl_of(wide)


def test_what_it_cannot_do_is_refused():
    src, dims = MemoryDesc((1, 128, 8, 8)), (128, 128, 1, 1)
    conv = drupe.ConvForward(src, MemoryDesc(dims), precision="int16")
    md = conv.query_md("weights")
    other_lanes = MemoryDesc(dims, format=f"int16v1_{24 - lanes()}ab")
    odd = MemoryDesc((8, 3, 2), format=f"int16v1_{lanes()}ab")

    def create(src=src, weights=md, precision="int16", **options):
        return lambda: drupe.ConvForward(src, weights, precision=precision, **options)

    bf16 = MemoryDesc(src.dims, "bf16"), MemoryDesc(dims, "bf16")
    for error, message, call in (
        (InvalidArgument, "precision is .int8., but", create(precision="int8")),
        (InvalidArgument, "must be 'int16'", create(precision="f32")),
        (Unsupported, "format 'any'", create(weights=MemoryDesc(dims, format="oihw"))),
        (Unsupported, "for f32 tensors", create(*bf16)),
        (Unsupported, "algorithm", create(algorithm="paired")),
        (Unsupported, "Depthwise", create(post_ops=[drupe.Depthwise(3, 1, 1)])),
        (Unsupported, "another instruction set", create(weights=other_lanes)),
        (InvalidArgument, "another kind", create(MemoryDesc((1, 3, 4)), odd)),
        (InvalidArgument, "another kind", lambda: drupe.ConvTranspose(src, md, precision="int16")),
        (InvalidArgument, "int16 weights", create(src=md)),
        (Unsupported, "no backward", lambda: drupe.ConvBackwardData(conv)),
        (Unsupported, "no backward", lambda: drupe.ConvBackwardWeights(conv)),
    ):
        with pytest.raises(error, match=message):
            call()


# The NumPy level


def test_functions_on_arrays():
    rng = np.random.default_rng(7)
    for name, function in ("3x3", drupe.conv), ("transposed", drupe.conv_transpose):
        layer = Layer(*LAYERS[name])
        found = function(layer.x, layer.w, layer.b, precision="int16", **layer.case.options)
        np.testing.assert_array_equal(found, layer(layer.x))
    a, b = normal(rng, (5, 200)), normal(rng, (100, 200)).T
    error = abs(drupe.matmul(a, b, precision="int16") - a.astype(float) @ b).max()
    assert 1e-4 < error < DIRECT * 200

    x, w = normal(rng, (1, 3, 8, 8)), normal(rng, (4, 3, 3, 3))  # these stay in f32
    np.testing.assert_array_equal(drupe.conv(x, w, precision="int16"), drupe.conv(x, w))
    np.testing.assert_array_equal(drupe.matmul(a, a[0], precision="int16"), drupe.matmul(a, a[0]))
    for call in (drupe.conv, drupe.matmul):
        with pytest.raises(InvalidArgument, match="precision is"):
            call(x, w, precision=["int16"])


def test_a_layer_pickles_the_weights_that_it_was_given():
    layer = Layer(*LAYERS["3x3"])
    conv = drupe.Conv(layer.w, precision="int16", **layer.case.options)
    np.testing.assert_array_equal(conv.__getstate__()["w"], layer.w)
    for each in conv, pickle.loads(pickle.dumps(conv)):
        np.testing.assert_array_equal(each(layer.x), layer(layer.x))

"""Winograd's convolution against PyTorch in float64. F(2x2, 3x3) is exact on small integers."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import drupe
from drupe import Binary, ConvForward, Depthwise, Eltwise, MemoryDesc, Sum
from support.conv_cases import Buffer, Case, activation_tags, random_activations, small_integers
from support.layouts import guarded, random_layout, random_tag

tiles = pytest.mark.parametrize("tile", [2, 4])


def lanes():
    return plan().query_md("weights").inner_blocks[0][1]


def opaque(tile, block=None):
    return f"winograd{tile}x{tile}v2_{block or lanes()}o"


def create(case, tile, src="nhwc", **options):
    src = MemoryDesc(case.src, format=src) if isinstance(src, str) else src
    weights = MemoryDesc(case.weights, format=opaque(tile))
    return ConvForward(src, weights, bias=case.bias, algorithm="auto", **case.options, **options)


def execute(rng, fwd, weights, **values):
    """The result, computed between guard pages, with NaN in every gap and padding lane."""
    md = fwd.query_md("weights")
    storage = guarded(md.size // 4, np.float32, at_end=rng.random() < 0.7)
    storage[:] = np.nan
    plain = Buffer(rng, random_layout(rng, md.dims).md, weights)
    transformed = drupe.reorder(plain.memory, drupe.Memory(md, storage))
    buffers = {
        name: Buffer(rng, fwd.query_md(name), values.get(name))
        for name in fwd.args
        if name != "weights"
    }
    fwd.execute(weights=transformed, **{name: buffer.memory for name, buffer in buffers.items()})
    dst = buffers["dst"]
    found = dst.data[dst.offsets]
    dst.check(found)
    return found


def assert_close(found, expected, tile):
    tolerance = 0 if tile == 2 else 1e-5 * max(np.abs(expected).max(initial=0), 100)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def operands(rng, case):
    b = small_integers(rng, case.channels) if case.bias else None
    return small_integers(rng, case.src), small_integers(rng, case.weights), b


def random_case(rng):
    groups = int(rng.choice([1, 1, 1, 2, 3]))
    ic, oc = (int(rng.choice([8, 16, 32, 80, *rng.integers(1, 90, 3)])) for _ in range(2))
    padding = [tuple(map(int, rng.choice([0, 1, 1, 1, 2, 7], 2))) for _ in range(2)]
    sizes = [max(3 - sum(pair), 1) + int(rng.integers(12)) for pair in padding]
    weights = (*([groups] if groups > 1 or rng.random() < 0.2 else []), oc, ic, 3, 3)
    src = (int(rng.integers(1, 4)), groups * ic, *sizes)
    return Case(src, weights, padding=padding, bias=rng.random() < 0.7)


@tiles
@given(seed=st.integers(0, 2**32))
def test_any_shape_and_layout(isa, tile, seed):
    rng = np.random.default_rng(seed)
    case = random_case(rng)
    drupe.set_num_threads(int(rng.integers(1, 8)))
    src = random_activations(rng, case.src) if rng.random() < 0.6 else "nhwc"
    dst = str(rng.choice(["any"] * 6 + [*activation_tags(4), random_tag(rng, 4)]))
    x, w, b = operands(rng, case)
    found = execute(rng, create(case, tile, src, dst_format=dst), w, src=x, bias=b)
    assert_close(found, case.forward(x, w, b), tile)


CASES = {
    "many batches": Case((2, 16, 45, 50), (32, 16, 3, 3), padding=1),
    "a row longer than a batch": Case((1, 5, 3, 700), (18, 5, 3, 3)),
    "many images in a batch": Case((70, 16, 2, 1), (16, 16, 3, 3), padding=1),
    "many panels": Case((1, 150, 7, 7), (208, 150, 3, 3), padding=1),
    "no images": Case((0, 16, 5, 5), (16, 16, 3, 3)),
}


@tiles
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("name", CASES)
def test_case(isa, tile, name, layout):
    case, rng = CASES[name], np.random.default_rng(0)
    x, w, b = operands(rng, case)
    found = execute(rng, create(case, tile, layout), w, src=x, bias=b)
    assert_close(found, case.forward(x, w, b), tile)


@tiles
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_an_image_of_no_rows_gives_the_bias(isa, tile, layout):
    case, rng = Case((2, 16, 0, 4), (16, 16, 3, 3), padding=2), np.random.default_rng(0)
    x, w, b = operands(rng, case)
    found = execute(rng, create(case, tile, layout), w, src=x, bias=b)
    np.testing.assert_array_equal(found, np.zeros((2, 16, 2, 6)) + b[:, None, None])


def chains(dims):
    """Post-ops, and their meaning given the convolution, dst's old value and the operand."""
    full, per_channel = MemoryDesc(dims), MemoryDesc((1, dims[1], 1, 1))
    relu, clip = Eltwise("relu"), Eltwise("clip", -20, 30)
    return [
        ([relu], lambda y, old, z: np.maximum(y, 0)),
        ([Sum(2), clip], lambda y, old, z: np.clip(y + 2 * old, -20, 30)),
        ([Binary("add", full), relu], lambda y, old, z: np.maximum(y + z, 0)),
        ([Binary("add", MemoryDesc(dims, format="nchw"))], lambda y, old, z: y + z),
        ([Binary("mul", per_channel), Sum(), Eltwise("abs")], lambda y, old, z: abs(y * z + old)),
        ([relu, Sum(-1)], lambda y, old, z: np.maximum(y, 0) - old),
    ]


@tiles
@pytest.mark.parametrize(("layout", "oc"), [("nhwc", 32), ("nhwc", 21), ("nChw8c", 21)])
def test_post_ops(isa, tile, layout, oc):
    case, rng = Case((2, 24, 9, 11), (2, oc, 12, 3, 3), padding=1), np.random.default_rng(0)
    x, w, b = operands(rng, case)
    y = case.forward(x, w, b)
    for post_ops, meaning in chains(y.shape):
        fwd = create(case, tile, layout, post_ops=post_ops)
        old = small_integers(rng, y.shape) if any(isinstance(op, Sum) for op in post_ops) else None
        z = small_integers(rng, fwd.query_md("post0_src").dims) if "post0_src" in fwd.args else None
        found = execute(rng, fwd, w, src=x, bias=b, dst=old, post0_src=z)
        assert_close(found, meaning(y, old, z), tile)


@tiles
def test_same_bits_on_any_threads_and_in_any_layout(isa, tile):
    case, rng = Case((2, 40, 13, 14), (112, 40, 3, 3), padding=1), np.random.default_rng(0)
    x, w, b = (rng.standard_normal(n, np.float32) for n in (case.src, case.weights, case.channels))
    results = []
    for threads, layout in ((1, "nhwc"), (2, "nchw"), (3, "nhwc"), (7, "nChw8c"), (64, "nhwc")):
        drupe.set_num_threads(threads)
        results.append(execute(rng, create(case, tile, layout), w, src=x, bias=b).tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize(("tile", "bound"), [(2, 3e-7), (4, 1.2e-6)])
def test_error_on_real_numbers(isa, tile, bound):
    case, rng = Case((1, 64, 16, 16), (64, 64, 3, 3), bias=False), np.random.default_rng(0)
    x, w = (rng.standard_normal(dims, np.float32) for dims in (case.src, case.weights))
    expected = case.forward(x, w)
    assert (execute(rng, create(case, tile), w, src=x) - expected).std() < bound * expected.std()


@tiles
def test_a_nan_spoils_only_the_outputs_that_see_it(isa, tile):
    case, rng = Case((2, 16, 16, 16), (16, 16, 3, 3), padding=1), np.random.default_rng(0)
    x, w, b = operands(rng, case)
    x[0, 3, 5, 8] = np.nan
    fwd = create(case, tile, post_ops=[Eltwise("relu")])
    spoiled = np.isnan(execute(rng, fwd, w, src=x, bias=b))
    assert spoiled[0, :, 4:7, 7:10].all()
    assert spoiled.sum() == 16 * 3 * 3


# The choice of algorithm


def plan(src=(1, 64, 28, 28), weights=(64, 64, 3, 3), dtype="f32", format="any", **options):
    return ConvForward(MemoryDesc(src, dtype), MemoryDesc(weights, dtype, format), **options)


def test_auto_chooses_by_shape_and_not_by_threads(isa):
    for threads in (1, 64):
        drupe.set_num_threads(threads)
        assert plan(algorithm="auto").query_md("weights").format == opaque(4)
        deep = plan((1, 1024, 4, 4), (1024, 1024, 3, 3), algorithm="winograd")
        assert deep.query_md("weights").format == opaque(2)
        for src, weights in (
            ((1, 3, 64, 64), (32, 3, 3, 3)),
            ((1, 64, 28, 28), (64, 1, 1, 3, 3)),
            ((1, 512, 3, 3), (512, 512, 3, 3)),
        ):
            assert "winograd" not in plan(src, weights, algorithm="auto").impl


def test_direct_is_the_default():
    assert "winograd" not in plan().impl


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"stride": (1, 2)}, "stride 1"),
        ({"dilation": (2, 1)}, "dilation 1"),
        ({"weights": (64, 64, 3, 5)}, "3x3"),
        ({"src": (1, 64, 28), "weights": (64, 64, 3)}, "two spatial axes"),
        ({"src": (1, 64, 5, 9, 9), "weights": (64, 64, 3, 3, 3)}, "two spatial axes"),
        ({"src": (1, 0, 9, 9), "weights": (64, 0, 3, 3)}, "input channel"),
        ({"dtype": "i32"}, "f32"),
        ({"format": "oihw"}, "format 'any'"),
    ],
)
def test_what_winograd_cannot_do_is_refused_or_direct(options, reason):
    with pytest.raises(drupe.Unsupported, match=reason):
        plan(algorithm="winograd", **options)
    assert "winograd" not in plan(algorithm="auto", **options).impl


def test_other_refusals():
    with pytest.raises(drupe.Unsupported, match="Depthwise"):
        plan(algorithm="winograd", post_ops=[Depthwise()])
    with pytest.raises(drupe.Unsupported, match="stride 1"):
        plan(algorithm="auto", format=opaque(4), stride=2)
    with pytest.raises(drupe.Unsupported, match="this instruction set"):
        plan(algorithm="auto", format=opaque(4, {8: 16, 16: 8}[lanes()]))
    with pytest.raises(drupe.InvalidArgument, match="not 'direct'"):
        plan(format=opaque(4))
    with pytest.raises(drupe.InvalidArgument, match="dst_format"):
        plan(src=(1, 64, 5, 5), dst_format=opaque(4))
    transformed = MemoryDesc((8, 8, 3, 3), format=opaque(4))
    with pytest.raises(drupe.InvalidArgument, match="src"):
        ConvForward(transformed, transformed, algorithm="winograd")
    for backward in (drupe.ConvBackwardData, drupe.ConvBackwardWeights):
        with pytest.raises(drupe.InvalidArgument, match=r"runs Winograd.*direct"):
            backward(plan(algorithm="winograd"))


def test_explain_tells_the_plan():
    drupe.set_num_threads(1)
    text = create(CASES["many batches"], 4, "nchw", post_ops=[Eltwise("tanh")]).explain()
    for words in ("F(4x4, 3x3), 312 tiles of 36 points", "src, staged", "tanh"):
        assert words in text
    for words in ("winograd_input_4x4_", "f32_gemm_", "matmul: m", "threads: 1 ", "scratch: "):
        assert words in text
    assert opaque(4) in text.splitlines()[0]


# The weights


def test_weights_serve_another_image_size():
    case, rng = Case((3, 64, 5, 6), (64, 64, 3, 3), bias=False), np.random.default_rng(0)
    x, w, _ = operands(rng, case)
    weights = drupe.reorder(w, plan(algorithm="auto").query_md("weights"))
    fwd = ConvForward(MemoryDesc(case.src, format="nchw"), weights.desc, algorithm="auto")
    assert_close(fwd.execute(src=x, weights=weights)["dst"].numpy(), case.forward(x, w), 4)


def test_descriptors_are_values():
    small, large = (MemoryDesc((20, 8, 3, 3), format=opaque(tile, 16)) for tile in (2, 4))
    assert large != MemoryDesc((20, 8, 3, 3), format=opaque(4, 8))
    assert len({small, large, MemoryDesc(small.dims), MemoryDesc(small.dims, format="oihw")}) == 4
    assert (large.size, large.strides, large.inner_blocks) == ((32 * 36 + 1) * 8 * 4, (), ())
    stored = MemoryDesc(large.dims, format="winograd4x4v1_16o")
    assert stored != large and stored.size == 32 * 36 * 8 * 4 and "v1_16o" in repr(stored)
    assert {eval(repr(large)), pickle.loads(pickle.dumps(large))} == {large}
    weights = drupe.reorder(np.ones(large.dims, np.float32), large)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(weights)).data, weights.data)


def test_version_1_can_be_reordered_to_version_2_of_the_same_tile():
    w = np.random.default_rng(0).standard_normal((2, 20, 5, 3, 3), np.float32)
    old = drupe.reorder(w, MemoryDesc(w.shape, format="winograd4x4v1_8o"))
    newer = MemoryDesc(w.shape, format=opaque(4, 8))
    np.testing.assert_array_equal(drupe.reorder(old, newer).data, drupe.reorder(w, newer).data)
    for other in opaque(2, 8), opaque(4, 16):
        with pytest.raises(drupe.Unsupported, match="cannot be read back"):
            drupe.reorder(old, MemoryDesc(w.shape, format=other))


def test_weights_cannot_be_read_back():
    weights = drupe.Memory(MemoryDesc((20, 8, 3, 3), format=opaque(4)))
    with pytest.raises(drupe.Unsupported, match="cannot be read back"):
        weights.numpy()


@pytest.mark.parametrize(
    ("dims", "dtype", "message"),
    [
        ((8, 3, 3), "f32", "3x3"),
        ((8, 8, 3, 2), "f32", "3x3"),
        ((8, 8, 3, 3), "i32", "f32"),
        ((1, 2**40, 3, 3), "f32", "too large"),
    ],
)
def test_the_format_fits_only_such_weights(dims, dtype, message):
    with pytest.raises(drupe.InvalidArgument, match=message):
        MemoryDesc(dims, dtype, opaque(4))

"""int64 is moved bit for bit, and refused by whatever would compute with it."""

import pickle

import numpy as np
import pytest

import drupe
from drupe import InvalidArgument, Memory, MemoryDesc
from drupe._library import check, ffi, lib
from support.views import (
    assert_same_on_any_threads,
    md_of,
    random_bits,
    random_dims,
    random_view,
    run_into_view,
    seeds,
)


def test_descriptors_and_memory():
    x = np.arange(6).reshape(2, 3) << 40
    memory = pickle.loads(pickle.dumps(Memory.from_numpy(x.T)))
    assert memory.desc == MemoryDesc((3, 2), np.int64, "ba")
    assert (memory.desc.dtype, memory.desc.size) == ("i64", 48)
    np.testing.assert_array_equal(np.from_dlpack(memory), x.T, strict=True)
    assert MemoryDesc((2**40, 8), "i64", "ab").size == 2**46
    with pytest.raises(InvalidArgument, match="too large"):
        MemoryDesc((2**40, 9), "i64", "ab")
    with pytest.raises(InvalidArgument, match="too large"):
        MemoryDesc.from_strides((2,), (2**43,), "i64")


def test_random_reorders(isa):
    for seed in seeds(isa, 80):
        rng = np.random.default_rng(seed)
        dims = random_dims(rng, rng.integers(1, 5), 20000) if seed % 10 else (2,) * 12
        x = random_view(rng, random_bits(rng, dims, "i64"))
        if seed % 4 == 0:
            x = np.broadcast_to(x[..., :1], dims)
        assert (drupe.reorder(x, random_view(rng, np.zeros_like(x))).numpy() == x).all(), seed
        tag = "".join(rng.permutation(list("Abcdefghijkl"[: len(dims)]))) + "4a"
        blocked = Memory(MemoryDesc(dims, "i64", tag))
        spare = blocked.data.size - x.size
        for padding in (1 << 32, -1, 0):
            blocked.data = 3
            pointers = md_of(x), Memory.from_numpy(x)._pointer, blocked.desc, blocked._pointer
            given = [getattr(each, "_handle", each) for each in pointers]
            check(lib.drupe_reorder_padded(*given, ffi.new("int64_t *", padding)))
            assert (blocked.numpy() == x).all(), seed
            assert (blocked.data == padding).sum() == spare + (x == padding).sum(), seed


def test_large_reorders(isa):
    x = random_bits(np.random.default_rng(0), (3, 301, 517), "i64")
    for tag, axes in (("abc", (0, 1, 2)), ("acb", (0, 2, 1)), ("bca", (1, 2, 0))):
        moved = drupe.reorder(x, MemoryDesc(x.shape, "i64", tag))
        assert (moved.data == x.transpose(axes).ravel()).all()


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads(isa, mode):
    rng, value = np.random.default_rng(0), -(2**52) - 3
    for dims in ((70,), (5, 33), (3, 4, 17), (2,) * 12):
        x = random_view(rng, random_bits(rng, dims, "i64"))
        padding = rng.integers(0, 20 if x.ndim < 12 else 2, (x.ndim, 2)) * (x.ndim < 12 or [0, 1])
        expected = np.pad(
            x, padding, mode, **{"constant_values": value} if mode == "constant" else {}
        )
        got = drupe.Pad(md_of(x), padding, mode, value=value).execute(src=x)["dst"].numpy()
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_pad_rounds_and_saturates_its_value():
    x = np.zeros(0, np.int64)
    most = 2**63 - 1
    for value, held in ((2.5, 2), (-3.5, -4), (np.nan, 0), (most, most), (-np.inf, -most - 1)):
        assert drupe.Pad(md_of(x), [(0, 1)], value=value).execute(src=x)["dst"].numpy() == [held]
    with pytest.raises(InvalidArgument, match="cannot hold exactly"):
        drupe.Pad(md_of(x), [1], value=2**53 + 1)


@pytest.mark.parametrize(("dtype", "index"), [("i64", "i4"), ("i64", "i8"), ("i32", "i8")])
def test_gathers(isa, dtype, index):
    for seed in seeds(isa, 30):
        rng = np.random.default_rng(seed)
        dims = random_dims(rng, rng.integers(1, 4), 2000) if seed % 10 else (2,) * 12
        x, axis = random_view(rng, random_bits(rng, dims, dtype)), int(rng.integers(len(dims)))
        picks = random_dims(rng, rng.integers(1, 3), 70) if seed % 10 else (3,)
        indices = random_view(rng, rng.integers(-dims[axis], dims[axis], picks).astype(index))
        expected, options = x.take(indices, axis), {"indices_md": md_of(indices), "axis": axis}
        got = run_into_view(
            rng, drupe.Gather, expected.shape, dtype, options, src=x, indices=indices
        )
        np.testing.assert_array_equal(got, expected, f"seed {seed}")


def test_a_gather_of_12_axes_that_cannot_be_joined():
    x, indices = random_bits(np.random.default_rng(0), (2,) * 12, "i64").T, np.int64([1, -2])
    for axis in (0, 1, 10, 11):
        gather = drupe.Gather(md_of(x), md_of(indices), axis)
        got = assert_same_on_any_threads(gather, src=x, indices=indices)
        assert (got == x.take(indices, axis)).all()


@pytest.mark.parametrize("bad", [4, -5, 2**32, 2**63 - 1, -(2**63)])
def test_a_bad_index_is_named(bad):
    x, indices = np.ones(4, np.float32), np.int64([0, bad])
    with pytest.raises(InvalidArgument, match=f"indices holds {bad},"):
        drupe.Gather(md_of(x), md_of(indices)).execute(src=x, indices=indices)


DIMS = (4, 4, 4, 4)
F32, I64, U8, I8 = (MemoryDesc(DIMS, name) for name in ("f32", "i64", "u8", "i8"))
WIDE = np.zeros(DIMS, np.int64)
OPERATORS = [
    lambda md, **dst: drupe.Elementwise([md], **dst),
    lambda md, **dst: drupe.Pooling(md, "max", kernel=1, **dst),
    lambda md, **dst: drupe.Reduction(md, "sum", [], **dst),
    lambda md, **dst: drupe.Softmax(md, **dst),
    lambda md, **dst: drupe.Normalization(md, **dst),
    lambda md, **dst: drupe.Resize(md, (4, 4), **dst),
]


@pytest.mark.parametrize("make", OPERATORS)
def test_operators_refuse_it(make):
    with pytest.raises(InvalidArgument, match="src is i64"):
        make(I64)
    with pytest.raises(InvalidArgument, match="dst is i64"):
        make(F32, dst_md=I64)


@pytest.mark.parametrize("product", [drupe.ConvForward, drupe.ConvTranspose, drupe.MatMul])
def test_products_refuse_it(product):
    with pytest.raises(InvalidArgument, match="src is i64"):
        product(I64, I64)
    with pytest.raises(InvalidArgument, match="weights is i64"):
        product(F32, I64)
    with pytest.raises(InvalidArgument, match="dst_dtype is i64"):
        product(U8, I8, dst_dtype="i64")
    with pytest.raises(InvalidArgument, match="operand is i64"):
        product(F32, F32, post_ops=[drupe.Binary("add", I64)])


@pytest.mark.parametrize("dtypes", [("i64", "f32"), ("f32", "i64")])
def test_recurrent_layers_refuse_it(dtypes):
    weights = MemoryDesc((1, 1, 4, 4, 4), dtypes[1])
    with pytest.raises(drupe.Unsupported, match="is i64"):
        drupe.LSTMForward(MemoryDesc((2, 2, 4), dtypes[0]), weights, weights)


@pytest.mark.parametrize(
    "call",
    [
        lambda: drupe.matmul(WIDE, WIDE),
        lambda: drupe.pack(WIDE, [0], [2]),
        lambda: drupe.Softmax(MemoryDesc(DIMS, "i32")).execute(src=WIDE),
    ],
)
def test_an_array_of_it_gets_advice(call):
    with pytest.raises(InvalidArgument, match=r"astype\(np.int32\)"):
        call()

"""The steps on indices, which only C and models create, against NumPy."""

import itertools

import numpy as np
import pytest

from drupe import InvalidArgument, MemoryDesc
from drupe._library import check, ffi, lib
from drupe.descriptor import NUMPY_DTYPES
from drupe.primitives.primitive import Primitive
from support.views import GAP, md_of, random_bits, random_view

SHAPES = [(1,), (700,), (5, 2), (3, 1, 9), (2, 0, 3), (4, 3, 2, 11), (2, 1, 2) * 3 + (2, 2)]
EDGES = np.int64([0, 1, -1, 7, -7, 2**31, -(2**31) - 1, 2**53 + 1, 2**63 - 1, -(2**63)])
CASTABLE = ("f32", "i32", "i64", "u8", "i8")


def create(name, *parameters):
    """An array stands for its descriptor."""
    mds = [md_of(each) if isinstance(each, np.ndarray) else each for each in parameters]
    out = ffi.new("drupe_primitive **")
    given = [getattr(each, "_handle", each) for each in mds]
    check(getattr(lib, f"drupe_{name}_create")(out, *given))
    return Primitive(out[0])


def operation(name):
    return getattr(lib, f"DRUPE_INTEGER_{name}")


def broadcast_view(rng, values):
    """A view of any order, with gaps, that repeats itself along some axes."""
    kept = tuple(slice(1 if rng.random() < 0.25 else None) for _ in values.shape)
    return np.broadcast_to(random_view(rng, values[kept]), values.shape)


def assert_writes(primitive, dst, expected, **inputs):
    primitive.execute(dst=dst, **inputs)
    assert "on one thread" in primitive.explain()
    assert (dst.dtype, dst.shape) == (expected.dtype, expected.shape)
    assert dst.tobytes() == expected.tobytes()
    dst[...] = GAP
    assert (dst.base == GAP).all()


def blank(rng, shape, dtype):
    return random_view(rng, np.zeros(shape, dtype))


def pairs(values):
    """Aligned to 4 bytes only, and an odd count of halves apart."""
    halves = np.zeros((*values.shape, 3), np.int32)[..., 1:]
    halves[...] = np.ascontiguousarray(values)[..., None].view(np.int32)
    return halves


def joined(halves):
    return halves.copy().view(np.int64)[..., 0]


def whole_parts(x, dtype):
    limits = np.iinfo(np.int64 if dtype == np.int64 else np.int32)
    parts = [min(max(int(v), limits.min), limits.max) for v in np.nan_to_num(x).flat]
    return np.int64(parts).reshape(x.shape).astype(dtype)


@pytest.mark.parametrize("names", list(itertools.product(CASTABLE, repeat=2))[1:], ids="-".join)
def test_casts(names):
    rng, (source, target) = np.random.default_rng(0), (NUMPY_DTYPES[name] for name in names)
    for shape in SHAPES:
        x = random_bits(rng, shape, names[0])
        special = [np.nan, np.inf, -np.inf, 2.0**63, -(2.0**63), 2.0**31, -1.9, 300.7]
        x.flat[:8] = (np.float32(special) if names[0] == "f32" else EDGES[2:].astype(source))[
            : x.size
        ]
        x, y = x if shape == (700,) else broadcast_view(rng, x), blank(rng, shape, target)
        expected = whole_parts(x, target) if names[0] == "f32" else x.astype(target)
        assert_writes(create("cast", x, y), y, expected, src=x)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


ARITHMETIC = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "COMPARE": lambda a, b: (a > b).astype(np.int64) - (a < b),
    "DIV": np.vectorize(lambda a, b: (truncated(int(a), int(b)) + 2**63) % 2**64 - 2**63, "l"),
    "REM": np.fmod,
    "MOD": np.mod,
    "EQUAL": lambda a, b: np.uint8(a == b),
    "LESS": lambda a, b: np.uint8(a < b),
    "LESS_OR_EQUAL": lambda a, b: np.uint8(a <= b),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic(name):
    rng, divides = np.random.default_rng(0), name in ("DIV", "REM", "MOD")
    cases = [np.meshgrid(EDGES, EDGES[divides:])]
    cases += [[broadcast_view(rng, rng.choice(EDGES[1:], shape)) for _ in "ab"] for shape in SHAPES]
    for a, b in cases:
        expected = ARITHMETIC[name](a, b)
        y = blank(rng, a.shape, expected.dtype)
        assert_writes(create("integers", operation(name), a, b, y), y, expected, src=a, src1=b)


@pytest.mark.parametrize("name", ["DIV", "REM", "MOD"])
def test_a_division_by_zero_writes_nothing(name):
    a, b, y = np.int64([5, 7, 9]), np.int64([2, 2, 0]), np.zeros(3, np.int64)
    with pytest.raises(InvalidArgument, match="divided by zero"):
        create("integers", operation(name), a, b, y).execute(src=a, src1=b, dst=y)
    assert not y.any()


@pytest.mark.parametrize("dtype", ["f32", "i64"])
def test_running_sums(dtype):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        for axis in range(len(shape)):
            x = rng.random(shape, np.float32) if dtype == "f32" else random_bits(rng, shape, dtype)
            x, y = broadcast_view(rng, x), blank(rng, shape, x.dtype)
            assert_writes(create("running_sum", x, y, axis), y, x.cumsum(axis), src=x)


def test_pairs_of_i32_are_64_bits():
    values = EDGES.reshape(5, 2)
    x, y = pairs(values), pairs(np.zeros_like(values))
    create("integers", operation("MUL"), x, x, y).execute(src=x, src1=x, dst=y)
    assert (joined(y) == values * values).all()
    create("running_sum", x, y, 1).execute(src=x, dst=y)
    assert (joined(y) == values.cumsum(1)).all()
    for expected in (np.int32(values.clip(-(2**31), 2**31 - 1)), np.float32(values)):
        narrow = np.zeros_like(expected)
        create("cast", x, narrow).execute(src=x, dst=narrow)
        assert (narrow == expected).all()
        create("cast", narrow, y).execute(src=narrow, dst=y)
        assert (joined(y) == whole_parts(narrow, np.int64)).all()
    one, twice = x[3, 1], np.zeros(2, np.int32)  # a number with no axes
    create("integers", operation("ADD"), one, one, twice).execute(src=one, src1=one, dst=twice)
    assert joined(twice) == 2**54 + 2


@pytest.mark.parametrize("dtype", ["u8", "f16", "f32", "i64"])
def test_selections(dtype):
    rng = np.random.default_rng(0)
    for shape in [*SHAPES, (2,) * 12]:
        condition = broadcast_view(rng, rng.choice(np.uint8([0, 0, 1, 128]), shape))
        a, b = (broadcast_view(rng, random_bits(rng, shape, dtype)) for _ in "ab")
        y = blank(rng, shape, a.dtype)
        select = create("select", condition, a, b, y)
        assert_writes(select, y, np.where(condition, a, b), src=condition, src1=a, src2=b)


@pytest.mark.parametrize("count", [0, 1, 1000])
@pytest.mark.parametrize(
    "given", [np.float32([0.3, 0.1]), np.int32([-5, 2**30 + 1]), np.int64([2**53 + 1, -(2**61)])]
)
def test_ranges(given, count):
    start, step = given.astype(np.float64 if given.dtype == np.float32 else np.int64)
    expected = (start + np.arange(count) * step).astype(given.dtype)
    for stride in (1, 3):
        y = np.full(count * stride, GAP, given.dtype)[::stride]
        assert_writes(create("range", y), y, expected, src=given[:1], src1=given[1:])


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", ["u8", "f16", "f32", "i64"])
def test_lookups(dtype, index_dtype):
    rng = np.random.default_rng(0)
    for turn in range(60):
        shape = SHAPES[turn % len(SHAPES)]
        followed = np.flatnonzero(rng.random(len(shape)) < 0.6)[-3:].tolist()
        follows = [-1] * int(rng.integers(not followed, 3)) + followed
        follows = rng.permutation(follows).tolist() if turn % 3 == 0 else follows
        table = random_bits(rng, [3 if axis < 0 else shape[axis] for axis in follows], dtype)
        listed = random_bits(rng, shape, dtype)
        indices = rng.integers(-3, 3, (*shape, follows.count(-1)), index_dtype)
        if turn % 2:  # dense, with runs that share their indices
            indices = np.broadcast_to(indices[..., :1, :], indices.shape)
        else:
            table, listed = random_view(rng, table), random_view(rng, listed)
            indices = broadcast_view(rng, indices)
        picks, grid = iter(np.moveaxis(indices, -1, 0)), np.indices(shape)
        places = tuple(next(picks) if axis < 0 else grid[axis] for axis in follows)

        expected = table.copy()
        expected[tuple(place.ravel() for place in places)] = listed.ravel()
        scatter = create("lookup", listed, indices, table, follows, 1)
        scatter.execute(src=listed, src1=indices, dst=table)
        assert table.tobytes() == expected.tobytes(), turn
        gather = create("lookup", table, indices, listed, follows, 0)
        listed[...] = 0
        gather.execute(src=table, src1=indices, dst=listed)
        assert listed.tobytes() == table[places].tobytes(), turn


@pytest.mark.parametrize("bad", [4, -5, 2**32, 2**63 - 1, -(2**63)])
def test_a_bad_index_is_named_and_nothing_is_written(bad):
    table, indices, y = np.arange(1, 5), np.int64([[0], [-4], [bad]]), np.zeros(3, np.int64)
    with pytest.raises(InvalidArgument, match=f"index {bad} is out of range for 4"):
        create("lookup", table, indices, y, [-1], 0).execute(src=table, src1=indices, dst=y)
    assert not y.any()


def test_an_empty_list_needs_no_table():
    none, indices = np.zeros(0, np.int64), np.zeros((0, 1), np.int64)
    create("lookup", none, indices, none, [-1], 0).execute(src=none, src1=indices, dst=none.copy())
    one, index = np.zeros(1, np.int64), np.zeros((1, 1), np.int64)
    with pytest.raises(InvalidArgument, match="index 0 is out of range for 0"):
        create("lookup", none, index, one, [-1], 0).execute(src=none, src1=index, dst=one)


F32, I32, I64, U8, F16 = (
    MemoryDesc((4, 3), name, "ab") for name in ("f32", "i32", "i64", "u8", "f16")
)
OTHER = MemoryDesc((4, 1), "i64", "ab")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("cast", F32, F32), "not from f32 to f32"),
        (("cast", F16, I64), "not from f16 to i64"),
        (("cast", I32, OTHER), "same dims"),
        (("cast", ffi.NULL, I64), "src needs a descriptor"),
        (("cast", I32, MemoryDesc((4, 3), "i64", "aB2b")), "dst needs.*no blocks"),
        (("integers", 15, I64, I64, I64), "15 is not"),
        (("integers", operation("ADD"), I32, I32, I32), "must be i64 and dst i64"),
        (("integers", operation("LESS"), I64, I64, I64), "must be i64 and dst u8"),
        (("integers", operation("ADD"), I64, OTHER, I64), "same dims"),
        (("running_sum", I32, I32, 0), "f32 or i64, not i32"),
        (("running_sum", I64, F32, 0), "same dims and dtype"),
        (("running_sum", I64, I64, 2), "no axis 2"),
        (("select", I32, F32, F32, F32), "must be u8"),
        (("select", U8, F32, I32, F32), "one dtype"),
        (("select", U8, I64, OTHER, I64), "same dims"),
        (("range", I64), "one axis"),
        (("range", MemoryDesc((4,), "u8", "a")), "f32, i32 or i64"),
        (("range", MemoryDesc.from_strides((4,), (0,), "i64")), "overlap"),
        (("lookup", F32, MemoryDesc((4, 3, 1), "f32", "abc"), F32, [0, -1], 0), "i32 or i64"),
        (("lookup", F32, MemoryDesc((4, 3, 1), "i64", "abc"), F32, [-1, -1], 0), "needs 2 indices"),
        (("lookup", F32, MemoryDesc((4, 3, 1), "i64", "abc"), F32, [-1, 0], 0), "cannot follow"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InvalidArgument, match=message):
        create(*call)

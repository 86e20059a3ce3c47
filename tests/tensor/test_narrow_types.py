"""Descriptors, Memory, reorder and pack in 8 and 16 bits."""

import itertools
import pickle

import numpy as np
import pytest

import drupe
from drupe.descriptor import NUMPY_DTYPES
from support.back_ends import environment

NARROW = ("bf16", "f16", "i8", "u8")
FLOATS = ("f32", "bf16", "f16")
TAGS = ("nchw", "nhwc", "nChw8c", "Abcd16a", "AcdB8a4b", "dcba")


def counting(shape, dtype):
    return np.random.default_rng(0).integers(0, 127, shape).astype(NUMPY_DTYPES[dtype])


@pytest.mark.parametrize(
    ("source", "target"), [("u8", "u8"), ("i8", "i8"), *itertools.product(FLOATS, FLOATS)]
)
def test_reorder_between_layouts(isa, source, target):
    for shape in ((2, 35, 9, 11), (17, 68, 1, 1), (1, 3, 70, 5), (1, 1, 1, 1)):
        values = counting(shape, source)
        for first, second in itertools.product(TAGS, TAGS):
            given = drupe.reorder(values, drupe.MemoryDesc(shape, source, first))
            result = drupe.reorder(given, drupe.MemoryDesc(shape, target, second))
            assert result.numpy().dtype == NUMPY_DTYPES[target]
            assert np.array_equal(result.numpy(), values)
            assert result.data.astype(float).sum() == values.astype(float).sum()


@pytest.mark.parametrize("dtype", ["i8", "bf16"])
@pytest.mark.parametrize("packed", ["BA8b2a", "BA16b2a", "BA8b4a", "BA16b4a"])
def test_matrices_are_packed_from_either_order(dtype, packed):
    values = counting((44, 37), dtype)
    for given in (values, np.asfortranarray(values)):
        result = drupe.reorder(given, drupe.MemoryDesc(values.shape, dtype, packed))
        assert np.array_equal(result.numpy(), values)


@pytest.mark.parametrize("half", ["bf16", "f16"])
def test_every_half_widens_and_every_tie_rounds_to_even(isa, half):
    halves = np.arange(1 << 16, dtype=np.uint16).view(NUMPY_DTYPES[half])
    wide = drupe.reorder(halves, np.empty(halves.shape, np.float32)).numpy()
    with np.errstate(all="ignore"):
        assert np.array_equal(wide, halves.astype(np.float32), equal_nan=True)
        ties = np.append(wide[:-1] / 2 + wide[1:] / 2, np.float32([65520, 1e30, 2**-25]))
        odd_nans = np.uint32([0x7F800001, 0xFFFFFFFF]).view(np.float32)
        beside = [np.nextafter(ties, np.float32(way)) for way in (-np.inf, np.inf)]
        values = np.concatenate([odd_nans, wide, ties, *beside])
        expected = values.astype(halves.dtype).astype(np.float32)
        rounded = drupe.reorder(values, drupe.MemoryDesc(values.shape, half, "a")).numpy()
        assert np.array_equal(rounded.astype(np.float32), expected, equal_nan=True)


@pytest.mark.parametrize("dtype", NARROW)
def test_views_pickles_and_packs(dtype):
    view = counting((6, 11), dtype)[1::2, 3:]
    memory = drupe.Memory.from_numpy(view)
    assert memory.desc == drupe.MemoryDesc.from_strides((3, 8), (22, 1), dtype)
    assert np.shares_memory(memory.numpy(), view)
    assert np.array_equal(pickle.loads(pickle.dumps(memory)).numpy(), view)
    packed = drupe.pack(view, [1], [3], padding_value=7)
    assert packed.dtype == view.dtype and (packed[:, 2, 2] == 7).all()
    assert np.array_equal(drupe.unpack(packed, view.shape, [1], [3]), view)


def test_overlap_is_judged_in_bytes():
    words = np.zeros((4, 4), np.float32)
    halves = words.view(np.float16)
    drupe.reorder(words[:, :2], halves[:, 4:6])
    with pytest.raises(drupe.InvalidArgument, match="overlap"):
        drupe.reorder(words[:, :2], halves[:, 3:5])


def test_integers_are_not_converted():
    with pytest.raises(drupe.InvalidArgument, match="same dtype"):
        drupe.reorder(np.zeros(3, np.float32), np.zeros(3, np.uint8))


def test_bf16_tensors_are_shared_both_ways():
    torch = pytest.importorskip("torch")
    tensor = torch.arange(12, dtype=torch.bfloat16).reshape(3, 4).T
    memory = drupe.Memory.from_numpy(tensor)
    assert np.array_equal(memory.numpy().astype(np.float32), tensor.float().numpy())
    back = torch.from_dlpack(memory)
    assert back.dtype == torch.bfloat16 and back.data_ptr() == tensor.data_ptr()


def test_features_can_be_turned_off():
    with environment(DRUPE_ISA="portable", DRUPE_TEST_FEATURES="vnni,bf16", DRUPE_DISABLE="VNNI"):
        assert drupe.features() == {"bf16"}
    with environment(DRUPE_DISABLE="vnni, bf16"):
        assert drupe.features() == set()
    with pytest.raises(drupe.InvalidArgument, match="DRUPE_DISABLE has 'amx'"):
        environment(DRUPE_DISABLE="amx").__enter__()

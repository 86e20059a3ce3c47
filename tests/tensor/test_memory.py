"""Memory: allocation, views, and the arrays that may stand for one."""

import copy
import gc
import pickle
import subprocess
import sys

import numpy as np
import pytest

import drupe
from drupe import InvalidArgument, Memory, MemoryDesc


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


class Exporter:
    """Offers an array through DLPack alone."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_new_memory_is_zero_and_aligned():
    for channels in range(1, 20):
        memory = Memory(MemoryDesc((1, channels, 2, 3), "i32", "nChw8c"))
        assert memory.data.ctypes.data % 64 == 0
        assert (memory.data.dtype, memory.data.shape) == (np.int32, (memory.desc.size // 4,))
        assert not memory.data.any()
        memory.data[:] = -1


def test_numpy_is_a_view_unless_blocked():
    x = numbers(2, 5, 3, 4)
    for tag, shared in (("nhwc", True), ("nChw8c", False)):
        memory = drupe.reorder(x, MemoryDesc(x.shape, format=tag))
        assert np.array_equal(memory.numpy(), x)
        assert np.array_equal(np.asarray(memory), x)
        assert np.shares_memory(memory.numpy(), memory.data) == shared
        assert not np.shares_memory(np.array(memory), memory.data)


@pytest.mark.parametrize("wrap", [lambda array: array, Exporter])
def test_an_array_is_shared_with_its_strides(wrap):
    whole = numbers(4, 6)
    memory = Memory.from_numpy(wrap(whole[1:, 1::2].T))
    assert memory.desc == MemoryDesc.from_strides((3, 3), (2, 6))
    assert memory.data.tolist() == list(range(7, 24))
    if wrap is Exporter and np.lib.NumpyVersion(np.__version__) < "2.1.0":
        return  # its exports cannot say that they are writable
    memory.numpy()[2, 0] = -1
    memory.data[0] = -2
    assert (whole[1, 5], whole[1, 1]) == (-1, -2)


def test_dlpack_shares_both_ways():
    memory = Memory(MemoryDesc((2, 3), format="ba"))
    shared = np.from_dlpack(memory)
    memory.data[2] = 5
    assert shared.tolist() == [[0, 5, 0], [0, 0, 0]]
    with pytest.raises(BufferError, match="reorder"):
        np.from_dlpack(Memory(MemoryDesc((2, 3), format="aB2b")))


def test_a_pytorch_tensor_can_be_an_output():
    tensor = pytest.importorskip("torch").zeros(3, 2).T
    drupe.reorder(numbers(2, 3), tensor)
    assert tensor.tolist() == numbers(2, 3).tolist()


def test_views_keep_the_storage_alive():
    view = Memory.from_numpy(numbers(300, 300)[::2]).numpy()
    gc.collect()
    np.full((300, 300), -1, np.float32)
    assert np.array_equal(view, numbers(300, 300)[::2])


def test_read_only_arrays_are_inputs_and_stay_read_only():
    x = np.broadcast_to(numbers(3), (2, 3))
    assert drupe.reorder(x, MemoryDesc((2, 3), format="ab")).data.tolist() == [0, 1, 2, 0, 1, 2]
    for array in (x, np.frombuffer(bytes(8), np.float32)):
        memory = Memory.from_numpy(array)
        assert not memory.data.flags.writeable
        assert not memory.numpy().flags.writeable


def test_an_axis_of_size_one_may_run_backwards():
    assert Memory.from_numpy(numbers(1, 3)[::-1]).desc == MemoryDesc((1, 3), format="ab")


def test_a_buffer_of_the_callers():
    buffer = numbers(8)
    memory = Memory(MemoryDesc((2, 3), format="aB4b"), buffer)
    assert memory.numpy().tolist() == [[0, 1, 2], [4, 5, 6]]
    assert np.shares_memory(memory.data, buffer)
    for bad in (buffer[:7], numbers(16)[::2], buffer.view(np.int32)):
        with pytest.raises(InvalidArgument, match="buffer"):
            Memory(memory.desc, bad)


def test_copies_have_their_own_storage():
    memory = drupe.reorder(numbers(2, 3), MemoryDesc((2, 3), format="aB4b"))
    for other in (copy.deepcopy(memory), pickle.loads(pickle.dumps(memory))):
        assert other.desc == memory.desc
        assert np.array_equal(other.data, memory.data)
        assert not np.shares_memory(other.data, memory.data)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(3), r"float64.*astype\(np.float32\)"),
        (np.zeros(3, np.int16), r"int16.*astype\(np.int32\)"),
        (np.zeros(3, ">f4"), r"byte order.*astype\(np.float32\)"),
        (np.zeros(3, object), "dtype object"),
        (numbers(3)[::-1], "negative stride.*ascontiguousarray"),
        (np.zeros(13, np.uint8)[1:].view(np.float32), "not aligned"),
        (np.zeros(3, "f4,u1")["f0"], "not aligned"),
        (np.zeros((), np.float32), "0 axes"),
        (np.zeros((1,) * 13, np.float32), "13 axes"),
        (np.broadcast_to(np.float32(0), (2**50,)), r"2\^40"),
        (Exporter(np.zeros(3, ">f4")), "DLPack"),
        ([1.0, 2.0], "not list"),
        (None, "not NoneType"),
    ],
)
def test_bad_arrays(array, message):
    with pytest.raises(InvalidArgument, match=f"^src .*{message}"):
        drupe.reorder(array, MemoryDesc((3,), format="x"))


@pytest.mark.parametrize(("md", "message"), [(MemoryDesc((3,)), "'any'"), ((3,), "MemoryDesc")])
def test_bad_descriptors(md, message):
    with pytest.raises(InvalidArgument, match=message):
        Memory(md)


def test_a_failed_allocation_is_a_memory_error():
    program = """
import resource, drupe
resource.setrlimit(resource.RLIMIT_AS, (2**36, 2**36))
drupe.Memory(drupe.MemoryDesc((2**35,), format="x"))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f"MemoryError: no memory for the {2**37} bytes" in done.stderr


def test_data_takes_augmented_assignment():
    array = np.ones(3, np.float32)
    memory = Memory.from_numpy(array)
    memory.data -= np.float32([1, 2, 3])
    assert array.tolist() == [0, -1, -2]

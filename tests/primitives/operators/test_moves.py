"""Pad and gather, against NumPy."""

import numpy as np
import pytest

from drupe import Gather, InvalidArgument, MemoryDesc, Pad
from support.views import (
    COMPUTED,
    assert_same_on_any_threads,
    integers,
    md_of,
    random_dims,
    random_view,
    run_into_view,
    seeds,
)


def random_tensor(rng, most):
    dtype = str(rng.choice(["f32", "f32", *COMPUTED]))
    return random_view(rng, integers(rng, random_dims(rng, rng.integers(1, 5), most), dtype)), dtype


def test_random_pads(isa):
    for seed in seeds(isa, 60):
        rng = np.random.default_rng(seed)
        (x, dtype), mode = (
            random_tensor(rng, 4000),
            ("constant", "reflect", "edge", "wrap")[seed % 4],
        )
        choices = [0, 0, 0, 1, 2, -1, 5] + [40] * (x.ndim < 3)
        padding = np.maximum(rng.choice(choices, (x.ndim, 2)), [[-(n > 2)] for n in x.shape])
        crops = np.maximum(-padding, 0)
        kept = x[tuple(slice(a, n - b) for (a, b), n in zip(crops, x.shape, strict=True))]
        value = {"constant_values": 3} if mode == "constant" else {}
        expected = np.pad(np.float32(kept), np.maximum(padding, 0), mode, **value)
        options = {"padding": padding, "mode": mode, "value": 3}
        got = run_into_view(rng, Pad, expected.shape, dtype, options, src=x)
        np.testing.assert_array_equal(np.float32(got), expected, f"seed {seed}")


def test_random_gathers(isa):
    for seed in seeds(isa, 60):
        rng = np.random.default_rng(seed)
        x, dtype = random_tensor(rng, 2000)
        axis = int(rng.integers(-x.ndim, x.ndim))
        size, dims = x.shape[axis], random_dims(rng, rng.integers(1, 3), 70)
        indices = random_view(rng, rng.integers(-size, size, dims, np.int32))
        expected, options = x.take(indices, axis), {"indices_md": md_of(indices), "axis": axis}
        got = run_into_view(rng, Gather, expected.shape, dtype, options, src=x, indices=indices)
        np.testing.assert_array_equal(np.float32(got), np.float32(expected), f"seed {seed}")


def test_large_integers_on_any_threads(isa):
    rng = np.random.default_rng(0)
    x, value = rng.integers(-(2**31), 2**31, (30, 9001), np.int32), 2**31 - 3
    got = assert_same_on_any_threads(Pad(md_of(x), [1, (0, 7)], value=value), src=x)
    np.testing.assert_array_equal(got, np.pad(x, [(1, 1), (0, 7)], constant_values=value))
    indices = rng.integers(0, 30, 40, np.int32)
    got = assert_same_on_any_threads(Gather(md_of(x), md_of(indices)), src=x, indices=indices)
    np.testing.assert_array_equal(got, x[indices])


@pytest.mark.parametrize("bad", [4, -5, -(2**31)])
def test_a_bad_index_is_named_and_nothing_is_written(bad):
    x, indices, dst = (
        np.ones((4, 9), np.float32),
        np.int32([0, 3, bad]),
        np.zeros((3, 9), np.float32),
    )
    with pytest.raises(InvalidArgument, match=f"indices holds {bad}.*axis 0 of src has size 4"):
        Gather(md_of(x), md_of(indices)).execute(src=x, indices=indices, dst=dst)
    assert not dst.any()


def test_empty_tensors():
    x, none = np.zeros((2, 0), np.float32), np.zeros(0, np.int32)
    assert Pad(md_of(x), [0, 1], value=5).execute(src=x)["dst"].numpy().tolist() == [[5, 5]] * 2
    assert Pad(md_of(x), [1, 0], "edge").execute(src=x)["dst"].numpy().shape == (4, 0)
    assert Gather(md_of(x), md_of(none)).execute(src=x, indices=none)["dst"].numpy().shape == (0, 0)


MD = MemoryDesc((2, 3))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Pad(MD, [1]), "each of src's 2 axes"),
        (lambda: Pad(MD, [0, (-2, -2)]), r"padding\[1\] crops more"),
        (lambda: Pad(MD, [0, 2**50]), r"padding\[1\] is too large"),
        (lambda: Pad(MD, [(-2, 1), 0], "edge"), "nothing to repeat"),
        (lambda: Pad(MD, [0, 0], "mirror"), "no mode 'mirror'"),
        (lambda: Pad(MD, [0, 0], dst_md=MemoryDesc((2, 3), "u8")), "dst is u8"),
        (lambda: Gather(MD, MemoryDesc((2,))), "indices: expected i32"),
        (lambda: Gather(MD, MemoryDesc((2,), "i32"), 2), "axis 2 is out of range"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(InvalidArgument, match=message):
        make()

"""Fourier transforms and running sums against NumPy, and random numbers."""

import itertools
import math

import numpy as np
import pytest

from drupe import DFT, STFT, CumSum, InvalidArgument, MemoryDesc, Random, Unsupported
from support.views import assert_same_on_any_threads, md_of, random_dims, random_view, run_into_view


def joined(x):
    return np.float64(x[..., 0]) + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def assert_close(got, expected, case=""):
    assert got.shape[:-1] == expected.shape, case
    assert np.linalg.norm(joined(got) - expected) <= 1e-6 * np.linalg.norm(expected), case


@pytest.mark.parametrize("parts, inverse, onesided", [*itertools.product((1, 2), (0, 1), (0, 1))])
def test_transforms_of_each_length(parts, inverse, onesided):
    rng = np.random.default_rng(parts + 2 * inverse + 4 * onesided)
    for n in (*range(1, 80), 121, 400, 961, 1024, 2310, 4099, 10006):
        dims = [*random_dims(rng, rng.integers(0, 3), 40 if n < 500 else 5)]
        axis = int(rng.integers(len(dims) + 1))
        dims.insert(axis, max(1, n + rng.choice([0, 0, -n // 3, 3])))
        x = random_view(rng, rng.standard_normal((*dims, parts), np.float32))
        transform = (np.fft.irfft if onesided else np.fft.ifft) if inverse else np.fft.fft
        expected = transform(joined(x), n, axis)
        if onesided and not inverse:
            expected = expected.take(range(n // 2 + 1), axis)
        options = {"axis": axis, "length": n, "inverse": bool(inverse), "onesided": bool(onesided)}
        dims = (*expected.shape, 1 if inverse and onesided else 2)
        assert_close(run_into_view(rng, DFT, dims, "f32", options, src=x), expected, n)


def test_a_long_prime_length_goes_there_and_back():
    x = np.random.default_rng(0).standard_normal((200_003, 2), np.float32)
    there = DFT(md_of(x)).execute(src=x)["dst"].numpy()
    assert_close(there, np.fft.fft(joined(x)))
    assert_close(DFT(md_of(x), inverse=True).execute(src=there)["dst"].numpy(), joined(x))


def test_short_transforms():
    rng = np.random.default_rng(0)
    for length, parts, onesided in itertools.product((1, 7, 20, 74), ((), (1,), (2,)), (0, 1)):
        x = random_view(rng, rng.standard_normal((2, 200, *parts), np.float32))
        hop, window = int(rng.choice([1, 5, 90, 2**62])), rng.random(length, np.float32)
        frames = np.lib.stride_tricks.sliding_window_view(joined(x) if parts else x, length, 1)
        given = {"weights": window} if rng.integers(3) else {}
        expected = np.fft.fft(frames[:, ::hop] * np.float64(window if given else 1))
        expected = expected[..., : length // 2 + 1] if onesided else expected
        options = {"length": length, "hop": hop, "window": bool(given), "onesided": bool(onesided)}
        got = run_into_view(rng, STFT, (*expected.shape, 2), "f32", options, src=x, **given)
        assert_close(got, expected, options)
        if parts != (2,):
            assert not got[:, :, [0, length // 2 * (1 - length % 2)], 1].any()


def test_frames_do_not_depend_on_threads_or_on_each_other():
    x = np.random.default_rng(0).standard_normal((1, 40_000), np.float32)
    stft = STFT(md_of(x), 400, 400)
    clean = assert_same_on_any_threads(stft, src=x)
    x[0, 500] = np.nan
    spoilt = stft.execute(src=x)["dst"].numpy()
    assert np.isnan(spoilt[0, 1, :, 0]).all()
    np.testing.assert_array_equal(np.delete(spoilt, 1, 1), np.delete(clean, 1, 1))


def test_empty_signals():
    x = np.zeros((2, 0, 1), np.float32)
    assert not DFT(md_of(x), length=4).execute(src=x)["dst"].numpy().any()
    x = np.zeros((0, 9), np.float32)
    assert STFT(md_of(x), 4, 2).execute(src=x)["dst"].numpy().shape == (0, 3, 3, 2)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_running_sums(dtype):
    rng = np.random.default_rng(0)
    for _, exclusive, reverse in itertools.product(range(6), (False, True), (False, True)):
        x = random_view(
            rng, rng.integers(-9, 9, random_dims(rng, rng.integers(1, 4))).astype(dtype)
        )
        axis = int(rng.integers(-x.ndim, x.ndim))
        sums = np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
        got = CumSum(md_of(x), axis, exclusive=exclusive, reverse=reverse).execute(src=x)["dst"]
        np.testing.assert_array_equal(got.numpy(), sums - x * exclusive)


def drawn(primitive, **args):
    return primitive.execute(**args)["dst"].numpy()


def test_uniform_numbers_are_philox():
    """The generator's authors give these words for a key and a counter of zeros."""
    words = np.uint32([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    assert (drawn(Random(MemoryDesc((4,)), "uniform", seed=0)) * 2**24 == words >> 8).all()


def test_distributions(isa):
    count = 100_001
    normal = np.vectorize(lambda x: math.erfc((3 - x) / 2 / 2**0.5) / 2)
    for kind, alpha, beta, share in (
        ("uniform", -1, 3, lambda x: (x + 1) / 4),
        ("normal", 3, 2, normal),
    ):
        x = drawn(Random(MemoryDesc((count,)), kind, alpha, beta, seed=5))
        assert abs(share(np.sort(x)[::100]) - np.arange(0, count, 100) / count).max() < 0.006
        for lag in (1, 2, 4, 512, 1024):
            assert abs(np.corrcoef(x[lag:], x[:-lag])[0, 1]) < 0.015
    assert drawn(Random(MemoryDesc((99,)), "uniform", 2**24, 2**24 + 2)).max() < 2**24 + 2


def test_draws_follow_from_the_seed_and_their_count():
    md = MemoryDesc((300, 301))
    seeded, unseeded = Random(md, "normal", seed=7), Random(md, "normal")
    first, second = drawn(seeded), drawn(seeded)
    others = drawn(Random(md, "normal", seed=8)), drawn(unseeded), drawn(unseeded)
    assert len({each[0, :4].tobytes() for each in (first, second, *others)}) == 5
    state = np.array([7, 1])
    np.testing.assert_array_equal(drawn(unseeded, state=state), second)
    assert state.tolist() == [7, 2]
    np.testing.assert_array_equal(drawn(Random(MemoryDesc((5,)), "normal", seed=7)), first[0, :5])


def test_draws_do_not_depend_on_threads():
    class Restarted:
        def execute(self):
            return Random(MemoryDesc((300, 301)), "normal", seed=7).execute()

    assert_same_on_any_threads(Restarted())


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: DFT(MemoryDesc((8, 3))), "last axis has size 3"),
        (lambda: DFT(MemoryDesc((8, 2)), -1), "the axis is src's last"),
        (lambda: DFT(MemoryDesc((8, 2)), 2), "axis 2 is out of range"),
        (lambda: DFT(MemoryDesc((8, 2)), length=0), "the length is 0"),
        (lambda: DFT(MemoryDesc((8, 2)), length=2**40), r"from 1 to 2\^26"),
        (lambda: DFT(MemoryDesc((1, 2)), inverse=True, onesided=True), "the length is 0"),
        (lambda: DFT(MemoryDesc((8, 2)), dst_md=MemoryDesc((5, 2))), "the result has"),
        (lambda: DFT(MemoryDesc((8, 2), "f16")), "src must be f32, not f16"),
        (lambda: STFT(MemoryDesc((8,)), 4, 1), "src has 1 dims"),
        (lambda: STFT(MemoryDesc((1, 8)), 9, 1), "from 1 to the 8 samples"),
        (lambda: STFT(MemoryDesc((1, 8)), 4, 0), "hop is 0"),
        (lambda: CumSum(MemoryDesc((8, 2), "i32")), "f32 or i64, not i32"),
        (lambda: CumSum(MemoryDesc((8,)), 1), "axis 1 is out of range"),
        (lambda: Random(MemoryDesc((8,), "f16"), "normal"), "dense, row-major f32"),
        (lambda: Random(MemoryDesc((8,)), "poisson"), "poisson"),
        (lambda: Random(MemoryDesc((8,)), "normal", math.inf), "finite"),
        (lambda: Random(MemoryDesc((8,)), "normal", seed=2**70), "seed"),
    ],
)
def test_refusals(make, message):
    with pytest.raises((InvalidArgument, Unsupported), match=message):
        make()

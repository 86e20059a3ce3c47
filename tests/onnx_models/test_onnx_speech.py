"""What voices and listeners need of a model: random numbers, and spectra of any length."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import drupe
from support.onnx_support import assert_same, model, noise, onnxruntime_session, single


def loaded(made):
    return drupe.load(made.SerializeToString())


def two_draws(attributes="", dtype="float"):
    text = f"""({dtype}[n] x) => ({dtype}[n] y, {dtype}[n] z) {{
        y = RandomNormalLike{attributes}(x)  z = RandomNormalLike{attributes}(x)
    }}"""
    return loaded(model(text))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("dtype, name", [(np.float32, "float"), (np.float64, "double")])
def test_no_two_unseeded_draws_are_the_same(dtype, name):
    drawing, x = two_draws(dtype=name), np.zeros(4, dtype)
    assert bool(drawing.fallbacks({"x": x})) == (name == "double")
    draws = [*drawing(x), *two_draws(dtype=name)(x)]
    for _ in range(2):
        reader, writer = os.pipe()
        if not (child := os.fork()):
            os._exit(not os.write(writer, drawing(x)[0].tobytes()))
        os.close(writer)
        draws.append(np.frombuffer(os.read(reader, x.nbytes), dtype))
        os.close(reader), os.waitpid(child, 0)
    with ThreadPoolExecutor(4) as pool:
        draws += [y for y, _ in pool.map(drawing, [x] * 40)]
    assert len(np.unique(draws, axis=0)) == 46


def test_concurrent_calls_share_a_seeded_stream():
    x, in_turn = np.zeros(4, np.float32), two_draws("<seed = 3.0>")
    with ThreadPoolExecutor(4) as pool:
        draws = [y.tobytes() for y, _ in pool.map(two_draws("<seed = 3.0>"), [x] * 40)]
    assert len(set(draws)) == 40 and set(draws) == {in_turn(x)[0].tobytes() for _ in draws}


def test_each_turn_of_a_loop_draws_anew():
    text = """(int64 n) => (float[n,3] all) {
        all = Loop(n, "") <body = turn (int64 i, bool go) => (bool again, float[3] row) {
            again = Identity(go)  row = RandomUniform<shape = [3], seed = 1.0>()
        }>
    }"""
    first, second = (loaded(model(text)) for _ in range(2))
    rows = first(np.int64(5))
    assert len(np.unique(rows)) == 15
    assert_same(np.concatenate([second(np.int64(n)) for n in (2, 3)]), rows, 0, 0)
    assert not first.fallbacks({"n": np.int64(5)})


@pytest.mark.parametrize("op", ["Bernoulli", "Multinomial", "RandomUniformLike"])
def test_random_operators_are_in_the_library(op):
    made, feeds = single(op, [np.float32([[0, 1]])])
    assert not loaded(made).fallbacks(feeds)


def test_dropout_in_training():
    made, feeds = single("Dropout", [noise(4000), np.float32(0.25), np.array(True)], outputs=2)
    y, kept = loaded(made)(feeds["x0"])
    assert abs(kept.mean() - 0.75) < 0.05 and not loaded(made).fallbacks(feeds)
    assert_same(y, feeds["x0"] * kept / np.float32(0.75))


def test_a_spectrogram_of_any_length():
    """As PyTorch exports it: the signal has no axis of parts."""
    text = """(float[b,n] x) => (float[] y, float[] frames) {
        s = STFT(x, hop, window, length)  y = Transpose<perm = [0, 2, 1, 3]>(s)
        sizes = Shape(y)  frames = Cast<to = 1>(sizes)
    }"""
    made = model(text, hop=np.int64(5), window=noise(20), length=np.int64(20))
    spectrogram, peer = loaded(made), onnxruntime_session(made)
    for shape in (1, 20), (2, 64), (1, 65), (3, 333):
        feeds = {"x": noise(*shape)}
        assert_same([*spectrogram(feeds["x"])], peer.run(None, feeds), atol=1e-4)
        assert not spectrogram.fallbacks(feeds)
    with pytest.raises(drupe.InvalidArgument, match="no whole frame of 20 samples"):
        spectrogram(noise(1, 19))


def test_a_transform_as_long_as_its_input():
    text = """(float[1,n,1] x) => (float[] y) {
        bins = DFT<onesided = 1>(x)  y = DFT<onesided = 1, inverse = 1>(bins)
    }"""
    there_and_back = loaded(model(text))
    for n in 2, 30, 74, 1000:
        assert_same(there_and_back(noise(1, n, 1)), noise(1, n, 1))
    assert len(there_and_back.engine.executable.programs) <= 2


def test_the_phase_of_an_empty_bin_is_atan2s():
    """Spelled as PyTorch exports it. A constant signal's bins are real, or exactly 0."""
    text = """(float[1,n] x) => (float[] phase) {
        s = STFT(x, four, "", four)
        re = Gather<axis = 3>(s, first)  im = Gather<axis = 3>(s, second)
        ratio = Div(im, re)  angle = Atan(ratio)  up = Add(angle, pi)  down = Sub(angle, pi)
        above = Greater(im, zero)  left = Less(re, zero)
        turned = Where(above, up, down)  phase = Where(left, turned, angle)
    }"""
    numbers = {"four": 4, "first": 0, "second": 1, "zero": np.float32(0), "pi": np.float32(np.pi)}
    x = np.float32([[0, 0, 0, 0, -1, -1, -1, -1, 1, 3, -2, 0.5]])
    spectrum = np.fft.rfft(x.reshape(1, 3, 4)) + 0.0j
    assert_same(loaded(model(text, **numbers))(x), np.float32(np.angle(spectrum)))


@pytest.mark.parametrize("op, function", [("ReduceMax", np.max), ("ReduceMin", np.min)])
def test_extremes_of_integers_are_exact(op, function):
    x = 2**60 + np.random.default_rng(0).integers(-9, 9, (3, 20, 5))
    made, feeds = single(op, [x], axes=[0, 2], keepdims=0)
    assert_same(loaded(made)(x), function(x, (0, 2)))
    assert "running_sum" in loaded(made).explain(feeds)

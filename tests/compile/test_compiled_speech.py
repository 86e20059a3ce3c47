"""The example that speaks, on a stand-in for Piper: each phoneme lasts as long as its id says."""

import json
import subprocess
import sys
import wave

import numpy as np
import onnx
import pytest
from compiled_models import make

import drupe
from drupe.cli import main
from support.onnx_support import assert_same, model
from support.programs import ROOT, run

IDS = {"_": 0, "^": 1, "$": 2, " ": 3, ".": 10, "a": 20, "\u0259": 30}


def voice():
    return model(
        """(int64[b,n] input, int64[b] input_lengths, float[3] scales) => (float[1,1,1,t] sound) {
            durations = ReduceSum<keepdims = 0>(input, one)
            longest = ReduceMax(durations)
            silence = ConstantOfShape(longest)
            noise = RandomNormalLike(silence)
            loudness = Gather(scales, zero)
            hiss = Mul(noise, loudness)
            sound = Unsqueeze(hiss, axes)
        }""",
        zero=np.int64([0]),
        one=np.int64([1]),
        axes=np.int64([0, 1, 2]),
    )


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("speech")
    onnx.save(voice(), out / "voice.onnx")
    settings = {
        "audio": {"sample_rate": 8000},
        "inference": {"noise_scale": 0.1, "length_scale": 1, "noise_w": 0.8},
        "phoneme_id_map": {phoneme: [number] for phoneme, number in IDS.items()},
    }
    (out / "voice.onnx.json").write_text(json.dumps(settings))
    options = f"OUT={out}", f"PYTHON={sys.executable}", "CFLAGS=-O0 -Wall"
    run("make", "-j2", "-C", ROOT / "examples/compiled_speech", *options)
    return out


def spoken(out, phonemes, *seed):
    subprocess.run([out / "speak", out / "a.wav", *seed], input=phonemes.encode(), check=True)
    with wave.open(str(out / "a.wav")) as file:
        assert (file.getframerate(), file.getnchannels()) == (8000, 1)
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32767


def test_it_speaks_any_length(out):
    ends = IDS["^"] + IDS["$"]
    assert len(spoken(out, "")) == 0
    assert len(spoken(out, "a \u0259. a\n")) == 20 + 3 + 30 + 10 + ends + 20 + ends
    sound = spoken(out, "a" * 1200)  # in three parts, as the model takes 1000 ids
    assert len(sound) == 1200 * 20 + 3 * ends and abs(sound.std() - 0.1) < 0.01


def test_only_a_seed_repeats_a_run(out):
    first = spoken(out, "a.a.", "7")
    assert_same(spoken(out, "a.a.", "7"), first, 0, 0)
    others = spoken(out, "a.a.", "8"), spoken(out, "a.a."), spoken(out, "a.a.")
    assert len({each[:33].tobytes() for each in (first, first[33:], *others)}) == 5


def test_a_compiled_model_draws_what_a_loaded_one_does(out):
    made = model(
        """(float[1,n] x) => (float[] y) {
            a = RandomNormalLike<seed = 2.0>(x)  b = RandomUniformLike<seed = 3.0>(x)
            sum = Add(a, b)  bins = STFT(sum, step, "", length)  y = Atan(bins)
        }""",
        step=np.int64(2),
        length=np.int64(6),
    )
    onnx.save(made, out / "noise.onnx")
    assert not main(["compile", str(out / "noise.onnx"), f"--out={out}/noise", "--input=x=1x6..99"])
    compiled, loaded = drupe.load(make(out / "noise")), drupe.load(out / "noise.onnx")
    for x in np.zeros((1, 7), np.float32), np.zeros((1, 50), np.float32):
        assert_same(compiled(x), loaded(x))

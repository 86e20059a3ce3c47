"""Recipes for the operators on signals and on text."""

import numpy as np

from .draw import F32, TEXT, is_integer, recipe
from .peers import like, pytorch


def _in_f32(d, inputs):
    """ONNX Runtime gives few dtypes. As an integer, a value near a whole one goes either way."""
    d.output_type("output_datatype", F32)
    d.results = like(d, inputs, types={d.form.outputs[0].variable: F32}, output_datatype=None)
    d.steps = 1
    return inputs


@recipe("BlackmanWindow HammingWindow HannWindow")
def window(d):
    periodic, size = d.option("periodic", 1, 0), d.number(2, 20)
    if not d.has("alpha"):
        return _in_f32(d, [size])
    alpha, beta = d.maybe("alpha", 0.6, 0.54), d.maybe("beta", 0.3, 0.46)
    d.steps = int(is_integer(d.output_type("output_datatype", F32)))
    d.peer = pytorch(lambda torch, _: torch.hamming_window(size, bool(periodic), alpha, beta))
    return [size]


@recipe("MelWeightMatrix", cases=8)
def mel(d):
    sizes = d.number(2, 12), d.pick(16, 31, 64), d.pick(8192, 16000)
    return _in_f32(d, [*sizes, d.pick(0, 64), d.pick(2048, 3584)])


@recipe("DFT", cases=14)
def fourier(d):
    shape = d.numbers(1, 2, 1) + d.numbers(2, 9, d.number(1, 2))
    inverse, onesided = d.option("inverse", 0, 1), d.option("onesided", 0, 1)
    parts = (2 if inverse else 1) if onesided else d.number(1, 2)
    axis = d.optional(d.pick(1, len(shape) - 1, -2))
    d.tolerance, length = 1e-4, d.optional(d.number(2, 12))
    if (
        inverse and onesided
    ):  # ONNX Runtime does not drop the bins that a short length has no use for
        along = range(len(shape) + 1)[axis or (1 if d.has("axis") else -2)]
        d.peer = pytorch(
            lambda torch, x, *_: torch.fft.irfft(torch.view_as_complex(x), length, along)[..., None]
        )
    return d.data([*shape, parts]), length, d.either("axis", axis)


@recipe("STFT", cases=10)
def short_fourier(d):
    length, parts = d.number(2, 9), 1 if d.option("onesided", 1, 0) else d.number(1, 2)
    window = d.optional(d.data([length]))
    d.tolerance = 1e-4
    signal = d.data([d.number(1, 2), d.number(10, 30), parts])
    return signal, d.number(1, 5), window, length if window is None else d.optional(length)


@recipe("StringConcat")
def joined(d):
    shape = d.shape()
    return [d.data(d.broadcastable(shape)) for _ in range(2)]


@recipe("StringSplit", cases=12)
def split(d):
    d.option("delimiter", "", ",", " ", "b,"), d.maybe("maxsplit", d.number(1, 2))
    return [d.data(d.shape(0, 2))]


@recipe("RegexFullMatch", cases=10)
def matches(d):
    d.set(pattern=d.pick("a.*", r"\w+", "(?i)ab", "[a-c ,]*", "a|b", r"\s.*\S\s", "", "^a$", "."))
    return [d.data(d.shape())]


@recipe("StringNormalizer", cases=10)
def normalised(d):
    d.option("case_change_action", "NONE", "LOWER", "UPPER"), d.flags("is_case_sensitive")
    d.maybe("stopwords", ["a", "AB"]), d.set(locale="C.UTF-8")
    return [d.data([*d.pick([], [1]), d.number(1, 6)])]


@recipe("TfIdfVectorizer", cases=14)
def grams(d):
    d.option("mode", "TF", "IDF", "TFIDF")
    least = d.number(1, 3)
    d.set(min_gram_length=least, max_gram_length=d.number(least, 3), max_skip_count=d.number(0, 2))
    pool = np.array([0, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2, 1, 1, 0])
    d.set(ngram_counts=[0, 2, 8], ngram_indexes=d.pick([*range(7)], d.rng.permutation(7).tolist()))
    d.maybe("weights", d.reals(7))
    x = d.indices(3, [*d.pick([], [2]), d.number(1, 14)], False)
    if d.dtype() == TEXT:
        d.set(pool_strings=pool.astype(str).tolist())
        return [x.astype(str)]
    d.set(pool_int64s=pool.tolist())
    return [x]

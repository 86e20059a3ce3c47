"""Short, real inputs whose shapes vary. Each function takes fetch.py's folder and yields inputs.

fetch.py keeps the first few dozen whose shapes differ, so a function may yield many more.
"""

import json
import textwrap
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import samples
from fetch import KOKORO
from huggingface_hub import hf_hub_download
from PIL import Image

Feeds = dict[str, Any]
RATE = 16000
PHRASES = """Thanks
Good morning
See you soon
Where is the station?
The kettle has just boiled.
Is the bakery open on Sundays?
My parcel arrived with a torn label.
Turn left after the second set of lights.
How do I change the address on my account?
The meeting has moved to Thursday at half past two.
We planted beans, but the slugs got to them first.
Could you send me the invoice for March once more, please?
The printer on the third floor jams whenever it is in a hurry.
Rain is expected in the west by noon, and will clear before the evening.
She tuned the old piano herself, one string at a time, over a long winter.
Add the flour slowly, stir until smooth, and leave the batter to rest for an hour.
No signal
Out of stock
Mind the wet paint.
Total due: 48.20
Trains to the coast leave from platform nine.
The battery lasts two days, unless the screen is left on.
Keep this receipt, as we cannot exchange goods without it.""".splitlines()


def texts() -> Iterator[str]:
    """Single phrases, and then runs of two, of three and so on."""
    phrases = [*PHRASES, *samples.SENTENCES]
    for length in range(1, len(phrases)):
        yield from (" ".join(phrases[n : n + length]) for n in range(len(phrases) - length + 1))


def sentences(folder: Path, repository: str = "Xenova/all-MiniLM-L6-v2") -> Iterator[Feeds]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_padding()
    for text in texts():
        ids = np.array([tokenizer.encode(text).ids])
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def questions_and_passages(folder: Path) -> Iterator[Feeds]:
    """A question beside each of two to five passages, padded to the longest."""
    from tokenizers import Tokenizer
    from transformer_exports import RERANKER

    tokenizer = Tokenizer.from_file(hf_hub_download(RERANKER, "tokenizer.json"))
    tokenizer.enable_padding()
    passages, questions = list(texts())[:100], [each for each in PHRASES if each.endswith("?")]
    random = np.random.default_rng(0)
    for question in cycle(questions):
        chosen = random.choice(passages, random.integers(2, 6)).tolist()
        pairs = tokenizer.encode_batch([(question, passage) for passage in chosen])
        fields = {"input_ids": "ids", "attention_mask": "attention_mask"}
        fields["token_type_ids"] = "type_ids"
        yield {name: np.array([getattr(p, field) for p in pairs]) for name, field in fields.items()}


def _whisper_features(audio: Any) -> Any:
    """Of 30 seconds, at 100 frames a second."""
    from transformers import WhisperFeatureExtractor

    return WhisperFeatureExtractor()(audio, sampling_rate=RATE, return_tensors="np").input_features


def spectrograms(folder: Path) -> Iterator[Feeds]:
    """From two seconds to Whisper's whole window of 30."""
    features = _whisper_features(np.resize(samples.speech(folder), 30 * RATE))
    for frames in np.geomspace(200, 3000, 33).round().astype(int):
        yield {"features": features[..., :frames]}


def transcription(folder: Path) -> Iterator[Feeds]:
    """Whisper's turns as it writes down some speech."""
    import torch
    from transformer_exports import HEARD, PAST, tensors_of, whisper

    model, cache = whisper().requires_grad_(False), None
    heard = model.model.encoder(torch.from_numpy(_whisper_features(samples.speech(folder))))
    tokens = torch.tensor([[50258, 50259, 50359, 50363]])  # transcribe English, with no times
    while True:
        turn = model(encoder_outputs=heard, decoder_input_ids=tokens, past_key_values=cache)
        tokens, cache = turn.logits[:, -1:].argmax(-1), turn.past_key_values
        given = tokens, *tensors_of(cache.self_attention_cache)
        given += (*tensors_of(cache.cross_attention_cache),)
        arrays = [tensor.contiguous().numpy() for tensor in given]
        yield dict(zip(["token", *PAST, *HEARD], arrays, strict=True))


def phonemes(folder: Path) -> Iterator[Feeds]:
    """Clauses, as a voice that starts to speak early is given them."""
    voice, quiet = samples.voice(), np.float32([0, 1, 0])  # with noise, results could not agree
    for text in texts():
        for clause in textwrap.wrap(text, 40):
            ids = np.array([voice.phonemes_to_ids(voice.phonemize(clause)[0])])
            yield {"input": ids, "input_lengths": np.array([ids.size]), "scales": quiet}


def words(folder: Path) -> Iterator[Feeds]:
    """Short phrases as Kokoro's phonemes. The style is made up, and is no real voice's."""
    file = Path(hf_hub_download(KOKORO, "tokenizer.json"))
    known = json.loads(file.read_text(encoding="utf-8"))["model"]["vocab"]
    voice, style = samples.voice(), np.random.default_rng(0).normal(0, 0.1, (1, 256))
    for text in texts():
        ids = np.array([[known[each] for each in ("$", *voice.phonemize(text)[0], "$")]])
        yield {"input_ids": ids, "style": np.float32(style), "speed": np.ones(1, np.float32)}


def text_lines(folder: Path) -> Iterator[Feeds]:
    """Lines as a narrow column breaks them, 48 pixels high."""
    for text in texts():
        for part in textwrap.wrap(text, 36):
            yield {"x": samples.planes(samples.line(part, 32))}


def labels(folder: Path) -> Iterator[Feeds]:
    """Small blocks of text, whose sides are multiples of 32."""
    for text, columns in zip(texts(), cycle((12, 30, 18, 42, 24)), strict=False):
        lines = [samples.line(part, 20) for part in textwrap.wrap(text, columns)]
        size = max(line.width for line in lines), 32 * len(lines) + 32
        label = Image.new("RGB", tuple(-(-side // 32) * 32 for side in size), "white")
        for n, line in enumerate(lines):
            label.paste(line, (0, 16 + 32 * n))
        yield {"x": samples.planes(label)}


def photographs(folder: Path) -> Iterator[Feeds]:
    """Thumbnails, whose sides are multiples of 32 from 128 to 320."""
    random = np.random.default_rng(0)
    for image in cycle(samples.picture(folder, name) for name in samples.PHOTOGRAPHS):
        size = tuple(32 * random.integers(4, 11, 2))
        yield {"images": samples.planes(image.resize(size), 0, 1)}


def clips(folder: Path) -> Iterator[Any]:
    """Of speech, from one to five seconds long."""
    audio, random = samples.speech(folder), np.random.default_rng(0)
    while True:
        length = random.integers(RATE, 5 * RATE)
        start = random.integers(len(audio) - length)
        yield audio[start : start + length]


def speech_frames(folder: Path) -> Iterator[Feeds]:
    state = np.zeros((1, 1, 128), np.float32)
    for clip in clips(folder):
        yield {"input": _frames(clip, 576, 512), "h": state, "c": state}


def calls(folder: Path) -> Iterator[Feeds]:
    """The far end's speech, the microphone's with its echo, and what a canceller left of that."""
    speakers = clips(folder)
    for far in speakers:
        near, echo = np.resize(next(speakers), len(far)), np.roll(far, RATE // 10)
        planes = [_mel_spectrogram(each) for each in (far, near + echo / 3, near + echo / 30)]
        double_talk = np.broadcast_to(np.repeat([1, 0], 20)[:, None], (3, 40, 160))
        features = np.concatenate([planes, double_talk], 1)[None]
        yield {"input": np.float32(features), "h0": np.zeros((4, 1, 64), np.float32)}


def lossy_calls(folder: Path) -> Iterator[Feeds]:
    """Log spectra of speech in which every twentieth frame was lost."""
    rater = np.random.default_rng(0).standard_normal((1, 64), np.float32)
    for clip in clips(folder):
        frames = _frames(clip, 512, 256) * np.hamming(512)
        frames[::20] = 0
        spectra = np.log(np.abs(np.fft.rfft(frames)) ** 2 + 1e-12) / 20
        yield {"degraded_audio": np.float32(spectra[None, None]), "rater_embed": rater}


def _frames(audio: Any, length: int, hop: int) -> Any:
    return np.lib.stride_tricks.sliding_window_view(audio, length)[::hop].copy()


def _mel_spectrogram(audio: Any) -> Any:
    """160 bands, with the loudest 80 dB spread over -1 to 1."""
    from transformers.audio_utils import mel_filter_bank

    bank = mel_filter_bank(257, 160, 0, RATE / 2, RATE, "slaney", "slaney")
    power = np.abs(np.fft.rfft(_frames(audio, 512, 256) * np.hanning(512))) ** 2 @ bank
    return np.log10(np.maximum(power / power.max(), 1e-8)) / 4 + 1

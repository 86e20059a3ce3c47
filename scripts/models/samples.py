"""Real inputs: photographs and scans from scikit-image's wheel, and sentences read by Piper."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from fetch import VOICE, wheel
from PIL import Image, ImageDraw, ImageFont

SENTENCES = (
    "The ferry leaves the harbour at seven, whatever the weather.",
    "Please bring warm clothes, and something to read.",
    "A cherry, a plum and an olive each have a single stone.",
    "Nobody could remember who had left the gate open.",
)
PHOTOGRAPHS = """astronaut.png chelsea.png coffee.png motorcycle_left.png rocket.jpg camera.png
brick.png coins.png grass.png hubble_deep_field.jpg ihc.png moon.png""".split()  # noqa: SIM905


def picture(folder: Path, name: str) -> Image.Image:
    data = wheel("scikit-image", folder).read(f"skimage/data/{name}")
    return Image.open(io.BytesIO(data)).convert("RGB")


def line(text: str, size: int = 28) -> Image.Image:
    font = ImageFont.load_default(size)
    image = Image.new("RGB", (int(font.getlength(text)) + size, size * 3 // 2), "white")
    ImageDraw.Draw(image).text((size // 2, size // 8), text, "black", font)
    return image


def planes(image: Any, mean: Any = 0.5, deviation: Any = 0.5) -> Any:
    """A batch of one, channels first."""
    scaled = (np.asarray(image) / 255 - mean) / deviation
    return np.ascontiguousarray(scaled.transpose(2, 0, 1)[None], np.float32)


def pages(folder: Path) -> Iterator[Image.Image]:
    """A scan, the same upside down, and lines of several sizes over a photograph."""
    scan = picture(folder, "page.png")
    yield from (scan, scan.rotate(180))
    poster = picture(folder, "coffee.png").resize((900, 600))
    for n, sentence in enumerate(SENTENCES):
        poster.paste(line(sentence, 18 + 4 * n), (20 + 15 * n, 40 + 130 * n))
    yield poster


def voice() -> Any:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice

    repository, file = VOICE
    return PiperVoice.load(*(hf_hub_download(repository, name) for name in (file, f"{file}.json")))


def synthesised() -> Iterator[Any]:
    """The sentences at 22,050 Hz, with no noise, so that they are the same each time."""
    from piper import SynthesisConfig

    speaker = voice()
    for sentence in SENTENCES:
        for part in speaker.synthesize(sentence, SynthesisConfig(noise_scale=0, noise_w_scale=0)):
            yield part.audio_float_array


def speech(folder: Path) -> Any:
    """The sentences at 16 kHz, with pauses and a little hiss."""
    path = folder / "speech.npy"
    if not path.exists():
        audio = np.concatenate([np.pad(each, 15000) for each in synthesised()])
        audio = np.fft.irfft(np.fft.rfft(audio), len(audio) * 16000 // 22050) / 2
        np.save(path, np.float32(audio + np.random.default_rng(0).normal(0, 0.003, len(audio))))
    return np.load(path)

"""Runs unchanged packages on ONNX Runtime and on Drupe, and compares what they give.

    pip install rapidocr magika silero-vad piper-tts fastembed optimum-onnx onnx-asr \\
        faster-whisper nudenet swift-f0
    python scripts/models/drop_in.py FOLDER [PACKAGE]...

Only the class `onnxruntime.InferenceSession` is swapped. FOLDER keeps what is downloaded.
"""

import argparse
import os
import pickle
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import samples

CHECKOUT = Path(__file__).resolve().parents[2]


def rapidocr(folder: Path) -> Any:
    from rapidocr import RapidOCR

    engine = RapidOCR(params={"Global.log_level": "error"})
    for image in samples.pages(folder):
        found = engine(np.asarray(image))
        yield found.txts, np.float32(found.boxes) / 1000  # so that a pixel is within the tolerance


def magika(folder: Path) -> Any:
    from magika import Magika

    engine = Magika()
    for pattern in ("docs/*", "templates/base/*", "runtime/drupe/*.py", "*.toml", "scripts/[a-t]*"):
        paths = sorted(path for path in CHECKOUT.glob(pattern) if path.is_file())
        for found in engine.identify_paths(paths):
            yield str(found.output.label), np.float32([found.score])


def silero_vad(folder: Path) -> Any:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(samples.speech(folder))
    for rate, step in ((16000, 1), (8000, 2)):
        segments = get_speech_timestamps(audio[::step], model, sampling_rate=rate)
        yield segments, model.audio_forward(audio[::step], rate).numpy()


def piper(folder: Path) -> Any:
    for audio in samples.synthesised():
        yield f"{len(audio)} samples", audio


def from_hub(repository: str, *names: str) -> Path:
    """The folder that holds those files."""
    from huggingface_hub import hf_hub_download

    paths = [hf_hub_download(repository, name) for name in ("config.json", *names)]
    return Path(paths[0]).parent


def minilm() -> Path:
    tokenizer = "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"
    return from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", *tokenizer)


def whisper() -> Path:
    graphs = "onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"
    return from_hub("Xenova/whisper-tiny", *graphs, "vocab.json", "added_tokens.json")


def fastembed(folder: Path) -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    engine = TextEmbedding(name, str(folder), specific_model_path=str(minilm()))
    for vector in engine.embed([*samples.SENTENCES, " ".join(samples.SENTENCES)], batch_size=2):
        yield vector.shape, vector


def optimum(folder: Path) -> Any:
    """Also with IO binding, which gives the addresses of PyTorch's tensors."""
    from optimum.onnxruntime import ORTModelForFeatureExtraction as Extractor
    from transformers import AutoTokenizer

    path = minilm()
    tokenizer = AutoTokenizer.from_pretrained(path)
    for binds in (False, True):
        model = Extractor.from_pretrained(
            path, subfolder="onnx", file_name="model.onnx", use_io_binding=binds
        )
        for texts in (samples.SENTENCES[:1], samples.SENTENCES):
            states = model(**tokenizer([*texts], padding=True, return_tensors="pt"))[0]
            yield tuple(states.shape), states.numpy() / 10


def onnx_asr(folder: Path) -> Any:
    from onnx_asr import load_model

    model, audio = load_model("whisper", whisper()), samples.speech(folder)
    for part, rate in ((audio, 16000), (audio[:160_000:2], 8000)):
        yield model.recognize(part, sample_rate=rate), np.zeros(1)


def faster_whisper(folder: Path) -> Any:
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    audio, options = samples.speech(folder), VadOptions(min_silence_duration_ms=300)
    yield get_speech_timestamps(audio, options), get_vad_model()(audio[: len(audio) // 512 * 512])


def nudenet(folder: Path) -> Any:
    """It finds faces too."""
    from nudenet import NudeDetector

    images = [np.asarray(samples.picture(folder, name)) for name in samples.PHOTOGRAPHS[:6]]
    for found in NudeDetector().detect_batch(images):
        scores = np.float32([0, *(each["score"] for each in found)])
        yield [(each["class"], each["box"]) for each in found], scores


def swift_f0(folder: Path) -> Any:
    from swift_f0 import SwiftF0

    detector, audio = SwiftF0(), samples.speech(folder)
    stream = detector.stream()
    parts = [stream.push(part, 16000) for part in np.array_split(audio, 9)]
    for found in (detector.detect(audio, 16000), *parts, stream.flush()):
        voiced = found.confidence >= 0.5
        yield int(voiced.sum()), np.r_[0, found.confidence, found.pitch_hz[voiced] / 1000]


OF_TEXT_AND_IMAGES = rapidocr, magika, fastembed, optimum, nudenet
OF_SOUND = silero_vad, piper, onnx_asr, faster_whisper, swift_f0
PACKAGES = {each.__name__: each for each in (*OF_TEXT_AND_IMAGES, *OF_SOUND)}
TOLERANCE = 5e-3  # of scores and of audio, which are within 1


def one_side(package: str, side: str, folder: Path) -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    if side == "drupe":
        import drupe

        onnxruntime.InferenceSession = drupe.onnx.InferenceSession
    session, loads, calls = onnxruntime.InferenceSession, list[float](), list[float]()

    def timed(method: Any, spent: list[float]) -> Any:
        def call(*arguments: Any, **keywords: Any) -> Any:
            began, count = time.perf_counter(), len(spent)
            outputs = method(*arguments, **keywords)
            spent[count:] = [time.perf_counter() - began]  # one method may call another
            return outputs

        return call

    session.__init__ = timed(session.__init__, loads)
    session.run = timed(session.run, calls)
    session.run_with_iobinding = timed(session.run_with_iobinding, calls)
    results = list(PACKAGES[package](folder))
    # Loading counts too, as ONNX Runtime plans a model then, and Drupe in its first call.
    times = (
        f"{sum(loads) + sum(calls):.3f} s, of which loading took {sum(loads):.3f} and "
        f"{len(calls)} calls {sum(calls):.3f}"
    )
    if not calls:
        sys.exit(f"{package} ran no session on {side}")
    (folder / f"{side}.pickle").write_bytes(pickle.dumps((results, times)))


def compare(package: str, folder: Path) -> bool:
    sides = []
    for side in ("drupe", "onnxruntime"):
        subprocess.run([sys.executable, __file__, folder, package, "--side", side], check=True)
        sides.append(pickle.loads((folder / f"{side}.pickle").read_bytes()))
        (folder / f"{side}.pickle").unlink()
    (ours, our_times), (theirs, their_times) = sides
    pairs = list(zip(ours, theirs, strict=True))
    differing = [(a, b) for (a, _), (b, _) in pairs if a != b]
    error = max((abs(x - y).max() for (a, x), (b, y) in pairs if a == b), default=np.inf)
    print(
        f"{package}: {len(pairs) - len(differing)} of {len(pairs)} results the same, numbers within"
        f" {error:.1e}\n  such as {str(ours[0][0])[:200]}\n"
        f"  Drupe: {our_times}\n  ONNX Runtime: {their_times}"
    )
    for a, b in differing:
        print(f"  Drupe gave {a}\n  ONNX Runtime gave {b}")
    return not differing and error <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help=", ".join(PACKAGES))
    parser.add_argument("--side", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.packages) - PACKAGES.keys():
        parser.error(f"{', '.join(sorted(unknown))} is not among {', '.join(PACKAGES)}")
    if args.side:
        one_side(args.packages[0], args.side, args.folder)
        return 0
    args.folder.mkdir(parents=True, exist_ok=True)
    samples.speech(args.folder)  # made once, so that both sides hear the same
    return int(not all([compare(package, args.folder) for package in args.packages or PACKAGES]))


if __name__ == "__main__":
    sys.exit(main())

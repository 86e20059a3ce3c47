"""Runs four unchanged packages on ONNX Runtime and on Drupe, and compares what they give.

    pip install rapidocr magika silero-vad piper-tts
    python scripts/models/drop_in.py FOLDER [PACKAGE]...

Only the class `onnxruntime.InferenceSession` is swapped. FOLDER keeps what is downloaded.
"""

import argparse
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


PACKAGES = {each.__name__: each for each in (rapidocr, magika, silero_vad, piper)}
TOLERANCE = 5e-3  # of scores and of audio, which are within 1


def one_side(package: str, side: str, folder: Path) -> None:
    import onnxruntime

    if side == "drupe":
        import drupe

        onnxruntime.InferenceSession = drupe.onnx.InferenceSession
    spent, run = [], onnxruntime.InferenceSession.run

    def timed(*arguments: Any, **keywords: Any) -> Any:
        began = time.perf_counter()
        outputs = run(*arguments, **keywords)
        spent.append(time.perf_counter() - began)
        return outputs

    onnxruntime.InferenceSession.run = timed
    results = list(PACKAGES[package](folder))
    (folder / f"{side}.pickle").write_bytes(pickle.dumps((results, spent)))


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
        f" {error:.1e}; {len(our_times)} calls took {sum(our_times):.3f} s,"
        f" and {sum(their_times):.3f} s on ONNX Runtime\n  such as {str(ours[0][0])[:200]}"
    )
    for a, b in differing:
        print(f"  Drupe gave {a}\n  ONNX Runtime gave {b}")
    return bool(our_times) and not differing and error <= TOLERANCE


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

"""Quantises models from fetch.py with ONNX Runtime's tool, into FOLDER/int8, and reports accuracy.

    python scripts/models/quantise.py FOLDER
    DRUPE_MODELS=FOLDER drupe bench onnx-int8 --peer auto

Accuracy is agreement with ONNX Runtime's f32 results, on real inputs that calibration has not seen.
"""

import argparse
import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import samples
from onnxruntime import quantization

import drupe

Feeds = dict[str, Any]


def _planes(image: Any, *statistics: Any) -> Feeds:
    return {"x": samples.planes(image, *statistics)}


def crops(folder: Path, size: int = 224, count: int = 96) -> Iterator[Feeds]:
    random = np.random.default_rng(0)
    pictures = [samples.picture(folder, name) for name in samples.PHOTOGRAPHS]
    for n in range(count):
        image = pictures[n // 2 % len(pictures)]
        side = int(min(image.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(extent - side + 1)) for extent in image.size)
        image = image.crop((left, top, left + side, top + side)).resize((size, size))
        yield _planes(image, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def lines(folder: Path) -> Iterator[Feeds]:
    scan = samples.picture(folder, "page.png")
    for top in (10, 46, 64, 82, 100, 116):
        for left in (0, 60, 120, 180, 240):
            yield _planes(scan.crop((left, top, left + 140, top + 21)).resize((320, 48)))
    for sentence in samples.SENTENCES:
        for start in range(0, 32, 4):
            yield _planes(samples.line(sentence[start : start + 16]).resize((320, 48)))


def pages(folder: Path) -> Iterator[Feeds]:
    for page in samples.pages(folder):
        yield from (_planes(page.resize(size)) for size in ((736, 480), (640, 416)))


def frames(folder: Path) -> Iterator[Feeds]:
    session = onnxruntime.InferenceSession(folder / "silero-vad.onnx")
    audio, state = samples.speech(folder), np.zeros((2, 1, 128), np.float32)
    for start in range(0, len(audio) - 576, 512):
        feeds = {"input": audio[None, start : start + 576], "state": state, "sr": np.array(16000)}
        yield feeds
        state = session.run(None, feeds)[1]


def _best(y: Any) -> Any:
    return y.argmax(-1)


def _above_half(y: Any) -> Any:
    return y > 0.5


# Each with its inputs, and the decision that its first output stands for, if it is trained.
MODELS: dict[str, tuple[Callable[[Path], Iterator[Feeds]], Any]] = {
    "resnet50": (crops, _best),
    "ocr-recogniser": (lines, _best),
    "ocr-detector": (pages, _above_half),
    "silero-vad": (frames, _above_half),
    "mobilenetv2-untrained": (lambda folder: crops(folder, 224, 8), None),
    "unet-untrained": (lambda folder: crops(folder, 256, 8), None),
    "upscaler-untrained": (lambda folder: crops(folder, 96, 8), None),
}


class Reader(quantization.CalibrationDataReader):
    def __init__(self, inputs: list[Feeds]) -> None:
        self.inputs = iter(inputs)

    def get_next(self) -> Feeds | None:
        return next(self.inputs, None)


def quantise(source: Path, target: Path, calibration: list[Feeds]) -> None:
    """As ONNX Runtime advises for x86: QDQ, u8 activations, and i8 weights by channel."""
    prepared = target.parent.with_name("prepared.part")
    model = onnx.load(source)
    if model.opset_import[0].version < 13:  # which brought scales by channel
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(model, prepared)
    quantization.quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        target,
        Reader(calibration),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    prepared.unlink()
    shutil.copyfile(source.with_suffix(".npz"), target.with_suffix(".npz"))


def runners(source: Path, quantised: Path, calibration: list[Feeds]) -> Iterator[tuple[str, Any]]:
    import openvino

    def own(path: Path, **options: Any) -> Any:
        model = drupe.load(path, **options)
        return lambda feeds: next(iter(model.run(feeds).values()))

    yield "Drupe, precision=int8", own(source, precision="int8", calibration=calibration)
    yield "Drupe, precision=bf16", own(source, precision="bf16")
    if quantised.exists():
        yield "Drupe, the int8 file", own(quantised)
        session = onnxruntime.InferenceSession(quantised)
        yield "ONNX Runtime, the int8 file", lambda feeds: session.run(None, feeds)[0]
        compiled = openvino.Core().compile_model(quantised, "CPU")
        yield "OpenVINO, the int8 file", lambda feeds: compiled(feeds)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--files-only", action="store_true", help="report no accuracy")
    args = parser.parse_args()
    if unknown := set(args.names) - MODELS.keys():
        parser.error(f"no model is named {', '.join(sorted(unknown))}")
    logging.disable(logging.WARNING)
    (args.folder / "int8").mkdir(exist_ok=True)
    for name in args.names or MODELS:
        source, quantised = args.folder / f"{name}.onnx", args.folder / "int8" / f"{name}.onnx"
        make_inputs, decide = MODELS[name]
        inputs = list(make_inputs(args.folder))
        calibration, unseen = inputs[:: 2 * max(len(inputs) // 24, 1)], inputs[1::2]
        # ONNX Runtime's tool does not calibrate the branches of an If, where Silero's layers are.
        if not quantised.exists() and name != "silero-vad":
            quantise(source, quantised, calibration)
        if args.files_only or not decide:
            continue
        session = onnxruntime.InferenceSession(source)
        expected = [session.run(None, feeds)[0] for feeds in unseen]
        for label, run in runners(source, quantised, calibration):
            pairs = list(zip(map(run, unseen), expected, strict=True))
            error = sum(np.sum((a - b) ** 2) for a, b in pairs) / sum(
                np.sum(b**2) for b in expected
            )
            same = np.concatenate([(decide(a) == decide(b)).ravel() for a, b in pairs])
            print(
                f"{name:16}{label:30}error {np.sqrt(error):7.2%},"
                f" {same.mean():7.2%} of {same.size} decisions the same",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""Reports the error and the task result of models from fetch.py in int16, bf16 and int8.

    python scripts/models/precisions.py FOLDER [NAME...]

Both are agreement with ONNX Runtime's f32 results, on real inputs that calibration has not seen.
"""

import argparse
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from quantise import Feeds, crops, lines, pages

import drupe


class Task(NamedTuple):
    file: str
    inputs: Callable[[Path], Iterable[Feeds]]
    decisions: str
    # Takes the first output for each input, and the same in f32.
    decide: Callable[[list[Any], list[Any]], Iterable[Any]]


def _stored(name: str, folder: Path) -> Iterable[Feeds]:
    """Of those that are not large, from the smallest on."""
    files = sorted((folder / "varying" / name).glob("*.npz"), key=lambda x: x.stat().st_size)
    return [dict(np.load(file)) for file in files if file.stat().st_size < 800_000]


def _best(outputs: list[Any], exact: list[Any]) -> Iterable[Any]:
    return (y.argmax(-1) for y in outputs)


def _above_half(outputs: list[Any], exact: list[Any]) -> Iterable[Any]:
    return (y > 0.5 for y in outputs)


def _best_boxes(outputs: list[Any], exact: list[Any]) -> Iterable[Any]:
    return (y[:, 4:].argmax(-1) for y in outputs)


def _ranks(outputs: list[Any], exact: list[Any]) -> Iterable[Any]:
    """Each text's order of the others, by the cosine of their mean embeddings."""
    means = np.stack([y[0].mean(0) for y in outputs])
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    return [np.argsort(means @ means.T)[:, :-1]]


@cache
def _whisper() -> Any:
    from transformer_exports import whisper

    return whisper().requires_grad_(False)


def _tokens(outputs: list[Any], exact: list[Any]) -> Iterable[Any]:
    """What the decoder would say next, at each place of the transcript that f32 gives."""
    import torch

    def following(heard: Any, tokens: Any) -> Any:
        turn = _whisper()(encoder_outputs=(torch.from_numpy(heard),), decoder_input_ids=tokens)
        return turn.logits.argmax(-1)

    start, end = [50258, 50259, 50359, 50363], 50257  # transcribe English, with no times
    for y, reference in zip(outputs, exact, strict=True):
        if id(reference) not in _TRANSCRIPTS:
            tokens = torch.tensor([start])
            while tokens.shape[1] < 24 and tokens[0, -1] != end:
                tokens = torch.cat([tokens, following(reference, tokens)[:, -1:]], 1)
            _TRANSCRIPTS[id(reference)] = tokens[:, :-1]
        yield following(y, _TRANSCRIPTS[id(reference)])[:, len(start) - 1 :].numpy()


_TRANSCRIPTS: dict[int, Any] = {}

TASKS = {
    "resnet50": Task("resnet50", crops, "classes", _best),
    "minilm": Task("minilm", partial(_stored, "minilm"), "ranks", _ranks),
    "ocr-recogniser": Task("ocr-recogniser", lines, "characters", _best),
    "ocr-detector": Task("ocr-detector", pages, "pixels", _above_half),
    "yolov8n": Task("varying/yolov8n", partial(_stored, "yolov8n"), "best boxes", _best_boxes),
    "whisper-encoder": Task(
        "varying/whisper-encoder", partial(_stored, "whisper-encoder"), "tokens", _tokens
    ),
}


def report(name: str, folder: Path) -> None:
    task = TASKS[name]
    path, inputs = folder / f"{task.file}.onnx", list(task.inputs(folder))
    calibration, unseen = inputs[:: 2 * max(len(inputs) // 24, 1)], inputs[1::2]
    session = onnxruntime.InferenceSession(path)
    exact = [session.run(None, feeds)[0] for feeds in unseen]

    def decisions(outputs: list[Any]) -> Any:
        return np.concatenate([each.ravel() for each in task.decide(outputs, exact)])

    wanted = decisions(exact)
    for precision in ("int16", "bf16", "int8"):
        given = calibration if precision == "int8" else None
        model = drupe.load(path, precision=precision, calibration=given)
        outputs = [next(iter(model.run(feeds).values())) for feeds in unseen]
        squares = sum(np.sum((a - b) ** 2) for a, b in zip(outputs, exact, strict=True))
        error = np.sqrt(squares / sum(np.sum(y**2) for y in exact))
        changed = np.count_nonzero(decisions(outputs) != wanted)
        print(
            f"{name:16}{precision:6}error {error:.1e}, "
            f"{changed} of {wanted.size} {task.decisions} changed",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TASKS))
    args = parser.parse_args()
    if unknown := set(args.names) - TASKS.keys():
        parser.error(f"no model is named {', '.join(sorted(unknown))}")
    for name in args.names or TASKS:
        report(name, args.folder)


if __name__ == "__main__":
    main()

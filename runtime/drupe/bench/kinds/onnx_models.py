"""Whole ONNX files, beside ONNX Runtime and OpenVINO."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np

import drupe

from ...errors import InvalidArgument
from ...model.model import Port
from ...model.samples import calibration_in, example_inputs
from ..cases import Array, Case, Contender, Suite, Tensors
from ..harness import WrongResult
from ..placement import wait_for_idle_threads
from ..sides import OTHER_BUILD, other_build
from ..timing import _time_block

Words = tuple[str, ...]  # what --input would say to give the inputs of one call

FOLDER_VARIABLE = "DRUPE_MODELS"
HOW_TO_GET_MODELS = f"set {FOLDER_VARIABLE} to the folder that scripts/models/fetch.py filled"
SHAPES = 33  # that a range stands for: 30 to time, after three others
_RANGE = re.compile(r"(\d{1,12})\.\.(\d{1,12})")
# As shares of an output's largest value.
_TOLERANCES = {"f32": 2e-3, "int16": 0.05, "bf16": 0.25, "int8": 0.5}


@dataclass(frozen=True)
class ModelCase(Case):
    path: Path
    ports: tuple[Port, ...]
    quantised: bool
    input: Words = ()  # the command line's, and once adjusted the middle one of `sequence`
    sequence: tuple[Words, ...] = ()
    batch: int | None = None
    algorithm: str = "auto"
    precision: str = "f32"
    calibration: tuple[Path, ...] = ()
    takes_phases: bool = False  # of a spectrum, in whose quiet bins they are all rounding error

    offers_other_build = True
    precisions = tuple(_TOLERANCES)

    @classmethod
    def of(cls, path: Path, precision: str = "f32") -> "ModelCase":
        from ...onnx.importer import read

        graph = read(path)
        ports = tuple(Port.of(value) for value in graph.inputs if value.data is None)
        ops = {node.op for each in graph.walk() for node in each.nodes}
        quantised = any(op.endswith("QuantizeLinear") for op in ops)
        phases = {"STFT", "Atan"} <= ops
        return cls(path.stem, "", path, ports, quantised, precision=precision, takes_phases=phases)

    def adjusted(self, **options: Any) -> Self:
        case = super().adjusted(**options)
        if not case.sequence:
            case = replace(case, sequence=_sequence(case.path, case.input))
            sizes = [sum(x.size for x in inputs.values()) for inputs in case.examples()]
            case = replace(case, input=case.sequence[np.argsort(sizes)[len(sizes) // 2]])
        shapes = ("x".join(map(str, x.shape)) or "scalar" for x in case.inputs().values())
        return replace(case, shape=", ".join(shapes))

    @property
    def witness(self) -> str:
        return "onnxruntime"

    @property
    def has_one_answer(self) -> bool:
        return not (self.quantised or self.takes_phases)

    @property
    def options(self) -> dict[str, Any]:
        options = {"algorithm": self.algorithm, "precision": self.precision}
        given = calibration_in(self.calibration)
        return {**options, "calibration": given} if given else options

    def examples(self, sequence: Sequence[Words] = ()) -> list[Tensors]:
        """The inputs of each call in the sequence, or in a part of it."""
        return [replace(self, input=words).inputs() for words in sequence or self.sequence]

    def inputs(self) -> Tensors:
        inputs = example_inputs(self.path, self.ports, self.input)
        if self.batch:
            varying = [p.name for p in self.ports if p.shape and not isinstance(p.shape[0], int)]
            if not varying:
                raise InvalidArgument(f"{self.name} has no input whose batch may vary")
            inputs |= {name: inputs[name][:1].repeat(self.batch, 0) for name in varying}
        return inputs

    def tolerance(self, output: str) -> float:
        return _TOLERANCES[self.precision]

    def contenders(self, side: str, inputs: Tensors) -> Iterable[Contender]:
        if side != OTHER_BUILD:
            return super().contenders(side, inputs)
        # The guest is told to hand over all results, so that both builds meet this one's check.
        unchecked = replace(self, quantised=False, takes_phases=False)
        guests = other_build.contenders(unchecked, inputs)
        return [replace(each, results=partial(self._of_guest, each)) for each in guests]

    def _of_guest(self, guest: Contender) -> Tensors:
        found = guest.results()
        outputs = (found.get(f"output {n}", np.empty(0)) for n in count())
        return found if self.has_one_answer else self.comparable([self.input], [outputs])

    def own(self, inputs: Tensors) -> Iterator[Contender]:
        model = drupe.load(self.path, **self.options)
        outside = model.fallbacks(inputs)
        label = f"fallbacks: {', '.join(outside)}" if outside else "all in the library"
        run = partial(model.run, inputs)
        yield Contender(label, run, lambda: self.comparable([self.input], [run().values()]))

    def onnxruntime(self, inputs: Tensors) -> Iterator[Contender]:
        from ..sides import ort

        run = partial(ort.session(str(self.path)).run, None, inputs)
        yield self._peer("ONNX Runtime", run, run)

    def openvino(self, inputs: Tensors) -> Iterator[Contender]:
        from ..sides import openvino

        varies = any(not isinstance(dim, int) for p in self.ports for dim in p.shape or [None])
        fixed = {name: array.shape for name, array in inputs.items()}
        precision = "bf16" if self.precision == "bf16" else "f32"  # the others are not its own
        for shapes in (fixed, None) if varies else (None,):  # it is often faster if told them
            try:
                model = openvino.compiled(str(self.path), precision, shapes)
                infer = model.create_infer_request().infer
                run = partial(infer, inputs, share_inputs=True, share_outputs=True)
                run()
            except RuntimeError:  # it cannot run this model
                continue
            label = "OpenVINO, fixed shapes" if shapes else "OpenVINO"
            yield self._peer(label, run, partial(lambda run: run().values(), run))

    def _peer(self, label: str, run: Callable[[], object], outputs: Callable[[], Any]) -> Contender:
        return Contender(
            label, run, (lambda: _numbered([outputs()])) if self.has_one_answer else dict
        )

    def comparable(self, sequence: Sequence[Words], calls: Sequence[Iterable[Any]]) -> Tensors:
        """Drupe's outputs for those inputs, to compare with a peer's. Quantised ones end here.

        For those the peers cannot vouch as they are timed, since without VNNI their sums saturate.
        Nor is any answer the only one: a tie that rounds the other way grows from layer to layer.
        So Drupe must be about as near to what the file says as ONNX Runtime's exact kernels are:
        in the worst call, and in the median one of many, since few calls meet such a tie.
        A model that takes phases ends here too, and only the timbre of its sound is compared.
        """
        if self.has_one_answer:
            return _numbered(calls)
        written, exact = (_on_onnxruntime(self, fused) for fused in (False, True))
        seen, slack = (_timbre, 0.15) if self.takes_phases else (np.asarray, 0.02)
        errors = _errors(calls, [written[self.sequence.index(words)] for words in sequence], seen)
        usual = _errors(exact, written, seen)
        for pick in (np.max, np.median) if len(calls) > 1 else (np.max,):
            for n, (ours, theirs) in enumerate(zip(pick(errors, 0), pick(usual, 0), strict=True)):
                if not ours <= 2 * theirs + slack:
                    raise WrongResult(f"{self.name}: output {n} is off by {ours:.1%}")
        return {}

    def fastest(self, inputs: Tensors) -> Iterator[Contender]:
        for contender in (*self.onnxruntime(inputs), *self.openvino(inputs)):
            yield replace(contender, time_block=partial(_after_a_pause, contender.run))


def _after_a_pause(run: Callable[[], object], seconds: float, warm_up: bool) -> float:
    """One peer's threads must have stopped spinning before the other is timed."""
    wait_for_idle_threads()
    return _time_block(run, seconds, warm_up)


def _on_onnxruntime(model: ModelCase, fused: bool) -> list[Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if fused:
        options.add_session_config_entry("session.x64quantprecision", "1")
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.path, options)
    return [session.run(None, inputs) for inputs in model.examples()]


def _timbre(sound: Array) -> Array:
    """The loudness of each band, summed over each quarter of the sound, whatever its length."""
    frames = np.pad(sound.ravel(), (0, -sound.size % 128)).reshape(-1, 128)
    loudness = abs(np.fft.rfft(frames * np.hanning(128))) ** 0.3
    return np.array([quarter.sum(0) for quarter in np.array_split(loudness, 4)])


def _errors(
    calls: Sequence[Iterable[Any]], wanted: Sequence[Iterable[Any]], seen: Callable[[Array], Array]
) -> Array:
    """Relative, for each call and output. A wrong shape is an infinite error."""

    def error(found: Array, want: Array) -> float:
        found, want = seen(found), seen(want)
        if found.shape != want.shape:
            return np.inf if found.size or want.size else 0
        want = want.astype(float)
        return float(np.linalg.norm(found - want) / (np.linalg.norm(want) or 1e-30))

    return np.array([list(map(error, *pair)) for pair in zip(calls, wanted, strict=True)])


def _numbered(calls: Sequence[Iterable[Any]]) -> Tensors:
    """By place, as OpenVINO may rename them. Empty ones have nothing to compare."""
    return {
        f"output {n}" + f" of call {call}" * (len(calls) > 1): np.array(each)
        for call, outputs in enumerate(calls)
        for n, each in enumerate(outputs)
        if np.size(each)
    }


def _sequence(model: Path, words: Words) -> tuple[Words, ...]:
    """A folder stands for its .npz files, and ranges for sizes that grow together, shuffled."""
    beside = model.with_suffix("")
    if not (words or model.with_suffix(".npz").is_file()) and any(beside.glob("*.npz")):
        words = (str(beside),)
    if folder := next(filter(os.path.isdir, words), None):
        if not (files := sorted(Path(folder).glob("*.npz"))):
            raise InvalidArgument(f"{folder} has no .npz files of inputs")
        return tuple(tuple(str(file) if w == folder else w for w in words) for file in files)
    steps = np.random.default_rng(0).permutation(SHAPES).tolist()
    return tuple(dict.fromkeys(tuple(_at_step(word, step) for word in words) for step in steps))


def _at_step(word: str, step: int) -> str:
    def size(found: re.Match[str]) -> str:
        least, most = map(int, found.groups())
        return str(least + (most - least) * step // (SHAPES - 1))

    return word if word.endswith((".npy", ".npz")) else _RANGE.sub(size, word)


def parse(word: str) -> list[Case] | None:
    return [ModelCase.of(Path(word))] if word.lower().endswith(".onnx") else None


def models_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE, "models"))


def _in_folder(part: str, **options: Any) -> list[Case]:
    folder = models_folder() / part
    if not (paths := sorted(folder.glob("*.onnx"))):
        raise InvalidArgument(f"{folder} has no models: {HOW_TO_GET_MODELS}")
    if options.get("precision") == "bf16":
        # Each runtime rounds the voice's durations its own way, so their sounds cannot be compared.
        paths = [path for path in paths if path.stem != "piper"]
    return [ModelCase.of(path, **options) for path in paths]


def _suite(name: str, about: str, part: str, peer: str, mean: float, **options: Any) -> Suite:
    cases = partial(_in_folder, part, **options)
    about = f"{about} in ${FOLDER_VARIABLE}/{part}"
    return Suite(name, about, cases, {peer: (mean, 1.0)}, seconds=1.0, in_all=False)


SUITES = [
    _suite("onnx", "the ONNX models", "", "fastest", 1.3),
    _suite("onnx-held-out", "models that nothing was tuned on,", "held-out", "fastest", 1.3),
    _suite("onnx-int8", "the quantised files", "int8", "fastest", 1.15),
    _suite("onnx-bf16", "in bf16, the models", "", "openvino", 1.15, precision="bf16"),
]

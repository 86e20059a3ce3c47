"""`drupe bench --mode`: what a model costs a whole program, which `sides/program.py` stands for."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from ..errors import InvalidArgument
from . import placement, sides
from .cases import Case, Contender, Suite, Target, Tensors
from .kinds.onnx_models import SHAPES, ModelCase, Words
from .sides import LOADED, ONE_THREAD, OTHER_BUILD, other_build, program
from .worker import die_with_parent

ORT = "onnxruntime"


class Mode(NamedTuple):
    measure: Callable[[program.Job], float]
    peer: str
    target: Target


MODES = {
    "new-shapes": Mode(program.new_shapes, ORT, (1.4, 1.0)),
    "compiled": Mode(program.new_shapes, LOADED, (1.0, 0.95)),
    "first-result": Mode(program.first_result, ORT, (1.0, 0.85)),
    "whole-run": Mode(program.whole_run, ORT, (None, None)),
    "peak-memory": Mode(program.peak_memory, ORT, (None, 1 / 1.1)),
    "forked-memory": Mode(program.forked_memory, ORT, (None, None)),
    "busy-core": Mode(program.beside_a_busy_core, ONE_THREAD, (None, 1 / 1.25)),
}


def suite(mode: str, models: Sequence[Case], name: str) -> Suite:
    cases = [ProgramCase.of(model, mode) for model in models]
    return Suite(name, "", lambda: cases, {MODES[mode].peer: MODES[mode].target}, seconds=2.0)


@dataclass(frozen=True)
class ProgramCase(Case):
    model: ModelCase
    sequence: tuple[Words, ...]  # the part of the model's that the mode runs
    mode: str

    offers_other_build = True
    witness = ORT

    @classmethod
    def of(cls, model: Case, mode: str) -> "ProgramCase":
        if not isinstance(model, ModelCase):
            raise InvalidArgument(f"--mode is for ONNX files, and {model.name} is not one")
        new_shapes = MODES[mode].measure is program.new_shapes
        if mode in ("first-result", "busy-core") or (len(model.sequence) == 1 and not new_shapes):
            return cls(model.name, model.shape, model, (model.input,), mode)
        sequence = _with_new_shapes(model) if new_shapes else model.sequence
        shape = f"{len(sequence)} of {', '.join(_ranges(model).values())}"
        return cls(model.name, shape, model, sequence, mode)

    @property
    def measures_memory(self) -> bool:
        return self.mode.endswith("memory")

    def tolerance(self, output: str) -> float:
        return self.model.tolerance(output)

    def contenders(self, side: str, inputs: Tensors) -> Iterator[Contender]:
        model, threads = self.model, sides.thread_count()
        job: program.Job = {"runtime": "drupe", "model": str(model.path), "options": model.options}
        job |= {"inputs": _inputs_file(model, self.sequence), "threads": threads, "cores": threads}
        if side == "own" and self.mode == "compiled":
            yield self._contender("compiled", job | {"model": _library(model), "options": {}})
        elif side in ("own", LOADED):
            yield self._contender(LOADED, job)
        elif side == ONE_THREAD:
            yield self._contender(side, job | {"threads": 1})
        elif side == OTHER_BUILD:
            yield self._contender(LOADED, job, *other_build.python_and_environment())
        elif side == ORT:
            ways = [
                self._contender(label, job | {"runtime": ORT, "options": settings})
                for label, settings in sides.load(ORT).MEMORY_SETTINGS.items()
            ]
            results = cache(ways[0].results)  # the settings only choose where tensors lie
            yield from (replace(way, results=results) for way in ways)

    def _contender(self, label: str, job: program.Job, *build: Any) -> Contender:
        def results() -> Tensors:
            if not self.model.has_one_answer and job["runtime"] == ORT:
                return {}
            return self.model.comparable(self.sequence, _ask(program.results, job, *build))

        measure = partial(_ask, MODES[self.mode].measure, job, *build)
        return Contender(label, measure, results, lambda seconds, warm_up: measure())


def _with_new_shapes(model: ModelCase) -> tuple[Words, ...]:
    firsts: dict[Any, Words] = {}
    for words, inputs in zip(model.sequence, model.examples(), strict=True):
        firsts.setdefault(frozenset((name, x.shape) for name, x in inputs.items()), words)
    if len(firsts) <= program.WARM_UPS:
        raise InvalidArgument(
            f"this mode needs inputs of more than {program.WARM_UPS} shapes, and {model.name} has "
            f"{len(firsts)}: give a range, as in --input x=1x3x48x16..640, or put .npz files in "
            f"the folder {model.path.with_suffix('')}"
        )
    return tuple(firsts.values())[:SHAPES]


def _ranges(model: ModelCase) -> dict[str, str]:
    """The inputs' dims as `drupe compile` takes them, which for a scalar is its value."""
    examples, ranges = model.examples(), {}
    for name, first in examples[0].items():
        axes = zip(*(inputs[name].shape for inputs in examples), strict=False)
        dims = ("..".join(map(str, sorted({min(sizes), max(sizes)}))) for sizes in axes)
        ranges[name] = "x".join(dims) or str(first).lower()
    return ranges


@cache
def _scratch() -> Path:
    """In the measuring process's temporary folder, which the runner removes."""
    return Path(tempfile.mkdtemp())


@cache
def _inputs_file(model: ModelCase, sequence: tuple[Words, ...]) -> str:
    with tempfile.NamedTemporaryFile(dir=_scratch(), delete=False) as file:
        file.writelines(map(pickle.dumps, model.examples(sequence)))
    return file.name


@cache
def _library(model: ModelCase) -> str:
    folder = Path(tempfile.mkdtemp(dir=_scratch()))
    options = [f"--algorithm={model.algorithm}", f"--precision={model.precision}"]
    options += [f"--calibration={path}" for path in model.calibration]
    options += [f"--input={name}={dims}" for name, dims in _ranges(model).items()]
    command = [sys.executable, "-P", "-m", "drupe", "compile", str(model.path.absolute())]
    _run([*command, f"--out={folder}", "--name=model", *options], f"compiling {model.name}")
    _run(["make", f"-j{len(placement.CPUS)}", "-C", str(folder)], f"building {model.name}")
    return str(folder / "libmodel.so")


def _ask(
    measure: Callable[[program.Job], Any],
    job: program.Job,
    python: str = sys.executable,
    environment: Mapping[str, str] = os.environ,
) -> Any:
    # Both sides start from compiled bytecode, as installed packages do. The check writes it.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(_scratch())}
    environment, answer = {**environment, **bytecode}, _scratch() / "answer"
    job = job | {"measure": measure.__name__, "answer": str(answer), "started": perf_counter()}
    doing = f"running {job['model']} on {job['runtime']}"
    _run([python, "-P", program.__file__], doing, input=pickle.dumps(job), env=environment)
    return pickle.loads(answer.read_bytes())


def _run(command: Sequence[str], doing: str, **options: Any) -> None:
    ended = subprocess.run(command, capture_output=True, preexec_fn=_unpin, check=False, **options)
    if ended.returncode:
        said = ended.stderr.decode(errors="replace").strip().splitlines()
        causes = [line for line in said if ": error: " in line] or said[-1:]  # a compiler's first
        cause = causes[0] if causes else f"exit status {ended.returncode}"
        raise ChildProcessError(f"{doing} failed: {cause}")


def _unpin() -> None:
    """A program may use any core, as a user's does."""
    os.sched_setaffinity(0, placement.CPUS)
    die_with_parent()

"""Whole ONNX files, beside ONNX Runtime and OpenVINO."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

import drupe

from ...errors import InvalidArgument
from ...model.model import Port
from ...model.samples import example_inputs
from ..cases import Case, Contender, Suite, Tensors
from ..harness import WrongResult
from ..placement import wait_for_idle_threads
from ..timing import _time_block

FOLDER_VARIABLE = "DRUPE_MODELS"
_TOLERANCES = {"f32": 2e-3, "bf16": 0.25}  # of an output's largest value


@dataclass(frozen=True)
class ModelCase(Case):
    path: Path
    ports: tuple[Port, ...]
    quantised: bool
    input: tuple[str, ...] = ()  # the command line's
    batch: int | None = None
    algorithm: str = "auto"
    precision: str = "f32"

    @classmethod
    def of(cls, path: Path, precision: str = "f32") -> "ModelCase":
        from ...onnx.importer import read

        graph = read(path)
        ports = tuple(Port.of(value) for value in graph.inputs if value.data is None)
        quantised = any(
            n.op.endswith("QuantizeLinear") for each in graph.walk() for n in each.nodes
        )
        return cls(path.stem, "", path, ports, quantised, precision=precision)

    def adjusted(self, **options: Any) -> Self:
        case = super().adjusted(**options)
        shapes = ("x".join(map(str, x.shape)) or "scalar" for x in case.inputs().values())
        return replace(case, shape=", ".join(shapes))

    @property
    def witness(self) -> str:
        return "onnxruntime"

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

    def own(self, inputs: Tensors) -> Iterator[Contender]:
        model = drupe.load(self.path, algorithm=self.algorithm, precision=self.precision)
        outside = model.fallbacks(inputs)
        label = f"fallbacks: {', '.join(outside)}" if outside else "all in the library"
        run = partial(model.run, inputs)
        seen = partial(self._check_quantised, inputs) if self.quantised else _numbered
        yield Contender(label, run, lambda: seen(run().values()))

    def onnxruntime(self, inputs: Tensors) -> Iterator[Contender]:
        from ..sides import ort

        run = partial(ort.session(str(self.path)).run, None, inputs)
        yield self._peer("ONNX Runtime", run, run)

    def openvino(self, inputs: Tensors) -> Iterator[Contender]:
        from ..sides import openvino

        varies = any(not isinstance(dim, int) for p in self.ports for dim in p.shape or [None])
        fixed = {name: array.shape for name, array in inputs.items()}
        for shapes in (fixed, None) if varies else (None,):  # it is often faster if told them
            try:
                model = openvino.compiled(str(self.path), self.precision, shapes)
                infer = model.create_infer_request().infer
                run = partial(infer, inputs, share_inputs=True, share_outputs=True)
                run()
            except RuntimeError:  # it cannot run this model
                continue
            label = "OpenVINO, fixed shapes" if shapes else "OpenVINO"
            yield self._peer(label, run, partial(lambda run: run().values(), run))

    def _peer(self, label: str, run: Callable[[], object], outputs: Callable[[], Any]) -> Contender:
        return Contender(label, run, dict if self.quantised else lambda: _numbered(outputs()))

    def _check_quantised(self, inputs: Tensors, outputs: Any) -> Tensors:
        """The peers cannot vouch as they are timed, since without VNNI their sums saturate.

        Nor is any answer the only one: a tie that rounds the other way grows from layer to layer.
        So Drupe must be about as near to what the file says as ONNX Runtime's exact kernels are.
        """
        written, exact = (_on_onnxruntime(self.path, inputs, fused) for fused in (False, True))
        for n, (ours, want, theirs) in enumerate(zip(outputs, written, exact, strict=True)):
            if ours.shape != want.shape:
                raise WrongResult(f"{self.name}: output {n} has shape {ours.shape}")
            want = want.astype(float)
            error, usual, size = map(np.linalg.norm, (ours - want, theirs - want, want))
            if not error <= 2 * usual + 0.02 * size:
                raise WrongResult(f"{self.name}: output {n} is off by {error / size:.1%}")
        return {}

    def fastest(self, inputs: Tensors) -> Iterator[Contender]:
        for contender in (*self.onnxruntime(inputs), *self.openvino(inputs)):
            yield replace(contender, time_block=partial(_after_a_pause, contender.run))


def _after_a_pause(run: Callable[[], object], seconds: float, warm_up: bool) -> float:
    """One peer's threads must have stopped spinning before the other is timed."""
    wait_for_idle_threads()
    return _time_block(run, seconds, warm_up)


def _on_onnxruntime(path: Path, inputs: Tensors, fused: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if fused:
        options.add_session_config_entry("session.x64quantprecision", "1")
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, inputs)


def _numbered(outputs: Any) -> Tensors:
    """By place, as OpenVINO may rename them. Empty ones have nothing to compare."""
    return {f"output {n}": np.array(each) for n, each in enumerate(outputs) if np.size(each)}


def parse(word: str) -> list[Case] | None:
    return [ModelCase.of(Path(word))] if word.lower().endswith(".onnx") else None


def _in_folder(part: str, **options: Any) -> list[Case]:
    folder = Path(os.environ.get(FOLDER_VARIABLE, "models"), part)
    if not (paths := sorted(folder.glob("*.onnx"))):
        raise InvalidArgument(
            f"{folder} has no models: set {FOLDER_VARIABLE} to the folder that "
            "scripts/models/fetch.py filled"
        )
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

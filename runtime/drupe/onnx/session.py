"""ONNX Runtime's InferenceSession, on a Drupe model."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._library import lib
from ..errors import Error, InvalidArgument, Unsupported
from ..graph.ir import Dim
from ..model.loading import CalibrationSource, build
from ..model.model import Model, Port
from ..model.recipe import Recipe
from ..model.sources import Source, SourceFile
from ..options import integer
from . import dtypes, their_options
from .errors import OF_ARGUMENTS, OF_LOADING, OF_RUNNING, translated
from .options import RunOptions, SessionOptions, data_folder, settings_of
from .values import IOBinding, OrtValue, unwrapped

PROVIDER = "CPUExecutionProvider"
_VERSION = 1  # of a pickle

# Now, since a program fills in its options before it makes a session.
their_options.watch()


@dataclass
class NodeArg:
    name: str
    type: str  # such as "tensor(float)"
    shape: list[Dim]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Takes ONNX Runtime's arguments, and `drupe.load`'s keywords. `model` is the Drupe model.

    Its private attributes have the names of ONNX Runtime's, since packages read them.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Mapping[Any, Any]]] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        precision: str = "f32",
        algorithm: str = "auto",
        calibration: "CalibrationSource | None" = None,
        outputs: Sequence[str] | None = None,
        **ignored: Any,  # such as enable_fallback and disabled_optimizers
    ) -> None:
        options = SessionOptions() if sess_options is None else sess_options
        if not hasattr(options, "get_session_config_entry"):
            raise InvalidArgument(
                f"sess_options must be SessionOptions, not {type(sess_options).__name__}"
            )
        threads = max(integer(options.intra_op_num_threads, "intra_op_num_threads", bits=32), 0)
        for name in ("optimized_model_filepath", "enable_profiling"):
            if getattr(options, name, None):
                warnings.warn(f"Drupe ignores {name}, and writes no file", stacklevel=2)
        self.set_providers(providers, provider_options)

        before = lib.drupe_limit_threads(threads)  # loading reads and packs on threads too
        try:
            edits = their_options.as_ours(options, SessionOptions)
            recipe = Recipe(
                SourceFile(path_or_bytes, data_folder(options)),
                {name: SourceFile(data) for name, data in edits.external_files.items()},
                precision=precision,
                algorithm=algorithm,
                outputs=outputs,
                calibration=calibration,
                dims_by_name=dict(edits.fixed_dims),
                dims_by_denotation=dict(edits.denoted_dims),
                initializers={name: array.copy() for name, array in edits.initializers.items()},
            )
            model = build(recipe)
            kept = (name for name in model.about.initializers if name not in edits.initializers)
            their_options.refuse_unseen_weights(options, kept)
        except (Error, OSError) as error:
            raise translated(error, OF_LOADING) from error.__cause__
        finally:
            lib.drupe_limit_threads(before)
        path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._set_model(model, path, options, threads)

    def _set_model(self, model: Model, path: str | None, options: Any, threads: int) -> None:
        def described(port: Port) -> NodeArg:
            kind = model.about.types[port.name] or f"tensor({dtypes.element_name(port.dtype)})"
            return NodeArg(port.name, kind, list(port.shape or ()))

        _serve_onnxruntimes_binding()
        their_options.watch()
        self.model, self._model_path = model, path
        self._sess_options, self._threads = options, threads
        self._providers, self._provider_options = [PROVIDER], {PROVIDER: dict[str, str]()}
        self._model_meta = ModelMetadata(*model.about.metadata)
        self._inputs_meta = [*map(described, model.inputs)]
        self._overridable_initializers = [*map(described, model.optional_inputs)]
        self._outputs_meta = [*map(described, model.outputs)]
        self._absent = {x.name: None for x in self._inputs_meta if x.type.startswith("optional")}

    @property
    def _model_bytes(self) -> bytes | None:
        recipe = self.model.recipe
        return recipe.file.whole() if recipe and self._model_path is None else None

    def __getstate__(self) -> dict[str, Any]:
        """`more` has what the program, or a subclass, has added to it."""
        blank = InferenceSession.__new__(InferenceSession)
        blank._set_model(self.model, None, None, 0)
        return {
            "version": _VERSION,
            "model": self.model,
            "path": self._model_path,
            "options": settings_of(self._sess_options),
            "threads": self._threads,
            "more": {name: x for name, x in vars(self).items() if name not in vars(blank)},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _VERSION:
            raise Unsupported("this InferenceSession was pickled by a newer Drupe")
        options = SessionOptions(**state["options"])
        self._set_model(state["model"], state["path"], options, state["threads"])
        vars(self).update(state["more"])

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The outputs that are named, or all. Only what they need is computed."""
        before, twins = lib.drupe_limit_threads(self._threads), OF_ARGUMENTS
        try:
            if run_options is not None:
                their_options.as_ours(run_options, RunOptions)  # which refuses an adapter
                if run_options.terminate:
                    raise Error("the run was refused, since its options have terminate set")
            route, given = self.model.route(self._feeds(input_feed), output_names or None)
            arrays, twins = route.checked(given, _accepted), OF_RUNNING
            outputs = route.run(arrays)
        except (Error, MemoryError) as error:
            raise translated(error, twins) from error.__cause__
        finally:
            lib.drupe_limit_threads(before)
        return [outputs[name] for name in output_names or route.outputs]

    def _feeds(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """None stands for an input that is not given."""
        if type(given) is not dict and not isinstance(given, Mapping):
            return given  # to be refused
        feeds = {name: x for name, x in given.items() if x is not None}
        return self._absent | feeds if self._absent else feeds

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[OrtValue]:
        return [*map(OrtValue, self.run(output_names, input_dict_ort_values, run_options))]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` from another thread; no error is ""."""

        def work() -> None:
            try:
                outputs, error = self.run(output_names, input_feed, run_options), ""
            except (Error, MemoryError) as failure:
                outputs, error = [], str(failure) or "out of memory"
            callback(outputs, user_data, error)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if not iobinding.targets:
            raise translated(InvalidArgument("no output is bound"), OF_ARGUMENTS)
        results = self.run([*iobinding.targets], iobinding.inputs, run_options)
        try:
            iobinding.deliver(results)
        except Error as error:
            raise translated(error, OF_RUNNING) from None

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, Mapping[Any, Any]]] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        """As ONNX Runtime does, it warns of one that is not available, and runs on the CPU."""
        if provider_options and len(provider_options) != len(providers or ()):
            raise InvalidArgument("providers and provider_options must be of the same length")
        for provider in [providers] if isinstance(providers, str) else providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != PROVIDER:
                warnings.warn(f"{name} is not available; Drupe runs on the CPU", stacklevel=2)

    def enable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def end_profiling(self) -> str:
        """No file is written: see `model.profile`."""
        return ""


def _serve_onnxruntimes_binding() -> None:
    """Makes `onnxruntime.IOBinding(session)`, which optimum always calls, give Drupe's class for
    one of Drupe's sessions. Its own can bind only to ONNX Runtime's compiled session."""
    theirs = getattr(sys.modules.get("onnxruntime"), "IOBinding", IOBinding)
    if theirs is IOBinding or theirs.__new__ is not object.__new__:
        return

    def new(cls: type, session: Any = None, *more: Any, **named: Any) -> Any:
        is_ours = cls is theirs and isinstance(session, InferenceSession)
        return IOBinding(session) if is_ours else object.__new__(cls)

    theirs.__new__ = staticmethod(new)  # type: ignore[method-assign]


def _accepted(port: Port, given: Any) -> Any:
    """ONNX Runtime also takes an OrtValue, casts a list of anything, and never checks the shape of
    an input that is declared as a scalar."""
    given = unwrapped(given)
    if isinstance(given, list) and port.dtype is not None:
        with suppress(OverflowError, TypeError, ValueError):  # the port names the cause
            given = np.array(given, str if port.dtype.hasobject else port.dtype).astype(port.dtype)
    return (port if port.shape else port._replace(shape=None)).accept(given)


def get_available_providers() -> list[str]:
    return [PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Drupe writes no log."""


set_default_logger_verbosity = set_default_logger_severity


def disable_telemetry_events() -> None:
    """Drupe sends none."""

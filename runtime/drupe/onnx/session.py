"""ONNX Runtime's InferenceSession, on a Drupe model."""

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._library import lib
from ..errors import Error, InvalidArgument, Unsupported
from ..graph.ir import Dim, Value
from ..model.loading import CalibrationSource, model_of
from ..model.packing import pack_ahead
from ..options import integer
from .options import SessionOptions

if TYPE_CHECKING:
    from .importer import Source

PROVIDER = "CPUExecutionProvider"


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
    """Takes ONNX Runtime's arguments, and `drupe.load`'s keywords. `model` is the Drupe model."""

    def __init__(
        self,
        path_or_bytes: "Source",
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Mapping[Any, Any]]] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        precision: str = "f32",
        algorithm: str = "auto",
        calibration: "CalibrationSource | None" = None,
        **ignored: Any,  # such as enable_fallback and disabled_optimizers
    ) -> None:
        from . import dtypes, importer, tensors

        self._options = SessionOptions() if sess_options is None else sess_options
        self._threads = getattr(self._options, "intra_op_num_threads", None)
        if self._threads is None:
            raise InvalidArgument(
                f"sess_options must be SessionOptions, not {type(sess_options).__name__}"
            )
        self._threads = max(integer(self._threads, "intra_op_num_threads", bits=32), 0)
        for name in ("optimized_model_filepath", "enable_profiling"):
            if getattr(self._options, name, None):
                warnings.warn(f"Drupe ignores {name}, and writes no file", stacklevel=2)
        self.set_providers(providers, provider_options)

        file = importer.parse(path_or_bytes, hashed=calibration is not None)
        proto, graph = file.model, importer.to_graph(file)
        self._metadata = ModelMetadata(
            proto.producer_name,
            proto.graph.name,
            proto.domain,
            proto.doc_string,
            proto.graph.doc_string,
            proto.model_version if proto.HasField("model_version") else 2**63 - 1,
            {entry.key: entry.value for entry in proto.metadata_props},
        )
        types = {
            p.name: tensors.type_name(p.type) for p in (*proto.graph.output, *proto.graph.input)
        }
        del proto, file
        fixed = getattr(self._options, "fixed_dims", {})

        def described(value: Value) -> NodeArg:
            value.shape = value.shape and tuple(fixed.get(dim, dim) for dim in value.shape)
            kind = types[value.name] or f"tensor({dtypes.element_name(value.dtype)})"
            return NodeArg(value.name, kind, list(value.shape or ()))

        self._inputs = [described(value) for value in graph.inputs if value.data is None]
        self._defaults = [described(value) for value in graph.inputs if value.data is not None]
        self._outputs = [*map(described, graph.outputs)]
        self._output_names = [each.name for each in self._outputs]
        self._absent = {
            each.name: None for each in self._inputs if each.type.startswith("optional")
        }
        self.model = model_of(graph, precision, algorithm, calibration)
        del graph
        pack_ahead(self.model.engine.subject)
        if not self.model.optional_inputs:  # a narrow model has made constants of them
            self._defaults = []

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The outputs that are named, or all."""
        if run_options is not None and run_options.terminate:
            raise Error("the run was refused, since its options have terminate set")
        if isinstance(output_names, str):
            raise InvalidArgument(f"output_names must be a list, such as [{output_names!r}]")
        feeds = {**self._absent, **input_feed} if self._absent else input_feed
        before = lib.drupe_limit_threads(self._threads)
        try:
            outputs = self.model.run(feeds, output_names or None)
        finally:
            lib.drupe_limit_threads(before)
        return [outputs[name] for name in output_names or self._output_names]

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

    def io_binding(self) -> "IOBinding":
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: "IOBinding", run_options: Any = None) -> None:
        if not iobinding.names:
            raise InvalidArgument("no output is bound")
        iobinding.outputs = self.run(iobinding.names, iobinding.inputs, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._defaults

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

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


class IOBinding:
    """Inputs and outputs that are named before the run. Arrays only, not addresses."""

    def __init__(self, session: InferenceSession) -> None:
        self.inputs: dict[str, Any] = {}
        self.names: list[str] = []
        self.outputs: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Any = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if device_type != "cpu" or buffer_ptr:
            raise Unsupported(f"output {name!r} cannot be bound to a device or an address")
        if name not in self.names:
            self.names.append(name)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return list(self.outputs)

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.names, self.outputs = [], []

    def synchronize_inputs(self) -> None:
        """A run has ended when it returns."""

    synchronize_outputs = synchronize_inputs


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

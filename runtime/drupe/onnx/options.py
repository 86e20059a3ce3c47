"""ONNX Runtime's option classes. A session takes these or ONNX Runtime's own."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any

import numpy as np

from ..errors import InvalidArgument, Unsupported
from ..options import integer
from .values import unwrapped


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    """`intra_op_num_threads` caps a session's threads, and what the methods add changes the model.
    The others tune ONNX Runtime's insides, and are only kept."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    execution_order: int = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    fixed_dims: dict[str, int] = field(default_factory=dict)
    denoted_dims: dict[str, int] = field(default_factory=dict)
    initializers: dict[str, Any] = field(default_factory=dict)
    external_files: dict[str, bytes] = field(default_factory=dict)
    _entries: dict[str, str] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.fixed_dims[name] = integer(size, "a free dimension's size")

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self.denoted_dims[denotation] = integer(size, "a free dimension's size")

    def add_initializer(self, name: str, value: Any) -> None:
        """`value` is an OrtValue or an array, which a session copies."""
        self.initializers[name] = np.asarray(unwrapped(value))

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        if len(names) != len(values):
            raise InvalidArgument("names and values must be of the same length")
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        if not len(names) == len(buffers) == len(lengths):
            raise InvalidArgument("names, buffers and lengths must be of the same length")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self.external_files[name] = bytes(buffer)[:length]

    def register_custom_ops_library(self, path: str) -> None:
        raise Unsupported("ONNX Runtime's custom operators cannot run in Drupe")


def data_folder(options: Any) -> str | None:
    """Where either runtime's SessionOptions put the external data of a model that is bytes."""
    key = "session.model_external_initializers_file_folder_path"
    try:
        return str(options.get_session_config_entry(key))
    except (RuntimeError, InvalidArgument):  # there is no such entry
        return None


def settings_of(options: Any) -> dict[str, Any]:
    """The numbers and texts of either runtime's SessionOptions. The other's cannot be pickled."""
    plain = [each for each in fields(SessionOptions) if isinstance(each.default, int | str)]
    found: dict[str, Any] = {each.name: getattr(options, each.name, each.default) for each in plain}
    return {name: x if isinstance(x, bool | str) else int(x) for name, x in found.items()}


@dataclass(slots=True)
class RunOptions:
    """`terminate` refuses calls that have not begun."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: Any) -> None:
        raise Unsupported("ONNX Runtime's adapters are not read: give their weights as inputs")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise InvalidArgument(f"the options have no entry {key!r}")
    return entries[key]

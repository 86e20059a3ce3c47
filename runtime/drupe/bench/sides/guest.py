"""What another build runs for `drupe bench --against`: here, `drupe` is that build's package.

So this file uses only what every release has had.
"""

import gc
import io
import pickle
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

import drupe
from drupe.bench import placement, sides, timing

_contenders: list[Any] = []
_pinning = ExitStack()
drupe.get_num_threads()  # counts the CPUs, before any thread is pinned


class _CaseReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        cases = import_module("drupe.bench.cases")
        if hasattr(cases, "Task") and module.endswith("layers.case"):  # the first release
            return getattr(cases, name.removeprefix("Layer"))
        if name == "Port":  # it has moved, but the kind that holds it has always imported it
            module = "drupe.bench.kinds.onnx_models"
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            raise drupe.Unsupported(f"the other build lacks {module}.{name}") from None


def version() -> str:
    return f"{drupe.__version__} in {Path(drupe.__file__).parent}"


def offer(pickled_case: bytes, threads: int) -> list[str]:
    _contenders.clear()
    _pinning.close()
    gc.enable()
    case = _CaseReader(io.BytesIO(pickled_case)).load()
    if getattr(case, "task", "").startswith("model"):
        sides.prepare("torch", threads)
    _pinning.enter_context(placement.pinned(max(threads, 2)))  # to the host's core, even alone
    _contenders.extend(sides.contenders("own", case, case.inputs(), threads))
    gc.disable()
    return [contender.label for contender in _contenders]


def results(index: int) -> Any:
    return dict(_contenders[index].results())


def time_block(index: int, seconds: float, warm_up: bool) -> float:
    placement.keep_workers_apart()
    time = timing._time_block(_contenders[index].run, seconds, warm_up)
    placement.wait_for_idle_threads()
    return time

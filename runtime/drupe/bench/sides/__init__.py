"""The libraries that can do a case, a module each.

A side has `prepare(threads)`, which returns its version, and for each task that it offers a
function of that name, which takes the case and its inputs and yields contenders.
"""

import importlib
from types import ModuleType

from ...errors import Unsupported
from ..cases import Case, Contender, Tensors

PEERS = ("onednn", "torch", "onnxruntime")
BASELINES = ("bare", "memcpy")  # these do less than the case, so they vouch for no result
_MODULES = {"torch": "pytorch", "onnxruntime": "ort", "bare": "baselines", "memcpy": "baselines"}


def load(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"{__name__}.{_MODULES.get(name, name)}")
    except ModuleNotFoundError as error:
        raise Unsupported(f"this benchmark needs {error.name}, which is not installed") from None


def prepare(name: str, threads: int) -> str:
    return str(load(name).prepare(threads))


def contenders(name: str, case: Case, inputs: Tensors, threads: int) -> list[Contender]:
    prepare(name, threads)
    offer = getattr(load(name), case.task, None)
    found = list(offer(case, inputs)) if offer else []
    if not found:
        raise Unsupported(f"{name} does not offer the task {case.task} for {case.shape}")
    return found

"""The libraries that can be timed, a module each, with what all kinds of work need of them.

Each has `prepare(threads)`, which returns its version. oneDNN's is in benchmarks/sides.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from ...errors import Unsupported
from .. import extra_folders
from ..cases import Case, Contender, Tensors

__path__ += extra_folders("sides")

PEERS = ("onednn", "torch", "onnxruntime", "openvino", "libxsmm")
BASELINES = ("bare", "memcpy")  # these do less than the case, so they vouch for no result
OWN_WAYS = LOADED, ONE_THREAD = "drupe.load", "one thread"  # these do the same work, on Drupe
OTHER_BUILD = "drupe"
_MODULES = {"torch": "pytorch", "onnxruntime": "ort", OTHER_BUILD: "other_build"}
_MODULES |= dict.fromkeys(BASELINES + OWN_WAYS, "own")
HOW_TO_GET_ONEDNN = (
    "run scripts/install-onednn in a clone of this version of Drupe, and from elsewhere set "
    "DRUPE_ONEDNN to the folder that it names"
)

_prepared = {"threads": 1}


def load(name: str) -> ModuleType:
    with _naming_missing_packages():
        return importlib.import_module(f"{__name__}.{_MODULES.get(name, name)}")


def prepare(name: str, threads: int) -> str:
    _prepared["threads"] = threads
    return str(load(name).prepare(threads))


def thread_count() -> int:
    """That of the case which is being measured."""
    return _prepared["threads"]


def contenders(name: str, case: Case, inputs: Tensors, threads: int) -> list[Contender]:
    prepare(name, threads)
    with _naming_missing_packages():
        if name == "onednn" or (name == OTHER_BUILD and not case.offers_other_build):
            found = list(load(name).contenders(case, inputs))
        else:
            found = list(case.contenders(name, inputs))
    if not found:
        raise Unsupported(f"{name} does not offer the work of {case.name} ({case.shape})")
    return found


@contextmanager
def _naming_missing_packages() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name == f"{__name__}.onednn":
            raise Unsupported(f"this benchmark needs oneDNN: {HOW_TO_GET_ONEDNN}") from None
        raise Unsupported(f"this benchmark needs {error.name}, which is not installed") from None

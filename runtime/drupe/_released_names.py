"""Migrates stored pickles, which name classes and functions by the files that held them then.

A module that is still in place needs nothing. If one moves, list it here.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from . import memory
from .descriptor import MemoryDesc

_MOVED = {
    "convolution": "primitives.convolution",
    "functional": "arrays.conv",
    "lstm": "primitives.rnn",
    "lstm_module": "arrays.rnn",
    "packing": "arrays.packing",
    "post_ops": "primitives.post_ops",
    "primitive": "primitives.primitive",
}


class _Moved(ModuleType):
    """Stands for an old file, and imports the new one only when a pickle asks for a name."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # as tools that look through all modules ask
            raise AttributeError(name)
        new = _MOVED[self.__name__.removeprefix("drupe.")]
        return getattr(import_module(f"drupe.{new}"), name)


def _restore(md: MemoryDesc, data: Any) -> memory.Memory:
    """What old pickles of a Memory call, as `drupe.memory._restore`."""
    restored = memory.Memory(md)
    restored.__setstate__({"version": 1, "data": data})
    return restored


sys.modules.update({f"drupe.{name}": _Moved(f"drupe.{name}") for name in _MOVED})
vars(memory)["_restore"] = _restore

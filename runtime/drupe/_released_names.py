"""Migrates stored pickles, which name classes and functions by the files that held them then.

Those of the files that are still in place need nothing. If one moves, list it here.
"""

import sys
from typing import Any

from . import memory
from .arrays import conv, packing
from .arrays import rnn as array_rnn
from .descriptor import MemoryDesc
from .primitives import convolution, post_ops, primitive, rnn

_MOVED = {
    "convolution": convolution,
    "functional": conv,
    "lstm": rnn,
    "lstm_module": array_rnn,
    "packing": packing,
    "post_ops": post_ops,
    "primitive": primitive,
}


def _restore(md: MemoryDesc, data: Any) -> memory.Memory:
    restored = memory.Memory(md)
    restored.__setstate__({"version": 1, "data": data})
    return restored


sys.modules.update({f"drupe.{name}": module for name, module in _MOVED.items()})
vars(memory)["_restore"] = _restore

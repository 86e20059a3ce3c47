"""Keeps importable the modules that a release had under other names, as pickles name them."""

import sys

from .arrays import conv, packing, plan
from .arrays import rnn as array_rnn
from .primitives import convolution, post_ops, primitive, rnn

_MODULES = {
    "array_plan": plan,
    "convolution": convolution,
    "functional": conv,
    "lstm": rnn,
    "lstm_module": array_rnn,
    "packing": packing,
    "post_ops": post_ops,
    "primitive": primitive,
}

for _name, _module in _MODULES.items():
    sys.modules[f"drupe.{_name}"] = _module
    setattr(sys.modules["drupe"], _name, _module)

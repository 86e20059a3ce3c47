"""One record for each operator: see record.py.

Each has the inputs, attributes and meaning of ONNX's latest opset, unless it is marked as Drupe's
own. So axes, pads, bounds and split sizes are inputs, and Softmax works along one axis.
"""

import importlib
import pkgutil

from .record import OPERATORS, Operator, Trait, has

__all__ = ["OPERATORS", "Operator", "Trait", "has"]

for _module in pkgutil.iter_modules(__path__):  # in any order: a name has one record
    importlib.import_module(f"{__name__}.{_module.name}")

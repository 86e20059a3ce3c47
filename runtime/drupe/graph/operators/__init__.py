"""One record for each operator: see record.py.

Each has the inputs, attributes and meaning of ONNX's latest opset, unless it is marked as Drupe's
own. So axes, pads, bounds and split sizes are inputs, and Softmax works along one axis.
Most that the library never runs are in `numpy_only`, which is imported when one is first needed.
"""

import importlib
import os
from functools import cache

from ..._forks import no_fork
from ..ir import Node
from .record import RECORDS, Operator, Trait

__all__ = ["OPAQUE", "Operator", "Trait", "all_records", "find", "has", "record_of"]

# Before an operator's name, this leaves it only its NumPy form, so that no pass rewrites it.
OPAQUE = "onnx."
_FOREIGN = Operator("foreign", None, traits=Trait.DECIDES)  # it may do anything with its inputs

for _file in os.listdir(__path__[0]):  # in any order: a name has one record
    if _file.endswith(".py") and _file[0].isalpha():
        importlib.import_module(f"{__name__}.{_file.removesuffix('.py')}")


def all_records() -> dict[str, Operator]:
    with no_fork:
        importlib.import_module(f"{__name__}.numpy_only")
    return RECORDS


def find(name: str) -> Operator | None:
    if record := RECORDS.get(name):
        return record
    return _opaque(name) if name.startswith(OPAQUE) else all_records().get(name)


@cache
def _opaque(name: str) -> Operator:
    record = RECORDS[name.removeprefix(OPAQUE)]
    traits = Trait.DECIDES | record.traits & (Trait.MOVES | Trait.OF_DTYPE)
    return Operator(name, record.numpy, traits=traits, result_size=record.result_size)


def record_of(node: Node) -> Operator:
    return (None if node.fallback else RECORDS.get(node.op) or find(node.op)) or _FOREIGN


def has(node: Node, traits: Trait) -> bool:
    """Whether the node has any of the traits."""
    record, bits = record_of(node), traits._value_  # a Flag's own & is slow
    more = record.more_traits
    return bool(record.traits._value_ & bits or (more and more(node)._value_ & bits))

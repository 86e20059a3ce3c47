"""ONNX Runtime's own operators, which its optimiser saves, spelled out in standard ones.

The rules are imported only for a model that has such an operator.
"""

from collections.abc import Sequence

from ...errors import Error, InvalidArgument
from ...graph.ir import Node, Value
from ..builder import Builder
from . import attention, layers, quantised  # noqa: F401
from .rules import RULES

__all__ = ["RULES", "spell_out"]


def spell_out(add: Builder, node: Node, domain: str) -> Sequence[Value | None]:
    """These have no schema to check them first."""
    try:
        return RULES[domain, node.op](add, node)
    except Error:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InvalidArgument(f"an input or attribute is missing or wrong: {error}") from None

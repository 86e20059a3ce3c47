"""Runs one node outside the library, to fold constants or as a fallback."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import Error, Unsupported
from ..program.dtypes import F32, LIBRARY_NAMES, DType
from .ir import Node
from .operators import Trait, record_of

_TAKES_HALVES = Trait.MOVES | Trait.OF_SHAPE | Trait.OF_DTYPE
_MOST_TEXT = 300  # of a reason, which may quote an array


def evaluate(node: Node, given: Sequence[Any]) -> list[Any]:
    """Returns one result for each of the node's outputs, or raises ValueError for bad inputs."""
    dtypes = _output_dtypes(node, given)
    try:
        with np.errstate(all="ignore"):
            results = node.fallback(*given) if node.fallback else _by_form(node, given, dtypes)
            return [*map(_converted, [*results, *[None] * len(dtypes)], dtypes)]
    except (Error, MemoryError):
        raise
    except NotImplementedError as error:
        raise Unsupported(f"{node}: {error}") from error
    except Exception as error:  # NumPy, PyTorch and onnx.reference raise all kinds
        reason = str(error.__cause__ or error)[:_MOST_TEXT] or type(error).__name__
        raise ValueError(reason) from error


def _by_form(node: Node, given: Sequence[Any], dtypes: list[DType | None]) -> Sequence[Any]:
    record = record_of(node)
    if record.numpy is None:
        raise Unsupported(f"{node} has no way to run on these inputs")
    has_halves = any(map(_is_half, given)) and not record.traits & _TAKES_HALVES
    if has_halves and any(dtype is not None for dtype in dtypes):
        given = [x.astype(F32) if _is_half(x) else x for x in given]
    results = record.numpy(*given, **node.attributes)
    return results if isinstance(results, tuple) else [results]


def _is_half(x: Any) -> bool:
    return isinstance(x, np.ndarray) and LIBRARY_NAMES[x.dtype] in ("f16", "bf16")


def _output_dtypes(node: Node, given: Sequence[Any]) -> list[DType | None]:
    """None where a result stays as it is computed."""
    dtypes = [value.dtype if value else None for value in node.outputs]
    for output, source in node.dtype_sources:
        if dtypes[output] is None and isinstance(x := given[source], np.ndarray):
            dtypes[output] = np.dtype(object) if x.dtype.kind in "SU" else x.dtype
    return dtypes


def _converted(result: Any, dtype: DType | None) -> Any:
    if dtype is None or result is None:
        return np.asarray(result) if isinstance(result, np.generic) else result
    return np.asarray(result).astype(dtype, copy=False)

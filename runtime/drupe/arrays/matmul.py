"""The matrix product of arrays."""

from functools import lru_cache
from typing import Any

from .. import settings
from .._public import public
from ..descriptor import MemoryDesc
from ..errors import InvalidArgument
from ..memory import as_memory, reorder
from ..primitives.arguments import option_code
from ..primitives.matmul import MatMul
from .bare import Array, checked_array


@public
def matmul(a: Any, b: Any, *, algorithm: str = "direct", precision: str = "f32") -> Array:
    """`a @ b` as NumPy has it, for float32 or int32. Strided operands are read where they lie.

    `precision="int16"` rounds `b` in each call, which pays if `a` has hundreds of rows.
    """
    left, right = _operand(a, "a"), _operand(b, "b")
    if left.dtype != right.dtype:
        name = "b" if left.dtype.kind == "f" else "a"  # converting the other would drop fractions
        raise InvalidArgument(
            f"a is {left.dtype} and b is {right.dtype}; convert {name} with .astype(np.float32)"
        )
    src = as_memory(left[None] if left.ndim == 1 else left, "a")
    weights = as_memory(right[:, None] if right.ndim == 1 else right, "b")
    option_code("algorithm", algorithm)
    option_code("precision", precision)
    try:
        product = _primitive(src.desc, weights.desc, algorithm, precision, settings.generation)
    except InvalidArgument as error:
        raise InvalidArgument(
            f"a of shape {left.shape} cannot be multiplied by b of shape {right.shape}: {error}"
        ) from None
    if precision != "f32" and product.impl.endswith(":int16"):
        weights = reorder(weights, product.query_md("weights"))
    result: Array = product.execute(src=src, weights=weights)["dst"].numpy()
    rows, columns = (0 if each.ndim == 1 else slice(None) for each in (left, right))
    return result[..., rows, columns]


def _operand(obj: Any, name: str) -> Array:
    array = checked_array(obj, name)
    if array.ndim == 0:
        raise InvalidArgument(f"{name} is a scalar, but needs at least one axis")
    return array.copy() if min(array.strides) < 0 else array


@lru_cache(maxsize=256)
def _primitive(
    src: MemoryDesc, weights: MemoryDesc, algorithm: str, precision: str, generation: int
) -> MatMul:
    if precision != "f32":
        unpacked = MemoryDesc(weights.dims, weights.dtype)
        rounding = MatMul(src, unpacked, algorithm=algorithm, precision=precision)
        if rounding.impl.endswith(":int16"):
            return rounding
    return MatMul(src, weights, algorithm=algorithm)

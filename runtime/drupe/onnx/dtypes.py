"""ONNX's element types. Those that NumPy lacks import ml_dtypes, which is slow, when first used."""

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from .._forks import no_fork
from ..errors import InvalidArgument

DType: TypeAlias = np.dtype[Any]

# By code: the specification's name, and NumPy's.
NAMES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    8: ("string", "object"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    14: ("complex64", "complex64"),
    15: ("complex128", "complex128"),
    16: ("bfloat16", "bfloat16"),
    17: ("float8e4m3fn", "float8_e4m3fn"),
    18: ("float8e4m3fnuz", "float8_e4m3fnuz"),
    19: ("float8e5m2", "float8_e5m2"),
    20: ("float8e5m2fnuz", "float8_e5m2fnuz"),
    21: ("uint4", "uint4"),
    22: ("int4", "int4"),
    23: ("float4e2m1", "float4_e2m1fn"),
    24: ("float8e8m0", "float8_e8m0fnu"),
    25: ("uint2", "uint2"),
    26: ("int2", "int2"),
    27: ("float6e2m3", "float6_e2m3fn"),
    28: ("float6e3m2", "float6_e3m2fn"),
}
FLOAT16, BFLOAT16 = 10, 16
_FIRST_OF_ML_DTYPES = BFLOAT16
_PACKED_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2, 27: 6, 28: 6}


class _Codes(dict[DType | None, int]):
    def __missing__(self, dtype: DType | None) -> int:
        name = None if dtype is None else dtype.name
        return self.setdefault(dtype, next((n for n in NAMES if NAMES[n][1] == name), 0))


CODES = _Codes()  # 0, which ONNX calls undefined, for None and for a dtype that it lacks


@lru_cache(maxsize=len(NAMES))
def dtype_of(code: int) -> DType:
    if code not in NAMES:
        raise InvalidArgument(f"{code} is not an element type")
    if code >= _FIRST_OF_ML_DTYPES:
        with no_fork:
            import ml_dtypes  # noqa: F401
    return np.dtype(NAMES[code][1])


def bits_of(dtype: DType) -> int:
    """Of an element in a file, where the narrowest are packed."""
    return _PACKED_BITS.get(CODES[dtype], 8 * dtype.itemsize)


def element_name(dtype: DType | None) -> str:
    """As the specification writes it, such as "float"."""
    return "undefined" if dtype is None else NAMES[CODES[dtype]][0]


def is_half(dtype: DType | None) -> bool:
    return CODES[dtype] in (FLOAT16, BFLOAT16)

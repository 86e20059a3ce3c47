"""The element types that steps can hold."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]

F32, I32, I64, I8, U8, BOOL = map(np.dtype, ("f4", "i4", "i8", "i1", "u1", "?"))

_NAMES = {
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "int64": "i64",
    "int32": "i32",
    "int8": "i8",
    "uint8": "u8",
    "bool": "u8",
}


class _LibraryNames(dict[DType, str | None]):
    def __missing__(self, dtype: DType) -> str | None:
        return self.setdefault(dtype, _NAMES.get(dtype.name) if dtype.isnative else None)


LIBRARY_NAMES = _LibraryNames()  # None for a dtype that the library lacks

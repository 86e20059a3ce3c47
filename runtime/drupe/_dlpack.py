"""DLPack where NumPy falls short: bf16 crosses as 16-bit integers, and imports stay writable."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from .descriptor import NUMPY_DTYPES

_UNSIGNED, _BFLOAT = 1, 4  # DLDataTypeCode
# Where a tensor's dtype lies in what each kind of capsule points to.
_DTYPE_AT = {b"dltensor": 20, b"dltensor_versioned": 52}
_FLAGS_AT, _READ_ONLY, _COPIED = 24, 1, 2  # in a versioned capsule
_IMPORTS_ARE_READ_ONLY = np.lib.NumpyVersion(np.__version__) < "2.3.0"

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _relabel(capsule: Any, old: int, new: int) -> bool:
    """Changes the code of a 16-bit dtype from `old` to `new`, and says whether it did."""
    name = _name(capsule)
    if name not in _DTYPE_AT:
        return False
    dtype = (ctypes.c_uint8 * 2).from_address(_pointer(capsule, name) + _DTYPE_AT[name])
    if list(dtype) != [old, 16]:
        return False
    dtype[0] = new
    return True


class _AsIntegers:
    """Wraps an exporter, and relabels its bf16 as uint16, which NumPy can import."""

    def __init__(self, exporter: Any) -> None:
        self.exporter, self.is_bf16 = exporter, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.exporter.__dlpack__(**options)
        self.is_bf16 = _relabel(capsule, _BFLOAT, _UNSIGNED)
        return capsule

    def __dlpack_device__(self) -> Any:
        return self.exporter.__dlpack_device__()


def _allows_writes(exporter: Any) -> bool:
    try:
        capsule = exporter.__dlpack__(max_version=(1, 0))
    except TypeError:  # the exporter predates DLPack 1.0, which has the read-only flag
        return False
    name = _name(capsule)
    if name != b"dltensor_versioned":
        return False
    flags = ctypes.c_uint64.from_address(_pointer(capsule, name) + _FLAGS_AT).value
    return not flags & (_READ_ONLY | _COPIED)


def _from_dlpack(exporter: Any) -> np.ndarray[Any, Any]:
    array = np.from_dlpack(exporter)
    if _IMPORTS_ARE_READ_ONLY and not array.flags.writeable and _allows_writes(exporter):
        interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return array


def import_array(exporter: Any) -> np.ndarray[Any, Any]:
    try:
        return _from_dlpack(exporter)
    except (BufferError, RuntimeError):
        integers = _AsIntegers(exporter)
        array = _from_dlpack(integers)
        return array.view(NUMPY_DTYPES["bf16"]) if integers.is_bf16 else array


def export_array(array: np.ndarray[Any, Any], **options: Any) -> Any:
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _relabel(capsule, _UNSIGNED, _BFLOAT)
    return capsule

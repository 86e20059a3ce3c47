"""ONNX Runtime's OrtValue and IOBinding, on NumPy's arrays. Its own OrtValue is taken too."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._library import ffi
from ..errors import InvalidArgument, Unsupported
from ..graph.ir import Array
from . import dtypes


def unwrapped(given: Any) -> Any:
    """What an OrtValue of either runtime holds, uncopied. Anything else is returned as it is."""
    if isinstance(given, OrtValue):
        return given._held
    if not hasattr(given, "is_sparse_tensor"):
        return given
    if not given.has_value():
        return None
    if not given.is_tensor():
        raise Unsupported("of ONNX Runtime's own OrtValues, only dense tensors are taken")
    return given.numpy()


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise Unsupported(f"Drupe has only the device 'cpu', not {device_type!r}")


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From NumPy's type or ONNX's number for it."""
    return dtypes.dtype_of(element_type) if type(element_type) is int else np.dtype(element_type)


def _at_address(address: int, element_type: Any, shape: Sequence[int] | None) -> Array:
    """The caller's memory, which must last as long as it is bound."""
    if element_type is None or shape is None:
        raise InvalidArgument("an address needs an element_type and a shape")
    dtype, count = _dtype(element_type), math.prod(shape)
    if dtype.hasobject or min(shape, default=0) < 0 or (count and not address):
        raise InvalidArgument(f"{dtype} of shape {tuple(shape)} cannot be at the address {address}")
    memory = ffi.buffer(ffi.cast("char *", address), count * dtype.itemsize)
    return np.frombuffer(memory, dtype).reshape(shape) if count else np.empty(shape, dtype)


class OrtValue:
    """An array, or an output that is none, such as a sequence. It shares the array's memory."""

    def __init__(self, held: Any) -> None:
        self._held = held

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        _check_device(device_type)
        return cls(np.asarray(numpy_obj))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        _check_device(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not isinstance(self._held, np.ndarray):
            raise InvalidArgument(f"this OrtValue is no tensor, but {type(self._held).__name__}")
        return self._held

    def update_inplace(self, data: Any) -> None:
        mine, new = self.numpy(), np.asarray(unwrapped(data))
        _check_fits("the new data", new, mine)
        mine[...] = new

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return f"tensor({dtypes.element_name(self.numpy().dtype)})"

    def element_type(self) -> int:
        return dtypes.CODES[self.numpy().dtype]

    def data_ptr(self) -> int:
        return int(self.numpy().ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._held is not None

    def is_tensor(self) -> bool:
        return isinstance(self._held, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._held, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()


def _check_fits(what: str, new: Any, room: Array) -> None:
    if not isinstance(new, np.ndarray):
        raise InvalidArgument(f"{what} is no tensor, so it cannot be written to one")
    if (new.dtype, new.shape) != (room.dtype, room.shape):
        raise InvalidArgument(
            f"{what} is {new.dtype} of shape {new.shape}, but the room for it is {room.dtype} of "
            f"shape {room.shape}"
        )


class IOBinding:
    """Inputs and outputs that are named before the run. An input is read at each run, and an output
    that is bound to the caller's memory is copied there."""

    def __init__(self, session: Any) -> None:
        self.inputs: dict[str, Any] = {}
        self.targets: dict[str, Any] = {}  # the OrtValue that each output goes to, if any
        self._outputs: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self.inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self.inputs[name] = _at_address(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        room = OrtValue(_at_address(buffer_ptr, element_type, shape)) if buffer_ptr else None
        self.targets[name] = room

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self.targets[name] = ortvalue

    def deliver(self, results: list[Any]) -> None:
        """Takes a result for each target. If one does not fit, none is written."""
        pairs = [*zip(self.targets.values(), results, strict=True)]
        for name, (target, result) in zip(self.targets, pairs, strict=True):
            if target is not None:
                _check_fits(f"output {name!r}", result, target.numpy())
        for target, result in pairs:
            if target is not None:
                target.update_inplace(result)
        self._outputs = [OrtValue(result) if target is None else target for target, result in pairs]

    def get_outputs(self) -> list[Any]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Any]:
        results = map(unwrapped, self._outputs)
        return [each.copy() if isinstance(each, np.ndarray) else each for each in results]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.targets, self._outputs = {}, []

    def synchronize_inputs(self) -> None:
        """A run has ended when it returns."""

    synchronize_outputs = synchronize_inputs

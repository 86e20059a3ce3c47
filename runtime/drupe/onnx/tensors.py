"""Stored tensors and declared types, as NumPy's. A size is checked before it is allocated."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._forks import no_fork
from ..errors import InvalidArgument
from ..graph.ir import Array, Dim
from ..model.sources import SourceFile
from . import limits, package
from .dtypes import DType, bits_of, dtype_of, element_name
from .messages import EXTERNAL, SparseTensorProto, TensorProto, TypeProto

if TYPE_CHECKING:
    from pathlib import Path

# For a tensor that has no raw data: the field that lists its elements, and their dtype there.
_LISTS = {
    "float32": ("float_data", "f4"),
    "complex64": ("float_data", "f4"),
    "float64": ("double_data", "f8"),
    "complex128": ("double_data", "f8"),
    "int64": ("int64_data", "i8"),
    "uint32": ("uint64_data", "u8"),
    "uint64": ("uint64_data", "u8"),
}


def declared(kind: TypeProto) -> tuple[DType | None, tuple[Dim, ...] | None]:
    """A TypeProto's dtype and shape. Both are None for what is not a tensor."""
    if not (tensor := kind.tensor_type):
        return None, None
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    if not tensor.shape:
        return dtype, None
    shape = tuple(
        dim.dim_param or None if dim.dim_value is None or dim.dim_value < 0 else dim.dim_value
        for dim in tensor.shape.dim
    )
    _count([dim for dim in shape if isinstance(dim, int)], len(shape))
    return dtype, shape


def type_name(kind: TypeProto) -> str | None:
    """A TypeProto as the specification writes it, such as "seq(tensor(float))"."""
    if kind.tensor_type and kind.tensor_type.elem_type:
        return f"tensor({element_name(dtype_of(kind.tensor_type.elem_type))})"
    if kind.sequence_type:
        return f"seq({type_name(kind.sequence_type.elem_type)})"
    if kind.optional_type:
        return f"optional({type_name(kind.optional_type.elem_type)})"
    if kind.map_type:
        key = element_name(dtype_of(kind.map_type.key_type))
        return f"map({key},{type_name(kind.map_type.value_type)})"
    return None


def _count(dims: Sequence[int], rank: int) -> int:
    if rank > limits.RANK:
        raise InvalidArgument(f"it has {rank} axes, and the limit is {limits.RANK}")
    if dims and min(dims) < 0:
        raise InvalidArgument(f"its shape {tuple(dims)} has a negative size")
    if math.prod(filter(None, dims)) > limits.ELEMENTS:
        raise InvalidArgument(
            f"its shape {tuple(dims)} has more than the limit of {limits.ELEMENTS} elements"
        )
    return math.prod(dims)


def _listed(tensor: TensorProto, dtype: DType) -> Array:
    """The elements of a tensor that has no raw data, and one of NumPy's own dtypes."""
    if dtype.kind == "O":
        return np.array([each.decode() for each in tensor.string_data], object)
    field, stored = _LISTS.get(dtype.name, ("int32_data", "i4"))
    runs = getattr(tensor, field) or [()]
    array = np.ravel(runs[0] if len(runs) == 1 else np.hstack(runs)).astype(stored, copy=False)
    if dtype.kind in "iu" and array.size and array.dtype != dtype:  # which would wrap in silence
        least, most = int(array.min()), int(array.max())
        if least < np.iinfo(dtype).min or most > np.iinfo(dtype).max:
            raise ValueError(f"{max(least, most, key=abs)} is out of range")
    if dtype == np.float16:  # their bits are listed
        return array.astype(np.uint16).view(dtype)
    return array.view(dtype) if dtype.kind == "c" else array.astype(dtype, copy=False)


def _unpacked(tensor: TensorProto, raw: Any, dtype: DType) -> Array:
    """The elements of a tensor of a dtype that NumPy lacks, of which several may share a byte."""
    onnx = package.onnx_for(f"a stored tensor of {dtype}")
    if raw is None:
        whole = onnx.TensorProto(**tensor.keywords())
    else:
        whole = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(raw))
    if math.prod(whole.dims) > 8 * whole.ByteSize():
        raise ValueError("it is too short")
    return np.asarray(onnx.numpy_helper.to_array(whole))


def _is_cached_with(folder: "Path", file: "Path") -> bool:
    """Whether the folder is in a snapshot of Hugging Face's cache, and the file one of that cache's
    blobs. Those lie in a repository's `blobs`, or below one that all repositories share."""
    for snapshots in folder.parents:
        cache = snapshots.parent.parent
        is_cache = snapshots.name == "snapshots" and "--" in snapshots.parent.name
        if is_cache and cache in file.parents:
            first, *rest = file.relative_to(cache).parts
            return first == "blobs" or ("--" in first and rest[:1] == ["blobs"])
    return False


class Tensors:
    """Reads one model's tensors. External data must be among `files`, or in the source's folder."""

    def __init__(self, source: SourceFile, files: dict[str, SourceFile]) -> None:
        self._source, self._files = source, files
        self._by_path: dict[Path, SourceFile] = {}
        self._regions: dict[tuple[SourceFile, int, int], Array] = {}
        self._external_data: dict[tuple[str, int, int], Array] = {}  # by the model's own words
        self._bytes_read: dict[SourceFile, int] = {}
        self._sparse_bytes = 0

    def dense(self, tensor: TensorProto) -> Array:
        dtype, dims = dtype_of(tensor.data_type), tuple(tensor.dims)
        count, raw = _count(dims, len(dims)), tensor.raw_data
        if tensor.data_location == EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            raw = self._external(entries, -(-count * bits_of(dtype) // 8))
        if raw is not None and dtype.kind in "fiubc" and dtype.isbuiltin == 1:
            if len(raw) != count * dtype.itemsize:
                raise InvalidArgument(
                    f"{dtype} of shape {dims} takes {count * dtype.itemsize} bytes, not {len(raw)}"
                )
            array = np.frombuffer(raw, np.uint8 if dtype.kind == "b" else dtype).reshape(dims)
            return array.astype(bool) if dtype.kind == "b" else array
        try:
            if tensor.segment is not None:
                raise ValueError("it is only a segment")
            if dtype.isbuiltin != 1:
                return _unpacked(tensor, raw, dtype)
            return _listed(tensor, dtype).reshape(dims)
        except (ValueError, TypeError, IndexError) as error:
            raise InvalidArgument(f"its data is not {dtype} of shape {dims}: {error}") from None

    def sparse(self, tensor: SparseTensorProto) -> Array:
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        dims = tuple(tensor.dims)
        self._sparse_bytes += _count(dims, len(dims)) * values.itemsize
        if self._sparse_bytes > limits.SPARSE_BYTES:
            raise InvalidArgument(f"sparse tensors exceed the limit of {limits.SPARSE_BYTES} bytes")
        array = np.zeros(dims, values.dtype)
        try:
            flat = np.ravel_multi_index(tuple(indices.T), dims) if indices.ndim == 2 else indices
            array.reshape(-1)[flat] = values
        except (ValueError, TypeError, IndexError) as error:
            raise InvalidArgument(f"its sparse indices are wrong: {error}") from None
        return array

    def external_data(self) -> list[Array]:
        """The bytes that have been read from other files, in the order of file name and offset."""
        return [self._external_data[place] for place in sorted(self._external_data)]

    def _external(self, entries: dict[str, str], needed: int) -> Array:
        location = entries.get("location", "")
        if location not in self._files:
            path = self._inside_folder(location)
            self._files[location] = self._by_path.setdefault(path, SourceFile(path))
        file = self._files[location]
        size = file.size
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", needed))
        except ValueError:
            raise InvalidArgument("its external offset or length is not a number") from None
        if not 0 <= offset <= offset + length <= size:
            raise InvalidArgument(
                f"its data is {length} bytes from {offset} on, but {location} has {size} bytes"
            )
        region = file, offset, length
        if region not in self._regions:
            self._bytes_read[file] = self._bytes_read.get(file, 0) + length
            if self._bytes_read[file] > size:
                raise InvalidArgument(f"the tensors in {location} claim more bytes than it has")
            self._regions[region] = file.read(offset, length)
        self._external_data[location, offset, length] = self._regions[region]
        return self._regions[region]

    def _inside_folder(self, location: str) -> "Path":
        with no_fork:
            from pathlib import Path  # slow to import, and few models have external data

        if not (self._source.path or self._source.folder):
            raise InvalidArgument("its data is external, so the model must be loaded by its path")
        if not isinstance(location, str) or not location or "\0" in location:
            raise InvalidArgument(f"{location!r} is not the name of a file of external data")
        model = Path(self._source.path or f"{self._source.folder}/model.onnx")
        folder = model.parent
        try:
            path = (folder / location).resolve()
            found = path.is_file()
        except (OSError, RuntimeError) as error:  # a name too long, or a loop of links
            raise InvalidArgument(f"its external data {location!r}: {error}") from None
        # A cache may hold both as links into one other folder, which is the model's own too.
        inside = path.is_relative_to(folder.resolve()) or path.parent == model.resolve().parent
        if not inside and ".." not in Path(location).parts:
            inside = _is_cached_with(folder.resolve(), path)
        if Path(location).is_absolute() or not inside:
            raise InvalidArgument(f"its external data {location!r} is outside the model's folder")
        if not found:
            raise InvalidArgument(f"its external data {location!r} is not in {folder}")
        return path

"""Memory descriptors: where each element of a tensor lies."""

import operator
import reprlib
from collections.abc import Callable, Iterable, Mapping, Set
from itertools import islice
from typing import Any, Self

import numpy as np

from ._forks import no_fork
from ._library import check, ffi, lib, text_of
from ._public import public
from .errors import InvalidArgument

# NumPy's names for the dtypes.
_NUMPY_NAMES = {
    "f32": "float32",
    "i32": "int32",
    "bf16": "bfloat16",
    "f16": "float16",
    "i8": "int8",
    "u8": "uint8",
    "i64": "int64",
}


class _NumpyDtypes(dict[str, np.dtype[Any]]):
    """NumPy's dtypes by Drupe's names. Each is made when first used: ml_dtypes is slow to load."""

    def __missing__(self, name: str) -> np.dtype[Any]:
        if name == "bf16":
            with no_fork:
                import ml_dtypes  # noqa: F401
        return self.setdefault(name, np.dtype(_NUMPY_NAMES[name]))


NUMPY_DTYPES = _NumpyDtypes()
_DTYPE_CODES: dict[str, int] = {
    name: getattr(lib, f"DRUPE_{name.upper()}") for name in _NUMPY_NAMES
}
_DTYPE_NAMES = {code: name for name, code in _DTYPE_CODES.items()}
_MAX_DIMS: int = lib.DRUPE_MAX_DIMS
_HANDLE_OUT = ffi.typeof("drupe_md **")


def per_axis_integers(values: Any, name: str) -> list[int]:
    """Checks that `values` has at most one int64 for each axis that a tensor can have."""
    if type(values) is tuple and len(values) <= _MAX_DIMS:  # the usual case, quickly
        for value in values:
            if type(value) is not int or value.bit_length() > 63:
                break
        else:
            return list(values)
    try:
        items = list(islice(values, _MAX_DIMS + 1))
        if isinstance(values, str | bytes | Set | Mapping) or bool in map(type, items):
            raise TypeError
        numbers = [operator.index(item) for item in items]
    except TypeError:
        raise InvalidArgument(
            f"{name} must be a sequence of integers, not {reprlib.repr(values)}"
        ) from None
    if len(numbers) > _MAX_DIMS:
        raise InvalidArgument(f"{name} has too many entries; the limit is {_MAX_DIMS}")
    for index, number in enumerate(numbers):
        if not -(2**63) <= number < 2**63:
            raise InvalidArgument(
                f"{name}[{index}] does not fit 64 bits; the limit is 2^40 for a dim, "
                "and 2^46 bytes for a tensor"
            )
    return numbers


def name_of_dtype(dtype: np.dtype[Any]) -> str | None:
    """Drupe's name for one of NumPy's dtypes, if it has one."""
    names = (name for name, known in _NUMPY_NAMES.items() if known == dtype.name)
    return next(names, None) if dtype.isnative else None


def dtype_code(dtype: Any, argument: str = "dtype") -> int:
    if type(dtype) is str and dtype in _DTYPE_CODES:
        return _DTYPE_CODES[dtype]
    if isinstance(dtype, type) and dtype in np.sctypeDict.values():
        dtype = np.dtype(dtype)
    name = name_of_dtype(dtype) if isinstance(dtype, np.dtype) else dtype
    if isinstance(name, str) and name in _DTYPE_CODES:
        return _DTYPE_CODES[name]
    raise InvalidArgument(
        f"{argument} must be 'f32' or 'i32', the narrow 'bf16', 'f16', 'i8' or 'u8', or "
        f"'i64', not {reprlib.repr(dtype)}"
    )


def encode_format(tag: Any, name: str = "format") -> bytes:
    """A format tag as a C string. The library checks its syntax."""
    if not (isinstance(tag, str) and tag.isascii() and tag.isprintable()):
        raise InvalidArgument(
            f"{name} must be a tag such as 'nchw', 'aBcd8b' or 'any', not {reprlib.repr(tag)}"
        )
    return tag.encode()


@public
class MemoryDesc:
    """A tensor's dims, dtype and layout. It is immutable.

    `dims` is in logical order whatever the layout, `dtype` is "f32", "i32", "i64", "bf16", "f16",
    "i8" or "u8", and `format` is a tag such as "nhwc" or "aBcd8b", or "any" to leave the choice to
    a primitive. Two descriptors are equal when dims, dtype and size agree and every element lies
    at the same offset.
    """

    __slots__ = ("__weakref__", "_blocks", "_dims", "_dtype", "_handle", "_size", "_strides")

    _handle: Any
    _dims: tuple[int, ...]
    _dtype: str
    _size: int
    _strides: tuple[int, ...]
    _blocks: tuple[tuple[int, int], ...]

    def __new__(cls, dims: Iterable[int], dtype: str = "f32", format: str = "any") -> Self:
        sizes = per_axis_integers(dims, "dims")
        code, tag = dtype_code(dtype), encode_format(format)
        return cls._create(lib.drupe_md_create, len(sizes), sizes, code, tag)

    @classmethod
    def from_strides(cls, dims: Iterable[int], strides: Iterable[int], dtype: str = "f32") -> Self:
        """A layout with the given distance, in elements, along each axis. It may have gaps."""
        sizes, steps = per_axis_integers(dims, "dims"), per_axis_integers(strides, "strides")
        if len(steps) != len(sizes):
            raise InvalidArgument(f"strides has {len(steps)} entries, but dims has {len(sizes)}")
        code = dtype_code(dtype)
        return cls._create(lib.drupe_md_create_strided, len(sizes), sizes, code, steps)

    def pack(
        self,
        inner_dims_pos: Iterable[int],
        inner_tiles: Iterable[int],
        outer_dims_perm: Iterable[int] | None = None,
    ) -> Self:
        """The layout that `drupe.pack` gives a tensor of these dims. Axes are logical ones."""
        axes = per_axis_integers(inner_dims_pos, "inner_dims_pos")
        tiles = per_axis_integers(inner_tiles, "inner_tiles")
        if len(tiles) != len(axes):
            raise InvalidArgument(
                f"inner_tiles has {len(tiles)} entries, but inner_dims_pos has {len(axes)}"
            )
        order = outer_order(outer_dims_perm, self.ndims)
        return self._create(lib.drupe_md_pack, self._handle, len(axes), axes, tiles, order)

    @classmethod
    def _from_handle(cls, borrowed: Any) -> Self:
        return cls._create(lib.drupe_md_clone, borrowed)

    @classmethod
    def _create(cls, function: Callable[..., int], *arguments: Any) -> Self:
        out = ffi.new(_HANDLE_OUT)
        check(function(out, *arguments))
        self = object.__new__(cls)
        self._handle = handle = ffi.gc(out[0], lib.drupe_md_destroy)
        ndims, strides = lib.drupe_md_ndims(handle), lib.drupe_md_strides(handle)
        self._dims = tuple(ffi.unpack(lib.drupe_md_dims(handle), ndims))
        self._dtype = _DTYPE_NAMES[lib.drupe_md_dtype(handle)]
        self._size = lib.drupe_md_size(handle)
        self._strides = tuple(ffi.unpack(strides, ndims)) if strides else ()
        self._blocks = ()
        if count := lib.drupe_md_inner_blocks(handle, ffi.NULL, ffi.NULL):
            axes, sizes = ffi.new("int[]", count), ffi.new("int64_t[]", count)
            lib.drupe_md_inner_blocks(handle, axes, sizes)
            self._blocks = tuple(zip(axes, sizes, strict=True))
        return self

    @property
    def ndims(self) -> int:
        return len(self._dims)

    @property
    def dims(self) -> tuple[int, ...]:
        return self._dims

    @property
    def padded_dims(self) -> tuple[int, ...]:
        """The dims rounded up to whole blocks."""
        return tuple(lib.drupe_md_padded_dims(self._handle)[0 : self.ndims])

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements; along a blocked axis, from block to block. Empty if "any" or opaque."""
        return self._strides

    @property
    def inner_blocks(self) -> tuple[tuple[int, int], ...]:
        """Each block's (axis, size), the outermost first."""
        return self._blocks

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def size(self) -> int:
        """The bytes that a buffer needs, padding and gaps included."""
        return self._size

    @property
    def format(self) -> str:
        """A tag that gives this layout, "any", or "strided" if no tag does."""
        return text_of(lib.drupe_md_format, self._handle)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, MemoryDesc):
            return NotImplemented
        return self is other or bool(lib.drupe_md_equal(self._handle, other._handle))

    def __hash__(self) -> int:
        return int(lib.drupe_md_hash(self._handle))

    def __repr__(self) -> str:
        if self.format == "strided":
            return f"MemoryDesc.from_strides({self.dims}, {self.strides}, {self.dtype!r})"
        return f"MemoryDesc({self.dims}, {self.dtype!r}, {self.format!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.format == "strided":
            return type(self).from_strides, (self.dims, self.strides, self.dtype)
        return type(self), (self.dims, self.dtype, self.format)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def outer_order(outer_dims_perm: Iterable[int] | None, ndims: int) -> list[int]:
    """As in MLIR, an empty permutation is the identity."""
    order = [] if outer_dims_perm is None else per_axis_integers(outer_dims_perm, "outer_dims_perm")
    if order and len(order) != ndims:
        raise InvalidArgument(f"outer_dims_perm has {len(order)} entries, for {ndims} axes")
    return order or list(range(ndims))

"""The options that ConvForward, ConvTranspose and MatMul take for 8 and 16 bits."""

import numbers
import reprlib
from typing import Any

from .._library import ffi, lib
from ..descriptor import dtype_code
from ..errors import InvalidArgument
from ..options import integer

_AT_EXECUTION = "argument"


def narrow_options(
    dst_dtype: str | None, src_zero_point: int | str, dst_scale: float, dst_zero_point: int
) -> Any:
    """A `drupe_narrow_options *`. A `src_zero_point` of "argument" comes with each execution."""
    numbers_given = src_zero_point, dst_scale, dst_zero_point
    if (
        dst_dtype is None
        and [*map(type, numbers_given)] == [int, float, int]
        and numbers_given == (0, 1, 0)
    ):
        return ffi.NULL  # the defaults, which every f32 primitive has
    options = ffi.new("drupe_narrow_options *", lib.drupe_narrow_defaults())
    if dst_dtype is not None:
        options.dst_dtype = dtype_code(dst_dtype, "dst_dtype")
    if isinstance(src_zero_point, str) and src_zero_point == _AT_EXECUTION:
        options.src_zero_point_is_arg = 1
    else:
        options.src_zero_point = integer(src_zero_point, "src_zero_point", bits=32)
    if isinstance(dst_scale, bool) or not isinstance(dst_scale, numbers.Real):
        raise InvalidArgument(f"dst_scale must be a number, not {reprlib.repr(dst_scale)}")
    options.dst_scale = max(min(dst_scale, 1e300), -1e300)  # an int may be too large for a float
    if options.dst_scale == 0:  # which C would take for the default
        raise InvalidArgument("dst_scale is 0, but must be positive and finite")
    options.dst_zero_point = integer(dst_zero_point, "dst_zero_point", bits=32)
    return options

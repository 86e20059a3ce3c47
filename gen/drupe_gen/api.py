"""The enums of the public C interface. Their values are fixed: add members at the end only."""

from .dtypes import DTYPES
from .eltwise import KINDS
from .isa import FEATURES
from .model import Enum

STATUS = Enum("drupe_status", "DRUPE", ("ok", "invalid_argument", "unsupported", "out_of_memory"))
DTYPE = Enum("drupe_dtype", "DRUPE", tuple(dtype.name for dtype in DTYPES))
FEATURE = Enum("drupe_feature", "DRUPE_FEATURE", FEATURES, flags=True)
ALGORITHM = Enum(
    "drupe_algorithm",
    "DRUPE_ALGORITHM",
    ("direct", "winograd", "auto", "paired", "inference", "training"),
)
PRECISION = Enum("drupe_precision", "DRUPE_PRECISION", ("f32", "int16"))
DIRECTION = Enum("drupe_direction", "DRUPE_DIRECTION", ("forward", "reverse", "concat", "sum"))


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


ELTWISE = Enum("drupe_eltwise", "DRUPE_ELTWISE", tuple(KINDS))
ELTWISE_ULPS = {name: kind.ulps for name, kind in KINDS.items()}
BINARY = Enum(
    "drupe_binary",
    "DRUPE_BINARY",
    _words("add mul max min div sub ge gt le lt eq ne prelu pow fmod and or xor"),
)
TERNARY = Enum("drupe_ternary", "DRUPE_TERNARY", ("select", "fma"))
POOLING = Enum("drupe_pooling", "DRUPE_POOLING", ("max", "average"))
REDUCTION = Enum(
    "drupe_reduction", "DRUPE_REDUCTION", _words("sum mean max min l2 l1 sum_square prod")
)
RESIZE = Enum("drupe_resize", "DRUPE_RESIZE", ("nearest", "linear", "cubic"))
COORDINATES = Enum(
    "drupe_coordinates",
    "DRUPE_COORDINATES",
    _words("half_pixel pytorch_half_pixel align_corners asymmetric half_pixel_symmetric"),
)
ROUNDING = Enum(
    "drupe_rounding", "DRUPE_ROUNDING", _words("round_prefer_floor round_prefer_ceil floor ceil")
)
PAD = Enum("drupe_pad", "DRUPE_PAD", ("constant", "reflect", "edge", "wrap"))
OUTSIDE = Enum("drupe_outside", "DRUPE_OUTSIDE", ("zeros", "border", "reflection"))
SCATTER = Enum("drupe_scatter", "DRUPE_SCATTER", _words("replace add mul min max"))
ARG = Enum(
    "drupe_arg",
    "DRUPE_ARG",
    _words(
        "src weights bias dst diff_src diff_weights diff_bias diff_dst "
        "src_layer src_iter src_iter_c weights_layer weights_iter weights_peephole "
        "weights_projection lengths dst_layer dst_iter dst_iter_c workspace "
        "diff_src_layer diff_src_iter diff_src_iter_c diff_weights_layer diff_weights_iter "
        "diff_weights_peephole diff_weights_projection diff_dst_layer diff_dst_iter "
        "diff_dst_iter_c scale src_zero_point "
        "src1 src2 src3 src4 src5 src6 src7 indices dst_count dst_indices state "
        "src_scale dst_scale dst_zero_point column_sums "
        "query key value mask "
        "mean variance running_mean running_variance diff_scale"
    ),
)

ENUMS = (
    *(STATUS, DTYPE, FEATURE, ALGORITHM, DIRECTION, ELTWISE, BINARY, TERNARY),
    *(POOLING, REDUCTION, RESIZE, COORDINATES, ROUNDING, PAD, ARG),
    *(SCATTER, OUTSIDE, PRECISION),
)

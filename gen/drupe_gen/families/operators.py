"""The kernels of pooling, reduction, softmax, normalisation, resize and gather."""

from collections.abc import Iterator
from functools import partial

from ..isa import Isa
from ..model import Enum, Family, Field, Kernel, Struct, at_least_once

FOLD = Enum("fold", "FOLD", ("sum", "max", "min", "product", "squares", "magnitudes", "greatest"))
EXP_MODE = Enum("exp_mode", "EXP", ("sum", "keep", "weigh"))
LINES = Enum("lines_direction", "LINES", ("rows", "columns"))
NORMALIZE = Enum("normalize_mode", "NORMALIZE", ("rows", "columns", "scaled", "scaled_shifted"))
RESAMPLE = Enum("resample_mode", "RESAMPLE", ("pixels", "gather", "window"))

_FROM = (
    Field("const float *", "from", "the source"),
    Field("int64_t", "rows", "at least 1"),
    Field("int64_t", "columns", "contiguous elements in a row; at least 1"),
    Field.stride("from_row", "from one row of the source to the next"),
)
_TO = (
    Field("float *", "to", "the result"),
    Field.stride("to_row", "from one row of the result to the next"),
)
_AHEAD = Field("const float *", "ahead", "a matrix like the source to prefetch; it is never read")

FOLD_ARGS = Struct(
    "fold_args",
    (
        *_FROM,
        *_TO,
        Field("int64_t", "taps", "in a row of the window; at least 1"),
        Field.stride("tap_step", "from one tap to the next"),
        Field("int64_t", "tap_rows", "rows of the window; may be 0"),
        Field.stride("tap_row_step", "from one row of the window to the next"),
        Field(
            "float", "divisor", "of the result of FOLD_SUM, from 1 to 2^126; the others ignore it"
        ),
        Field("uint32_t", "resume", "1 to start from what the result holds"),
    ),
)
FOLD_CONTRACT = """\
For each row r and column j, folds a window of taps into one element, in the order of u and then t:

    to[r * to_row + 4j] = fold of from[r * from_row + u * tap_row_step + t * tap_step + 4j]

FOLD_SUM is then divided by `divisor`. FOLD_SQUARES and FOLD_MAGNITUDES are sums. FOLD_MAX and
FOLD_MIN give a NaN if any tap is one. No taps give the fold's identity. Strides are in bytes, and
buffers need 4-byte alignment only."""

ROW_FOLD_ARGS = Struct(
    "row_fold_args",
    (
        *_FROM,
        Field("float *", "results", "an element for each row"),
        Field("float", "scale", "multiplies the results of FOLD_SUM"),
    ),
)
ROW_FOLD_CONTRACT = """\
Folds each row into one element, as f32_fold does its taps, in an order that depends on the count of
columns alone. FOLD_GREATEST, which only this family has, is a quicker max that passes NaNs over."""

ROW_EXP_ARGS = Struct(
    "row_exp_args",
    (
        *_FROM,
        *_TO,
        Field("const float *", "shifts", "for each row, a number that no element of it exceeds"),
        Field("float *", "results", "an element for each row"),
        _AHEAD,
        Field("const float *", "factors", "for EXP_WEIGH, an element for each column"),
    ),
)
ROW_EXP_CONTRACT = """\
Sums exp(x - shifts[r]) over each row r into results[r]. With EXP_KEEP the terms are also written to
`to`, which may be the source, and with EXP_WEIGH the terms times `factors`. Otherwise as
f32_row_fold."""

MOMENTS_ARGS = Struct(
    "moments_args",
    (
        *_FROM,
        Field("const float *", "shifts", "an element for each line"),
        Field("float *", "sums", "likewise"),
        Field("float *", "squares", "likewise"),
    ),
)
MOMENTS_CONTRACT = """\
For each line i, which is a row or a column, adds each d = x - shifts[i] to sums[i], and d * d to
squares[i]. Memory is treated as by f32_fold."""

NORMALIZE_ARGS = Struct(
    "normalize_args",
    (
        *_FROM,
        *_TO,
        Field("const float *", "means", "an element for each line"),
        Field("const float *", "gains", "likewise"),
        Field("const float *", "offsets", "likewise"),
        Field("const float *", "scale", "an element for each column"),
        Field("const float *", "bias", "likewise"),
        _AHEAD,
    ),
)
NORMALIZE_CONTRACT = """\
Writes y = (x - means[i]) * gains[i] + offsets[i] to `to`, which may be the source. i is the column
with NORMALIZE_COLUMNS, and otherwise the row. NORMALIZE_SCALED writes y * scale[j] instead, where j
is the column, and NORMALIZE_SCALED_SHIFTED y * scale[j] + bias[j]. Memory is treated as by
f32_fold."""

RESAMPLE_ARGS = Struct(
    "resample_args",
    (
        *_FROM,
        *_TO,
        Field("int64_t", "pixels", "of the result, in a row; at least 1"),
        Field.stride("from_pixel", "from one pixel of the source to the next"),
        Field.stride("to_pixel", "from one pixel of the result to the next"),
        Field("const int32_t *", "first", "for each pixel of the result, one of the source"),
        Field("const int32_t *", "second", "with two taps or more, another"),
        Field("const float *", "shares", "the weight of that second"),
        Field("int64_t", "last_window", "the last pixel at which a whole vector may be read"),
        Field.stride("below", "with four taps, from a row of the source to another"),
        Field("float", "below_share", "with four taps, the weight of that other row"),
    ),
)
RESAMPLE_CONTRACT = """\
In each row, sets each column of the result's pixel p to that of the source's pixel first[p], bit
for bit. With two taps it is (1 - shares[p]) times that, plus shares[p] times pixel second[p].
Four taps, which only RESAMPLE_PIXELS has, blend two rows too.

RESAMPLE_GATHER and RESAMPLE_WINDOW take contiguous pixels of one element, and at least a vector of
them. The second needs indices that rise by 0 or 1 from pixel to pixel, and may read any pixel from
the least index or last_window, whichever is less, to a vector past last_window. Memory is treated
as by f32_fold, except that one tap needs no alignment."""


def _variants(isa: Isa, *, stem: str, kinds: Enum, without: str = "") -> Iterator[Kernel]:
    for index, kind in enumerate(kinds.members):
        if kind != without:
            yield Kernel(f"{stem}_{kind}", isa, (index,), {"kind": kind})


def _family(subject: str, contract: str, args: Struct, kinds: Enum, without: str = "") -> Family:
    module = "normalize" if subject in ("moments", "normalize") else "fold"
    return Family(
        f"f32_{subject}",
        contract,
        args,
        emitter=f"{module}.emit_{subject}",
        table={"kind": len(kinds.members)},
        kernels=partial(_variants, stem=f"f32_{subject}", kinds=kinds, without=without),
        enums=(kinds,),
        turns=at_least_once("row", "tap"),
    )


def _resample_kernels(isa: Isa) -> Iterator[Kernel]:
    for index, mode in enumerate(RESAMPLE.members):
        for taps in (1, 2, 4) if mode == "pixels" else (1, 2):
            options = {"mode": mode, "taps": taps}
            yield Kernel(f"f32_resample_{mode}_{taps}", isa, (index, taps), options)


FAMILIES = (
    _family("fold", FOLD_CONTRACT, FOLD_ARGS, FOLD, without="greatest"),
    _family("row_fold", ROW_FOLD_CONTRACT, ROW_FOLD_ARGS, FOLD),
    _family("row_exp", ROW_EXP_CONTRACT, ROW_EXP_ARGS, EXP_MODE),
    _family("moments", MOMENTS_CONTRACT, MOMENTS_ARGS, LINES),
    _family("normalize", NORMALIZE_CONTRACT, NORMALIZE_ARGS, NORMALIZE),
    Family(
        "f32_resample",
        RESAMPLE_CONTRACT,
        RESAMPLE_ARGS,
        emitter="resample.emit_resample",
        table={"mode": len(RESAMPLE.members), "taps": 5},
        kernels=_resample_kernels,
        enums=(RESAMPLE,),
        turns=at_least_once("row", "pixel", "vector"),
    ),
)

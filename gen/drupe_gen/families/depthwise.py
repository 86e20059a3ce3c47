"""Depthwise convolution along a row, for the usual kernel widths and strides."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product

from ..isa import Isa
from ..model import Family, Field, Kernel, Struct, at_least_once
from .gemm import FLAGS

# Enough outputs to hide an FMA's latency, and few enough for AVX2's registers.
STRIP = 7

ARGS = Struct(
    "depthwise_args",
    (
        Field("const void *", "a", "the input"),
        Field("void *", "b", "the weights, or their gradient"),
        Field("void *", "c", "the result, or its gradient"),
        Field("const int64_t *", "a_rows", "the offset of each row's first input"),
        Field("const int64_t *", "c_rows", "the offset of each row's first output"),
        Field("int64_t", "rows", "at least 1"),
        Field("int64_t", "outputs", "in a row; at least a strip"),
        Field("int64_t", "vectors", "of channels; at least 1"),
        Field("const int64_t *", "batch", "pairs of offsets, into A and B: the kernel's rows"),
        Field("int64_t", "batch_count", "pairs in the batch; may be 0"),
        Field.stride("a_pixel", "from one input to the next"),
        Field.stride("b_tap", "from one tap to the next"),
        Field.stride("c_pixel", "from one output to the next"),
        Field.stride("a_vector", "from one vector of channels to the next"),
        Field.stride("b_vector", "the same in B"),
        Field.stride("c_vector", "the same in C"),
        Field("int64_t", "skip_first", "a row's first inputs that are padding; to taps / 2"),
        Field("int64_t", "skip_last", "its last inputs that are; to taps / 2"),
        Field("int64_t", "lanes", "that exist in each vector, for a masked kernel; at least 1"),
        Field("void *", "bias", "dense, one per channel; or NULL"),
        Field.stride("a_ahead", "from a strip's start in A to memory to fetch meanwhile"),
        Field.stride("c_ahead", "the same in C"),
        Field("int64_t", "a_lines", "cache lines of A to fetch for each strip and vector"),
        Field("int64_t", "c_lines", "the same in C"),
        Field.stride("a_row", "to the row of A before, which a stride of 2 fetches too"),
        Field("float", "lower", "the least result, with GEMM_LOWER"),
        Field("float", "upper", "the greatest result, with GEMM_UPPER"),
        Field("uint32_t", "flags", "GEMM_LOWER, GEMM_UPPER; GEMM_STREAM, for whole cache lines"),
    ),
)

CONTRACT = f"""\
For each row r, each vector v and each of the row's outputs o, in every lane,

    sum = bias[v], or 0
    for each pair (pa, pb) of the batch, for each tap t, in that order:
        i = o * stride + t, and unless input i is skipped,
        sum += A[a_rows[r] + pa + i * a_pixel + v * a_vector] * B[pb + t * b_tap + v * b_vector]
    C[c_rows[r] + o * c_pixel + v * c_vector] = sum, clipped and stored as by f32_gemm

A row is walked in strips of {STRIP} outputs, each of which loads its inputs once. The last strip
may overlap the one before. Offsets are in bytes. A skipped input is not read. A masked kernel
touches only the first `lanes` lanes of A, C and the bias."""


GRADIENT_CONTRACT = """\
The gradient of f32_depthwise, with its addressing: C is read, and each product A * C is added to
the B that A was multiplied by. If there is a bias, C is added to it. Outputs that two strips share
count as zeros in the second, where an infinite input may give a NaN. B and the bias are whole
vectors, even for a masked kernel."""


BF16_CONTRACT = """\
As a masked f32_depthwise, but A and C are of bf16. B, the bias and the sums are still of f32. The
bias is added last, as `finish` adds it. GEMM_STREAM is ignored."""


def _kernels(isa: Isa, *, name: str, shapes: Iterable[tuple[int, int]]) -> Iterator[Kernel]:
    for (taps, stride), masked in product(shapes, (False, True)):
        options = {"taps": taps, "stride": stride, "masked": masked}
        stem = f"{name}_{taps}s{stride}" + "_masked" * masked
        yield Kernel(stem, isa, (taps, stride, int(masked)), options)


def _bf16_kernels(isa: Isa) -> Iterator[Kernel]:
    """All are masked, which costs AVX-512 next to nothing."""
    for taps, stride in _FORWARD if isa.has_masks else ():
        options = {"taps": taps, "stride": stride}
        yield Kernel(f"bf16_depthwise_{taps}s{stride}", isa, (taps, stride, 1), options, ("bf16",))


_COMMON = ((3, 1), (3, 2), (5, 1))  # taps and stride
_FORWARD = (*_COMMON, (5, 2), (7, 1))
_PHASES = ((1, 1), (2, 1))  # into which backward data splits a stride of 2
_TURNS = at_least_once("row", "strip", "vector")
_TABLE = {"taps": 8, "stride": 3, "masked": 2}

FAMILIES = (
    Family(
        "f32_depthwise",
        CONTRACT,
        ARGS,
        emitter="depthwise.emit_depthwise",
        table=_TABLE,
        turns=_TURNS,
        kernels=partial(_kernels, name="f32_depthwise", shapes=(*_PHASES, *_FORWARD)),
        enums=(FLAGS,),
        constants={"DEPTHWISE_STRIP": STRIP},
    ),
    Family(
        "f32_depthwise_gradient",
        GRADIENT_CONTRACT,
        ARGS,
        emitter="depthwise.emit_depthwise_gradient",
        table=_TABLE,
        turns=_TURNS,
        kernels=partial(_kernels, name="f32_depthwise_gradient", shapes=_COMMON),
    ),
    Family(
        "bf16_depthwise",
        BF16_CONTRACT,
        ARGS,
        emitter="depthwise.emit_bf16_depthwise",
        table=_TABLE,
        turns=_TURNS,
        kernels=_bf16_kernels,
    ),
)

"""The 3x3 depthwise convolution of bytes, with VNNI."""

from collections.abc import Iterator
from itertools import product

from ..isa import Isa
from ..model import Family, Field, Kernel, Struct, Turns, at_least_once
from .gemm import MAX_VECTORS

TAPS = 3  # along each axis

ARGS = Struct(
    "byte_depthwise_args",
    (
        Field("const uint8_t *", "a", "the input, with its padding"),
        Field("const int8_t *", "b", "the weights, as [vector][kernel column][lane][4]"),
        Field("const uint32_t *", "start", "what each channel's sums start from"),
        Field("uint32_t *", "c", "the sums"),
        Field("const int64_t *", "a_rows", "an offset for each output; each row's first is read"),
        Field("int64_t", "rows", "at least 1"),
        Field("int64_t", "outputs", "in a row; at least 1"),
        Field.stride("a_pixel", "from one input to the next"),
        Field.stride("a_row", "from the inputs of one row of the kernel to the next's"),
        Field.stride("c_pixel", "from one output to the next, through all rows"),
    ),
)

CONTRACT = """\
For output o of each row r, and channel j, which is lane l of vector v, in wrapping i32:

    sum = start[j]
    for each row y and column x of the kernel:
        input = A[a_rows[r * outputs] + y * a_row + (o * stride + x) * a_pixel + j]
        sum += input * B[v][x][l][y]
    C[(r * outputs + o) * c_pixel + 4 * j] = sum

Offsets are in bytes. B[v][x][l][3] must be 0. Four vectors' worth of bytes are read at each input,
however few vectors there are."""


def _kernels(isa: Isa) -> Iterator[Kernel]:
    for stride, vectors in product((1, 2), range(1, MAX_VECTORS + 1)):
        stem = f"u8_depthwise_s{stride}_{vectors * isa.lanes}"
        options = {"stride": stride, "vectors": vectors}
        yield Kernel(stem, isa, (stride, vectors), options, ("vnni",))


FAMILIES = (
    Family(
        "u8_depthwise",
        CONTRACT,
        ARGS,
        emitter="byte_depthwise.emit_byte_depthwise",
        table={"stride": 3, "vectors": MAX_VECTORS + 1},
        kernels=_kernels,
        constants={"BYTE_DEPTHWISE_TAPS": TAPS},
        turns=at_least_once("row", "columns") | {"column": Turns(least=TAPS)},
    ),
)

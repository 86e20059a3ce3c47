"""The GEMMs of 8 and 16 bits, and the kernel that turns their sums into results."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..isa import Isa
from ..model import Enum, Family, Field, Kernel, Struct, at_least_once
from .gemm import ARGS, MAX_ROWS, MAX_VECTORS, TURNS


@dataclass(frozen=True)
class Product:
    name: str
    a: str  # the dtypes in memory
    b: str
    k_pack: int  # terms of the reduction that one step takes
    features: tuple[str, ...] = ()
    widens: bool = False  # B, in registers. That is for a few rows: many share a widened panel
    lanewise: bool = False

    @property
    def is_dense(self) -> bool:
        return not (self.widens or self.lanewise)

    @property
    def is_integer(self) -> bool:
        return self.b in ("i8", "i16")

    def fits(self, isa: Isa, rows: int, vectors: int) -> bool:
        """The sums, a row of B, an element of A and, for some, products or a mask."""
        tallest = MAX_ROWS if self.is_dense else 4 if self.widens and not isa.has_masks else 6
        others = vectors - 1 if self.a == "i16" else self.lanewise
        needed = rows * vectors + vectors + 1 + others
        return rows <= tallest and needed <= isa.registers

    def kernels(self, isa: Isa) -> Iterator[Kernel]:
        if "bf16" in self.features and not isa.has_masks:
            return
        for vectors in range(1, MAX_VECTORS + 1):
            for rows in range(1, MAX_ROWS + 1):
                if self.fits(isa, rows, vectors):
                    options = {"rows": rows, "vectors": vectors, "product": self.name}
                    stem = f"{self.name}_{rows}x{vectors * isa.lanes}"
                    yield Kernel(stem, isa, (rows, vectors), options, self.features)


PRODUCTS = {
    product.name: product
    for product in (
        Product("u8_gemm", "u8", "i8", k_pack=4, features=("vnni",)),
        Product("u8_lanewise", "u8", "i8", k_pack=1, features=("vnni",), lanewise=True),
        Product("i16_gemm", "i16", "i16", k_pack=2),
        Product("i16_i8_gemm", "i16", "i8", k_pack=2, widens=True),
        Product("bf16_gemm", "bf16", "bf16", k_pack=2, features=("bf16",)),
        Product("f32_bf16_gemm", "f32", "bf16", k_pack=1, widens=True),
        Product("f32_f16_gemm", "f32", "f16", k_pack=1, widens=True),
    )
}

GEMM_CONTRACT = """\
As f32_gemm, with A of {0.a}, B of {0.b}, and sums, bias and addend of {1}. A step takes {0.k_pack}
neighbouring element(s) of A, and as many for each lane of B. All vectors are whole. last_lanes,
addend_scale and all flags but GEMM_FETCH_MORE are ignored. {2}"""

_ANY_STRIDES = "Nothing is fetched ahead."
_LANEWISE = "Column j multiplies byte j of a row of A, as in f32_lanewise."
_DENSE = "The steps of A and of B lie end to end, whatever a_k and b_k say."

FINISH_STORES = Enum("finish_store", "STORE", ("words", "bf16", "bf16_natively", "bytes"))
FINISH_FLAGS = Enum(
    "finish_flag", "FINISH", ("integers", "divide", "signed", "snap", "plain"), flags=True
)

FINISH_ARGS = Struct(
    "finish_args",
    (
        Field("const void *", "sums", "whole vectors of f32, or with FINISH_INTEGERS of i32"),
        Field("void *", "to", "the results; may be the sums, or the addend"),
        Field("const void *", "addend", "or NULL"),
        Field("const float *", "scale", "whole vectors, with an element for each column"),
        Field("const float *", "bias", "the same"),
        Field("int64_t", "rows", "at least 1"),
        Field.stride("sums_row", "from one row of the sums to the next"),
        Field.stride("to_row", "the same in the results"),
        Field.stride("addend_row", "the same in the addend"),
        Field("int64_t", "last_lanes", "lanes that exist in the last vector; with AVX2, all"),
        Field("float", "grid", "with FINISH_SNAP, what y becomes a multiple of; as `divisor`"),
        Field("float", "grid_inverse", "1 / grid, rounded to nearest"),
        Field("float", "grid_lower", "the least such y; within 512 * grid of 0"),
        Field("float", "grid_upper", "the greatest, on the same terms"),
        Field("int32_t", "addend_dtype", "a drupe_dtype: f32, bf16, i8 or u8"),
        Field("float", "addend_zero", "of an 8-bit addend; ignored for the others"),
        Field("float", "addend_scale", "multiplies the addend"),
        Field("float", "lower", "the least y; for bytes, within 512 * divisor of 0"),
        Field("float", "upper", "the greatest, on the same terms"),
        Field("float", "divisor", "of bytes, with FINISH_DIVIDE; from 2^-100 to 2^100"),
        Field("float", "inverse", "1 / divisor, rounded to nearest"),
        Field("int32_t", "zero_point", "of bytes, counted from their least value"),
        Field("uint32_t", "flags", "finish_flag bits"),
    ),
)

FINISH_CONTRACT = """\
For each row and each column j that exists, with every operation rounded to f32,

    y = sums[j] * scale[j] + bias[j]
    with FINISH_SNAP, y = round_half_even(y, clipped to the grid's ends, / grid) * grid
    y += (addend[j] - addend_zero) * addend_scale
    y is clipped to lower and upper; a NaN stays a NaN

and y is stored as f32, as bf16, or as the u8 saturate(round_half_even(y / divisor) + zero_point).
FINISH_SIGNED makes that an i8 by taking 128 off. A NaN gives the least byte. Strides are in bytes,
and denormals must be flushed. FINISH_PLAIN lets a kernel of bytes take a shorter loop. It promises
integer sums, no snap, no addend, and a `lower` that gives the least byte."""


def _finish_kernels(isa: Isa) -> Iterator[Kernel]:
    for index, store in enumerate(FINISH_STORES.members):
        features = ("bf16",) if store == "bf16_natively" else ()
        for vectors in range(1, MAX_VECTORS + 1):
            if isa.has_masks or not features:
                stem = f"finish_{store}_{vectors * isa.lanes}"
                options = {"store": store, "vectors": vectors}
                yield Kernel(stem, isa, (index, vectors), options, features)


FAMILIES = (
    *(
        Family(
            product.name,
            GEMM_CONTRACT.format(
                product,
                "wrapping i32" if product.is_integer else "f32",
                _DENSE if product.is_dense else _LANEWISE if product.lanewise else _ANY_STRIDES,
            ),
            ARGS,
            emitter="narrow_gemm.emit_narrow_gemm",
            table={"rows": MAX_ROWS + 1, "vectors": MAX_VECTORS + 1},
            kernels=product.kernels,
            turns=TURNS,
        )
        for product in PRODUCTS.values()
    ),
    Family(
        "finish",
        FINISH_CONTRACT,
        FINISH_ARGS,
        emitter="finish.emit_finish",
        table={"store": len(FINISH_STORES.members), "vectors": MAX_VECTORS + 1},
        kernels=_finish_kernels,
        enums=(FINISH_STORES, FINISH_FLAGS),
        turns=at_least_once("row"),
    ),
)

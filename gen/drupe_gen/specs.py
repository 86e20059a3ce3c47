"""What a standalone GEMM can be asked for: one tile of the library's, or a whole small product."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from .dtypes import DTYPES, Dtype
from .errors import GenError
from .isa import AVX512, ISAS, Isa
from .steps import Step, as_f32, checked_steps

GEMM_PARTS = ("bias", "sum", "clip")
# Stands for all instruction sets, among which the kernel chooses. Its layouts are the widest's.
ANY = replace(AVX512, name="any")

_TARGETS = (*ISAS, ANY)
_MAX_UNROLL = 16
_MAX_EXTENT, _MAX_STRIDE = 4096, 65536  # so that every offset fits an instruction
_MAX_STAGED = 64 << 10  # bytes of stack
_WEIGHTS = {"f32": ("f32", "f16", "bf16"), "bf16": ("bf16",), "u8": ("i8",), "i8": ("i8",)}
_RESULTS = {"f32": ("f32",), "bf16": ("bf16", "f32")}
_RESULTS |= dict.fromkeys(("u8", "i8"), ("f32", "u8", "i8", "i32"))
_RANGES = {"u8": (0, 255), "i8": (-128, 127)}

Steps = Collection[Step | Callable[[Any, list[Any]], None]]


def dtype_named(name: str | None) -> Dtype:
    return next(dtype for dtype in DTYPES if dtype.name == name)


def isa_named(name: str) -> Isa:
    return next(isa for isa in _TARGETS if isa.name == name)


@dataclass(frozen=True, kw_only=True)
class Gemm:
    """A batch-reduce GEMM kernel for one tile of the result."""

    rows: int
    columns: int  # a whole number of vectors: 8 columns each with avx2, and else 16
    isa: Literal["avx2", "avx512", "any"]
    dtype: Literal["f32", "i32"] = "f32"
    unroll: int | None = None  # reduction steps in the hot loop; None is the library's choice
    epilogue: Steps | None = None  # None is all of bias, sum and clip that the dtype has
    # Each of these, in elements, is built in, and the arguments that it stands for are ignored.
    k: int | None = None
    lda: int | None = None  # a_rows, and an a_k of one element
    ldb: int | None = None  # b_k, and the same a_k
    ldc: int | None = None  # c_rows

    @property
    def parts(self) -> tuple[str, ...]:
        return GEMM_PARTS if self.dtype == "f32" else GEMM_PARTS[:2]

    @property
    def steps(self) -> tuple[Step, ...]:
        given = self.parts if self.epilogue is None else self.epilogue
        steps = checked_steps(given, self.parts, f"an {self.dtype} epilogue", self.dtype == "f32")
        if "bias" in steps[1:]:
            raise GenError("a tile's sums start from the bias, so it must be the first step")
        return steps

    def checked(self) -> "Gemm":
        _choice("isa", self.isa, [isa.name for isa in _TARGETS])
        if f"{self.dtype}" not in ("f32", "i32"):
            raise GenError(
                f"dtype must be f32 or i32, not {self.dtype!r}; "
                "the narrow types come as whole products, such as u8_matmul_4x16x64_avx2"
            )
        for key in ("rows", "columns"):
            if type(value := getattr(self, key)) is not int or value < 1:
                raise GenError(f"{key} must be a positive integer, not {value!r}")
        if self.columns % (lanes := isa_named(self.isa).lanes):
            raise GenError(
                f"columns must be a multiple of {lanes} with {self.isa}, not {self.columns}: "
                "round up, and give the remainder in the argument last_lanes"
            )
        limits = {"unroll": (1, _MAX_UNROLL), "k": (1, _MAX_EXTENT), "lda": (1, _MAX_STRIDE)}
        limits |= {"ldb": (1, _MAX_STRIDE), "ldc": (self.columns, _MAX_STRIDE)}
        for key, bounds in limits.items():
            if getattr(self, key) is not None:
                _integer(key, getattr(self, key), *bounds)
        if self.k is None and (self.lda or self.ldb or self.ldc):
            raise GenError("lda, ldb and ldc are built in only together with k")
        return replace(self, epilogue=self.steps)


@dataclass(frozen=True, kw_only=True)
class MatMul:
    """C = A B for row-major matrices, with every size built in. A is m by k, and B is k by n."""

    m: int
    n: int
    k: int
    isa: Literal["avx2", "avx512", "any"]
    dtype: str = "f32"  # of A: f32, bf16, u8 or i8
    weights_dtype: str | None = None  # of B. This and dst_dtype default as drupe.MatMul's do
    dst_dtype: str | None = None
    features: Collection[str] = ()  # that the kernel may use: "vnni" or "bf16"
    # Elements from row to row; by default the rows lie end to end. Those of A may overlap.
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    epilogue: Steps = ()
    src_zero_point: int = 0
    dst_scale: float = 1.0
    dst_zero_point: int = 0

    @property
    def is_integer(self) -> bool:
        return self.dtype in _RANGES

    @property
    def steps(self) -> tuple[Step, ...]:
        if self.dst_dtype == "i32":
            return checked_steps(self.epilogue, (), "an i32 result", has_eltwise=False)
        return checked_steps(self.epilogue, ("scale", "bias", "sum"), "a product's epilogue")

    @property
    def strides(self) -> tuple[int, int, int]:
        return self.lda or self.k, self.ldb or self.n, self.ldc or self.n

    @property
    def operands(self) -> tuple[str, str]:
        """What the multiplying instructions take of A, and what a packed B holds."""
        if self.is_integer:
            return ("u8", "i8") if "vnni" in self.features else ("i16", "i16")
        if self.dtype == "bf16":
            return "bf16" if "bf16" in self.features else "f32", "bf16"
        return "f32", str(self.weights_dtype)

    @property
    def k_pack(self) -> int:
        """Terms of the reduction in one step, which takes 4 bytes of each row of A."""
        return {"u8": 4, "i16": 2, "bf16": 2, "f32": 1}[self.operands[0]]

    @property
    def k_steps(self) -> int:
        return -(-self.k // self.k_pack)

    @property
    def stages_a(self) -> bool:
        """Whether A is first copied to the stack, converted and padded to whole steps."""
        return self.operands[0] != self.dtype or self.k % self.k_pack != 0

    @property
    def staged_row_bytes(self) -> int:
        return 4 * self._whole_vectors(self.k_steps)

    @property
    def packs_b(self) -> bool:
        return self.weights_dtype != "f32"

    @property
    def packed_columns(self) -> int:
        return self._whole_vectors(self.n)

    @property
    def b_lane_bytes(self) -> int:
        """What one step takes of one column of B."""
        return 2 if self.packs_b and self.k_pack == 1 else 4

    @property
    def a_offset(self) -> int:
        """How far above its true value an element of A is multiplied. VNNI takes i8 plus 128."""
        return self.src_zero_point + 128 * (self.dtype == "i8" and self.operands[0] == "u8")

    @property
    def packed_bytes(self) -> int:
        """The steps, and with an `a_offset` a row of the sums that make up for it."""
        return self.packed_columns * self.b_lane_bytes * (self.k_steps + bool(self.a_offset))

    @property
    def dst_range(self) -> tuple[int, int] | None:
        return _RANGES.get(str(self.dst_dtype))

    def checked(self) -> "MatMul":
        _choice("isa", self.isa, [isa.name for isa in _TARGETS])
        _choice("dtype", self.dtype, list(_WEIGHTS))
        for key in ("m", "n", "k"):
            _integer(key, getattr(self, key), 1, _MAX_EXTENT)
        for key, least in (("lda", 1), ("ldb", self.n), ("ldc", self.n)):
            if getattr(self, key) is not None:
                _integer(key, getattr(self, key), least, _MAX_STRIDE)
        types: dict[str, Any] = {}
        for key, table in (("weights_dtype", _WEIGHTS), ("dst_dtype", _RESULTS)):
            types[key] = getattr(self, key) or table[self.dtype][0]
            _choice(f"{key}, with {self.dtype},", types[key], table[self.dtype])
        if isinstance(self.features, str) or not isinstance(self.features, Collection):
            raise GenError(
                f"features must be a collection such as ('vnni',), not {self.features!r}"
            )
        for feature in self.features:
            useful = "vnni" if self.is_integer else self.isa != "avx2" and self.dtype
            if feature != useful or feature not in ("vnni", "bf16"):
                raise GenError(f"{self.dtype} on {self.isa} has no use for the feature {feature!r}")
        settled = replace(self, features=tuple(set(self.features)), **types)
        _integer("src_zero_point", self.src_zero_point, *_RANGES.get(self.dtype, (0, 0)))
        _integer("dst_zero_point", self.dst_zero_point, *settled.dst_range or (0, 0))
        scale = as_f32("dst_scale", self.dst_scale)
        if scale < 2**-126 or (scale != 1 and not settled.dst_range):
            raise GenError(f"dst_scale must be positive, and 1 but for 8-bit results, not {scale}")
        if settled.stages_a and self.m * settled.staged_row_bytes > _MAX_STAGED:
            raise GenError(
                f"A would take over {_MAX_STAGED} bytes of stack: take fewer rows a call"
            )
        return replace(settled, epilogue=settled.steps, dst_scale=scale)

    def _whole_vectors(self, count: int) -> int:
        return count + -count % isa_named(self.isa).lanes


def _choice(key: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise GenError(f"{key} must be {' or '.join(choices)}, not {value!r}")


def _integer(key: str, value: object, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        bounds = f"an integer from {least} to {most}" if least < most else f"{least} here"
        raise GenError(f"{key} must be {bounds}, not {value!r}")

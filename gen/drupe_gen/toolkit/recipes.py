"""Which emitter makes the kernel that was asked for, and with which options."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from ..catalog import FAMILIES
from ..errors import GenError
from ..families.gemm import registers_needed
from ..isa import AVX2, ISAS
from ..model import FIXED, Family, Field, Kernel, Struct
from ..specs import ANY, Gemm, MatMul, isa_named

_MATMUL = Family(
    "matmul",
    contract="",  # matmul.h.j2 words it for each kernel
    args=Struct(
        "matmul_args",
        (
            Field("const void *", "a", "m by k"),
            Field("const void *", "b", "k by n; if it is not f32, as NAME_pack wrote it"),
            Field("void *", "c", "the result, m by n"),
            Field("const float *", "bias", "one for each column, if the epilogue has bias"),
            Field("const float *", "addend", "laid out as C, and may be C, if it has sum"),
            Field("const float *", "scale", "one for each column, if it has scale"),
        ),
    ),
    emitter="shaped_matmul.emit_shaped_matmul",
    table={},
    kernels=lambda _: (),
    turns={"*": FIXED},
)


@dataclass(frozen=True)
class Recipe:
    spec: Gemm | MatMul | str  # checked, and with its defaults filled in
    family: Family
    kernel: Kernel
    is_in_catalog: bool = False
    # For a kernel for any CPU: the kernels that it chooses among, the best first, by suffix.
    variants: Mapping[str, "Recipe"] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class _SharingB(MatMul):
    """Pads a packed B as the widest instruction set does, so that all read the same one."""

    @property
    def packed_columns(self) -> int:
        return self.n + -self.n % ANY.lanes


@cache
def catalog() -> dict[str, tuple[Family, Kernel]]:
    return {k.name: (f, k) for f in FAMILIES for isa in ISAS for k in f.kernels(isa)}


def in_catalog(name: str) -> bool:
    return name in catalog() or bool(_catalog_variants(name))


def recipe_for(wanted: Gemm | MatMul | str) -> Recipe:
    if isinstance(wanted, str) and (variants := _catalog_variants(wanted)):
        return _choosing(wanted, variants)
    if not isinstance(wanted, str) and wanted.isa == ANY.name:
        whole = wanted.checked()
        return _choosing(whole, _tiles(whole) if isinstance(whole, Gemm) else _products(whole))
    if isinstance(wanted, Gemm):
        return _tile(wanted.checked())
    if isinstance(wanted, MatMul):
        spec = wanted.checked()
        stem = f"{spec.dtype}_matmul_{spec.m}x{spec.n}x{spec.k}"
        kernel = Kernel(stem, isa_named(spec.isa), (), {"spec": spec}, tuple(spec.features))
        return Recipe(spec, _MATMUL, kernel)
    if wanted not in catalog():
        near = difflib.get_close_matches(wanted, catalog(), 1) or ["f32_gemm_6x16_avx2"]
        raise GenError(f"no kernel is called {wanted!r}; try {near[0]}, or see `drupe kernels`")
    return Recipe(wanted, *catalog()[wanted], is_in_catalog=True)


def _tile(spec: Gemm) -> Recipe:
    isa = isa_named(spec.isa)
    family = next(family for family in FAMILIES if family.name == f"{spec.dtype}_gemm")
    vectors = spec.columns // isa.lanes
    kernel = Kernel(f"{family.name}_{spec.rows}x{spec.columns}", isa, (spec.rows, vectors))
    if spec.k or not all(isinstance(step, str) for step in spec.steps):
        shaped = replace(family, emitter="shaped_gemm.emit_shaped_gemm")
        return Recipe(spec, shaped, replace(kernel, options={"spec": spec}))
    if spec.unroll is None and spec.steps == spec.parts and kernel.name in catalog():
        return Recipe(spec, *catalog()[kernel.name], is_in_catalog=True)
    options = {"rows": spec.rows, "vectors": vectors, "dtype": spec.dtype, "unroll": spec.unroll}
    return Recipe(spec, family, replace(kernel, options={**options, "epilogue": spec.steps}))


def _choosing(spec: Gemm | MatMul | str, variants: Mapping[str, Recipe]) -> Recipe:
    best = next(iter(variants.values()))
    return Recipe(spec, best.family, replace(best.kernel, isa=ANY, features=()), variants=variants)


def _catalog_variants(name: str) -> dict[str, Recipe]:
    stem, _, target = name.rpartition("_")
    names = {isa.name: f"{stem}_{isa.name}" for isa in reversed(ISAS) if target == ANY.name}
    return {isa: recipe_for(each) for isa, each in names.items() if each in catalog()}


def _tiles(spec: Gemm) -> dict[str, Recipe]:
    """AVX2 takes 16 of the tile's columns at a time, or 8 if no more exist or fit."""
    specs = {"avx512": replace(spec, isa="avx512")}
    if registers_needed(spec.rows, 2, spec.dtype) <= AVX2.registers:
        specs["avx2"] = replace(spec, isa="avx2", columns=16)
    specs["avx2_half"] = replace(spec, isa="avx2", columns=8)
    return {suffix: recipe_for(each) for suffix, each in specs.items()}


def _products(spec: MatMul) -> dict[str, Recipe]:
    """VNNI changes no result, so it is used unasked."""
    features = ("vnni",) if spec.is_integer else tuple(spec.features)
    specs = (
        replace(_SharingB(**vars(spec)), isa=isa, features=used)
        for isa in ("avx512", "avx2")
        for used in (features, ())
        if isa == "avx512" or "bf16" not in used
    )
    return {"_".join((each.isa, *each.features)): recipe_for(each) for each in specs}

"""Which emitter makes the kernel that was asked for, and with which options."""

import difflib
from dataclasses import dataclass, replace
from functools import cache

from ..catalog import FAMILIES
from ..errors import GenError
from ..isa import ISAS
from ..model import FIXED, Family, Field, Kernel, Struct
from ..specs import Gemm, MatMul, isa_named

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


@cache
def catalog() -> dict[str, tuple[Family, Kernel]]:
    return {k.name: (f, k) for f in FAMILIES for isa in ISAS for k in f.kernels(isa)}


def recipe_for(wanted: Gemm | MatMul | str) -> Recipe:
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

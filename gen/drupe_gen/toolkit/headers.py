"""The C and C++ header of a standalone kernel."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from ..catalog import FAMILIES
from ..model import Enum, Struct
from ..render import environment
from ..specs import GEMM_PARTS, Gemm, MatMul, dtype_named
from .recipes import Recipe

_FEATURES = {"avx2": {"vnni": "AVX-VNNI"}, "avx512": {"vnni": "AVX512-VNNI", "bf16": "AVX512-BF16"}}


@cache
def _templates() -> jinja2.Environment:
    templates = environment(Path(__file__).parent)
    templates.globals.update(guard=_guard, prefixed=_prefixed, dtype=dtype_named)
    return templates


def rendered(template: str, recipe: Recipe, name: str, **more: Any) -> str:
    values = {"name": name, "spec": recipe.spec, "kernel": recipe.kernel, "family": recipe.family}
    return _templates().get_template(template).render(**values, variants=recipe.variants, **more)


def header(recipe: Recipe, name: str) -> str:
    spec, family = recipe.spec, recipe.family
    # A contract that says "as f32_gemm" needs that one beside it.
    others = (f for f in FAMILIES if f.name != family.name)
    return rendered(
        {Gemm: "gemm.h.j2", MatMul: "matmul.h.j2"}.get(type(spec), "kernel.h.j2"),
        recipe,
        name,
        needs=_needs(recipe, name),
        cited=[f for f in others if re.search(rf"\b{f.name}\b", family.contract)],
        ignored=[part for part in GEMM_PARTS if isinstance(spec, Gemm) and part not in spec.steps],
    )


def _needs(recipe: Recipe, name: str) -> str:
    if recipe.variants:
        return f"This kernel runs on any x86-64 CPU. Build {name}_dispatch.c with it."
    isa = recipe.kernel.isa
    needs = ["AVX-512"] if isa.has_masks else ["AVX2", "FMA", *["F16C"] * ("f16" in repr(recipe))]
    needs += [_FEATURES[isa.name][feature] for feature in recipe.kernel.features]
    return f"This kernel needs {' and '.join(needs)}, and does not check for it."


def _prefixed(text: str) -> str:
    for prefix in {enum.prefix for family in FAMILIES for enum in family.enums}:
        text = re.sub(rf"\b{prefix}_", f"DRUPE_{prefix}_", text)
    return text


def _guard(declaration: Struct | Enum) -> str:
    digest = hashlib.sha256(repr(declaration).encode()).hexdigest()[:8]
    return f"DRUPE_{declaration.name}_{digest}".upper()

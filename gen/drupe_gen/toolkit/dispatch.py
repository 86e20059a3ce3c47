"""The C that goes with a kernel for any CPU: its portable form, and the choice among its forms."""

import re
from functools import cache

from .. import api
from ..catalog import FAMILIES
from ..checkout import shipped_root
from ..errors import GenError
from ..model import Family
from ..render import driver_environment
from ..specs import Gemm, MatMul
from ..steps import Custom, Eltwise, Step
from .headers import rendered
from .recipes import Recipe

_INCLUDE = re.compile(r'^#include "(.+)".*\n', re.MULTILINE)
_DECLARED = ("drupe.h", "target/kernels.h")  # dispatch.c.j2 declares what is used of these


def source(recipe: Recipe, name: str) -> str:
    spec = recipe.spec
    steps = () if isinstance(spec, str) else spec.steps
    if any(isinstance(step, Custom) and step.formula is None for step in steps):
        raise GenError(
            "a kernel for any CPU needs each custom step in portable C too: "
            'write Custom(function, formula="...")'
        )
    paths = [_twin_file(recipe.family)] if isinstance(spec, str) else []
    paths += ["base/elements.h"] * isinstance(spec, MatMul)
    paths += ["twins/eltwise.h"] * any(not isinstance(step, str) for step in steps)
    borrowed = _inlined("".join(f'#include "{path}"\n' for path in paths), set(_DECLARED))
    words = set(re.findall(r"\w+", borrowed))
    twinned = [family for family in FAMILIES if _defines(borrowed, family)]
    enums = dict.fromkeys([*api.ENUMS, *(enum for family in FAMILIES for enum in family.enums)])
    text = rendered(
        {Gemm: "gemm.c.j2", MatMul: "matmul.c.j2"}.get(type(spec), "dispatch.c.j2"),
        recipe,
        name,
        borrowed=borrowed,
        twinned=twinned,
        structs=dict.fromkeys(family.args for family in twinned),
        enums=[e for e in enums if not words.isdisjoint((e.name, *map(e.constant, e.members)))],
        constants={k: v for f in FAMILIES for k, v in f.constants.items() if k in words},
        functions=[(step, _formula(step)) for step in steps],
        needs_math=any(isinstance(step, Custom) for step in steps),
    )
    if re.search(rf"^(?:static |typedef |}} )[^(=\n]*\b{name} ?[(\[;=]", text, re.MULTILINE):
        raise GenError(f"name cannot be {name!r}, which the kernel's portable C uses")
    return text


def _formula(step: Step) -> str | None:
    """A C expression in the double x; None for a part that arguments feed."""
    if isinstance(step, Eltwise):
        numbers = (repr(value).replace("inf", "__builtin_inf()") for value in step.parameters)
        return f"twin_eltwise({api.ELTWISE.constant(step.kind)}, x, {', '.join(numbers)})"
    return step.formula if isinstance(step, Custom) else None


@cache
def _driver_text(path: str) -> str:
    templates = shipped_root() / "templates"
    if (templates / path).is_file():
        return (templates / path).read_text(encoding="utf-8")
    return driver_environment(templates).get_template(f"{path}.j2").render()


def _defines(text: str, family: Family) -> bool:
    """Whether it defines the family's twin, in full or by a macro."""
    pattern = rf"^(?:void {family.name}_twin\(|\w+_TWIN\({family.name},)"
    return re.search(pattern, text, re.MULTILINE) is not None


def _twin_file(family: Family) -> str:
    files = sorted((shipped_root() / "templates/twins").glob("*.c*"))
    paths = (f"twins/{file.name}".removesuffix(".j2") for file in files)
    return next(path for path in paths if _defines(_driver_text(path), family))


def _inlined(text: str, seen: set[str]) -> str:
    """With the driver's files in place of their first `#include`."""

    def included(found: re.Match[str]) -> str:
        if found[1] in seen:
            return ""
        seen.add(found[1])
        return _inlined(_driver_text(found[1]).replace("#pragma once\n", ""), seen) + "\n"

    return _INCLUDE.sub(included, text)

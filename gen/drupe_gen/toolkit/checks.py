"""A standalone kernel as the checker's subject: its file says what it was generated for."""

import hashlib
from dataclasses import replace

from ..api import ELTWISE
from ..checker import Subject, catalog_subjects
from ..checker.subjects import defined_symbols
from ..eltwise import KINDS
from ..specs import Gemm
from ..steps import Custom, Eltwise, Step
from .headers import rendered
from .recipes import Recipe, recipe_for
from .spelling import recorded

_EXACT_KINDS = ("relu", "clip", "abs", "neg")


def subjects_in(assembly: str) -> list[Subject]:
    """The kernels of a file that can be checked: the one that it records, or the catalogue's."""
    wanted, symbols = recorded(assembly), defined_symbols(assembly)
    if wanted is None:
        return catalog_subjects([assembly])
    recipe = recipe_for(wanted)
    if len(symbols) != max(len(recipe.variants), 1):
        return catalog_subjects([assembly])
    pairs = zip(recipe.variants.values() or [recipe], symbols, strict=True)
    return [subject for each, symbol in pairs for subject in _subjects(each, symbol, assembly)]


def _subjects(recipe: Recipe, symbol: str, assembly: str) -> list[Subject]:
    """One, or none if a custom step has no formula."""
    spec = recipe.spec
    subject = replace(
        Subject.of(recipe.family, recipe.kernel, assembly), name=symbol, symbol=symbol
    )
    if isinstance(spec, str) or recipe.is_in_catalog:
        return [subject]
    if any(isinstance(step, Custom) and step.formula is None for step in spec.steps):
        return []
    source = rendered(
        "gemm_case.c.j2" if isinstance(spec, Gemm) else "matmul_case.c.j2",
        recipe,
        "PREFIX",
        functions=[(step, _formula(step)) for step in spec.steps],
        tolerance=_tolerance(spec.steps),
    )
    # Named for its text, so that two kernels for the same work share it.
    prefix = f"own_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    source = source.replace("PREFIX", prefix)
    twin = f"{prefix}_twin(args);"
    return [replace(subject, source=source, case=f"{prefix}_case", reference=twin)]


def _formula(step: Step) -> str | None:
    """A C expression in x; None for a part that arguments feed."""
    if isinstance(step, Eltwise):
        numbers = (value.hex().replace("inf", "__builtin_inff()") for value in step.parameters)
        return f"eltwise_of({ELTWISE.value(step.kind)}, x, {', '.join(numbers)})"
    return step.formula if isinstance(step, Custom) else None


def _tolerance(steps: tuple[Step, ...]) -> str:
    """A step that follows an inexact one may magnify its error, or cancel all but the error."""
    inexact = [
        i
        for i, step in enumerate(steps)
        if isinstance(step, Custom) or (isinstance(step, Eltwise) and step.kind not in _EXACT_KINDS)
    ]
    if not inexact:
        return "SAME_VALUE"
    last = steps[-1]
    if inexact != [len(steps) - 1] or not isinstance(last, Eltwise):
        return "(tolerance){256, 1e-4f}"
    # The twin adds half an ulp to the function's own bound. A scale rounds its input as well.
    ulps = 8 if "scale" in steps else int(KINDS[last.kind].ulps + 0.5)
    # A coarse function's contract bounds its absolute error.
    return f"(tolerance){{{ulps}, {'1e-6f' if last.kind.endswith('_coarse') else '1.2e-38f'}}}"

"""A SPEC's text: read from the command line, and written into a kernel for `drupe check`."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

from ..api import ELTWISE
from ..errors import GenError
from ..specs import GEMM_PARTS, Gemm, MatMul
from ..steps import Custom, split_steps
from .recipes import in_catalog

Spec = Gemm | MatMul | str

_VERSION = 1
_RECORD = re.compile(r"^/\* drupe kernel (\{.*\}) \*/$", re.MULTILINE)
_NAMES: dict[type[Gemm | MatMul], str] = {
    Gemm: "{dtype}_gemm_{rows}x{columns}_{isa}",
    MatMul: "{dtype}_matmul_{m}x{n}x{k}_{isa}",
}
_PARTS = ("scale", "bias", "sum")
_LISTS = ("epilogue", "features")


def parse(text: str, custom: Mapping[str, Custom] | None = None) -> tuple[Spec, str | None]:
    """What it asks for, and its `name=`. Its epilogue may name the steps of `custom`."""
    kernel, *parts = (part.strip() for part in text.split(","))
    kind, options = _kind(kernel.lower(), any(not p.lower().startswith("name") for p in parts if p))
    keys = [*(field.name for field in fields(kind) if field.name not in options)] if kind else []
    given: dict[str, Any] = {}
    for part in filter(None, parts):
        key, equals, value = (word.strip() for word in part.partition("="))
        key = key.lower()
        if key not in (*keys, "name") or not equals:
            is_step = key in (*GEMM_PARTS, *ELTWISE.members)
            hint = "; join an epilogue's parts with +" if is_step else ""
            raise GenError(f"{kernel} takes {'=, '.join([*keys, 'name'])}=, not {part!r}{hint}")
        if key in given:
            raise GenError(f"{key} is given twice in {text!r}")
        given[key] = value if key == "name" else _value(key, value)
    if custom and "epilogue" in given:
        given["epilogue"] = _with_custom(given["epilogue"], custom)
    name = given.pop("name", None)
    return kind(**options, **given) if kind else kernel.lower(), name


def spelled(spec: Spec) -> str:
    if isinstance(spec, str):
        return spec
    pattern = _NAMES[type(spec)]
    words = [pattern.format(**vars(spec))]
    for field in fields(spec):
        value = getattr(spec, field.name)
        if f"{{{field.name}}}" not in pattern and value != field.default:
            text = "+".join(map(str, value)) or "none" if field.name in _LISTS else value
            words.append(f"{field.name}={text}")
    return ",".join(words)


def record(spec: Spec) -> str:
    """A comment for the kernel's file, from which `recorded` gets the spec back."""
    steps = () if isinstance(spec, str) else spec.steps
    formulas = [step.formula for step in steps if isinstance(step, Custom)]
    data = {"version": _VERSION, "spec": spelled(spec), "formulas": formulas}
    text = json.dumps({key: value for key, value in data.items() if value}).replace("/", "\\u002f")
    return f"/* drupe kernel {text} */"


def recorded(assembly: str) -> Spec | None:
    """A custom step comes back with its formula alone."""
    if (found := _RECORD.search(assembly)) is None:
        return None
    try:
        data = json.loads(found[1])
        if data["version"] != _VERSION:
            raise GenError("a newer Drupe generated this kernel")
        spec, formulas = parse(data["spec"])[0], iter(data.get("formulas", ()))
        if isinstance(spec, str) or spec.epilogue is None:
            return spec
        steps = [Custom(print, next(formulas)) if s == "custom" else s for s in spec.epilogue]
    except (ValueError, KeyError, TypeError, AttributeError, StopIteration):
        raise GenError("the comment that says what this kernel is cannot be read") from None
    return replace(spec, epilogue=steps)


def _with_custom(words: tuple[str, ...], custom: Mapping[str, Custom]) -> list[str | Custom]:
    """A user's step hides a function of Drupe's, so a new one of those breaks nobody's build."""
    own = {name.lower(): step for name, step in custom.items() if name.lower() not in _PARTS}
    for word in words:
        if word not in own and word.partition(":")[0].strip() not in (*_PARTS, *ELTWISE.members):
            raise GenError(
                f"the step {word!r} is neither one of Drupe's nor a custom one: {', '.join(own)}"
            )
    return [own.get(word, word) for word in words]


def _kind(kernel: str, has_options: bool) -> tuple[type[Gemm | MatMul] | None, dict[str, Any]]:
    """The class of spec that a name belongs to, and what the name says."""
    if in_catalog(kernel) and not has_options and not re.match("[fi]32_gemm_", kernel):
        return None, {}
    for kind, pattern in _NAMES.items():
        expression = re.sub(r"\{(dtype|isa)\}", r"(?P<\1>\\w+)", pattern)
        expression = re.sub(r"\{(\w+)\}", r"(?P<\1>[0-9]{1,9})", expression)
        if found := re.fullmatch(expression, kernel, re.ASCII):
            return kind, {key: _value(key, text) for key, text in found.groupdict().items()}
    return None, {}


def _value(key: str, text: str) -> object:
    if key in _LISTS:
        return split_steps(text)
    if re.fullmatch("-?[0-9]{1,9}", text):
        return int(text)
    if key == "dst_scale":
        with suppress(ValueError):
            return float(text)
    return text.lower()

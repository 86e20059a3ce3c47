"""The one list of all kernels: every family that a module in `families/` declares."""

import importlib
import pkgutil

from . import families
from .model import Family

_DECLARED: list[tuple[str, Family]] = [
    (f"families.{name}", family)
    for name in sorted(module.name for module in pkgutil.iter_modules(families.__path__))
    for family in importlib.import_module(f"{families.__name__}.{name}").FAMILIES
]

FAMILIES = tuple(family for _, family in _DECLARED)
MODULES = {family.name: module for module, family in _DECLARED}  # where each is declared

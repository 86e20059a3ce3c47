"""The kinds of work that can be timed. Every module here or in benchmarks/kinds is one.

A kind has a subclass of `Case` and `SUITES`. If the command line can name its cases, it also has
`parse(word)`, which returns those that a word or a file's path stands for, or None. It imports a
peer's package only in that peer's method.
"""

import pkgutil
from functools import cache
from importlib import import_module
from types import ModuleType

from .. import extra_folders
from ..cases import Case, Suite

__path__ += extra_folders("kinds")


@cache
def _modules() -> list[ModuleType]:
    names = sorted(found.name for found in pkgutil.iter_modules(__path__))
    return [import_module(f"{__name__}.{name}") for name in names]


def suites() -> dict[str, Suite]:
    return {suite.name: suite for module in _modules() for suite in getattr(module, "SUITES", ())}


def parse(word: str) -> list[Case] | None:
    for module in _modules():
        if hasattr(module, "parse") and (cases := module.parse(word)):
            return list(cases)
    return None

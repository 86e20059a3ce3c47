"""Gives classes and functions their public paths, so that pickles outlive a file's move."""

import sys
from typing import TypeVar

_Named = TypeVar("_Named")


def public(definition: _Named) -> _Named:
    """Marks one that is in `drupe.__all__`. That package imports most of those only when asked."""
    definition.__module__ = "drupe"
    return definition


def publish(package: str) -> None:
    """All in the package's `__all__`."""
    module = sys.modules[package]
    for name in module.__all__:
        getattr(module, name).__module__ = package

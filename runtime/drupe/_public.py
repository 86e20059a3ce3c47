"""Gives classes and functions their public paths, so that pickles outlive a file's move."""

import sys
from typing import TypeVar

_Named = TypeVar("_Named")


def public(definition: _Named) -> _Named:
    """Decorates a member of `drupe.__all__`, which is lazy, so `publish` cannot serve it."""
    definition.__module__ = "drupe"
    return definition


def publish(package: str) -> None:
    """Gives everything in the package's `__all__` the package as its module."""
    module = sys.modules[package]
    for name in module.__all__:
        getattr(module, name).__module__ = package

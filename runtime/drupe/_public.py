"""Gives classes and functions their public paths, so that pickles outlive a file's move."""

import sys


def publish(package: str) -> None:
    """All in the package's `__all__`."""
    module = sys.modules[package]
    for name in module.__all__:
        getattr(module, name).__module__ = package

"""Operators that have a NumPy form and no lowering, and so always run as fallbacks."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

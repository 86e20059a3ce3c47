"""The kernel checker: the tests, `drupe check`, `drupe diff --measure` and mutation all use it.

A family's arguments are declared once, in a file under cases/. program/checker.h says how.
"""

from .runner import SEED, Checker, Scope, Timing, Verdict
from .subjects import Subject, catalog_subjects

__all__ = ["SEED", "Checker", "Scope", "Subject", "Timing", "Verdict", "catalog_subjects"]

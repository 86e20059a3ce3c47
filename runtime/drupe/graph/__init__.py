"""Whole models: one graph, which importers fill, passes rewrite and a planner turns into steps."""

from .loading import load
from .model import Model

__all__ = ["Model", "load"]

"""What users hold: a model's inputs and outputs, its calls, its fallbacks and its reports."""

from .loading import load
from .model import Model

__all__ = ["Model", "load"]

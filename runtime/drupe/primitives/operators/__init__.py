"""The operators between a network's convolutions."""

from .elementwise import Elementwise, Step

__all__ = ["Elementwise", "Step"]

"""How each operator becomes steps and views. Importing a module registers its lowerings."""

from . import composites, elementwise, indices, moves, products, recurrent, reductions, windows

__all__ = [
    "composites",
    "elementwise",
    "indices",
    "moves",
    "products",
    "recurrent",
    "reductions",
    "windows",
]
